"""When each person next needs a network pass, and their extrapolated pose until then."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from poise.core.array_table import ArrayTable
from poise.core.geometry import (
    BODY_AREA_FRACTION,
    Floats,
    compute_box_areas,
    compute_box_sizes,
    compute_oks_exponents,
)
from poise.core.matching import compute_displacements
from poise.core.poses import Poses
from poise.media.image_buffer import ImageBuffer

_MAX_STATIC_S = 1.0  # after which a person whose pixels have not changed gets a pass anyway
_MIN_INTERVAL_S = 0.03
_UNREPORTED_INTERVAL_S = 0.12  # for a person below `min_score`
_PATCH_OFFSETS = 0.015 * (np.indices((3, 3), np.float32).reshape(2, -1).T - 1)  # in body sizes
_CHANGE_THRESHOLD = 0.15  # of the patches' standard deviation, in the mean of one patch
_ONSET_FACTOR = 3  # times that threshold: a person at rest has started to move
_SWAP_ERROR = 0.1  # the part of the extrapolation error that exchanging left and right removes
_SETTLING_PASSES = 3  # on unchanged pixels before a pose is held, so that its crop has converged
MAX_STRIDE = 4  # frames between a moving person's passes
_REST_SPEED = 0.3  # body sizes per second, of the fastest keypoint


@dataclass(frozen=True)
class SkipPolicy:
    """Limits on the time between a moving person's network passes."""

    max_interval_s: float
    max_error: float  # of the extrapolated pose, as a mean of 1 - keypoint similarity
    max_displacement: float  # of the fastest keypoint, in body sizes


INTERPOLATION_POLICY = SkipPolicy(0.175, 0.12, 0.3)
EXTRAPOLATION_POLICY = SkipPolicy(0.085, 0.03, 0.1)


@dataclass
class MotionModel(ArrayTable):
    """The state of N people at their last network pass."""

    times: Floats  # (N,)
    velocities: Floats  # (N, 2) of the body, in pixels per second
    keypoint_velocities: Floats  # (N, K, 2)
    speeds: Floats  # (N,) of the fastest confident keypoint, in body sizes per second
    intervals: Floats  # (N,) the seconds until the next pass that the extrapolation error allows
    static_passes: NDArray[np.intp]  # (N,) consecutive passes on unchanged pixels
    has_swapped: NDArray[np.bool_]  # (N,) whether left and right changed sides at that pass
    patch_points: Floats  # (N, K, P, 2) around each keypoint
    patches: Floats  # (N, K, P) their luma

    @classmethod
    def start(cls, poses: Poses, image: ImageBuffer | None, time: float) -> MotionModel:
        """Return the state of new people, who are due on the next frame. `image` may be None if N is 0."""
        points = poses.keypoints[:, :, None] + _get_body_sizes(poses)[:, None, None, None] * _PATCH_OFFSETS
        patches = image.sample_luma(points).astype(np.float32) if image else points[..., 0]
        count, zeros = len(poses), np.zeros_like(poses.keypoints)
        return cls(
            np.full(count, time),
            zeros[:, 0].copy(),
            zeros,
            np.zeros(count),
            np.zeros(count),
            np.zeros(count, np.intp),
            np.zeros(count, bool),
            points,
            patches,
        )

    def update(
        self, before: Poses, after: Poses, image: ImageBuffer, time: float, policy: SkipPolicy
    ) -> MotionModel:
        """Return the state after a network pass that gave `after` for the people who were at `before`."""
        state, elapsed = (
            self.start(after, image, time),
            np.maximum(time - self.times, 1e-2).astype(np.float32),
        )
        state.velocities = (self.velocities + compute_displacements(before, after) / elapsed[:, None]) / 2
        weights = np.minimum(before.keypoint_scores, after.keypoint_scores) ** 2
        velocities = (after.keypoints - before.keypoints) / elapsed[:, None, None]
        # A low-confidence keypoint's displacement is mostly noise, so it moves with the body.
        body = state.velocities[:, None]
        state.keypoint_velocities = body + np.minimum(2 * weights, 1)[..., None] * (velocities - body)
        fastest = np.square(state.keypoint_velocities).sum(2).max(1)
        state.speeds = np.sqrt(fastest) / _get_body_sizes(after)

        predicted = before.keypoints + self.keypoint_velocities * elapsed[:, None, None]
        areas, sigmas = BODY_AREA_FRACTION * compute_box_areas(after.boxes), after.skeleton.sigma_array
        candidates = np.stack([after.keypoints, after.keypoints[:, after.skeleton.flip_pairs]])
        similarities = np.exp(-compute_oks_exponents(predicted, candidates, areas, sigmas))
        similarities[1] = similarities.max(0)
        errors, errors_either_side = ((1 - similarities) * weights).sum(2) / (weights.sum(1) + 1e-6)
        state.static_passes = self.static_passes
        state.has_swapped = errors - errors_either_side > _SWAP_ERROR
        # Under constant acceleration the error grows with the fourth power of the interval.
        growth = np.minimum((policy.max_error / (errors + 1e-6)) ** 0.25, 1.5)
        intervals = np.maximum(np.maximum(self.intervals, elapsed) * growth, _MIN_INTERVAL_S)
        limits = np.minimum(policy.max_displacement / (state.speeds + 1e-6), policy.max_interval_s)
        state.intervals = np.minimum(intervals, limits)
        return state

    def classify(
        self, image: ImageBuffer, time: float, period: float, is_reported: NDArray[np.bool_]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return (N,) who is due for a pass, and (N,) who is static, given the seconds per frame."""
        elapsed = time - self.times
        differences = np.abs(image.sample_luma(self.patch_points) - self.patches).sum(2).max(1)
        changes = differences / len(_PATCH_OFFSETS) / (_CHANGE_THRESHOLD * self.patches.std((1, 2)) + 1)
        is_static = (self.static_passes >= _SETTLING_PASSES) & (changes < 1) & (elapsed < _MAX_STATIC_S)
        intervals = np.where(is_reported, self.intervals, np.maximum(self.intervals, _UNREPORTED_INTERVAL_S))
        intervals = np.minimum(intervals, (MAX_STRIDE + 0.5) * period)
        has_started = (self.speeds < _REST_SPEED) & (changes > _ONSET_FACTOR)
        is_due = ~is_static & (has_started | (elapsed + period >= intervals))
        self.static_passes = np.where(changes < 1, self.static_passes + is_due, 0)
        return is_due, is_static

    def extrapolate(self, poses: Poses, time: float, is_static: NDArray[np.bool_]) -> Poses:
        """Return `poses`, from the last pass, advanced to `time`."""
        elapsed = ((time - self.times) * ~is_static).astype(np.float32)[:, None]
        shifts = self.velocities * elapsed
        return replace(
            poses,
            keypoints=poses.keypoints + self.keypoint_velocities * elapsed[..., None],
            boxes=poses.boxes + np.concatenate([shifts, shifts], 1),
        )


def _get_body_sizes(poses: Poses) -> Floats:
    return compute_box_sizes(poses.boxes).max(1, initial=0) + 1
