from dataclasses import replace

import numpy as np
import pytest

import poise
from bodies import (
    DOWN,
    FORWARD,
    LEFT,
    SIZE,
    compute_swing_direction,
    get_jumping_jack_pose,
    get_standing_pose,
    make_figure,
    make_frame,
    make_frames,
    make_squat,
    make_track,
    rotate_joints,
)
from poise.analysis.motion.api import analyze_motion
from poise.analysis.motion.jumps import ANKLE_CLEARANCE_M
from poise.analysis.motion.kinematics import measure_motion
from poise.core.body import BODY, JOINT_INDICES
from poise.core.skeleton import COCO_WITH_FEET

STRIDE_S, STANCE_FRACTION, SPEED_M_S = 1.1, 0.6, 1.2
ANKLES = [JOINT_INDICES["left_ankle"], JOINT_INDICES["right_ankle"]]


def make_squats(peaks, duration, pause=0.0):
    def get_pose(time):
        index, phase = divmod(time - 0.5, duration + pause)
        is_active = 0 <= index < len(peaks) and phase < duration
        return make_squat(peaks[int(index)] * np.sin(np.pi * phase / duration) ** 2 if is_active else 0)

    return get_pose


def walk_on_treadmill(time):
    """The left foot strikes at multiples of `STRIDE_S`, and the right halfway between them."""
    joints, stance_length = make_figure(), SPEED_M_S * STRIDE_S * STANCE_FRACTION
    for ankle, offset in zip(ANKLES, (0, 0.5), strict=True):
        phase = (time / STRIDE_S + offset) % 1
        swing = max(phase - STANCE_FRACTION, 0) / (1 - STANCE_FRACTION)
        x = stance_length * (0.5 - min(phase / STANCE_FRACTION, 1) + swing)
        joints[ankle] += (x, 0, 0.1 + 0.12 * np.sin(np.pi * swing))
        joints[ankle - 1] = (joints[ankle] + joints[ankle - 2]) / 2 + 0.1 * FORWARD
    return joints


def add_feet(frames, get_pitch, length=1):
    """Add projected feet that point along the camera's x, raised by `get_pitch(time)` degrees."""
    for frame in frames:
        poses, pitch = frame.poses, np.radians(get_pitch(frame.time))
        along = length * np.array([np.cos(pitch), -np.sin(pitch), 0])
        ankles = (poses.keypoints_3d + poses.root[:, None])[:, ANKLES, None]
        points = (ankles + np.outer([0.17, 0.15, -0.05], along) + (0, 0.06, 0)).reshape(-1, 6, 3)
        pixels = (544 * points[..., :2] / points[..., 2:] + np.array(SIZE) / 2).astype(np.float32)
        columns = {
            "keypoints": np.hstack([poses.keypoints, pixels]),
            "keypoint_scores": np.hstack([poses.keypoint_scores, poses.keypoint_scores[:, :6]]),
        }
        yield replace(frame, poses=replace(poses, skeleton=COCO_WITH_FEET, **columns))


def add_lifted_feet(track, get_pitch, heading=0):
    """Add 3D feet that point `heading` degrees from the camera's x, raised by `get_pitch(times)` degrees."""
    pitch = np.radians(get_pitch(track.times))
    along = rotate_joints(np.column_stack([np.cos(pitch), 0 * pitch, np.sin(pitch)]), "z", heading)
    offsets = along[:, None, None] * np.array([0.17, 0.15, -0.05])[:, None] + 0.06 * DOWN
    return replace(track, feet=(track.joints[:, ANKLES, None] + offsets).reshape(-1, 6, 3).astype(np.float32))


@pytest.mark.parametrize(("count", "duration", "pause"), [(10, 4.8, 0), (3, 10, 1), (6, 0.8, 0), (4, 2, 4)])
def test_squats_are_counted_at_any_tempo(count, duration, pause):
    peaks = np.linspace(120, 80, count)
    motion = measure_motion(
        make_track(make_squats(peaks, duration, pause), 1 + count * (duration + pause), fps=15)
    )
    assert [r.peak_deg for r in motion.repetitions] == pytest.approx(peaks, abs=3)
    expected_times = 0.5 + duration / 2 + (duration + pause) * np.arange(count)
    assert [r.peak_s for r in motion.repetitions] == pytest.approx(expected_times, abs=0.07)
    assert motion.cycles_per_minute == pytest.approx(60 / (duration + pause), rel=0.02)
    first = motion.repetitions[0]
    assert first.angle == "knee_flexion" and first.depth_m == pytest.approx(0.43, abs=0.03)
    assert first.peak_speed_deg_s == pytest.approx(120 * np.pi / duration, rel=0.1)
    assert not motion.foot_strikes and not motion.jumps


