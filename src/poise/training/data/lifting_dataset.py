"""Lifter samples: windows of recorded views, or of motion capture under random synthetic cameras."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poise.core.body import (
    BODY,
    BODY_WITH_FEET,
    DEFAULT_STATURE,
    FOOT_PARENTS,
    TO_BONES,
    compute_norms,
    estimate_statures,
)
from poise.core.geometry import Floats
from poise.core.posture import compute_posture_margins
from poise.core.skeleton import Skeleton
from poise.datasets.anatomy import retarget_trials
from poise.datasets.human36m import RecordedViews
from poise.datasets.keypoint_noise import simulate_keypoints
from poise.datasets.mocap import MOCAP_FPS, MotionCapture
from poise.datasets.motion_reader import MotionData
from poise.datasets.synthetic_projection import (
    append_head_axes,
    apply_joint_maps,
    build_landmark_maps,
    sample_body_shapes,
    sample_cameras,
    sample_keypoint_offsets,
)
from poise.datasets.synthetic_trials import synthesize_trials
from poise.lifting.codec import encode_observations, hold_missing, pack_observations
from poise.models.tshdc.network import TshdcConfig
from poise.training.data.augmentation import is_flip_enabled
from poise.training.recipe import DEFAULT_RECIPE, Recipe

_UP = np.array([0, 0, 1], np.float32)
_FLIP_ORDER = [*BODY.flip, 17, 18, 19, *BODY_WITH_FEET.flip[17:] + 3]  # of the rows of `append_head_axes`
_FLIP_MAP = np.eye(26, dtype=np.float32)[_FLIP_ORDER] * np.where(np.arange(26) == 18, -1, 1).astype(
    np.float32
)
_FOOTLESS_FRACTION = 0.45  # of the windows, as from a model with 17 keypoints
# The fractions of windows with anatomical joint centers. The others keep the dataset's own skeleton, which
# is what an evaluation on projected motion capture without feet sees.
_RETARGETED_FRACTION, _FOOTLESS_RETARGETED_FRACTION = 0.95, 0.3
_KEYPOINT_OFFSET_M = 0.008  # deviation along each axis of a keypoint's constant offset from its joint


def _encode_batch(
    observations: Floats, joints: Floats, up: Floats, skeleton: Skeleton, config: TshdcConfig
) -> dict[str, Any]:
    """Return the input `features` and the target `vectors`.

    Args:
        observations: (B, 1 + T, K + 1, 3) from `pack_observations`.
        joints: (B, answers, 17 or 23, 3) in camera axes, with the feet if `skeleton` has them.
        up: (B, 3) in camera axes.
    """
    features, rotations = encode_observations(observations, skeleton)
    vectors = joints - joints[:, :, :1]
    if skeleton.has_feet:
        vectors[:, :, len(BODY) :] -= vectors[:, :, FOOT_PARENTS]
    vectors[:, :, 0] = up[:, None]
    first = config.frames - 1 - config.delay
    return {
        "features": features,
        "vectors": vectors @ rotations[:, first : first + config.answers].swapaxes(2, 3),
    }


def _compute_window_offsets(config: TshdcConfig) -> NDArray[np.intp]:
    """Return the (1 + T,) frame offsets of a training window from its first target frame."""
    return np.arange(config.frames + config.answers) - config.frames + config.delay


class MocapSamples:
    """One sample per motion capture frame, with sitting and lying frames oversampled."""

    def __init__(self, dataset: MotionCapture, config: TshdcConfig, recipe: Recipe = DEFAULT_RECIPE) -> None:
        self._skeleton, self._config = dataset.skeleton, config
        self._augment, self._flip_enabled = recipe.augment, is_flip_enabled(dataset.skeleton, recipe)
        trials, retargeted = dataset.trials, []
        if recipe.augment:
            retargeted = retarget_trials(trials)
            trials, retargeted = (
                trials + synthesize_trials(trials),
                retargeted + synthesize_trials(retargeted, trials),
            )
        counts = [len(trial.joints) for trial in trials]
        no_rows = np.zeros((0, len(dataset.skeleton) + 3, 3), np.float32)
        self._rows = np.concatenate([no_rows, *map(append_head_axes, trials + retargeted)])
        self._ends = np.repeat(np.cumsum(counts, dtype=int), counts)
        self._starts = self._ends - np.repeat(counts, counts)
        self._head_measured = np.repeat([trial.head_measured for trial in trials], counts)
        margins = compute_posture_margins(self._rows[: sum(counts), :17], _UP)
        is_lying, is_sitting = (margin > 0 for margin in margins)
        is_recorded = np.arange(len(is_sitting)) < sum(counts[: len(dataset.trials)])
        self._is_sitting, self._frames = (
            is_sitting,
            np.repeat(np.arange(len(is_sitting)), 1 + is_recorded * (is_sitting + 3 * is_lying)),
        )

    def __len__(self) -> int:
        return len(self._frames)

    def build_batch(
        self, indices: NDArray[np.intp], _batch_index: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return random windows whose first target frames are those at `indices`."""
        frames, count, offsets = self._frames[indices], len(indices), _compute_window_offsets(self._config)
        is_target = (offsets >= 0) & (offsets < self._config.answers)
        augment = self._augment
        has_feet, row_count = self._skeleton.has_feet, self._rows.shape[1]
        is_footless = rng.random(count) < (_FOOTLESS_FRACTION * augment if has_feet else 1)
        retargeted_fractions = np.where(is_footless, _FOOTLESS_RETARGETED_FRACTION, _RETARGETED_FRACTION)
        is_retargeted = rng.random(count) < retargeted_fractions * augment
        rates = np.choose(
            rng.choice(3, count, p=(0.5, 0.15, 0.35)) * augment,
            [MOCAP_FPS, 60, np.exp(rng.uniform(np.log(7), np.log(120), count))],
        )
        times = offsets / rates[:, None]
        positions = frames[:, None] + times * MOCAP_FPS * np.exp(rng.normal(0, 0.15 * augment, (count, 1)))
        clamped = positions.clip(self._starts[frames, None], self._ends[frames, None] - 1)
        motion = self._interpolate_rows(clamped + len(self._ends) * is_retargeted[:, None])

        flipped = rng.random(count) < 0.5 * self._flip_enabled
        motion[flipped, :, :, 0] *= -1
        shape_maps = (
            sample_body_shapes(count, rng)
            if augment
            else np.tile(np.eye(26, dtype=np.float32), (count, 1, 1))
        )
        shape_maps[flipped] = shape_maps[flipped] @ _FLIP_MAP
        shape_maps = shape_maps[:, :row_count, :row_count]
        bodies = apply_joint_maps(np.delete(shape_maps, [17, 18, 19], 1), motion[:, is_target])
        errors = (
            np.exp(rng.uniform(np.log(0.007), np.log(0.06), count))
            * (rng.random(count) > np.where(is_retargeted, 0.1, 0.3))
            * augment
        )
        landmarks = build_landmark_maps(self._head_measured[frames], errors > 0, rng, has_feet) @ shape_maps
        is_offset = is_retargeted & (errors > 0)
        landmarks[is_offset, :17] = sample_keypoint_offsets(is_offset.sum(), rng) @ landmarks[is_offset, :17]

        cameras = sample_cameras(bodies[:, 0, 0], rng)
        points = cameras.to_camera_axes(apply_joint_maps(landmarks, motion))
        points += (
            rng.normal(0, _KEYPOINT_OFFSET_M, (count, 1, *points.shape[2:])).astype(np.float32)
            * is_offset[:, None, None, None]
        )
        panning = rng.random(count) < 0.2 * augment  # the camera roughly follows the person
        travel = points[panning, :, 11, :2] - points[panning, offsets.searchsorted(0), None, 11, :2]
        drift = times[panning, :, None] * rng.normal(0, 0.25, (panning.sum(), 1, 2))
        points[panning, :, :, :2] -= (travel * rng.random((panning.sum(), 1, 1)) + drift)[:, :, None]
        legs_occluded = (errors > 0) & (rng.random(count) < np.where(self._is_sitting[frames], 0.4, 0.03))
        keypoints, scores = simulate_keypoints(points, times, cameras, errors, legs_occluded, rng)
        scores[rng.random(count) < 0.12 * augment, :, :5] = 0  # skeletons without a face
        scores[is_footless, :, 17:] = 0

        focals = cameras.focals * (rng.random(count) < 0.2)
        observations = pack_observations(keypoints, scores, cameras.sizes[:, None], focals[:, None])
        present = (positions == clamped) & (
            _sample_presence(offsets, count, rng) | (not augment)
        ) & scores.any(2) | is_target
        joints = cameras.to_camera_axes(bodies)
        joints *= (
            DEFAULT_STATURE / estimate_statures(compute_norms(TO_BONES @ joints[:, :, :17]))[..., None, None]
        )
        return _encode_batch(
            hold_missing(observations, times, present)[0], joints, cameras.up, self._skeleton, self._config
        )

    def _interpolate_rows(self, positions: Floats) -> Floats:
        """Return (B, T, R, 3) rows, linearly interpolated at (B, T) fractional frame positions."""
        motion = self._rows[positions.astype(np.intp)]
        later = self._rows[np.ceil(positions).astype(np.intp)]
        later -= motion
        later *= (positions % 1).astype(np.float32)[..., None, None]
        motion += later
        return motion


