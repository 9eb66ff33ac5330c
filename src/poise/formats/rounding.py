"""The precision at which results are written: a hundredth of a pixel, four decimals of the rest."""

import numpy as np

from poise.core.body import compute_upright_axes
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.poses import Poses
from poise.core.skeleton import FOOT_NAMES


def round_values(values: Floats, decimals: int) -> Floats:
    """Return `values` rounded in double precision, so that they print without trailing digits."""
    return values.astype(np.float64).round(decimals)


def pack_keypoints(poses: Poses) -> Floats:
    """Return (N, K, 3) x, y and score."""
    return np.dstack([round_values(poses.keypoints, 2), round_values(poses.keypoint_scores, 4)])


def compute_upright_joints(frame: Frame) -> Floats:
    """Return a lifted frame's (N, J, 3) joints in meters from the camera: x right, y forward, z up.

    If the 2D skeleton has feet, the six foot points follow the 17 joints; NaN if the lifter gave none.
    """
    poses = frame.poses
    assert frame.up is not None and poses.keypoints_3d is not None and poses.root is not None
    joints = poses.keypoints_3d
    if poses.skeleton.has_feet:
        feet = np.full((len(poses), len(FOOT_NAMES), 3), np.nan) if poses.feet_3d is None else poses.feet_3d
        joints = np.hstack([joints, feet])
    return round_values((joints + poses.root[:, None]) @ compute_upright_axes(frame.up).T, 4)


def list_track_ids(poses: Poses, untracked: int | None = None) -> list[int | None]:
    """Return each person's track ID, or `untracked` for each in a still image."""
    return [untracked] * len(poses) if poses.ids is None else poses.ids.tolist()
