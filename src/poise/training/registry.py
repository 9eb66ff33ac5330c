"""The trainable networks, each with its config, recipe, presets, loss and dataset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from poise.core.skeleton import Skeleton
from poise.datasets.keypoint_reader import read_keypoint_dataset
from poise.datasets.motion_reader import read_motion_data
from poise.models.cpmri_tpr import presets as cpmri_tpr
from poise.models.cpmri_tpr.loss import TieredLoss
from poise.models.cpmri_tpr.network import CpmriTpr, CpmriTprConfig
from poise.models.efficient_rtmo import presets as efficient_rtmo
from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.efficient_rtmo.loss import RtmoLoss
from poise.models.efficient_rtmo.network import EfficientRtmo
from poise.models.fsem_pose import presets as fsem_pose
from poise.models.fsem_pose.loss import FsemLoss
from poise.models.fsem_pose.network import FsemPose, FsemPoseConfig
from poise.models.layers.blocks import check_choice
from poise.models.presets import Preset
from poise.models.tshdc import presets as tshdc
from poise.models.tshdc.loss import LiftLoss
from poise.models.tshdc.network import Tshdc, TshdcConfig
from poise.training.data.batch_stream import Samples
from poise.training.data.image_cache import ImageCache
from poise.training.data.lifting_dataset import build_lifting_samples
from poise.training.data.one_stage_dataset import OneStageDataset
from poise.training.data.top_down_dataset import TopDownDataset
from poise.training.recipe import Recipe


@dataclass(frozen=True)
class NetworkSpec:
    """What the training loop and the exporter need to know about a network."""

    config: Any  # the default architecture settings, a frozen dataclass
    recipe: Recipe  # the default training settings
    presets: Mapping[str, Preset]
    build_model: Callable[[Skeleton, Any, bool], Any]  # from a skeleton, a config and `pretrained`
    build_loss: Callable[[Any, Skeleton], nn.Module]
    build_samples: Callable[[Any, Any, ImageCache, Recipe], Samples]  # from a dataset and a config
    read_dataset: Callable[[Path], Any] = read_keypoint_dataset  # the result has `path`, `skeleton`, `split`
    input_name: str = "image"  # the batch entry that the model takes


_ONE_STAGE_RECIPE = Recipe(batch=16, mixed_precision=False)
NETWORKS = {
    "efficient-rtmo": NetworkSpec(
        EfficientRtmoConfig(),
        _ONE_STAGE_RECIPE,
        efficient_rtmo.PRESETS,
        EfficientRtmo,
        RtmoLoss,
        OneStageDataset,
    ),
    "fsem-pose": NetworkSpec(
        FsemPoseConfig(), _ONE_STAGE_RECIPE, fsem_pose.PRESETS, FsemPose, FsemLoss, OneStageDataset
    ),
    "cpmri-tpr": NetworkSpec(
        CpmriTprConfig(), Recipe(), cpmri_tpr.PRESETS, CpmriTpr, TieredLoss, TopDownDataset
    ),
    "tshdc": NetworkSpec(
        TshdcConfig(),
        Recipe(batch=1024, rate=6e-3, weight_decay=0.02, warmup=0.01, decay=0.8),
        tshdc.PRESETS,
        Tshdc,
        LiftLoss,
        build_lifting_samples,
        read_motion_data,
        input_name="features",
    ),
}


def get_network_spec(name: str) -> NetworkSpec:
    """Return the entry of `NETWORKS` for `name`, or raise a `PoiseError` that lists the choices."""
    check_choice("network", name, NETWORKS)
    return NETWORKS[name]
