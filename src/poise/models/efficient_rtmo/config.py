"""Efficient-RTMO's architecture settings."""

from dataclasses import dataclass

from poise.core.errors import PoiseError
from poise.core.geometry import Size
from poise.models.layers.blocks import check_choice


@dataclass(frozen=True)
class EfficientRtmoConfig:
    """Architecture settings. The defaults are those of the bundled detector."""

    backbone: str = "mobilenetv3_large_100.ra_in1k"  # any of timm's, or "cspdarknet"
    size: tuple[int, int] = (320, 320)  # of a training image; any multiple of 32 works at inference
    activation: str = "relu"  # or "silu"
    neck: str = "inverted"  # or "rtmo"
    levels: int = 3  # {P3, P4, P5}, or 2 for {P4, P5}
    width: int = 96  # of the P4 branch; P3 has half, P5 ends at twice
    coarse_conv: bool = False  # the P5 branch starts with a 3x3 convolution at the backbone's width
    heads: int = 4
    feed_forward: int = 256
    star_ffn: bool = True
    fusion_width: int = 64
    fusion_heads: int = 2
    fusion_points: int = 2
    split_head: bool = False  # the score and pose branches each read half of the channels
    score_width: int = 48
    score_depth: int = 1
    pose_width: int = 64
    pose_depth: int = 2
    pose_groups: int = 1  # of the pose branch's convolutions after the first
    classifier: bool = False  # the dynamic coordinate classifier, and with it RTMO's losses
    rtmo_exact: bool = False  # RTMO's own decoding, classifier norms, assigner and loss normalization
    pose_vector: int = 128
    classifier_width: int = 64
    bins: tuple[int, int] = (48, 64)
    classified: int = 50  # people per image that the classifier refines; the rest keep their proxy keypoints

    def __post_init__(self) -> None:
        check_choice("neck", self.neck, ("inverted", "rtmo"))
        check_choice("levels", self.levels, (2, 3))
        if self.rtmo_exact and not self.classifier:
            raise PoiseError("rtmo_exact=on needs classifier=on")

    @property
    def sizes(self) -> list[Size]:
        """The (width, height) input sizes used in training."""
        return [self.size]
