from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bodies import (
    DOWN,
    FORWARD,
    LEFT,
    compute_swing_direction,
    get_jumping_jack_pose,
    get_standing_pose,
    get_walking_pose,
    make_dance,
    make_figure,
    make_squat,
    make_track,
    rotate_joints,
)
from poise.analysis.motion.angles import compute_joint_angles
from poise.analysis.motion.kinematics import measure_motion
from poise.core.body import BODY, JOINT_INDICES


def rotate_upper_body(degrees):
    joints = make_figure()
    joints[JOINT_INDICES["thorax"] :] = rotate_joints(joints[JOINT_INDICES["thorax"] :], "z", degrees)
    return joints


# Each pose, and the angles in it that are not 0, derived analytically.
CASES = [
    (make_figure(), {}),
    (make_figure(left_ankle=(-1, 0, -1)), {"left_knee_flexion": 45}),
    (make_figure(right_knee=FORWARD, right_ankle=DOWN), {"right_hip_flexion": 90, "right_knee_flexion": 90}),
    (make_figure(left_knee=(-1, 0, -(3**0.5))), {"left_hip_flexion": -30}),
    (make_figure(left_knee=(1, 0, 1)), {"left_hip_flexion": 135}),
    (make_figure(right_knee=(0, -3, -4)), {"right_hip_abduction": 36.87}),
    (make_figure(left_knee=(1, 1, -1)), {"left_hip_flexion": 45, "left_hip_abduction": 35.26}),
    (make_figure(left_elbow=LEFT), {"left_shoulder_elevation": 90}),
    (make_figure(right_elbow=(1, 0, 1)), {"right_shoulder_elevation": 135, "right_shoulder_plane": 90}),
    (make_figure(right_elbow=(-1, -1, 0)), {"right_shoulder_elevation": 90, "right_shoulder_plane": -45}),
    (make_figure(left_wrist=(3**0.5, 0, 1)), {"left_elbow_flexion": 120}),
    (rotate_joints(make_figure(), "y", 40), {"trunk_flexion": 40}),
    (rotate_joints(make_figure(), "x", 20), {"trunk_lean": 20}),
    (rotate_upper_body(25), {"trunk_rotation": 25}),
]


@pytest.mark.parametrize(("pose", "expected"), CASES)
def test_angles_match_analytic_cases(pose, expected):
    motion = measure_motion(make_track(lambda _: rotate_joints(pose, "z", 50), 0.2, tilt=25))
    assert expected.keys() <= motion.angles.keys()
    for name, angle in motion.angles.items():
        if "plane" in name and name.replace("plane", "elevation") not in expected:
            assert np.isnan(angle).all()
        else:
            assert angle == pytest.approx(expected.get(name, 0), abs=0.05), name


@given(st.integers(0, 99), st.floats(-180, 180), st.floats(0.3, 3))
def test_angles_ignore_heading_and_size_and_swap_in_a_mirror(seed, heading, size):
    pose = make_dance(seed)(0)[None]
    angles, mirrored = (
        compute_joint_angles(pose),
        compute_joint_angles(size * rotate_joints(pose[:, BODY.flip] * (1, -1, 1), "z", heading)),
    )
    for name in (name for name in angles if name.startswith("left")):
        assert mirrored[name.replace("left", "right")] == pytest.approx(angles[name], abs=1e-3, nan_ok=True)


def test_range_speed_and_symmetry_of_a_known_swing():
    def curl_arms(time):
        bend = 1 - np.cos(np.pi * time)
        return make_figure(
            left_wrist=compute_swing_direction(60 * bend), right_wrist=compute_swing_direction(40 * bend)
        )

    motion = measure_motion(make_track(lambda time: rotate_joints(curl_arms(time), "z", -90), 8))
    left = motion.ranges["left_elbow_flexion"]
    assert (left.min_deg, left.max_deg, left.mean_deg) == pytest.approx((0, 120, 60), abs=0.5)
    assert left.peak_speed_deg_s == pytest.approx(60 * np.pi, rel=0.01)
    assert motion.speeds["left_wrist"].max() == pytest.approx(0.25 * np.radians(60 * np.pi), rel=0.01)
    assert motion.symmetry["elbow_flexion"].index_percent == pytest.approx(40, abs=0.5)
    assert np.isnan(motion.symmetry["knee_flexion"].index_percent)
    assert left.max_s % 2 == pytest.approx(1, abs=0.04)
    side_view, too_short = (measure_motion(make_track(curl_arms, seconds)) for seconds in (8, 0.1))
    assert side_view.symmetry["elbow_flexion"].reason == "needs a front view"
    assert too_short.symmetry["elbow_flexion"].reason == "under 3 cycles"
    assert side_view.angles_2d["left_elbow_flexion"] == pytest.approx(
        side_view.angles["left_elbow_flexion"], abs=1
    )


def test_a_hidden_joint_has_no_angle():
    motion = measure_motion(make_track(get_walking_pose, 1, hidden=["left_ankle"]))
    assert np.isnan(motion.angles["left_knee_flexion"]).all() and np.isnan(motion.speeds["left_ankle"]).all()
    assert np.isfinite(motion.angles["left_hip_flexion"]).all()
    assert motion.speeds["pelvis"] == pytest.approx(4.8 / 3.6, abs=0.01)


def test_tempo():
    walk, jacks, still = (
        measure_motion(make_track(m, 6)).tempo
        for m in (get_walking_pose, get_jumping_jack_pose, get_standing_pose)
    )
    assert walk.median == pytest.approx(60 / 1.1, rel=0.01) and walk.alternates is True
    assert jacks.median == pytest.approx(75, rel=0.01) and jacks.alternates is False
    assert np.isnan(still.median)


def test_steps_are_counted_though_the_legs_keep_swapping():
    swaps = np.random.default_rng(1).random(30) < 0.5
    legs = BODY.find("knee", "ankle")

    def swap_legs(time):
        joints = get_walking_pose(time, speed=0)
        joints[legs, 0] = joints[BODY.flip[legs] if swaps[int(5 * time)] else legs, 0]
        return joints

    assert measure_motion(make_track(swap_legs, 6)).tempo.median == pytest.approx(60 / 1.1, rel=0.03)


def test_planted_feet_correct_a_knee_bend_that_the_lifter_reads_shallow():
    def get_flexion(time):
        return 125 * np.sin(np.pi * np.clip(time - 1, 0, 3) / 3) ** 2

    track = make_track(lambda time: rotate_joints(make_squat(get_flexion(time)), "z", -60), 5)
    # The lifter's error: straighter legs, farther away, that project to about the same hips and ankles.
    shallow = np.array([rotate_joints(make_squat(0.8 * get_flexion(time)), "z", -60) for time in track.times])
    scales = np.cos(np.radians(0.4 * get_flexion(track.times))) / np.cos(
        np.radians(get_flexion(track.times) / 2)
    )
    lifted = shallow - shallow[:, :1] + track.joints[:, :1] * scales[:, None, None]
    assert np.nanmax(compute_joint_angles(lifted)["left_knee_flexion"]) == pytest.approx(100, abs=0.5)
    motion = measure_motion(replace(track, joints=lifted.astype(np.float32)))
    assert motion.ranges["left_knee_flexion"].max_deg == pytest.approx(125, abs=4)
