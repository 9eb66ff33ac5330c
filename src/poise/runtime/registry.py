"""The model families that poise runs, and the models that it knows by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from poise.runtime.normalization import Normalization

Task = Literal["one-stage", "boxes", "top-down", "lifter"]
_LIFTER = "3D"
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Family:
    """Models with the same inputs and outputs."""

    task: Task
    description: str = ""  # of a network that `poise train` trains
    normalization: Normalization | None = None  # None if the model takes RGB bytes
    bfloat16: bool = False  # safe only if the graph computes no pixel coordinates


_BGR, _UNIT_RANGE = Normalization(bgr=True), Normalization(std=(255.0, 255.0, 255.0))
_IMAGENET = Normalization(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
FAMILIES = {
    "efficient-rtmo": Family("one-stage", "one stage: every box and its keypoints from the whole image"),
    "fsem-pose": Family("one-stage", "one stage, without non-maximum suppression"),
    "cpmri-tpr": Family("top-down", "top-down: one person's keypoints from a crop"),
    "tshdc": Family("lifter", "3D joints from a 2D track"),
    "rtmo": Family("one-stage", normalization=_BGR),
    "rtmpose": Family("top-down", normalization=_IMAGENET, bfloat16=True),
    "yolo-pose": Family("one-stage", normalization=_UNIT_RANGE),
    "yolo": Family("boxes", normalization=_UNIT_RANGE),
    "yolox": Family("boxes", normalization=_BGR),
}
TRAINABLE = {name: family.description for name, family in FAMILIES.items() if family.description}


@dataclass(frozen=True)
class Archive:
    """A published zip file that holds a model."""

    path: str  # relative to each hub
    sha256: str | None  # None if no checksum is published
    megabytes: int


@dataclass(frozen=True)
class ModelSpec:
    """A model that is ready to run. A bundled model's score is measured; a published one's is its claim."""

    source: Path | Archive
    task: str
    score: str = ""
    checkpoint: Path | None = None  # its float16 weights, for `--init`
    feet_variant: str | None = None  # the model that `feet=True` selects in its place
    test_time_augmentation: bool = False
    license: str = "Apache-2.0"


def _specify_bundled(
    stem: str, task: str, score: str = "", test_time_augmentation: bool = False
) -> ModelSpec:
    path = WEIGHTS_DIRECTORY / f"{stem}.onnx"
    checkpoint = path.with_suffix(".safetensors") if task != _LIFTER else None
    return ModelSpec(path, task, score, checkpoint, test_time_augmentation=test_time_augmentation)


def _specify_rtmo(stem: str, ap: float, megabytes: int, sha256: str) -> ModelSpec:
    archive = Archive(f"rtmo/onnx_sdk/{stem}_20231211.zip", sha256, megabytes)
    return ModelSpec(archive, "2D, one stage", f"{ap} AP, COCO val2017")


def _specify_rtmpose(
    size: str, ap: float, megabytes: int, tags: tuple[str, str], checksums: tuple[str | None, str | None]
) -> dict[str, ModelSpec]:
    """Return the 17-keypoint model and its Halpe-26 variant."""
    name, prefix = f"rtmpose-{size}", f"rtmposev1/onnx_sdk/rtmpose-{size}_simcc-body7_pt-body7"
    body = Archive(f"{prefix}_420e-256x192-{tags[0]}_20230504.zip", checksums[0], megabytes)
    feet = Archive(f"{prefix}-halpe26_700e-256x192-{tags[1]}_20230605.zip", checksums[1], megabytes)
    return {
        name: ModelSpec(body, "2D, top-down", f"{ap} AP, COCO val2017", feet_variant=f"{name}-halpe26"),
        f"{name}-halpe26": ModelSpec(feet, "2D, top-down, feet"),
    }


MODELS = {
    "default": _specify_bundled("refiner", "2D, top-down", "47.9 AP, coco-dev"),
    "accurate": _specify_bundled("refiner", "2D, top-down", "50.4 AP, coco-dev", test_time_augmentation=True),
    "finder": _specify_bundled("finder", "boxes"),
    "lifter": _specify_bundled("lifter", _LIFTER, "58.0 mm, CMU test"),
    "lifter-causal": _specify_bundled("lifter_causal", _LIFTER, "60.4 mm, CMU test"),
    "rtmo-s": _specify_rtmo(
        "rtmo-s_8xb32-600e_body7-640x640-dac2bf74", 68.6, 40,
        "3da7ad88b209f9da8be87ba5c325610639af04de3b5c8a96649b98cd9e2848a2",
    ),
    "rtmo-m": _specify_rtmo(
        "rtmo-m_16xb16-600e_body7-640x640-39e78cc4", 72.6, 90,
        "6b9d3be1323cc030444f731bbe593ea61f59b9481e23da2f8b60cb4b72136e16",
    ),
    "rtmo-l": _specify_rtmo(
        "rtmo-l_16xb16-600e_body7-640x640-b37118ce", 74.8, 180,
        "17b361174d759d974879f9fb46d564ae658d004bfa070e6f1c9ad275d3fd6b87",
    ),
    **_specify_rtmpose("t", 65.9, 13, ("026a1439", "6020f8a6"), (None, None)),
    **_specify_rtmpose(
        "s", 69.7, 22, ("acd4a1ef", "7f134165"),
        ("7673922e531014906ca4f0f239b7e233b740146a10b632deaa2a28d45470d802", None),
    ),
    **_specify_rtmpose(
        "m", 74.9, 54, ("e48f03d0", "4d3e73dd"),
        (
            "f7fbb6c5c11a1bb70f3d445e4ddec5d144ea89ad5649c081ef976f9b24a0b741",
            "55b81170e236040b59fc792ad0a8315301ac4c079a3bdb1095d838aad3088d18",
        ),
    ),
    "yolox-tiny": ModelSpec(
        Archive(
            "rtmposev1/onnx_sdk/yolox_tiny_8xb8-300e_humanart-6f3252f9.zip",
            "36e09ca555916253fa1b5d51bec01e48e98e1f0af966c51ce3e844d8c8fc4cfc", 20,
        ),
        "boxes",
    ),
}  # fmt: skip
