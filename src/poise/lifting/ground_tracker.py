"""The ground plane of a stream of lifted frames, whose camera may move and come to rest again."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from poise.core.frame import Frame
from poise.core.geometry import compute_box_areas
from poise.lifting.ground_plane import ANKLE_HEIGHT_M, GroundPlane, GroundPlaneEstimator

_SAMPLE_INTERVAL_S = 0.09
_MAX_FLOOR_RISE_M_S = 0.3  # relative to a moving camera; feet that rise faster are in flight


class GroundTracker:
    """Estimates one plane for each period in which the camera is still.

    While the camera moves, the ground is directly below the largest person's feet.
    """

    def __init__(self, fit_normal: bool) -> None:
        self._fit_normal, self._estimator = fit_normal, GroundPlaneEstimator()
        self._sample_time = self._moving_time = -math.inf
        self._moving_height: float | None = None

    def estimate_plane(self, lookahead: Iterable[Frame] = ()) -> GroundPlane | None:
        """Return the still camera's plane, or None without people. `lookahead` counts, but is not kept."""
        tracker = copy(self)
        tracker._estimator = copy(self._estimator)
        for frame in lookahead:
            tracker._add_sample(frame)
        return (
            tracker._estimator.estimate_plane(self._fit_normal) if tracker._sample_time > -math.inf else None
        )

    def attach_plane(self, frame: Frame, plane: GroundPlane | None) -> Frame:
        """Add `frame`, and return it with `up` and `camera_height`: `plane`'s, for a still camera."""
        if not frame.camera_moving:
            self._add_sample(frame)
            return plane.attach(frame) if plane else frame
        self._estimator, self._sample_time = GroundPlaneEstimator(), -math.inf
        if len(poses := frame.poses):
            assert frame.up is not None and poses.keypoints_3d is not None and poses.root is not None
            row = compute_box_areas(poses.boxes).argmax()
            height = ANKLE_HEIGHT_M - float(((poses.keypoints_3d[row] + poses.root[row]) @ frame.up).min())
            if self._moving_height is not None:
                height = max(
                    height, self._moving_height - _MAX_FLOOR_RISE_M_S * (frame.time - self._moving_time)
                )
            self._moving_height, self._moving_time = height, frame.time
        return replace(frame, camera_height=self._moving_height)

    def _add_sample(self, frame: Frame) -> None:
        if len(frame.poses) and frame.time - self._sample_time >= _SAMPLE_INTERVAL_S:
            self._estimator.add(frame)
            self._sample_time = frame.time
