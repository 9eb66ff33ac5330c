"""Efficient-RTMO: one-stage multi-person pose estimation.

The head predicts a score, a box and proxy keypoints for each cell at strides 16 and 32. The optional
coordinate classifier then refines the keypoints of the top cells.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.skeleton import Skeleton
from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.efficient_rtmo.coordinate_classifier import CoordinateClassifier
from poise.models.efficient_rtmo.hybrid_encoder import HybridEncoder
from poise.models.efficient_rtmo.inverted_pyramid import InvertedPyramid
from poise.models.layers.backbone import Backbone
from poise.models.layers.blocks import build_conv_block, set_activation
from poise.models.layers.csp_darknet import build_csp_darknet
from poise.models.layers.dense import (
    DenseOutputs,
    build_score_layer,
    compute_anchors,
    decode_keypoints,
    flatten_levels,
    name_pose_channels,
)
from poise.models.layers.keypoint_channels import KeypointAxes, name_channels, name_shared_channels

_NECKS: dict[str, Any] = {"inverted": InvertedPyramid, "rtmo": HybridEncoder}
_CELLS_PER_PERSON = 8
_NMS_IOU_THRESHOLD = 0.7  # above the codec's, so that every pose that the codec keeps has been refined
_PADDING_LOGIT = -1e4  # below any logit


class LevelHead(nn.Module):
    """RTMO's head for one level: a score branch and a pose branch."""

    def __init__(self, inputs: int, keypoint_count: int, config: EfficientRtmoConfig) -> None:
        super().__init__()
        self.split = config.split_head

        def build_branch(width: int, depth: int, groups: int) -> nn.Sequential:
            first = build_conv_block(inputs // 2 if self.split else inputs, width, 3)
            return nn.Sequential(
                first, *(build_conv_block(width, width, 3, groups=groups) for _ in range(depth - 1))
            )

        self.score_branch = build_branch(config.score_width, config.score_depth, 1)
        self.pose_branch = build_branch(config.pose_width, config.pose_depth, config.pose_groups)
        self.score = build_score_layer(config.score_width)
        self.pose = nn.Conv2d(config.pose_width, 4 + 3 * keypoint_count, 1)
        self.vector = nn.Conv2d(config.pose_width, config.pose_vector, 1) if config.classifier else None

    def forward(self, features: Tensor) -> Tensor:
        """Return (B, 5 + 3 K + D, H, W): score, box, keypoint offsets, visibility and pose vector."""
        score_input, pose_input = features.chunk(2, 1) if self.split else (features, features)
        hidden = self.pose_branch(pose_input)
        vectors = [] if self.vector is None else [self.vector(hidden)]
        return torch.cat([self.score(self.score_branch(score_input)), self.pose(hidden), *vectors], 1)


def select_top_cells(scores: Tensor, boxes: Tensor, count: int) -> Tensor:
    """Return the (B, count) cells with the highest (B, A) scores, ranking duplicates of a box last."""
    pool_size = _CELLS_PER_PERSON * count
    top_scores, cells = F.pad(scores, (0, pool_size), value=_PADDING_LOGIT).topk(
        pool_size
    )  # a small image has fewer cells
    cells = cells * (top_scores > _PADDING_LOGIT)
    left, top, right, bottom = (side.gather(1, cells)[..., None] for side in boxes.unbind(-1))
    widths = F.relu(torch.minimum(right, right.mT) - torch.maximum(left, left.mT))
    intersections = widths * F.relu(torch.minimum(bottom, bottom.mT) - torch.maximum(top, top.mT))
    areas = (right - left) * (bottom - top)
    excess = intersections - _NMS_IOU_THRESHOLD * (areas + areas.mT - intersections)
    is_duplicate = (excess * (top_scores[:, None] > top_scores[..., None])).amax(2) > 0
    return cells.gather(1, (top_scores - 100 * is_duplicate).topk(count).indices)


class EfficientRtmo(nn.Module):
    """The one-stage network, or with `neck="rtmo"` its baseline."""

    output_names = ("keypoints", "keypoint_scores", "boxes", "scores")

    def __init__(self, skeleton: Skeleton, config: EfficientRtmoConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.skeleton, self.config, keypoint_count = skeleton, config, len(skeleton)
        is_csp_darknet = config.backbone == "cspdarknet"
        self.backbone = (
            build_csp_darknet(config.levels)
            if is_csp_darknet
            else Backbone(config.backbone, config.levels, pretrained)
        )
        self.neck = _NECKS[config.neck](self.backbone.channels, config)
        self.heads = nn.ModuleList(LevelHead(inputs, keypoint_count, config) for inputs in self.neck.channels)
        sizes = config.pose_vector, config.classifier_width, config.bins
        self.classifier = (
            CoordinateClassifier(keypoint_count, *sizes, config.rtmo_exact) if config.classifier else None
        )
        for part in [self] if is_csp_darknet else [self.neck, self.heads]:
            set_activation(part, config.activation)

    def forward(self, images: Tensor) -> DenseOutputs:
        """`images` is (B, H, W, 3) RGB bytes."""
        maps, keypoint_count = self.neck(self.backbone(images)), len(self.skeleton)
        raw = flatten_levels([head(level) for head, level in zip(self.heads, maps, strict=True)])
        centers, strides = compute_anchors(maps, self.backbone.strides[-2:])
        channel_counts = [1, 2, 2, 2 * keypoint_count, keypoint_count] + [
            self.config.pose_vector
        ] * self.config.classifier
        scores, shift, log_size, offsets, visibility, *vectors = raw.split(channel_counts, -1)
        is_exact = self.config.rtmo_exact
        box_centers = centers + shift * strides
        half_sizes = (0.5 if is_exact else 2) * strides * log_size.clamp(max=6 if is_exact else 4).exp()
        boxes = torch.cat([box_centers - half_sizes, box_centers + half_sizes], -1)
        if is_exact:  # in strides from the cell's center
            keypoints = centers[:, None] + offsets.unflatten(-1, (-1, 2)) * strides[:, None]
        else:
            keypoints = decode_keypoints(offsets, box_centers, half_sizes)
        return DenseOutputs(scores[..., 0], boxes, keypoints, visibility, centers, strides[:, 0], *vectors)

    def predict(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the ONNX outputs for every cell, in the order of `output_names`."""
        out = self(images)
        keypoints = out.keypoints
        if self.classifier is not None:
            cells = select_top_cells(out.scores, out.boxes, self.config.classified)[..., None]
            selected = (
                values.gather(1, cells.expand(-1, -1, values.shape[2])).flatten(0, 1)
                for values in (out.vectors, out.boxes, out.centers.expand(images.shape[0], -1, -1))
            )
            refined = self.classifier(*selected).keypoints.unflatten(0, (-1, self.config.classified))
            keypoints = keypoints.scatter(1, cells[..., None].expand_as(refined), refined)
        return keypoints, out.visibility.sigmoid(), out.boxes, out.scores.sigmoid()

    def get_keypoint_axes(self) -> KeypointAxes:
        """Return the layers that have per-keypoint channels."""
        names = self.skeleton.names
        return {
            **{
                f"heads.{level}.pose": (0, name_shared_channels(4) + name_pose_channels(names))
                for level in (0, 1)
            },
            "classifier.to_joints": (0, name_channels(names, self.config.classifier_width)),
            "classifier.token_norm": (0, name_channels(names, self.config.classifier_width)),
            "classifier.attention.position": (0, name_channels(names, 1)),
            "classifier.sigma": (0, name_channels(names, 1)),
        }
