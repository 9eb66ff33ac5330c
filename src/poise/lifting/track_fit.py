"""A least-squares fit of one person's lifted joints to their keypoints, bone lengths and foot contacts.

The unknowns of a frame are one translation for each group of joints that move together, which is added to
the lifted, pelvis-relative joints. Every term joins at most three consecutive frames, so the normal equations
are banded, and time and memory are linear in the frame count.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from poise.core.array_table import ArrayTable
from poise.core.body import (
    BODY,
    JOINT_INDICES,
    TO_BONES,
    compute_norms,
    compute_upright_axes,
    normalize_vectors,
)
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE, Poses
from poise.lifting.codec import pack_observations
from poise.lifting.ground_plane import ANKLE_HEIGHT_M, GroundPlane

# Standard deviations of the terms, for one frame at `_REFERENCE_FPS`. Never tuned on test data.
_KEYPOINT_SIGMA_M = 0.02
_TORSO_KEYPOINT_SIGMA_M = 0.04  # hip and shoulder keypoints lie up to several centimeters from the joints
_BONE_SIGMAS_M = (0.015, 0.015, 0.03)  # of a lifted bone's end, along the camera's axes
_LENGTH_SIGMA_M = 0.001
_ROOT_SIGMA_M = 1.0  # from the lifted root; it matters only where no keypoint is visible
_SHAKE_SIGMAS_M = (0.03, 0.03, 1e-4)  # an image shift that all keypoints share, at the person's depth
_ACCELERATION_SIGMAS = (40.0, 6.0, 100.0)  # m/s^2 of a translation: to the right, away and up
_PELVIS_ACCELERATION_SIGMAS = (8.0, 6.0, 9.0)  # the center of mass has no cusp where the support changes
_SHAKE_ACCELERATION_SIGMA = 3.0
_CONTACT_SPEED_SIGMA = 0.005  # m/s
_FLOOR_SIGMA_M = 0.02
_KEYPOINT_OUTLIER_M, _FLOOR_OUTLIER_M = 0.06, 0.11  # the residuals at which a weight is halved
_LANDING_TIME_CONSTANT_S = 1.0
_REFERENCE_FPS = 30
_ITERATION_COUNT = 2
_FIXED_WEIGHT = 1e13

# A group is named by its first joint. One more, the last, is the camera shake.
_GROUPS = (
    ("pelvis", "left_hip", "right_hip", "spine"),
    ("thorax", "left_shoulder", "right_shoulder", "neck", "head"),
    *((f"{side}_{name}",) for name in ("ankle", "knee", "elbow", "wrist") for side in ("left", "right")),
)
_GROUP_COUNT = len(_GROUPS) + 1
_SIZE = 3 * _GROUP_COUNT
_ANKLE_GROUPS = slice(2, 4)
_TO_JOINT_SHIFTS = np.array([[name in group for group in (*_GROUPS, ())] for name in BODY.names], float)
_TO_JOINT_SHIFTS[JOINT_INDICES["spine"], :2] = 0.5
_GROUP_JOINTS = [JOINT_INDICES[group[0]] for group in _GROUPS]

ANKLES = _GROUP_JOINTS[_ANKLE_GROUPS]
LIMB_JOINTS = BODY.find("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_TO_KEYPOINT_SHIFTS = _TO_JOINT_SHIFTS[LIMB_JOINTS] - np.eye(_GROUP_COUNT)[-1]
_IS_TORSO = np.isin(LIMB_JOINTS, BODY.find("shoulder", "hip"))

# The segments that join two groups: the trunk and the eight limb bones.
_TO_SEGMENTS = np.vstack(
    [np.eye(17)[JOINT_INDICES["thorax"]] - np.eye(17)[0], TO_BONES[np.subtract(_GROUP_JOINTS[2:], 1)]]
)
_TO_SEGMENT_SHIFTS = _TO_SEGMENTS @ _TO_JOINT_SHIFTS

# Each term of one frame penalizes a 3-vector that is one row of this matrix times the translations.
_TERMS = np.vstack(
    [_TO_KEYPOINT_SHIFTS, _TO_SEGMENT_SHIFTS, np.eye(_GROUP_COUNT)[[*range(_GROUP_COUNT)[_ANKLE_GROUPS], -1]]]
)
_TERM_PRODUCTS = np.einsum("ka,kb->abk", _TERMS, _TERMS).reshape(-1, len(_TERMS))


@dataclass
class TrackSamples(ArrayTable):
    """T consecutive frames of one person, in camera axes."""

    times: Floats  # (T,) seconds, increasing
    joints: Floats  # (T, 17, 3) meters from the pelvis
    roots: Floats  # (T, 3)
    observations: Floats  # (T, 12, 3) x and y at depth 1, and the score, of the keypoints of `LIMB_JOINTS`


def observe_limbs(poses: Poses, sizes: ArrayLike, mirrored: bool, focal_length: float | None) -> Floats:
    """Return the (N, 12, 3) `TrackSamples.observations` of `poses` in images of (2,) or (N, 2) `sizes`."""
    indices = [poses.skeleton.names.index(BODY.names[joint]) for joint in LIMB_JOINTS]
    scores = poses.keypoint_scores[:, indices]
    scores = scores * (scores >= VISIBLE_SCORE)
    observations = pack_observations(poses.keypoints[:, indices], scores, sizes, focal_length or 0)[:, :-1]
    return observations * np.array([-1 if mirrored else 1, 1, 1])


def fit_track(samples: TrackSamples, contacts: Floats, plane: GroundPlane, previous: Floats) -> Floats:
    """Return (T, 17, 3) joints in meters from the camera.

    Args:
        samples: The lifted track, whose bone lengths are kept to within a few millimeters.
        contacts: (T, 2) from 0 to 1, whether the left and right ankle are planted.
        plane: The ground, on which planted feet stand. The fit is solved in its upright axes.
        previous: (P, 17, 3) results for the first P frames that are final, and that the rest continues.
    """
    from scipy.linalg import solveh_banded

    axes = compute_upright_axes(plane.up.astype(float))
    frame_count, lifted = len(samples.times), samples.joints @ axes.T
    durations = np.gradient(samples.times) * _REFERENCE_FPS
    landings = _compute_landing_weights(samples.times, contacts, len(previous) > 0)
    ankle_heights = lifted[:, ANKLES, 2] + plane.camera_height - ANKLE_HEIGHT_M
    fixed = (previous @ axes.T - lifted[: len(previous)])[:, _GROUP_JOINTS].reshape(len(previous), _SIZE - 3)
    shake_matrices = np.tile(_build_precision(_SHAKE_SIGMAS_M, axes), (frame_count, 1, 1, 1))

    shifts = np.zeros((frame_count, _GROUP_COUNT, 3))
    roots = samples.roots @ axes.T
    shifts[:, :-1] = roots[:, None]
    for _ in range(_ITERATION_COUNT):
        band, targets = _build_temporal_terms(np.diff(samples.times), lifted[:, ANKLES], contacts)
        band[:, :3, 0] += durations[:, None] / _ROOT_SIGMA_M**2
        targets[:, :3] += durations[:, None] / _ROOT_SIGMA_M**2 * roots
        band[: len(fixed), :-3, 0] += _FIXED_WEIGHT
        targets[: len(fixed), :-3] += _FIXED_WEIGHT * fixed
        terms = (
            _build_keypoint_terms(lifted, shifts, samples.observations, axes),
            _build_segment_terms(lifted, shifts, axes),
            _build_floor_terms(ankle_heights, shifts, landings),
            (shake_matrices, np.zeros((frame_count, 1, 3))),
        )
        matrices, vectors = (np.concatenate(parts, 1) for parts in zip(*terms, strict=True))
        blocks = _TERM_PRODUCTS @ (matrices.reshape(frame_count, -1, 9) * durations[:, None, None])
        blocks = blocks.reshape(frame_count, _GROUP_COUNT, _GROUP_COUNT, 3, 3).swapaxes(2, 3)
        blocks = blocks.reshape(frame_count, _SIZE, _SIZE)
        for column in range(_SIZE):
            band[:, column, : _SIZE - column] += blocks[:, column, column:]
        targets += (_TERMS.T @ vectors).reshape(frame_count, -1) * durations[:, None]
        band = band.reshape(frame_count * _SIZE, -1).T
        solution = solveh_banded(band, targets.ravel(), overwrite_ab=True, lower=True, check_finite=False)
        shifts = solution.reshape(shifts.shape)
    return (lifted + _TO_JOINT_SHIFTS @ shifts) @ axes


def _build_precision(sigmas: tuple[float, float, float], axes: Floats) -> Floats:
    """Return the (3, 3) inverse covariance, in upright `axes`, of errors with `sigmas` along the camera's."""
    return axes / np.square(sigmas) @ axes.T


