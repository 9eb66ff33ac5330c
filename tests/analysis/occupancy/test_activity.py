from dataclasses import replace

import numpy as np
import pytest

from bodies import (
    compute_swing_direction,
    get_jumping_jack_pose,
    get_lying_pose,
    get_sitting_pose,
    get_standing_pose,
    get_walking_pose,
    make_figure,
    make_frames,
    rotate_joints,
)
from poise.analysis.occupancy.activity import (
    Activity,
    ActivityClassifier,
    ActivityEstimate,
    compute_sitting_evidence,
    select_activity,
)
from poise.analysis.occupancy.movement_features import LIMB_NAMES
from poise.analysis.occupancy.position_history import PositionHistory


def classify(frames):
    classifier = ActivityClassifier()
    for frame in frames:
        classifier.add_frame(frame)
    return classifier.classify_activities().get(1, ActivityEstimate())


def squat(time, period):
    angle = 40 * (1 - np.cos(2 * np.pi * time / period))
    thigh, shank = compute_swing_direction(angle), compute_swing_direction(-angle / 2)
    joints = make_figure(left_knee=thigh, right_knee=thigh, left_ankle=shank, right_ankle=shank)
    return joints - joints[[3, 6]].mean(0) - (0, 0, 0.86)


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize(
    ("motion", "activity", "met"),
    [
        (get_lying_pose, "lying", 0.8),
        (get_sitting_pose, "sitting", 1.0),
        (get_standing_pose, "standing", 1.2),
        (lambda time: get_walking_pose(time, 3.2 / 3.6), "walking", 2.0),
        (get_walking_pose, "walking", 2.6),
        (
            lambda time: get_walking_pose(time, 3, 0.7),
            "exercising",
            11.29,
        ),  # ACSM: (0.2 x 180 m/min + 3.5) / 3.5
    ],
)
def test_activities_have_the_tabulated_rates(motion, activity, met, fps):
    estimate = classify(make_frames(motion, 2.2, fps, tilt=30))
    assert (estimate.activity, estimate.met) == (activity, pytest.approx(met, abs=0.01))


@pytest.mark.parametrize("fps", [5, 30])
def test_jumping_jacks_are_exercise(fps):
    estimate = classify(make_frames(get_jumping_jack_pose, 2.2, fps, tilt=30))
    assert estimate.activity is Activity.EXERCISING and 3 <= estimate.met <= 8


def test_the_rate_of_squats_rises_with_their_speed():
    mets = [
        classify(make_frames(lambda time, period=period: squat(time, period), 4)).met for period in (16, 4, 2)
    ]
    assert mets == sorted(mets) and mets[1] >= 2.5


def test_a_short_track_or_a_body_without_shoulders_is_unknown():
    assert classify(make_frames(get_standing_pose, 0.3)).activity is Activity.UNKNOWN
    assert classify(make_frames(get_standing_pose, 2, hidden=["shoulder"])).met is None


def test_depth_noise_is_not_walking():
    frames = make_frames(get_sitting_pose, 2, hidden=["knee", "ankle"])
    frames = [replace(f, poses=replace(f.poses, root=f.poses.root * (1 + 0.15 * f.time))) for f in frames]
    assert classify(frames).activity is Activity.SITTING


def test_an_oscillating_lifter_does_not_make_a_static_person_exercise():
    frames = [
        replace(
            f,
            poses=replace(
                f.poses, keypoints_3d=rotate_joints(f.poses.keypoints_3d, "x", 25 * np.sin(9 * f.time))
            ),
        )
        for f in make_frames(get_standing_pose, 2.2)
    ]
    estimate = classify(frames)
    assert (estimate.activity, estimate.met) == (Activity.STANDING, 1.2)


def walk_up(time):
    return get_walking_pose(min(time, 2), 1) if time < 2 else get_standing_pose(time)


def sit_down(time):
    """Walk up, sit down from 2.5 s to 3.5 s, and then lean forward now and then."""
    joints = walk_up(time) + np.clip(time - 2.5, 0, 1) * np.array([-0.2, 0, -0.42])
    return rotate_joints(joints - joints[0], "y", 25 * (time > 5 and time % 10 < 5)) + joints[0]


def rise(time):
    return get_standing_pose(time) + np.clip(2 - time, 0, 1) * np.array([-0.2, 0, -0.42])


@pytest.mark.parametrize("tilt", [0, 35])
@pytest.mark.parametrize(
    ("motion", "sign"), [(sit_down, 1), (walk_up, -1), (rise, -1), (get_sitting_pose, 0)]
)
def test_the_path_tells_sitting_from_standing_long_after_the_legs_were_hidden(motion, sign, tilt):
    classifier = ActivityClassifier()
    for frame in make_frames(motion, 40, 2.5, tilt=tilt, hidden=["knee", "ankle"]):
        classifier.add_frame(frame)
    assert np.sign(classifier.compute_sitting_log_odds(1)) == sign


@pytest.mark.parametrize(
    ("hidden", "log_odds", "expected"),
    [
        ("", 2, "standing"),
        ("knee ankle", 2, "sitting"),
        ("knee ankle", 0, "standing"),
        ("wrist knee ankle", 0, "sitting"),
        ("wrist knee ankle", -1, "standing"),
        ("wrist hip knee ankle", 0, "standing"),
        ("elbow wrist hip knee ankle", 0, "unknown"),
    ],
)
def test_the_path_and_hidden_hands_count_only_without_legs(hidden, log_odds, expected):
    is_visible = np.array([name.split("_")[1] not in hidden for name in LIMB_NAMES]).reshape(6, 2)
    logits = np.array([-3, 1, 1.5, -1, -1])
    evidence = compute_sitting_evidence(logits, is_visible)
    assert select_activity(logits, is_visible, evidence, log_odds) == expected


def test_evidence_of_sitting_is_averaged_until_the_shoulders_move():
    history, means = PositionHistory(), []
    for time, (height, evidence) in enumerate([(0, 2), (0.02, 2), (0, -1), (-0.4, -1)]):
        history.add_position(np.array([0, height, 4.0]), time)
        means.append(history.average_evidence(evidence))
    assert means == [2, 2, 1, -1]