def test_two_exercises_are_two_sets():
    squats = make_squats([100] * 3, 2)
    motion = measure_motion(
        make_track(lambda time: get_jumping_jack_pose(time) if time < 3.2 else squats(time - 3.2), 10.5)
    )
    expected = [(0, "shoulder_elevation")] * 4 + [(1, "knee_flexion")] * 3
    assert [(r.set_index, r.angle) for r in motion.repetitions] == expected


def test_alternating_curls_count_each_arm():
    def curl_arms(time):
        wave = np.sin(np.pi * np.clip(time - 0.5, 0, 9) / 1.5)
        left, right = (compute_swing_direction(130 * max(sign * wave, 0) ** 2) for sign in (1, -1))
        return make_figure(left_wrist=left, right_wrist=right)

    repetitions = measure_motion(make_track(curl_arms, 10)).repetitions
    assert [r.angle for r in repetitions] == ["left_elbow_flexion", "right_elbow_flexion"] * 3


def test_a_movement_that_bends_no_joint_much_is_counted():
    def reach_forward(time):
        phase = np.sin(np.pi * np.clip(time - 0.5, 0, 6) / 1.5) ** 2
        arm = {f"{side}_elbow": compute_swing_direction(18 * phase) for side in ("left", "right")}
        return rotate_joints(make_figure(**arm), "y", -12 * phase)

    assert len(measure_motion(make_track(reach_forward, 7, fps=15)).repetitions) == 4


def test_a_still_persons_drifting_depth_is_no_repetition():
    def get_pose(time):
        return make_figure(left_elbow=compute_swing_direction(30 * np.sin(2 * time) ** 2, LEFT))

    moving, still = (make_track(motion, 7, fps=15) for motion in (get_pose, get_standing_pose))
    assert not measure_motion(replace(still, joints=moving.joints)).repetitions


def test_a_still_persons_swapped_legs_are_no_repetition():
    def get_pose(time):
        swing = compute_swing_direction(25 if time % 2 > 1.3 else -25)
        return make_figure(left_knee=swing, right_knee=swing * (-1, 1, 1))

    assert not measure_motion(make_track(get_pose, 9, fps=15)).repetitions


def test_arms_that_trade_places_are_repetitions():
    def get_pose(time):
        swing = compute_swing_direction(50 * np.cos(np.pi * time))
        return make_figure(left_elbow=swing, right_elbow=swing * (-1, 1, 1))

    assert len(measure_motion(make_track(get_pose, 8.1, fps=15)).repetitions) == 4


def test_a_noisy_still_person_has_no_events():
    rng = np.random.default_rng(0)
    motion = measure_motion(
        make_track(lambda time: get_standing_pose(time) + rng.normal(0, 0.02, (17, 3)), 15)
    )
    assert (motion.repetitions, motion.foot_strikes, motion.jumps) == ([], [], [])


@pytest.mark.parametrize("variant", ["plain", "swapped legs", "feet", "lifted feet"])
def test_foot_strikes_on_a_treadmill(variant):
    def get_pose(time):
        joints = walk_on_treadmill(time)
        if variant == "swapped legs" and 2.5 < time < 3.6:
            legs = BODY.find("knee", "ankle")
            joints[legs] = joints[BODY.flip[legs]] * (1, -1, 1)
        return joints

    frames = make_frames(get_pose, 6, fps=60)
    motion = analyze_motion(add_feet(frames, lambda _: 0) if variant == "feet" else frames)
    if variant == "lifted feet":
        motion = measure_motion(add_lifted_feet(motion.track, np.zeros_like))
    strikes = motion.foot_strikes
    assert [s.time_s for s in strikes] == pytest.approx(STRIDE_S / 2 * np.arange(1, 11), abs=0.035)
    assert [s.side for s in strikes] == ["right", "left"] * 5 and not motion.repetitions
    assert motion.cadence == pytest.approx(120 / STRIDE_S, rel=0.01)
    assert np.nanmedian([s.contact_time_s for s in strikes]) == pytest.approx(
        STANCE_FRACTION * STRIDE_S, abs=0.04
    )
    assert np.median([s.step_length_m for s in strikes]) == pytest.approx(SPEED_M_S * STRIDE_S / 2, abs=0.04)


def test_a_single_step_gives_a_cadence_only_from_the_side():
    side, front = (
        measure_motion(
            make_track(lambda t, h=heading: rotate_joints(walk_on_treadmill(t + 0.25), "z", h), 1.2)
        )
        for heading in (0, -90)
    )
    assert len(side.foot_strikes) == len(front.foot_strikes) == 2
    assert side.cadence == pytest.approx(120 / STRIDE_S, rel=0.03) and np.isnan(front.cadence)


