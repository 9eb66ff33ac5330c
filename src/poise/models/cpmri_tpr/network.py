"""CPMRI + TPR: one person's keypoints from a crop.

CPMRI fuses the backbone's maps from coarse to fine. TPR is a cascade of three tiers on the result: all
keypoints, then the torso, then the extremities with their part affinity fields.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.errors import PoiseError
from poise.core.geometry import Size
from poise.core.skeleton import COCO, COCO_WITH_FEET, Skeleton
from poise.models.cpmri_tpr.limb_matching import NECK_NAME, LimbMatching, add_neck
from poise.models.layers.backbone import Backbone
from poise.models.layers.blocks import build_conv_block, compute_grid_centers
from poise.models.layers.keypoint_channels import KeypointAxes, name_channels, name_shared_channels
from poise.models.layers.peaks import locate_peaks
from poise.models.layers.pruning import prune_blocks
from poise.models.layers.vit_backbone import VitBackbone

HEATMAP_STRIDE = 4


@dataclass(frozen=True)
class CpmriTprConfig:
    """The network's size."""

    backbone: str = "resnet18.tv_in1k"  # any of timm's convolutional networks, or a plain `vit_` transformer
    drop_path: float = 0.0  # the chance that training skips a transformer's last block; less further down
    size: tuple[int, int] = (128, 192)  # crop width and height
    small_height: int = 0  # of an extra crop, `narrow_width` wide, for small people; 0 is none
    narrow_width: int = 96  # slim boxes get cheaper crops, in steps of 32 down to this width
    inner: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)  # what each ResNet stage keeps of its inner channels
    widths: tuple[int, ...] = (64, 48)  # one a fusion step, coarse to fine
    width: int = 64  # of the fused map
    tier_width: int = 32
    fusion: bool = True  # CPMRI
    tiers: bool = True  # TPR
    equal_tiers: bool = False  # the loss sums the tiers, as Eq. 6 does; otherwise the first counts for less
    matching: bool = False  # extremities join the torso by bipartite matching, not by their own best peaks
    neck_matching: bool = False  # matching also joins the face to the neck, through one more affinity field

    def __post_init__(self) -> None:
        if self.matching and not self.tiers:
            raise PoiseError(
                "tiers=off removes the affinity fields that matching needs: also set matching=off"
            )

    @property
    def sizes(self) -> list[Size]:
        """The crop sizes that it trains and runs at, smallest first."""
        width, height = self.size
        small = [(self.narrow_width, self.small_height)] if self.small_height else []
        return [*small, *((side, height) for side in range(self.narrow_width, width, 32)), self.size]


class TopDownOutputs(NamedTuple):
    """The predictions for B crops. Positions are in crop pixels; scores are logits."""

    tiers: list[Tensor]  # each tier's heatmap logits: (B, its keypoints, H / 4, W / 4)
    affinities: Tensor | None  # (B, 2 * limbs, h, w) unit vectors along the limbs
    heatmaps: Tensor  # (B, K, H / 4, W / 4) the final ones, each summing to 1
    keypoints: Tensor  # (B, K, 2) their best peaks
    boxes: Tensor  # (B, 4)
    presence: Tensor  # (B, K) whether the keypoint is in view
    precision: Tensor  # (B, K) its expected keypoint similarity, if it is
    person: Tensor  # (B,) whether the crop is centered on a person


class FusionStep(nn.Module):
    """Eq. 1 and 2: convolve, upsample by interpolation and by deconvolution, join the finer map."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv = build_conv_block(inputs, width, 3)
        self.deconv = nn.Sequential(
            nn.ConvTranspose2d(width, width, 2, stride=2, bias=False), nn.BatchNorm2d(width)
        )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        coarse = self.conv(coarse)
        upsampled = F.relu(F.interpolate(coarse, scale_factor=2.0, mode="nearest") + self.deconv(coarse))
        return torch.cat([upsampled, fine], 1)


class Cpmri(nn.Module):
    """Cross progressive multi-resolution representation integration."""

    def __init__(self, channels: list[int], widths: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList()
        inputs = channels[-1]
        for step_width, finer in zip(widths, reversed(channels[:-1]), strict=True):
            self.steps.append(FusionStep(inputs, step_width))
            inputs = step_width + finer
        self.mix = nn.Sequential(build_conv_block(inputs, width), build_conv_block(width, width, 3))

    def forward(self, maps: list[Tensor]) -> Tensor:
        fused = maps[-1]
        for step, finer in zip(self.steps, reversed(maps[:-1]), strict=True):
            fused = step(fused, finer)
        return self.mix(fused)


class PlainDecoder(nn.Sequential):
    """The baseline without CPMRI: the backbone's last map alone, with a deconvolution for each doubling."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        for step in range(len(channels) - 1):
            deconv = nn.ConvTranspose2d(width if step else channels[-1], width, 4, 2, 1, bias=False)
            self.extend([deconv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])

    def forward(self, maps: list[Tensor]) -> Tensor:
        return super().forward(maps[-1])