def _sample_presence(offsets: NDArray[np.intp], count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a (B, T) presence mask in which some tracks start, end, have a gap or are a single frame."""
    radius = np.abs(offsets).max()
    first, last, gap = rng.integers(0, radius, (3, count, 1))
    starts, ends, breaks, still_images = rng.random((4, count, 1)) < np.reshape(
        [0.05, 0.05, 0.06, 0.06], (4, 1, 1)
    )
    in_gap = np.abs(offsets - rng.choice(offsets, (count, 1))) <= gap // 2
    return ~((starts & (offsets < -first)) | (ends & (offsets > last)) | (breaks & in_gap) | still_images)


class RecordedSamples:
    """One sample per frame of real cameras' tracks, flipped with probability 0.5."""

    def __init__(self, dataset: RecordedViews, config: TshdcConfig, recipe: Recipe) -> None:
        self._flip_enabled = is_flip_enabled(dataset.skeleton, recipe)
        self._views, self._skeleton, self._config = dataset.views, dataset.skeleton, config
        self._starts = np.cumsum([0] + [len(view.joints) for view in dataset.views])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def build_batch(
        self, indices: NDArray[np.intp], _batch_index: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the windows whose first target frames are those at `indices`."""
        offsets, config, windows = _compute_window_offsets(self._config), self._config, []
        for index, view_index in zip(indices, self._starts.searchsorted(indices, "right") - 1, strict=True):
            view = self._views[view_index]
            frames = (index - self._starts[view_index] + offsets).clip(0, len(view.joints) - 1)
            targets = view.joints[frames[(offsets >= 0) & (offsets < config.answers)]]
            windows.append(
                (view.keypoints[frames], view.scores[frames], view.size, frames / view.fps, targets, view.up)
            )
        keypoints, scores, sizes, times, joints, up = map(np.array, zip(*windows, strict=True))
        observations = pack_observations(keypoints, scores, sizes[:, None], 0)
        flipped, flip_signs = (
            rng.random(len(observations)) < 0.5 * self._flip_enabled,
            np.array([-1, 1, 1], np.float32),
        )
        observations[flipped, :, :-1] = observations[flipped][:, :, self._skeleton.flip] * flip_signs
        joints[flipped], up[flipped] = joints[flipped][:, :, BODY.flip] * flip_signs, up[flipped] * flip_signs
        return _encode_batch(
            hold_missing(observations, times, np.ones(times.shape, bool))[0],
            joints,
            up,
            self._skeleton,
            config,
        )


def build_lifting_samples(
    dataset: MotionData, config: TshdcConfig, _cache: object, recipe: Recipe
) -> MocapSamples | RecordedSamples:
    """Return the samples of either kind of 3D dataset."""
    return (
        RecordedSamples(dataset, config, recipe)
        if isinstance(dataset, RecordedViews)
        else MocapSamples(dataset, config, recipe)
    )
