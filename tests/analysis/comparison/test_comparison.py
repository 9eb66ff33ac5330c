import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bodies import get_standing_pose, make_dance, make_frames, make_squat, make_track, rotate_joints
from poise import PoiseError
from poise.analysis.comparison import alignment
from poise.analysis.comparison.api import compare_motion
from poise.analysis.comparison.result import compare_tracks
from poise.analysis.motion.api import analyze_motion
from poise.core.body import BODY, JOINT_INDICES, normalize_vectors

DANCE, OTHER_DANCE = make_dance(1), make_dance(2)
ARMS, LEGS = BODY.find("elbow", "wrist"), BODY.find("knee", "ankle")


@pytest.fixture(scope="module")
def teacher():
    return make_track(DANCE, 12)


def combine_motions(motion, donor, joint_indices):
    def get_pose(time):
        joints = motion(time)
        joints[joint_indices] = donor(time)[joint_indices]
        return joints

    return get_pose


def hide_joints(track, *names):
    return replace(track, visible=track.visible & ~np.isin(range(len(BODY)), BODY.find(*names)))


def test_size_camera_and_frame_rate_do_not_count(teacher):
    result = compare_tracks(
        make_track(lambda time: 0.7 * rotate_joints(DANCE(time), "z", 120), 12, fps=25, tilt=30), teacher
    )
    assert result.score > 97 and result.coverage > 0.97 and not result.deviations and not result.warnings


def test_a_slower_student_keeps_the_pose_score(teacher):
    result = compare_tracks(make_track(lambda time: DANCE(0.6 * time), 20), teacher)
    assert (
        result.tempo_ratio == pytest.approx(0.6, abs=0.01)
        and result.pose_score > 97
        and not result.deviations
    )
    assert 60 < result.timing_score < 75
    errors = np.abs(result.match.teacher_times - 0.6 * result.match.student_times)
    assert np.percentile(errors, 95) < 0.1 and errors.max() < 0.2  # a sample is 0.067 s


def test_mirroring_is_detected_unless_specified(teacher):
    student = make_track(lambda time: DANCE(time)[BODY.flip] * (1, -1, 1), 12)
    detected, forced = compare_tracks(student, teacher), compare_tracks(student, teacher, mirror=False)
    assert detected.score > 99 and detected.mirrored and not compare_tracks(teacher, teacher).mirrored
    assert forced.score < 45 and not forced.mirrored and not forced.mirror_detected


def test_students_are_ranked_as_a_teacher_would(teacher):
    def compute_score(track, *hidden):
        return compare_tracks(hide_joints(track, *hidden), teacher).score

    free_arms, other_dance, motionless = (
        make_track(motion, 12)
        for motion in (combine_motions(DANCE, OTHER_DANCE, ARMS), OTHER_DANCE, get_standing_pose)
    )
    free_arms_score = compute_score(free_arms)
    assert 55 < free_arms_score < 85 and compute_score(other_dance) < free_arms_score - 25
    assert compute_score(motionless) < 5 and compute_score(motionless, "elbow", "wrist") < 5
    assert compute_score(other_dance, "knee", "ankle") is None


def test_hiding_a_mistake_does_not_raise_the_score(teacher):
    student = make_track(
        combine_motions(DANCE, OTHER_DANCE, [*ARMS, *BODY.find("left_knee", "left_ankle")]), 12
    )
    shown = compare_tracks(student, teacher)
    for name in ("wrist", "left_ankle", "left_wrist"):
        masked = compare_tracks(hide_joints(student, name), teacher)
        assert masked.score <= shown.score + 1 and masked.coverage < shown.coverage - 0.1, name
        assert None in masked.part_scores.values(), name


def test_dancing_off_the_beat_costs_timing(teacher):
    result = compare_tracks(
        make_track(lambda time: DANCE(time + 0.9 * np.sin(time * np.pi / 4)), 12), teacher
    )
    assert result.pose_score > 90 and result.timing_score < 50 and result.score < 70
    assert {deviation.hint.split()[0] for deviation in result.deviations} == {"early", "late"}


def test_a_constant_delay_counts_only_on_a_shared_clock(teacher):
    student = make_track(lambda time: DANCE(time - 0.9), 12)
    assert compare_tracks(student, teacher).score > 97
    result = compare_tracks(student, teacher, synchronized=True)
    assert result.score < 50 and result.deviations[0].hint == "late by up to 0.9 s"


@pytest.mark.parametrize("resumes_in_time", [True, False])
def test_a_freeze_is_found(teacher, resumes_in_time):
    def freeze(time):
        return DANCE(4 if 4 < time < 8 else time - 4 * (time >= 8 and not resumes_in_time))

    result = compare_tracks(make_track(freeze, 12 if resumes_in_time else 16), teacher)
    stop = next(deviation for deviation in result.deviations if deviation.kind == "stop")
    assert result.score < 75 and (stop.start_s, stop.end_s) == pytest.approx((4, 8), abs=0.8)
    assert all(d.end_s > d.start_s and d.teacher_end_s > d.teacher_start_s for d in result.deviations)


