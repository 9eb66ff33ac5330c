"""FSEM-Pose: one-stage multi-person pose estimation without NMS.

Two heads of the same design train together. The one-to-many head assigns several cells to a person and only
supervises the shared layers. The one-to-one head assigns one cell, and is used at inference.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.geometry import Size
from poise.core.skeleton import Skeleton
from poise.models.fsem_pose.saliency import ATTENTIONS
from poise.models.fsem_pose.yolo_body import PathAggregation, build_yolo_backbone
from poise.models.layers.backbone import Backbone
from poise.models.layers.blocks import (
    build_conv_block,
    build_depthwise_block,
    check_choice,
    compute_grid_centers,
    set_activation,
)
from poise.models.layers.csp_darknet import Sppf
from poise.models.layers.dense import (
    DenseOutputs,
    build_score_layer,
    compute_anchors,
    decode_keypoints,
    flatten_levels,
    name_pose_channels,
)
from poise.models.layers.keypoint_channels import KeypointAxes, name_channels

BOX_BINS = 16
PEAK_STRIDE = 8
_BRANCH_WIDTH = 64  # of the baseline's box branch, and Eq. 12's h
_POSE_WIDTH = 51  # of its pose branch: three values for each of COCO's keypoints


@dataclass(frozen=True)
class FsemPoseConfig:
    """Architecture settings. The defaults are size n on a pretrained backbone."""

    backbone: str = "mobilenetv3_large_100.ra_in1k"  # any of timm's, or "yolov10"
    size: tuple[int, int] = (320, 320)  # of a training image; any multiple of 32 works at inference
    activation: str = "relu"  # or "silu"
    width: int = 32  # n, or 64 for s
    fs_conv: bool = True  # in the yolov10 backbone
    attention: str = "fsem"  # or "psa", "cbam", "ca", "ema" or "off"
    shared_head: bool = True
    heatmaps: bool = True  # regressed keypoints are matched to heatmap peaks

    def __post_init__(self) -> None:
        check_choice("attention", self.attention, ATTENTIONS)

    @property
    def sizes(self) -> list[Size]:
        """The (width, height) input sizes used in training."""
        return [self.size]


class FsemOutputs(NamedTuple):
    """Both heads' predictions, and the keypoint heatmaps of all people at stride 8."""

    one_to_one: DenseOutputs
    one_to_many: DenseOutputs | None  # in training only
    heatmaps: Tensor | None = None  # (B, K, H, W) logits
    peaks: Tensor | None = None  # (B, K, H * W, 2) each cell's predicted keypoint position, in pixels


def _build_output_layers(box: int, score: int, pose: int, keypoint_count: int) -> list[nn.Module]:
    """Eq. 14 to 16, for inputs of these widths. Boxes start a few cells wide."""
    sides = nn.Conv2d(box, 4 * BOX_BINS, 1)
    sides.bias = nn.Parameter(-0.4 * torch.arange(BOX_BINS).repeat(4))
    return [sides, build_score_layer(score), nn.Conv2d(pose, 3 * keypoint_count, 1)]


class SharedHead(nn.Module):
    """Eq. 12 to 16: the levels share the convolutions, but each has its own normalization."""

    def __init__(self, channels: list[int], keypoint_count: int) -> None:
        super().__init__()
        width = self.width = _BRANCH_WIDTH
        self.inputs = nn.ModuleList(build_conv_block(inputs, width) for inputs in channels)
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True)) for _ in range(2 * len(channels))
        )
        self.outputs = nn.ModuleList(_build_output_layers(width, width, width, keypoint_count))
        self.pose_layers = ["outputs.2"]

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Return (B, 65 + 3 K, H, W) box, score and keypoint channels, and the features before them."""
        features = self.inputs[level](features)
        for step, conv in enumerate(self.convs):
            features = self.norms[2 * level + step](conv(features))
        return torch.cat([layer(features) for layer in self.outputs], 1), features


class SeparateHeads(nn.Module):
    """The baseline: each level has its own box, score and pose branches."""

    def __init__(self, channels: list[int], keypoint_count: int) -> None:
        super().__init__()
        width = self.width = channels[0]

        def build_dense_branch(inputs: int, outputs: int) -> list[nn.Module]:
            return [build_conv_block(inputs, outputs, 3), build_conv_block(outputs, outputs, 3)]

        def build_light_branch(inputs: int) -> list[nn.Module]:
            return [build_depthwise_block(inputs, 3), build_conv_block(inputs, width)]

        self.branches = nn.ModuleList(
            nn.Sequential(*layers, output)
            for inputs in channels
            for layers, output in zip(
                (
                    build_dense_branch(inputs, _BRANCH_WIDTH),
                    build_light_branch(inputs) + build_light_branch(width),
                    build_dense_branch(inputs, _POSE_WIDTH),
                ),
                _build_output_layers(_BRANCH_WIDTH, width, _POSE_WIDTH, keypoint_count),
                strict=True,
            )
        )
        self.pose_layers = [f"branches.{3 * level + 2}.2" for level in range(len(channels))]

    def forward(self, features: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Return the same outputs as `SharedHead.forward`."""
        return torch.cat([self.branches[3 * level + task](features) for task in range(3)], 1), features


