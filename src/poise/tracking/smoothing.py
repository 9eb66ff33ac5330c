"""A One Euro filter for each track, in seconds and body sizes, not frames and pixels."""

from dataclasses import replace

import numpy as np

from poise.core.geometry import Floats, compute_box_sizes
from poise.core.poses import Poses

_MIN_CUTOFF_HZ = 0.3  # for a keypoint at rest
_HZ_PER_SPEED = 6.0  # added for each body size per second of its own speed
_HZ_PER_BODY_SPEED = 40.0  # and of the whole body's, which one outlier does not affect
_DERIVATIVE_CUTOFF_HZ = 0.7
_NOISE_SPEED = 0.05  # the apparent speed of a static keypoint's jitter


class OneEuroFilter:
    """Filters keypoints and boxes. A track that was missing from the previous frame starts unfiltered."""

    def __init__(self) -> None:
        self._ids = np.zeros(0, np.int64)
        self._points = self._velocities = np.zeros(
            0, np.float32
        )  # (N, K + 2, 2): keypoints, then box corners
        self._time = 0.0

    def __call__(self, poses: Poses, time: float) -> Poses:
        """Return tracked `poses`, smoothed."""
        assert poses.ids is not None
        points = np.concatenate([poses.keypoints, poses.boxes.reshape(-1, 2, 2)], 1)
        velocities = np.zeros_like(points)
        rows, previous_rows = np.nonzero(poses.ids[:, None] == self._ids)
        if len(rows):
            elapsed = max(time - self._time, 1e-4)
            change = points[rows] - self._points[previous_rows]
            previous_velocities = self._velocities[previous_rows]
            velocity = velocities[rows] = previous_velocities + _compute_alpha(
                _DERIVATIVE_CUTOFF_HZ, elapsed
            ) * (change / elapsed - previous_velocities)
            sizes = compute_box_sizes(poses.boxes[rows]).max(1)[:, None, None] + 1
            speeds = np.hypot(velocity[..., :1], velocity[..., 1:]) / sizes
            speeds = np.maximum(speeds - _NOISE_SPEED, 0)
            body_speeds = np.sort(speeds, 1)[:, len(speeds[0]) // 4, None]  # the lower quartile
            cutoffs = _MIN_CUTOFF_HZ + _HZ_PER_SPEED * speeds + _HZ_PER_BODY_SPEED * body_speeds
            points[rows] = self._points[previous_rows] + _compute_alpha(cutoffs, elapsed) * change
        self._ids, self._points, self._velocities, self._time = poses.ids, points, velocities, time
        return replace(poses, keypoints=points[:, :-2], boxes=points[:, -2:].reshape(-1, 4))


def _compute_alpha(cutoff_hz: Floats | float, elapsed: float) -> Floats | float:
    """Return the weight of a new sample in a first-order low-pass filter."""
    return 1 / (1 + 1 / (2 * np.pi * cutoff_hz * elapsed))