def find_torso_keypoints(skeleton: Skeleton) -> list[int]:
    """Shoulders and hips or, in a skeleton that is not a person's, the third with the most limbs."""
    named_indices = skeleton.find("shoulder", "hip")
    if 0 < len(named_indices) < len(skeleton):
        return named_indices
    limbs = [sum(index in limb for limb in skeleton.limbs) for index in range(len(skeleton))]
    return sorted(sorted(range(len(skeleton)), key=lambda index: -limbs[index])[: len(skeleton) // 3 or 1])


class Tier(nn.Module):
    """A later tier: reads the features and the earlier tiers' maps, with a wide view."""

    def __init__(self, inputs: int, width: int, outputs: list[int]) -> None:
        super().__init__()
        self.outputs = outputs
        self.layers = nn.Sequential(
            build_conv_block(inputs, width),
            build_conv_block(width, width, 3, dilation=2),
            build_conv_block(width, width, 3),
        )
        self.out = nn.Conv2d(width, sum(outputs), 1)

    def forward(self, *maps: Tensor) -> list[Tensor]:
        # A convolution for each output, so that an exported model drops those that only training uses.
        hidden, ends = (
            self.layers(torch.cat(maps, 1)),
            list(accumulate(filter(None, self.outputs), initial=0)),
        )
        weight, bias = self.out.weight, self.out.get_parameter("bias")
        return [F.conv2d(hidden, weight[start:end], bias[start:end]) for start, end in pairwise(ends)]


class Tpr(nn.Module):
    """Tiered posture recognition. Later tiers add corrections to the first tier's heatmap logits.

    Maps stay at the features' stride, `cells` sub-pixel channels a keypoint, until they are returned.
    """

    by_tier: Tensor  # (K,) the torso's keypoints, then the extremities
    by_name: Tensor  # (K,) what puts that order back

    def __init__(self, skeleton: Skeleton, config: CpmriTprConfig, width: int, stride: int) -> None:
        super().__init__()
        self.upscale = stride // HEATMAP_STRIDE
        self.torso = find_torso_keypoints(skeleton)
        self.extremities = [index for index in range(len(skeleton)) if index not in self.torso]
        self.register_buffer("by_tier", torch.tensor(self.torso + self.extremities), persistent=False)
        self.register_buffer("by_name", self.by_tier.argsort(), persistent=False)
        self.graph = add_neck(skeleton) if config.neck_matching else skeleton  # its limbs have fields
        self.cascade = config.tiers and bool(self.extremities)
        cells = self.upscale**2
        self.first = nn.Conv2d(width, len(skeleton) * cells, 1)
        if self.cascade:
            self.read_first = build_conv_block(len(skeleton) * cells, config.tier_width)
            inputs = width + config.tier_width
            torso_maps = (len(self.torso) + 1) * cells  # and the neck
            self.read_second = build_conv_block(torso_maps, config.tier_width)
            self.second = Tier(inputs, config.tier_width, [torso_maps])
            third_maps = [len(self.extremities) * cells, 2 * len(self.graph.limbs)]
            self.third = Tier(inputs + config.tier_width, 2 * config.tier_width, third_maps)

    def forward(self, features: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Each tier's raw maps, and the affinity fields."""
        first = self.first(features)
        if not self.cascade:
            return [first], None
        first_features = self.read_first(first)
        (second,) = self.second(features, first_features)
        third, *affinities = self.third(features, first_features, self.read_second(second))
        return [first, second, third], affinities[0] if affinities else None

    def heatmaps(self, maps: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Each tier's heatmap logits (the second's end with the neck), and the final ones, (B, K, H, W)."""
        first, *later = (F.pixel_shuffle(raw.float().contiguous(), self.upscale) for raw in maps)
        if not self.cascade:
            return [first], first
        torso = later[0][:, :-1] + first[:, self.by_tier[: len(self.torso)]]
        extremities = later[1] + first[:, self.by_tier[len(self.torso) :]]
        tiers = [first, torch.cat([torso, later[0][:, -1:]], 1), extremities]
        return tiers, torch.cat([torso, extremities], 1)[:, self.by_name]


class ScoreHead(nn.Module):
    """Scores each keypoint from the features under its heatmap and from how sharp that heatmap is."""

    def __init__(self, keypoint_count: int, width: int, context: int, hidden: int = 48) -> None:
        super().__init__()
        self.local = nn.Linear(width + 2, hidden)
        self.overall = nn.Linear(context + 2 * keypoint_count, hidden)
        self.identity = nn.Parameter(torch.zeros(keypoint_count, hidden))
        self.joint_scores = nn.Linear(hidden, 2)
        self.person_score = nn.Linear(hidden, 1)

    def forward(self, heatmaps: Tensor, mass: Tensor, features: Tensor, context: Tensor) -> list[Tensor]:
        """Presence (B, K), precision (B, K) and person (B,) logits."""
        cells = heatmaps.shape[-1] // features.shape[-1]
        attention = F.avg_pool2d(heatmaps, cells).flatten(2) * cells**2
        pooled = attention @ features.flatten(2).transpose(1, 2)
        concentration = 10 * torch.sqrt((heatmaps * heatmaps).sum((2, 3)))
        sharpness = 4 * torch.stack([mass, concentration], -1) - 2
        overall = self.overall(torch.cat([context, sharpness.flatten(1)], 1))
        hidden = self.local(torch.cat([pooled, sharpness], -1)) + self.identity + overall[:, None]
        return [*self.joint_scores(F.relu(hidden)).unbind(-1), self.person_score(F.relu(overall))[:, 0]]


class CpmriTpr(nn.Module):
    """The top-down model. Beyond the paper, it also gives the body's box and calibrated scores."""

    output_names = ("keypoints", "keypoint_scores", "boxes", "scores")

    backbone: Any

    def __init__(self, skeleton: Skeleton, config: CpmriTprConfig, pretrained: bool = False) -> None:
        super().__init__()
        request = config.backbone, len(config.widths) + 1, pretrained
        transformer = config.backbone.startswith("vit_")
        self.backbone = VitBackbone(*request, config.drop_path) if transformer else Backbone(*request)
        prune_blocks(self.backbone, config.inner)
        self.stride = self.backbone.strides[0]
        self.skeleton, self.config, width = skeleton, config, config.width
        if not config.fusion and self.backbone.parallel:
            self.backbone.keep_finest_level()
            width = self.backbone.channels[0]
        channels = self.backbone.channels
        self.fusion = (
            Cpmri(channels, config.widths, width) if config.fusion else PlainDecoder(channels, width)
        )
        self.tpr = Tpr(skeleton, config, width, self.stride)
        roots = self.tpr.torso + [len(skeleton)] * config.neck_matching
        self.matching = LimbMatching(self.tpr.graph, roots) if config.matching else None
        self.corners = nn.Conv2d(width, 2, 1)
        self.judge = ScoreHead(len(skeleton), width, channels[-1])

    def forward(self, crops: Tensor) -> TopDownOutputs:
        """`crops` is (B, H, W, 3) RGB bytes."""
        maps = self.backbone(crops)
        features = self.fusion(maps)
        raw_tiers, affinities = self.tpr(features)
        corner_maps = self.corners(features)
        with torch.autocast(crops.device.type, enabled=False):
            tiers, logits = self.tpr.heatmaps(raw_tiers)
            heatmaps = logits.flatten(2).softmax(-1).view_as(logits)
            peaks, mass = locate_peaks(heatmaps)
            corners = corner_maps.float().flatten(2).softmax(-1) @ compute_grid_centers(
                corner_maps, self.stride
            )
            context = maps[-1].mean((2, 3)).float()
            scores = self.judge(heatmaps.detach(), mass.detach(), features.float(), context)
        return TopDownOutputs(
            tiers, affinities, heatmaps, peaks * HEATMAP_STRIDE, corners.flatten(1), *scores
        )

    def predict(self, crops: Tensor) -> tuple[Tensor, ...]:
        """The model file's outputs, in the order of `output_names`.

        A keypoint's score is its expected keypoint similarity, counting a keypoint out of view as 0. A pose's
        score is its expected OKS over the keypoints in view, times the chance that anyone is there.
        """
        out = self(crops)
        presence = out.presence.sigmoid()
        keypoint_scores = presence * out.precision.sigmoid()
        body = slice(len(COCO) if self.skeleton.names == COCO_WITH_FEET.names else None)  # feet are optional
        scores = out.person.sigmoid() * keypoint_scores[:, body].sum(1) / (presence[:, body].sum(1) + 0.5)
        if self.matching is None or out.affinities is None:
            return out.keypoints, keypoint_scores, out.boxes, scores
        heatmaps = out.heatmaps
        if self.config.neck_matching:
            neck = out.tiers[1][:, -1:]
            heatmaps = torch.cat([heatmaps, neck.flatten(2).softmax(-1).view_as(neck)], 1)
        keypoints = HEATMAP_STRIDE * self.matching(heatmaps, out.affinities.float())[:, : len(self.skeleton)]
        return keypoints, keypoint_scores, out.boxes, scores

    def get_keypoint_axes(self) -> KeypointAxes:
        """The layers whose channels belong to keypoints."""
        names, cells, graph = self.skeleton.names, self.tpr.upscale**2, self.tpr.graph
        torso = name_channels([*(names[index] for index in self.tpr.torso), NECK_NAME], cells)
        extremities = name_channels([names[index] for index in self.tpr.extremities], cells)
        limbs = name_channels(
            [f"{graph.names[inner]} to {graph.names[outer]}" for inner, outer in graph.limbs], 2
        )
        return {
            "tpr.first": (0, name_channels(names, cells)),
            "tpr.read_first.0": (1, name_channels(names, cells)),
            "tpr.second.out": (0, torso),
            "tpr.read_second.0": (1, torso),
            "tpr.third.out": (0, extremities + limbs),
            "judge.overall": (1, name_shared_channels(self.backbone.channels[-1]) + name_channels(names, 2)),
            "judge.identity": (0, name_channels(names, 1)),
        }