def _compute_landing_weights(times: Floats, contacts: Floats, is_continued: bool) -> Floats:
    """Return (T, 2) `contacts`, faded by their age, so that a revised plane does not move a planted foot."""
    starts = np.maximum.accumulate(np.where(contacts < 0.5, times[:, None], -np.inf))
    if not is_continued:
        starts = np.maximum(starts, times[0])
    return contacts * np.exp((starts - times[:, None]) / _LANDING_TIME_CONSTANT_S)


# Each of the next three returns (T, n, 3, 3) matrices A and (T, n, 3) vectors b of costs v'Av - 2b'v.


def _build_keypoint_terms(
    lifted: Floats, shifts: Floats, observations: Floats, axes: Floats
) -> tuple[Floats, Floats]:
    """Penalize each joint's distance from its keypoint's ray, parallel to the image plane."""
    jacobians = axes.T[:2] - observations[..., :2, None] * axes.T[2]
    joints = lifted[:, LIMB_JOINTS]
    residuals = np.einsum("tkij,tkj->tki", jacobians, joints + _TO_KEYPOINT_SHIFTS @ shifts)
    weights = (observations[..., 2] / np.where(_IS_TORSO, _TORSO_KEYPOINT_SIGMA_M, _KEYPOINT_SIGMA_M)) ** 2
    weights = weights / (1 + (compute_norms(residuals) / _KEYPOINT_OUTLIER_M) ** 2)
    matrices = jacobians.swapaxes(2, 3) @ jacobians * weights[..., None, None]
    return matrices, -np.einsum("tkij,tkj->tki", matrices, joints)


