"""One ground plane for a whole clip from a fixed camera, estimated from where people's feet are."""

from dataclasses import dataclass, replace

import numpy as np

from poise.core.body import JOINT_INDICES, compute_upright_axes, normalize_vectors
from poise.core.frame import Frame
from poise.core.geometry import Floats, compute_box_sizes
from poise.core.visibility import find_visible_joints

ANKLE_HEIGHT_M = 0.07
_LEVEL_RADIUS_M = 0.25  # support points within this of each other are on one level
_CONTACT_QUANTILE = 0.3  # of a level's heights; the higher ones are steps and jumps
_HIDDEN_FEET_WEIGHT = 1e-3  # such a person counts only if no one's feet are visible
_MAX_SAMPLE_COUNT = 4096
_CELL_SIZE_M, _MIN_CELL_COUNT = 0.5, 5
_HEIGHT_SIGMA_M, _RELATIVE_DEPTH_SIGMA = 0.03, 0.03  # of one cell's points
_SLOPE_SIGMA = 0.05  # the error of `Frame.up` about each axis, in radians
_ANKLES = [JOINT_INDICES["left_ankle"], JOINT_INDICES["right_ankle"]]


@dataclass(frozen=True, eq=False)
class GroundPlane:
    """The ground in camera axes."""

    up: Floats  # (3,) unit normal
    camera_height: float  # meters above the plane

    @classmethod
    def from_frame(cls, frame: Frame) -> GroundPlane | None:
        """Return the plane that `frame` carries, if any."""
        return None if frame.up is None or frame.camera_height is None else cls(frame.up, frame.camera_height)

    def transform_points(self, points: Floats) -> Floats:
        """Map (..., 3) points from camera axes to x right, y forward and z up, with the ground at z = 0."""
        return points @ compute_upright_axes(self.up).T + (0, 0, self.camera_height)

    def attach(self, frame: Frame) -> Frame:
        """Return `frame` with this plane as its `up` and `camera_height`."""
        return replace(frame, up=self.up.astype(np.float32), camera_height=self.camera_height)


class GroundPlaneEstimator:
    """Accumulates one clip's lifted frames in bounded memory. A shallow copy is independent."""

    def __init__(self) -> None:
        self._up_sum = np.zeros(3)
        self._samples = np.zeros((0, 4))  # a person's lowest joint in camera axes, and a weight
        self._stride, self._frame_count = 1, 0

    def add(self, frame: Frame) -> None:
        """Add the people of a lifted frame."""
        poses = frame.poses
        assert frame.up is not None and poses.keypoints_3d is not None and poses.root is not None
        if not len(poses):
            return
        self._up_sum = self._up_sum + len(poses) * frame.up
        if self._frame_count % self._stride == 0:
            lowest = poses.keypoints_3d[np.arange(len(poses)), (poses.keypoints_3d @ frame.up).argmin(1)]
            has_feet = find_visible_joints(poses.keypoint_scores, poses.skeleton)[:, _ANKLES].any(1)
            weights = (compute_box_sizes(poses.boxes).max(1) + 1) * np.where(has_feet, 1, _HIDDEN_FEET_WEIGHT)
            self._samples = np.vstack([self._samples, np.column_stack([lowest + poses.root, weights])])
        self._frame_count += 1
        if len(self._samples) > _MAX_SAMPLE_COUNT:
            keep = np.random.default_rng(0).random(len(self._samples)) < 0.5
            self._samples, self._stride = self._samples[keep], 2 * self._stride

    def estimate_plane(self, fit_normal: bool = False) -> GroundPlane:
        """Return the plane so far. With no one, it passes through a level camera.

        If people stand on several levels, the ground is the lowest that is at least half as occupied as the
        most occupied one.

        Args:
            fit_normal: Whether the normal, the mean of `Frame.up`, is corrected by where people have stood.
        """
        if not len(self._samples):
            return GroundPlane(np.array([0.0, -1, 0]), 0.0)
        up, points, weights = normalize_vectors(self._up_sum), self._samples[:, :3], self._samples[:, 3]
        if fit_normal:
            up = _fit_normal(points, weights, up)
        return GroundPlane(up, ANKLE_HEIGHT_M - _find_level(points @ up, weights))


class ClipGround:
    """The plane that a whole clip's outputs share: its last frame's, which has the most evidence.

    For frames that have none, such as images and results of earlier releases, it is estimated.
    """

    def __init__(self) -> None:
        self._estimator = GroundPlaneEstimator()
        self._last_plane: GroundPlane | None = None
        self.has_camera_moved = False  # then each frame's own plane holds instead

    def add(self, frame: Frame) -> None:
        """Add the next lifted frame."""
        self.has_camera_moved |= frame.camera_moving
        if plane := GroundPlane.from_frame(frame):
            self._last_plane = plane
        else:
            self._estimator.add(frame)

    def estimate_plane(self) -> GroundPlane:
        """Return the plane so far."""
        return self._last_plane or self._estimator.estimate_plane()


def _find_level(heights: Floats, weights: Floats) -> float:
    """Return the height of planted ankles, given the (N,) `heights` of people's lowest joints."""
    order = np.argsort(heights)
    heights, cumulative = heights[order], np.append(0, weights[order].cumsum())
    starts = cumulative[heights.searchsorted(heights - _LEVEL_RADIUS_M)]
    occupancy = cumulative[heights.searchsorted(heights + _LEVEL_RADIUS_M, "right")] - starts
    lowest = np.argmax(occupancy >= occupancy.max() / 2)
    level = np.argmax(occupancy * (heights <= heights[lowest] + 2 * _LEVEL_RADIUS_M))
    return float(heights[cumulative[1:].searchsorted(starts[level] + _CONTACT_QUANTILE * occupancy[level])])


def _fit_normal(points: Floats, weights: Floats, up: Floats) -> Floats:
    """Return the normal of a robust plane through (N, 3) `points`, with `up` as its prior.

    The errors of nearby points are correlated, so each ground cell counts as at most one measurement. A
    person who stays in one position therefore leaves `up` unchanged, however long the clip.
    """
    axes = compute_upright_axes(up)
    x, y, heights = axes @ points.T
    level = _find_level(heights, weights)
    cells = np.floor(x / _CELL_SIZE_M) + 1e6 * np.floor(y / _CELL_SIZE_M)
    _, cell_indices, counts = np.unique(cells, return_inverse=True, return_counts=True)
    # A 1% depth error moves a point 1% of the camera's height off the plane.
    sigma = np.hypot(_HEIGHT_SIGMA_M, _RELATIVE_DEPTH_SIGMA * level)
    precisions = (
        (weights > 0.1 * weights.max()) / np.maximum(counts, _MIN_CELL_COUNT)[cell_indices] / sigma**2
    )
    design = np.stack([x - x.mean(), y - y.mean(), np.ones_like(x)])
    prior, residuals = np.diag([_SLOPE_SIGMA**-2] * 2 + [1e-6]), heights - level
    for scale in (3, 2, 1.5, 1.5):
        weighted = design * (precisions / (1 + (residuals / (scale * sigma)) ** 2) ** 2)
        solution = np.linalg.solve(weighted @ design.T + prior, weighted @ heights)
        residuals = heights - solution @ design
    return normalize_vectors(np.array([-solution[0], -solution[1], 1]) @ axes)