def test_a_tracking_error_in_the_teachers_video_is_not_a_stop():
    def get_slow_pose(time):
        return DANCE(0.15 * time)

    teacher = make_track(lambda time: OTHER_DANCE(0) if 3 < time < 3.1 else get_slow_pose(time), 6)
    result = compare_tracks(make_track(get_slow_pose, 6), teacher)
    assert "stop" not in [deviation.kind for deviation in result.deviations]


def test_shallow_squats_cost_range_and_get_a_hint():
    shallow, deep = (
        make_track(lambda t, peak=peak: make_squat(peak * np.sin(t * 1.3) ** 2), 12) for peak in (55, 120)
    )
    result = compare_tracks(shallow, deep)
    assert result.pose_score > 80 and result.range_score < 50 and 45 < result.score < 80
    assert (result.deviations[0].part_label, result.deviations[0].hint) == ("legs", "too small a movement")


def test_an_altered_arm_is_found_in_its_passage(teacher):
    def raise_arm(time):
        joints = DANCE(time / 2)
        if 8 < time < 12:
            arm = [JOINT_INDICES["right_elbow"], JOINT_INDICES["right_wrist"]]
            joints[arm] = joints[JOINT_INDICES["right_shoulder"]] + [(0, 0, 0.29), (0, 0, 0.54)]
        return joints

    result = compare_tracks(make_track(raise_arm, 24), teacher)
    (deviation,) = result.deviations
    assert (deviation.parts, deviation.hint) == (("right arm",), "too high")
    times = deviation.start_s, deviation.end_s, deviation.teacher_start_s, deviation.teacher_end_s
    assert times == pytest.approx((8, 12, 4, 6), abs=0.35)
    assert min(result.part_scores, key=result.part_scores.get) == "right arm"


@pytest.mark.parametrize("start", [0, 4, 8])
def test_an_excerpt_is_aligned_to_its_own_passage(teacher, start):
    excerpt = make_track(lambda time: DANCE(time + start), 4)
    result, reverse = compare_tracks(excerpt, teacher), compare_tracks(teacher, excerpt)
    assert result.score > 99 and result.tempo_ratio == pytest.approx(1, abs=0.01)
    assert result.match.teacher_times[[0, -1]] == pytest.approx((start, start + 4), abs=0.1)
    assert result.coverage == pytest.approx(1 / 3, abs=0.05) and "was matched" in result.warnings[0]
    assert reverse.score > 99 and reverse.coverage > 0.97


def test_standing_through_the_teachers_pause_earns_little():
    teacher = make_track(lambda time: DANCE(time) if time > 8 else get_standing_pose(time), 16)
    assert (compare_tracks(make_track(get_standing_pose, 4), teacher).score or 0) < 20


def test_too_little_input_is_an_error(teacher):
    with pytest.raises(PoiseError, match="nothing to compare"):
        compare_tracks(teacher, make_track(DANCE, 2, hidden=["ankle", "wrist"]))
    with pytest.raises(PoiseError, match=r"seen for 0\.5 s"):
        compare_tracks(make_track(DANCE, 0.5), teacher)


def test_the_api_takes_frames_and_motions():
    result = compare_motion(make_frames(DANCE, 3), analyze_motion(make_frames(DANCE, 3)))
    assert result.to_dict()["score"] == pytest.approx(100, abs=0.1)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 999))
def test_the_path_is_the_cheapest(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    a, b = (normalize_vectors(rng.normal(size=(count, 3))) for count in (row_count, column_count))
    costs, totals = 2 * (1 - a @ b.T), np.full((row_count + 1, column_count + 1), np.inf)
    totals[0, 0] = 0
    for (i, j), cost in np.ndenumerate(costs):
        stretched = min(totals[i, j + 1], totals[i + 1, j]) + alignment.STRETCH_COST
        totals[i + 1, j + 1] = min(totals[i, j] + cost, stretched)
    path = alignment._find_path(a, b, np.zeros(row_count, int), np.full(row_count, column_count), np.inf)
    is_diagonal = np.diff(path, axis=0, prepend=-1).all(1)
    actual = np.where(is_diagonal, costs[tuple(path.T)], alignment.STRETCH_COST).sum()
    assert actual == pytest.approx(totals[-1, -1], abs=1e-3)


def test_long_clips_need_little_memory():
    random_walk = np.random.default_rng(0).normal(size=(6000, 30)).cumsum(0)
    descriptors = normalize_vectors(np.sin(random_walk / 8))
    tracemalloc.start()
    path = alignment.refine_alignment(alignment.align_coarsely(descriptors, descriptors[::2]))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(path[:, 0] - 2 * path[:, 1]).max() <= 2 and len(path) > 5990
    assert peak_bytes < 12e6  # the full cost matrix would be 72 MB