def _build_segment_terms(lifted: Floats, shifts: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Penalize each segment's distance from the lifted one and, linearized at `shifts`, its length error."""
    segments = _TO_SEGMENTS @ lifted
    directions = normalize_vectors(segments + _TO_SEGMENT_SHIFTS @ shifts)
    shortfalls = compute_norms(segments) - np.einsum("tki,tki->tk", directions, segments)
    weighted = directions / _LENGTH_SIGMA_M**2
    matrices = weighted[..., None] * directions[..., None, :] + _build_precision(_BONE_SIGMAS_M, axes)
    return matrices, weighted * shortfalls[..., None]


def _build_floor_terms(ankle_heights: Floats, shifts: Floats, landings: Floats) -> tuple[Floats, Floats]:
    """Penalize a planted ankle's distance from the floor, unless it is so large as to be another level."""
    residuals = ankle_heights + shifts[:, _ANKLE_GROUPS, 2]
    weights = landings / _FLOOR_SIGMA_M**2 / (1 + (residuals / _FLOOR_OUTLIER_M) ** 4) ** 2
    return weights[..., None, None] * np.diag([0, 0, 1]), (weights * ankle_heights)[..., None] * [0, 0, -1]


def _build_temporal_terms(steps: Floats, ankles: Floats, contacts: Floats) -> tuple[Floats, Floats]:
    """Penalize acceleration, and the velocity of planted (T, 2, 3) pelvis-relative `ankles`.

    Returns:
        The (T, S, 2 S + 1) lower band of the normal equations by column, and their (T, S) right-hand side.
    """
    frame_count = len(steps) + 1
    band = np.zeros((frame_count, _GROUP_COUNT, 3, 2 * _SIZE + 1))
    sigmas = np.array([_ACCELERATION_SIGMAS] * len(_GROUPS) + [[_SHAKE_ACCELERATION_SIGMA] * 3])
    sigmas[0] = _PELVIS_ACCELERATION_SIGMAS
    before, after = 1 / steps[:-1], 1 / steps[1:]
    stencil = np.stack([before, -before - after, after]) * np.sqrt(
        2 * _REFERENCE_FPS / (steps[:-1] + steps[1:])
    )
    for first in range(3):
        for second in range(first, 3):
            products = (stencil[first] * stencil[second])[:, None, None]
            band[first : frame_count - 2 + first, ..., (second - first) * _SIZE] += products / sigmas**2

    planted = np.minimum(contacts[:-1], contacts[1:])
    weights = (planted**4 * _REFERENCE_FPS / steps[:, None] / _CONTACT_SPEED_SIGMA**2)[..., None]
    band[:-1, _ANKLE_GROUPS, :, 0] += weights
    band[1:, _ANKLE_GROUPS, :, 0] += weights
    band[:-1, _ANKLE_GROUPS, :, _SIZE] -= weights
    targets = np.zeros((frame_count, _GROUP_COUNT, 3))
    targets[:, _ANKLE_GROUPS] = np.diff(weights * np.diff(ankles, axis=0), axis=0, prepend=0, append=0)
    return band.reshape(frame_count, _SIZE, -1), targets.reshape(frame_count, _SIZE)
