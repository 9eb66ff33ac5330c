"""Simulated 2D estimation errors, with magnitudes from `python -m benchmarks keypoint_error`."""

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import Floats
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.datasets.synthetic_projection import Cameras, find_hidden_face_keypoints

VIDEO_ERROR, IMAGE_ERROR = 0.02, 0.055  # median error of a limb keypoint, in meters at the person
_RELATIVE_ERRORS = np.array(
    [0.5] * 5 + [0.7, 0.7, 0.85, 0.85, 1.1, 1.1, 1.15, 1.15, 1, 1, 1.1, 1.1] + [1.4, 1.4, 1.25] * 2,
    np.float32,
)
_RAYLEIGH_MEDIAN = 1.177
_ARMS = COCO.find("elbow", "wrist")


def simulate_keypoints(
    points: Floats,
    times: Floats,
    cameras: Cameras,
    errors: Floats,
    legs_occluded: NDArray[np.bool_],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Project 3D points and add a 2D model's errors.

    Args:
        points: (B, T, K, 3) in camera axes: COCO's 17 keypoints, or 23 with feet.
        times: (B, T) seconds.
        cameras: One per clip.
        errors: (B,) median error in meters, which also scales the rates of swapped and missing keypoints. At
            0 the projection is exact.
        legs_occluded: (B,) whether the legs are hidden, as by a desk.

    Returns:
        (B, T, K, 2) keypoints and (B, T, K) scores.
    """
    count, keypoint_count, is_noisy = len(points), points.shape[2], errors > 0
    skeleton = COCO if keypoint_count == len(COCO) else COCO_WITH_FEET
    relative_errors, leg_indices = _RELATIVE_ERRORS[:keypoint_count], np.arange(13, keypoint_count)
    severity = (errors / IMAGE_ERROR) ** 2
    median_errors = errors[:, None] * relative_errors * np.exp(rng.normal(0, 0.45, (count, keypoint_count)))
    outliers = _sample_episodes(times, 0.05 * severity[:, None].repeat(keypoint_count, 1), rng)
    median_errors = np.where(outliers, np.float32(0.2), median_errors[:, None].astype(np.float32))
    scales = cameras.focals[:, None] / np.maximum(points[:, :, 11, 2], 0.3)
    sigmas = median_errors * (scales[..., None] / _RAYLEIGH_MEDIAN)
    keypoints = (
        cameras.project(points) + _sample_correlated_noise(times, keypoint_count, rng) * sigmas[..., None]
    )
    uncertainties = (
        median_errors * np.exp(rng.normal(0, 0.3, (count, 1, keypoint_count))).astype(np.float32) / 0.125
    )
    scores = 1 / (1 + uncertainties * uncertainties)
    scores[..., :5] *= np.where(is_noisy, rng.uniform(0.4, 1, count), 1)[:, None, None]
    if skeleton.has_feet:
        scores[..., 17:] *= np.where(is_noisy, rng.uniform(0.55, 1, count), 1)[:, None, None]
    scores[is_noisy & (rng.random(count) < 0.25)] = 1  # other models' scores may be uninformative

    body, arms, legs = _sample_episodes(times, severity[:, None] * (0.07, 0.04, 0.08), rng).transpose(2, 0, 1)
    for swapped, indices in ((body, np.arange(5, keypoint_count)), (arms, _ARMS), (legs, leg_indices)):
        clips, frames = (index[:, None] for index in np.nonzero(swapped))
        keypoints[clips, frames, indices] = keypoints[clips, frames, skeleton.flip[indices]]

    missing = _sample_episodes(times, 0.04 * np.sqrt(severity)[:, None] * relative_errors**2, rng)
    missing[..., :5] |= (
        find_hidden_face_keypoints(points) & (is_noisy & (rng.random(count) < 0.7))[:, None, None]
    )
    for axis in (0, 1):
        half_sizes = cameras.sizes[:, axis, None, None] / 2
        missing |= (np.abs(keypoints[..., axis] - half_sizes) > half_sizes) & is_noisy[:, None, None]
    missing[..., leg_indices] |= legs_occluded[:, None, None]
    missing[..., COCO.find("hip")] |= (legs_occluded & (rng.random(count) < 0.5))[:, None, None]
    return keypoints, scores * ~missing


def _sample_correlated_noise(times: Floats, keypoint_count: int, rng: np.random.Generator) -> Floats:
    """Return (B, T, K, 2) unit noise: a per-clip bias plus a part that decorrelates in 0.05 to 0.5 s."""
    count, frames = times.shape
    time_constants = np.exp(rng.uniform(np.log(0.05), np.log(0.5), count))
    correlations = np.exp(-np.abs(np.diff(times)).T / time_constants).astype(np.float32)[..., None]
    noise = (rng.random((frames, count, 2 * keypoint_count), np.float32) - 0.5) * 12**0.5
    noise[1:] *= np.sqrt(1 - correlations**2)
    for frame in range(1, frames):
        noise[frame] += correlations[frame - 1] * noise[frame - 1]
    bias_fractions = rng.uniform(0.1, 0.9, (count, 1)).astype(np.float32)
    noise = noise * np.sqrt(1 - bias_fractions) + rng.standard_normal(noise.shape[1:], np.float32) * np.sqrt(
        bias_fractions
    )
    return noise.swapaxes(0, 1).reshape(count, frames, keypoint_count, 2)


def _sample_episodes(times: Floats, fractions: Floats, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a (B, T, G) mask that holds for (B, G) `fractions` of the time, in runs of 0.03 to 1 s."""
    durations = np.exp(rng.uniform(np.log(0.03), 0, fractions.shape))
    rates, phases = (fractions / durations).astype(np.float32), rng.random(fractions.shape, np.float32)
    cycles = (times - times[:, :1]).astype(np.float32)[..., None] * rates[:, None] + phases[:, None]
    return cycles - np.floor(cycles) < fractions.astype(np.float32)[:, None]
