from dataclasses import replace

import numpy as np
import pytest

from bodies import get_walking_pose, make_dance, make_frames, make_track, rotate_joints
from poise import analyze_motion, compare_motion
from poise.analysis.facing_repair import repair_facing
from poise.core.skeleton import COCO

DANCE = make_dance(1)


def exchange_sides(frames, get_fraction):
    """Return 2D frames whose keypoints are moved toward their flip pairs by `get_fraction(time)`."""
    for frame in frames:
        points = frame.poses.keypoints
        points = points + np.float32(get_fraction(frame.time)) * (points[:, COCO.flip] - points)
        yield replace(
            frame, up=None, poses=replace(frame.poses, keypoints=points, keypoints_3d=None, root=None)
        )


@pytest.mark.parametrize(("transition_s", "end_s"), [(0.001, 2), (0.07, 2), (0.07, 9)])
def test_confusing_front_and_back_costs_no_score(transition_s, end_s):
    frames = make_frames(lambda time: rotate_joints(DANCE(time), "z", -80), 3)
    times = np.array([0, transition_s, 0, transition_s]) + np.repeat([1.71, end_s + 0.41], 2)
    student = analyze_motion(exchange_sides(frames, lambda time: np.interp(time, times, (0, 1, 1, 0))))
    teacher = analyze_motion(exchange_sides(frames, lambda _: 0))
    shoulders = student.track.keypoints[:, COCO.find("shoulder"), 0]
    assert (shoulders[:, 0] - shoulders[:, 1] > 15).all()  # of 32 pixels
    result = compare_motion(student, teacher)
    assert result.score > 95 and not result.deviations and not result.mirrored


def test_feet_are_unknown_only_around_a_repair():
    track = make_track(lambda time: rotate_joints(DANCE(time), "z", -90), 3)
    track.keypoints[40:50] = track.keypoints[40:50, COCO.flip]
    feet = repair_facing(replace(track, feet=track.joints[:, :6])).feet
    assert np.isnan(feet[40:50]).all() and np.isfinite(feet[:20]).all() and np.isfinite(feet[70:]).all()


@pytest.mark.parametrize(
    "motion",
    [
        lambda time: rotate_joints(DANCE(time), "z", 720 * time),
        lambda time: rotate_joints(DANCE(time), "z", np.interp(time, (1, 1.3), (-90, 90))),
        lambda time: get_walking_pose(time, speed=0, stride=0.6),
    ],
    ids=["pirouette", "half turn", "running"],
)
@pytest.mark.parametrize("fps", [10, 30, 120])
def test_real_turns_and_strides_are_kept(motion, fps):
    track = make_track(motion, 1.5, fps=fps)
    assert repair_facing(track) is track
