"""The lifter's input encoding of a 2D track, shared by training and inference.

Each frame is reprojected into a virtual camera that is rotated toward the person and normalized by their
scale, so the network is invariant to position in the image. Its prediction is rotated back.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poise.core.body import compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.core.skeleton import FOOT_NAMES, Skeleton

DEFAULT_FOCAL_RATIO = 0.85  # focal length over the image's longer side: a field of view of 61 degrees
CONTEXT_FEATURES = 9
_FOOT_GAIN = 3  # of a foot keypoint's offset from its ankle
_MIN_RELATIVE_SCORE = 0.2  # relative to a person's top keypoint score, since models' scales differ
_FORWARD = np.array([0, 0, 1], np.float32)
_IDENTITY = np.eye(3, dtype=np.float32)


def pack_observations(keypoints: Floats, scores: Floats, sizes: ArrayLike, focals: ArrayLike) -> Floats:
    """Normalize 2D keypoints by the camera intrinsics.

    Args:
        keypoints: (..., K, 2) pixels.
        scores: (..., K) keypoint scores.
        sizes: (..., 2) image width and height.
        focals: (...,) focal lengths in pixels, 0 where unknown.

    Returns:
        (..., K + 1, 3) observations. A keypoint's row is its x and y at depth 1 and its relative score. The
        last row is the time step in seconds (set by `hold_missing`), y of the image's bottom edge, and 1 if
        the focal length is known.
    """
    sizes, has_focal = np.asarray(sizes, np.float32), np.asarray(focals) > 0
    focals = np.where(has_focal, focals, DEFAULT_FOCAL_RATIO * sizes.max(-1)).astype(np.float32)
    packed = np.zeros((*scores.shape[:-1], scores.shape[-1] + 1, 3), np.float32)
    for axis in (0, 1):
        packed[..., :-1, axis] = (keypoints[..., axis] - sizes[..., axis, None] / 2) / focals[..., None]
    relative_scores = scores / (scores.max(-1, keepdims=True) + 1e-12)
    packed[..., :-1, 2] = relative_scores * (relative_scores > _MIN_RELATIVE_SCORE)
    packed[..., -1, 1], packed[..., -1, 2] = sizes[..., 1] / 2 / focals, has_focal
    return packed


def hold_missing(observations: Floats, times: Floats, present: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Fill each missing frame with the previous observation, or with the first if there is none.

    Args:
        observations: (N, T, K + 1, 3).
        times: (N, T) seconds.
        present: (N, T) where the person was observed.

    Returns:
        The filled observations, with their time time_steps set, and their times.
    """
    if not present.all():
        frame_indices = np.where(present, np.arange(present.shape[1]), present.argmax(1)[:, None])
        indices = np.arange(len(observations))[:, None], np.maximum.accumulate(frame_indices, 1)
        observations, times = observations[indices], times[indices]
    observations[:, 1:, -1, 0] = times[:, 1:] - times[:, :-1]
    return observations, times