class FsemPose(nn.Module):
    """The one-stage network or, with its three changes off, YOLOv10-pose."""

    def __init__(self, skeleton: Skeleton, config: FsemPoseConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.skeleton, self.config = skeleton, config
        keypoint_count, width = len(skeleton), config.width
        is_yolo = config.backbone == "yolov10"
        self.backbone = (
            build_yolo_backbone(width, config.fs_conv)
            if is_yolo
            else Backbone(config.backbone, 3, pretrained)
        )
        *finer, coarsest = self.backbone.channels
        self.context = nn.Sequential(Sppf(coarsest, 8 * width), ATTENTIONS[config.attention](8 * width))
        self.neck = PathAggregation([*finer, 8 * width], width)
        head_type = SharedHead if config.shared_head else SeparateHeads
        self.head, self.training_head = (head_type(self.neck.channels, keypoint_count) for _ in range(2))
        self.heatmaps = build_score_layer(self.head.width, keypoint_count) if config.heatmaps else None
        self.peak_offsets = nn.Conv2d(self.head.width, 2 * keypoint_count, 1) if config.heatmaps else None
        for part in [self] if is_yolo else [self.context, self.neck, self.head, self.training_head]:
            set_activation(part, config.activation)
        peak_names = ["peaks", "peak_scores"] * config.heatmaps
        self.output_names = ("keypoints", "keypoint_scores", "boxes", "scores", *peak_names)

    def forward(self, images: Tensor) -> FsemOutputs:
        """`images` is (B, H, W, 3) RGB bytes."""
        fine, middle, coarse = self.backbone(images)
        maps = self.neck(fine, middle, self.context(coarse))
        one_to_one, features = self._decode_head(self.head, maps)
        one_to_many = self._decode_head(self.training_head, maps)[0] if self.training else None
        if self.heatmaps is None or self.peak_offsets is None:
            return FsemOutputs(one_to_one, one_to_many)
        offsets = self.peak_offsets(features).float().flatten(2).unflatten(1, (-1, 2)).mT
        peaks = compute_grid_centers(features, PEAK_STRIDE) + PEAK_STRIDE * offsets
        return FsemOutputs(one_to_one, one_to_many, self.heatmaps(features).float(), peaks)

    def predict(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the ONNX outputs, in the order of `output_names`. A cell that is not a peak scores 0."""
        out, _, heatmaps, peaks = self(images)
        predictions = out.keypoints, out.visibility.sigmoid(), out.boxes, out.scores.sigmoid()
        if heatmaps is None:
            return predictions
        is_peak = heatmaps >= F.max_pool2d(heatmaps, 3, 1, 1)
        return *predictions, peaks, (heatmaps.sigmoid() * is_peak).flatten(2)

    def get_keypoint_axes(self) -> KeypointAxes:
        """Return the layers that have per-keypoint channels."""
        names = self.skeleton.names
        layers = [f"{head}.{layer}" for head in ("head", "training_head") for layer in self.head.pose_layers]
        return dict.fromkeys(layers, (0, name_pose_channels(names))) | {
            "heatmaps": (0, name_channels(names, 1)),
            "peak_offsets": (0, name_channels(names, 2)),
        }

    def _decode_head(self, head: nn.Module, maps: list[Tensor]) -> tuple[DenseOutputs, Tensor]:
        """Return one head's predictions, and its features at stride 8."""
        raw, features = zip(*(head(level, index) for index, level in enumerate(maps)), strict=True)
        centers, strides = compute_anchors(maps, self.backbone.strides)
        keypoint_count = len(self.skeleton)
        sides, scores, offsets, visibility = flatten_levels(raw).split(
            [4 * BOX_BINS, 1, 2 * keypoint_count, keypoint_count], -1
        )
        sides = sides.unflatten(-1, (4, BOX_BINS))
        distances = (sides.softmax(-1) * torch.arange(BOX_BINS, device=sides.device)).sum(-1) * strides
        low, high = centers - distances[..., :2], centers + distances[..., 2:]
        keypoints = decode_keypoints(offsets, (low + high).detach() / 2, (high - low) / 2)
        predictions = scores[..., 0], torch.cat([low, high], -1), keypoints, visibility
        return DenseOutputs(*predictions, centers, strides[:, 0], sides=sides), features[0]