def test_feet_give_ankle_angles_except_from_the_front():
    motion = analyze_motion(add_feet(make_frames(get_standing_pose, 2), lambda time: 20 * np.sin(3 * time)))
    for angles in (motion.angles, motion.angles_2d):
        assert angles["right_ankle_dorsiflexion"] == pytest.approx(20 * np.sin(3 * motion.times), abs=1)
    frontal = analyze_motion(
        add_feet(make_frames(lambda _: rotate_joints(make_figure(), "z", -90), 1), lambda _: 0)
    )
    assert np.isnan(frontal.angles["left_ankle_dorsiflexion"]).all()
    foreshortened = analyze_motion(add_feet(make_frames(get_standing_pose, 1), lambda _: 0, length=0.2))
    assert np.isnan(foreshortened.angles_2d["left_ankle_dorsiflexion"]).all()
    assert "left_ankle_dorsiflexion" not in analyze_motion(make_frames(get_standing_pose, 1)).angles


def test_lifted_feet_give_ankle_angles_from_the_front_where_the_ankle_is_visible():
    track = make_track(lambda _: rotate_joints(make_figure(), "z", -90), 2, hidden=["left_ankle"])
    angles = measure_motion(add_lifted_feet(track, lambda times: 20 * np.sin(3 * times), -90)).angles
    assert angles["right_ankle_dorsiflexion"] == pytest.approx(20 * np.sin(3 * track.times), abs=1)
    assert np.isnan(angles["left_ankle_dorsiflexion"]).all()


@pytest.mark.parametrize(("height", "distance"), [(0.15, 0), (0.3, 0), (0.55, 0), (0.3, 1.2)])
def test_jump_height_follows_from_flight_time(height, distance):
    half_flight = np.sqrt(2 * height / 9.81)

    def jump(time):
        travel = LEFT * np.interp(
            time - 1.01, (-half_flight, half_flight), (0, distance)
        )  # away from the camera
        return (
            make_figure() + travel - DOWN * max(ANKLE_CLEARANCE_M + height - 9.81 / 2 * (time - 1.01) ** 2, 0)
        )

    (result,) = measure_motion(make_track(jump, 2)).jumps
    assert (result.start_s, result.end_s) == pytest.approx(
        (1.01 - half_flight, 1.01 + half_flight), abs=0.015
    )
    assert result.height_m == pytest.approx(height, abs=0.015)


def test_lifting_the_feet_while_seated_is_no_jump():
    def lift_feet(time):
        shank = compute_swing_direction(80 * np.exp(-(((time - 1) / 0.25) ** 2)))
        return make_figure(left_knee=FORWARD, right_knee=FORWARD, left_ankle=shank, right_ankle=shank)

    assert not measure_motion(make_track(lift_feet, 2)).jumps


def test_the_api_lifts_2d_frames_and_saves_by_suffix(tmp_path):
    frames = make_frames(make_squats([110] * 3, 2), 7)
    motion = analyze_motion(
        replace(f, up=None, poses=replace(f.poses, keypoints_3d=None, root=None)) for f in frames
    )
    assert len(motion.repetitions) == len(motion.to_dict()["repetitions"]) == 3
    path = tmp_path / "summary.json"
    path.write_text("{}")
    with pytest.raises(poise.PoiseError, match="overwrite"):
        motion.save(path)
    motion.save(path, overwrite=True)
    motion.save(path)
    with pytest.raises(poise.PoiseError, match="must end with"):
        motion.save(tmp_path / "summary.txt")
    for source, message in (([1], "got int"), (frames[::-1], "in order"), ([], "no one was found")):
        with pytest.raises(poise.PoiseError, match=message):
            analyze_motion(source)


@pytest.mark.parametrize(("frame_count", "warning_count"), [(2, 0), (8, 1)])
def test_a_brief_false_detection_is_not_offered_as_another_person(frame_count, warning_count):
    people = {1: make_figure()}, {1: make_figure(), 2: make_figure() + 2 * FORWARD}
    motion = analyze_motion(make_frame(i, i / 10, people[i < frame_count]) for i in range(20))
    assert len(motion.warnings) == warning_count


def test_a_real_athlete_is_selected_over_the_passer_by(clip, model):
    frames = list(poise.track(clip, model, lift=True, end=5))
    athlete, walker = analyze_motion(frames), analyze_motion(frames, person_at=(1520, 750, 1.5))
    assert athlete.track.boxes[0, 3] < 500 < walker.track.boxes[0, 3]  # he stands on a wall
    assert len(walker.foot_strikes) >= 4 and 85 < walker.cadence < 120