def encode_observations(observations: Floats, skeleton: Skeleton) -> tuple[Floats, Floats]:
    """Encode the last T frames of (N, 1 + T, K + 1, 3) `observations` as network input.

    Returns:
        (N, T, 3 K + 9) features: every keypoint's x, then y, then score, then the context. Foot
            keypoints are relative to their ankle, and unobserved without it.
        (N, T, 3, 3) rotations: `vectors @ rotation` maps from the virtual camera's axes to the real camera's.
    """
    rays = observations[..., :-1, :].swapaxes(-1, -2).copy()
    scores = rays[..., 2, :].copy()
    rays[..., 2, :] = 1
    visible = scores > 0
    weights = visible * _build_anchor_weights(skeleton)
    weights /= weights.sum(-1, keepdims=True) + 1e-12
    centers = np.einsum("...ik,...k->...i", rays, weights)
    directions = normalize_vectors(centers)
    bisectors = directions + _FORWARD
    rotations = _IDENTITY - bisectors[..., None] * (bisectors / bisectors[..., 2:])[..., None, :]
    rotations[..., 2, :] += 2 * directions
    rotated = rotations @ rays
    points = rotated[..., :2, :] * (visible / np.maximum(rotated[..., 2, :], 0.1))[..., None, :]
    radii = np.sqrt(np.einsum("...ik,...ik,...k->...", points, points, weights)) + 1e-4
    if skeleton.has_feet:
        feet, ankles = _find_feet_and_ankles(skeleton)
        scores[..., feet] *= visible[..., ankles]
        gains = np.float32(_FOOT_GAIN) * (scores[..., None, feet] > 0)
        limits = 2 * radii[..., None, None]  # an outlier can be a body's length away
        points[..., feet] = ((points[..., feet] - points[..., ankles]) * gains).clip(-limits, limits)
    log_radii, (time_steps, bottoms, has_focal) = np.log(radii), observations[:, 1:, -1].transpose(2, 0, 1)

    keypoint_count = len(skeleton)
    features = np.empty((*time_steps.shape, 3 * keypoint_count + CONTEXT_FEATURES), np.float32)
    features[..., : 2 * keypoint_count] = (points[:, 1:] / radii[:, 1:, None, None]).reshape(
        *time_steps.shape, -1
    )
    features[..., 2 * keypoint_count : 3 * keypoint_count] = scores[:, 1:]
    context = features[..., 3 * keypoint_count :]
    velocity_scale = 0.25 / (time_steps + 0.02)
    context[..., :2] = (directions[:, 1:, :2] - directions[:, :-1, :2]) * (velocity_scale / radii[:, 1:])[
        ..., None
    ]
    context[..., 2] = 2 * (log_radii[:, 1:] - log_radii[:, :-1]) * velocity_scale
    context[..., 3] = np.log(30 * time_steps + 0.1) / 2
    context[..., 4] = (bottoms - centers[:, 1:, 1]) / radii[:, 1:] - 2  # truncation cue
    context[..., 5:7] = 4 * directions[:, 1:, :2]
    context[..., 7], context[..., 8] = log_radii[:, 1:] + 2.2, has_focal
    np.minimum(np.maximum(context, -2.5, out=context), 2.5, out=context)
    return features, rotations[:, 1:]


def build_flip_mapping(skeleton: Skeleton) -> tuple[NDArray[np.intp], Floats]:
    """Return the (F,) permutation and (F,) signs that flip features horizontally."""
    keypoint_count = len(skeleton)
    order = [
        *(skeleton.flip + part * keypoint_count for part in range(3)),
        3 * keypoint_count + np.arange(CONTEXT_FEATURES),
    ]
    signs = np.ones(3 * keypoint_count + CONTEXT_FEATURES, np.float32)
    signs[[*range(keypoint_count), 3 * keypoint_count, 3 * keypoint_count + 5]] = -1  # each x
    return np.concatenate(order), signs


def locate_pelvis(joints: Floats, observations: Floats) -> Floats:
    """Return the (..., 3) translation that best projects (..., J, 3) `joints` onto their `observations`."""
    rays, weights = observations[..., :2], observations[..., None, :, 2] ** 2 + 1e-5
    weights /= weights.sum(-1, keepdims=True)
    offsets = joints[..., :2] - rays * joints[..., 2:]  # solves joint + translation = ray * depth
    mean_ray = weights @ rays
    centered_rays = rays - mean_ray
    depths = (weights @ (centered_rays * offsets)).sum(-1) / (
        weights @ compute_norms(centered_rays)[..., None] ** 2 + 1e-9
    )[..., 0]
    depths = np.maximum(depths, 0.1)
    return np.concatenate([mean_ray[..., 0, :] * depths - (weights @ offsets)[..., 0, :], depths], -1)


@cache
def _build_anchor_weights(skeleton: Skeleton) -> Floats:
    """Return (K,) weights for a person's center and scale. The often occluded face weighs little."""
    weights = np.ones(len(skeleton), np.float32)
    weights[skeleton.find("nose", "eye", "ear")] = 0.05
    if skeleton.has_feet:  # the encoding of the body does not depend on whether the feet are observed
        weights[_find_feet_and_ankles(skeleton)[0]] = 1e-6
    return weights


@cache
def _find_feet_and_ankles(skeleton: Skeleton) -> NDArray[np.intp]:
    """Return (2, 6) the indices of the foot keypoints, and of each one's ankle."""
    ankle_names = [f"{name.partition('_')[0]}_ankle" for name in FOOT_NAMES]
    return np.array([[*map(skeleton.names.index, names)] for names in (FOOT_NAMES, ankle_names)])
