import pickle
from dataclasses import replace

import numpy as np
import pytest

from poise import Frame
from poise.core.body import compute_upright_axes
from poise.lifting.ground_plane import ANKLE_HEIGHT_M, GroundPlaneEstimator
from support import make_standing_poses

CAMERA_HEIGHT = 2.5


def make_up_vector(tilt_degrees):
    return -np.array([0, np.cos(np.radians(tilt_degrees)), np.sin(np.radians(tilt_degrees))])


def make_frame(foot_positions, tilt_error=0.0):
    """Vertical 1 m figures at (N, 3) ground coordinates, seen by a camera that looks down 15 degrees."""
    axes, count = compute_upright_axes(make_up_vector(15)), len(foot_positions)
    joints = np.linspace((0, 0, 0), (0, 0, 1), 17)[None].repeat(count, 0) @ axes
    roots = np.add(foot_positions, (0, 0, ANKLE_HEIGHT_M - CAMERA_HEIGHT)) @ axes
    poses = replace(make_standing_poses([(0, 0)] * count), keypoints_3d=joints, root=roots)
    return Frame(0, 0, poses, (640, 480), up=make_up_vector(15 + tilt_error))


def estimate_plane(frames):
    estimator = GroundPlaneEstimator()
    for frame in frames:
        estimator.add(frame)
    return estimator.estimate_plane()


def test_a_drifting_tilt_estimate_leaves_a_walker_level():
    frames = [make_frame([(step, 6 + step, 0)], tilt_error=2 * step) for step in np.linspace(-2, 2, 50)]
    plane = estimate_plane(frames)
    heights = plane.transform_points(np.concatenate([frame.poses.root for frame in frames]))[:, 2]
    assert heights == pytest.approx(ANKLE_HEIGHT_M, abs=0.005)


def test_jumps_a_balcony_and_outliers_do_not_move_the_ground():
    jumps = np.maximum(0, 0.5 * np.sin(np.arange(60) / 3))
    frames = [make_frame([(0, 6, height), (1, 7, 2)]) for height in jumps] + [make_frame([(0, 9, -1)])] * 5
    assert estimate_plane(frames).camera_height == pytest.approx(CAMERA_HEIGHT, abs=0.01)


def test_people_with_hidden_feet_are_outweighed():
    frame = make_frame([(0, 6, 0), (1, 6, -0.8), (2, 6, -0.8)])
    frame.poses.keypoint_scores[1:, 13:] = 0
    assert estimate_plane([frame]).camera_height == pytest.approx(CAMERA_HEIGHT, abs=0.01)


def test_memory_is_bounded():
    estimator, frame = GroundPlaneEstimator(), make_frame([(0, 6, 0)] * 200)
    for _ in range(1000):
        estimator.add(frame)
    assert len(pickle.dumps(estimator)) < 400_000
    assert estimator.estimate_plane().camera_height == pytest.approx(CAMERA_HEIGHT, abs=0.01)
