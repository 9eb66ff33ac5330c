"""`poise.lift`: lifting one person's whole 2D track to 3D."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from poise.core.body import BODY, TO_BONES, compute_norms, estimate_statures
from poise.core.errors import PoiseError
from poise.core.geometry import Floats
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.inference.model import ModelName
from poise.lifting.codec import pack_observations
from poise.lifting.lifter import Lifter, LifterOutput, open_lifter
from poise.runtime.download import resolve_model_path

_CHUNK_FRAME_COUNT = 2048
_LIMITS = {"stature": (0.3, 3, "meters"), "focal_length": (50, 1e6, "pixels"), "tilt": (-90, 90, "degrees")}


@dataclass(frozen=True, kw_only=True)
class Lifting:
    """Scene parameters that monocular video does not determine. Pass it as `lift=` instead of True.

    Attributes:
        stature: Every person's standing height in meters. By default about 1.71.
        focal_length: In pixels. By default 0.85 of the image's longer side.
        tilt: The camera's downward pitch in degrees, with no roll. By default estimated from the people.

    Example:
        >>> poise.track("clip.mp4", lift=poise.Lifting(stature=1.82))  # doctest: +SKIP
    """

    stature: float | None = None
    focal_length: float | None = None
    tilt: float | None = None

    def __post_init__(self) -> None:
        for name, (low, high, unit) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise PoiseError(f"{name} must be in {unit}, from {low:g} to {high:g}, got {value}")

    @classmethod
    def from_argument(cls, lift: bool | Lifting) -> Lifting:
        """Return the parameters that a `lift=` argument stands for."""
        return lift if isinstance(lift, Lifting) else cls()

    def resize(self, points: Floats) -> Floats:
        """Scale (..., 17, 3) joints, or (..., 23, 3) with the feet, to `stature`, if it is set."""
        if self.stature is None:
            return points
        statures = estimate_statures(compute_norms(TO_BONES @ points[..., : len(BODY), :]))
        return points * (self.stature / statures)[..., None, None]


def lift(
    keypoints: ArrayLike,
    keypoint_scores: ArrayLike | None = None,
    image_size: ArrayLike | None = None,
    fps: float = 30,
    *,
    stature: float | None = None,
    focal_length: float | None = None,
    causal: bool = False,
    model: ModelName | None = None,
) -> Floats:
    """Lift one person's 2D track to 3D with the network alone. `track` also refines its result.

    Args:
        keypoints: (T, 17, 2) pixels in COCO's order, or (T, 23, 2) with feet. NaN is a missing keypoint.
        keypoint_scores: (T, 17) or (T, 23). 0 is a missing keypoint.
        image_size: (width, height).
        fps: The track's frame rate.
        stature: See `Lifting`.
        focal_length: See `Lifting`.
        causal: Whether no frame's result may depend on a later frame, apart from interpolated gaps.
        model: A lifter's file, instead of the bundled one.

    Returns:
        (T, 17, 3) meters from the pelvis, in Human3.6M's order and camera axes: x right, y down, z away.
        A frame with no keypoint is interpolated, and a track with none is NaN.

    Example:
        >>> joints = poise.lift(keypoints, scores, image_size=(1920, 1080), fps=30)  # doctest: +SKIP
    """
    scene = Lifting(stature=stature, focal_length=focal_length)
    lifter = open_lifter(resolve_model_path(model) if model else None, causal)
    keypoint_count = len(lifter.skeleton)
    try:
        points = np.asarray(keypoints, np.float32)
        scores = np.asarray(
            np.ones(points.shape[:-1]) if keypoint_scores is None else keypoint_scores, np.float32
        )
        size = np.asarray(image_size, np.float32)
    except (ValueError, TypeError) as error:
        raise PoiseError(
            f"keypoints, keypoint_scores and image_size must be numeric arrays: {error}"
        ) from None
    is_coco = lifter.skeleton in (COCO, COCO_WITH_FEET)
    counts = (len(COCO), len(COCO_WITH_FEET)) if is_coco else (keypoint_count,)
    if points.shape[1:] not in [(count, 2) for count in counts] or scores.shape != points.shape[:2]:
        raise PoiseError(
            f"keypoints must have shape (T, {counts[0]}, 2) and keypoint_scores (T, {counts[0]})"
            f"{f', or {counts[-1]} keypoints with feet' * is_coco}, got {points.shape} and {scores.shape}"
        )
    padding = [(0, 0), (0, max(0, keypoint_count - scores.shape[1]))]  # absent feet are unobserved
    points = np.pad(points, [*padding, (0, 0)])[:, :keypoint_count]
    scores = np.pad(scores, padding)[:, :keypoint_count]
    if size.shape != (2,) or not (np.isfinite(size) & (size > 0)).all() or not 0 < fps < np.inf:
        raise PoiseError(f"image_size=(width, height) and fps must be positive, got {image_size!r} and {fps}")
    valid = np.isfinite(points).all(2) & np.isfinite(scores) & (scores > 0)
    observations = pack_observations(
        np.where(valid[..., None], points, 0), np.where(valid, scores, 0), size, focal_length or 0
    )
    if not valid.any():
        return np.full((len(points), 17, 3), np.nan, np.float32)
    valid_indices = np.flatnonzero(valid.any(1))
    lifted = scene.resize(
        lift_track(
            lifter, observations[valid_indices[0] :], np.arange(valid_indices[0], len(observations)) / fps
        ).joints[0]
    )
    if len(valid_indices) == len(points):
        return lifted
    columns = lifted[valid_indices - valid_indices[0]].reshape(len(valid_indices), -1).T
    interpolated = [np.interp(np.arange(len(points)), valid_indices, column) for column in columns]
    return np.stack(interpolated, 1).reshape(-1, 17, 3).astype(np.float32)


def lift_track(
    lifter: Lifter, observations: Floats, times: Floats, *, average_bones: bool = True
) -> LifterOutput:
    """Lift one person's (T, K + 1, 3) `observations` at (T,) `times`. The first must have a keypoint."""
    tracks = lifter.start(observations[:1], times[:1])
    observations, times = (
        np.pad(observations, [(0, lifter.delay), (0, 0), (0, 0)]),
        np.pad(times, (0, lifter.delay)),
    )
    present = np.any(observations[:, :-1, 2], 1)
    chunks = (
        slice(start, start + _CHUNK_FRAME_COUNT) for start in range(0, len(observations), _CHUNK_FRAME_COUNT)
    )
    outputs = [
        lifter.step(
            tracks, observations[None, chunk], times[chunk], present[None, chunk], average_bones=average_bones
        )
        for chunk in chunks
    ]
    fields = zip(*(vars(output).values() for output in outputs), strict=True)
    return LifterOutput(*(np.concatenate(parts, 1)[:, lifter.delay :] for parts in fields))
