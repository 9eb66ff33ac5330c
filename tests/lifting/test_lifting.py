from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import poise
from poise.core.body import (
    BODY,
    DEFAULT_STATURE,
    FOOT_PARENTS,
    JOINT_INDICES,
    TO_BONES,
    compute_norms,
    compute_upright_axes,
    estimate_statures,
)
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.datasets.anatomy import compute_flexion, retarget_trials
from poise.datasets.exercise_poses import make_squatting_trial
from poise.evaluation.mpjpe import align_procrustes, project_clips, project_trial
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter
from support import make_standing_poses, write_clip

SIZE = (640, 480)
# Meters left, up and forward: the nose, then each left keypoint, feet last.
OVERHEAD_POSE = np.array(
    [
        *((0, 1.58, 0.1), (0.032, 1.615, 0.08), (0.075, 1.595, 0)),
        *((0.18, 1.45, 0), (0.21, 1.73, 0), (0.237, 1.98, 0)),
        *((0.1, 0.895, 0), (0.1, 0.485, 0), (0.1, 0.075, 0)),
        *((0.1, 0.02, 0.165), (0.155, 0.02, 0.13), (0.095, 0.02, -0.045)),
    ]
)


@pytest.fixture(scope="module")
def walking_clips(mocap):
    """Walking trials, projected through random cameras."""
    trials = [trial for trial in mocap.trials if trial.description.lower() == "walk"][:8]
    return list(project_clips(replace(mocap, trials=trials), "clean"))


def compute_error_mm(joints, ground_truth):
    return 1000 * compute_norms(joints - (ground_truth - ground_truth[:, :1])).mean()


def make_waving_track(count, start=(300, 100)):
    """A (T, 17, 2) figure that waves as it crosses the image."""
    points = make_standing_poses([(start[0] + frame, start[1]) for frame in range(count)], 250).keypoints
    points[:, 9] += 30 * np.sin(np.arange(count) / 4)[:, None]
    return points


def make_foot_poses(keypoints):
    """One tracked person with (23, 2) keypoints."""
    poses = make_standing_poses([(0, 0)], ids=[1])
    return replace(
        poses, keypoints=keypoints[None], keypoint_scores=np.ones((1, 23)), skeleton=COCO_WITH_FEET
    )


def make_frames(tracks, fps=30, size=SIZE):
    """Frames from {id: (T, 17, 2)}, where NaN marks an absent person."""
    for index in range(len(next(iter(tracks.values())))):
        present = {i: points[index] for i, points in tracks.items() if np.isfinite(points[index]).all()}
        poses = make_standing_poses([(0, 0)] * len(present), ids=list(present))
        poses = replace(poses, keypoints=np.array([*present.values()], np.float32).reshape(-1, 17, 2))
        yield poise.Frame(index, index / fps, poses, size, "clip")


def test_walking_is_lifted_in_camera_axes_with_correct_sides(walking_clips):
    for view in walking_clips:
        joints = poise.lift(view.keypoints, view.scores, image_size=view.size, fps=30)
        assert (joints.shape, joints.dtype, joints[:, 0].any()) == (view.joints.shape, np.float32, False)
        assert compute_error_mm(joints, view.joints) < min(
            80, compute_error_mm(joints[:, BODY.flip], view.joints) / 2
        )


@pytest.mark.parametrize("frame_step", [3, 5])
def test_lower_frame_rates_have_similar_error(walking_clips, frame_step):
    def compute_mean_error(step):
        lifted = [poise.lift(v.keypoints[::step], v.scores[::step], v.size, 30 / step) for v in walking_clips]
        return np.mean(
            [compute_error_mm(j, v.joints[::step]) for j, v in zip(lifted, walking_clips, strict=True)]
        )

    assert compute_mean_error(frame_step) < compute_mean_error(1) + 10


def test_single_images_and_faceless_tracks_are_lifted(walking_clips):
    single_image_errors, faceless_errors = [], []
    for view in walking_clips:
        ground_truth, scores = view.joints - view.joints[:, :1], view.scores * (np.arange(17) >= 5)
        single_image_errors.append(
            compute_error_mm(
                align_procrustes(poise.lift(view.keypoints[:1], None, view.size), ground_truth[:1]),
                ground_truth[:1],
            )
        )
        faceless_errors.append(
            compute_error_mm(
                align_procrustes(poise.lift(view.keypoints, scores, view.size), ground_truth), ground_truth
            )
        )
    assert max(np.mean(single_image_errors), np.mean(faceless_errors)) < 45


def test_missing_keypoints_are_ignored_and_interpolated():
    points, scores = make_waving_track(60), np.ones((60, 17))
    expected = poise.lift(points, scores, SIZE)
    scores[:3] = scores[20:26] = scores[-2:] = scores[40:45, 13] = 0
    with_gaps = poise.lift(points, scores, SIZE)
    assert np.isfinite(with_gaps).all()
    assert compute_norms(with_gaps - expected).mean() < 0.025
    for invalid_value in (0, 1e6, np.nan):
        assert np.array_equal(
            poise.lift(np.where(scores[..., None], points, invalid_value), scores, SIZE), with_gaps
        )
    assert np.isnan(poise.lift(points, 0 * scores, SIZE)).all()
    assert poise.lift(points[:0], scores[:0], SIZE).shape == (0, 17, 3)


def test_flipped_input_gives_flipped_joints():
    track = make_waving_track(40, (100, 150)) + np.arange(40)[:, None, None] * (3, 0)
    mirrored = poise.lift(track[:, COCO.flip] * (-1, 1) + (SIZE[0], 0), None, SIZE)
    assert mirrored[:, BODY.flip] * (-1, 1, 1) == pytest.approx(poise.lift(track, None, SIZE), abs=1e-4)


def test_the_scale_of_pixels_and_scores_does_not_matter():
    joints = poise.lift(make_waving_track(30), None, SIZE)
    assert poise.lift(3 * make_waving_track(30), np.full((30, 17), 0.1), (1920, 1440)) == pytest.approx(
        joints, abs=1e-4
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"keypoints": np.zeros((17, 2))}, r"\(T, 17, 2\)"),
        ({"keypoint_scores": np.ones((4, 17))}, "scores"),
        ({"image_size": None}, "image_size"),
        ({"fps": 0}, "fps"),
        ({"stature": 175}, "in meters"),
        ({"focal_length": 26}, "in pixels"),
        ({"model": "default"}, "not a lifter"),
    ],
)
def test_invalid_arguments_are_named(overrides, message):
    with pytest.raises(poise.PoiseError, match=message):
        poise.lift(**{"keypoints": make_waving_track(5), "image_size": SIZE} | overrides)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("batch", [1, 8])
def test_streaming_equals_whole_clip_lifting_with_intermittent_tracks(causal, batch):
    tracks = {
        4: make_waving_track(130),
        7: make_waving_track(130, (100, 150))[::-1].copy(),
        9: make_waving_track(130, (400, 120)),
    }
    tracks[4][30:50] = tracks[4][52] = tracks[7][:11] = tracks[9][5:] = np.nan
    frames = list(
        lift_frames(make_frames(tracks), open_lifter(None, causal), poise.Lifting(), batch, low_latency=True)
    )
    assert [frame.index for frame in frames] == list(range(130))
    for track_id, points in tracks.items():
        streamed = np.concatenate([f.poses.keypoints_3d[f.poses.ids == track_id] for f in frames])
        expected = poise.lift(points, None, SIZE, causal=causal)[np.isfinite(points).all((1, 2))]
        assert streamed == pytest.approx(expected, abs=1e-4)


def test_the_causal_lifter_never_looks_ahead():
    expected = poise.lift(make_waving_track(50), None, SIZE, causal=True)
    assert poise.lift(make_waving_track(20), None, SIZE, causal=True) == pytest.approx(
        expected[:20], abs=1e-5
    )


def test_root_and_up_are_accurate_with_stature_and_focal_length(walking_clips):
    depth_errors, up_errors = [], []
    for view in walking_clips:
        stature = float(estimate_statures(compute_norms(TO_BONES @ view.joints)).mean())
        scene = poise.Lifting(stature=stature, focal_length=view.focal_length)
        frames = list(
            lift_frames(make_frames({1: view.keypoints}, size=view.size), open_lifter(None, False), scene, 8)
        )
        roots = np.concatenate([frame.poses.root for frame in frames])
        depth_errors.append(
            (compute_norms(roots - view.joints[:, 0]) / compute_norms(view.joints[:, 0])).mean()
        )
        up_errors.append(np.degrees(np.arccos(frames[-1].up @ view.up)))
        assert estimate_statures(compute_norms(TO_BONES @ frames[-1].poses.keypoints_3d)) == pytest.approx(
            stature, abs=1e-3
        )
    assert (np.mean(depth_errors) < 0.05, np.mean(up_errors) < 8) == (True, True)


def test_explicit_tilt_sets_up():
    frames = lift_frames(
        make_frames({1: make_waving_track(2)}), open_lifter(None, False), poise.Lifting(tilt=30), 1
    )
    assert next(frames).up == pytest.approx([0, -(0.75**0.5), -0.5])


def test_a_real_clip_gives_upright_figures_with_stable_bone_lengths(model, dancer_frames, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [np.zeros_like(dancer_frames[0])] * 2 + dancer_frames)
    frames = list(poise.track(clip, model.enable_feet(), lift=True, images=True))
    assert [frame.image.max() < 9 for frame in frames[:3]] == [True, True, False]
    assert (frames[0].poses.keypoints_3d.shape, frames[0].poses.root.shape) == ((0, 17, 3), (0, 3))
    poses = poise.Poses.join([frame.poses[frame.poses.ids == 1] for frame in frames])
    expected = poise.lift(poses.keypoints, poses.keypoint_scores, (640, 360), 25)
    assert compute_norms(poses.keypoints_3d - expected).mean() < 0.02  # the refinement's correction
    assert np.ptp(compute_norms(TO_BONES @ poses.keypoints_3d), axis=0).max() < 1e-5
    upright = poses.keypoints_3d @ compute_upright_axes(frames[-1].up).T
    assert upright[:, JOINT_INDICES["head"], 2].min() > 0.55
    assert (
        expected[:, JOINT_INDICES["left_shoulder"], 0] > expected[:, JOINT_INDICES["right_shoulder"], 0]
    ).all()  # the dancer faces the camera


def test_a_tracker_lifts_each_frame_without_delay(model, video_frames):
    tracker = poise.Tracker(model.enable_feet(), lift=True)
    poses = poise.Poses.join(
        [tracker.update(image, index / 30)[0] for index, image in enumerate(video_frames[:9])]
    )
    expected = poise.lift(poses.keypoints, poses.keypoint_scores, (640, 360), causal=True)
    assert poses.keypoints_3d == pytest.approx(expected, abs=1e-4)
    assert tracker.up[1] < -0.9
    with pytest.raises(poise.PoiseError, match="looks 13 frames ahead"):
        poise.Tracker(poise.load("lifter"), lift=True)


def test_3d_uses_the_feet_although_2d_results_omit_them(model, video_frames, tmp_path, run_cli):
    clip = write_clip(tmp_path / "a.mp4", video_frames[:3])
    Image.fromarray(video_frames[0]).save("a.png")

    def estimate_poses(feet):
        variant = model.enable_feet() if feet else model
        assert run_cli("predict", "a.png", "--3d", "--out", f"{feet}.jsonl", *["--feet"] * feet)[0] == 0
        yield next(poise.read(f"{feet}.jsonl")).poses
        yield poise.Tracker(variant, lift=True).update(video_frames[0], 0)
        yield [*poise.track(clip, variant, lift=True)][-1].poses

    for actual, expected in zip(estimate_poses(False), estimate_poses(True), strict=True):
        assert (actual.skeleton, expected.skeleton) == (COCO, COCO_WITH_FEET)
        assert len(actual) and np.array_equal(actual.keypoints, expected.keypoints[:, :17])
        assert np.array_equal(actual.feet_3d, expected.feet_3d) and actual.feet_3d.shape[1:] == (6, 3)


def test_frames_before_an_error_are_still_lifted():
    def iterate_truncated_frames():
        yield from make_frames({1: make_waving_track(19)})
        raise poise.PoiseError("truncated")

    frames = []
    with pytest.raises(poise.PoiseError, match="truncated"):
        frames.extend(lift_frames(iterate_truncated_frames(), open_lifter(None, False), poise.Lifting(), 8))
    assert len(frames) == 19


def test_unobserved_feet_equal_absent_feet():
    track, scores = make_waving_track(20), np.ones((20, 23)) * (np.arange(23) < 17)
    with_feet = np.hstack([track, track[:, [15, 15, 15, 16, 16, 16]] + 5])
    assert np.array_equal(poise.lift(with_feet, scores, SIZE), poise.lift(track, None, SIZE))


@pytest.mark.parametrize("causal", [False, True])
def test_feet_follow_their_keypoints_and_the_stature(mocap, causal):
    trial = next(trial for trial in mocap.trials if trial.description.lower() == "walk")
    trial = retarget_trials([replace(trial, feet=trial.joints[:, FOOT_PARENTS])])[0].select_frames(slice(30))
    lifter, scene, errors = open_lifter(None, causal), poise.Lifting(stature=1.2), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        view = project_trial(make_squatting_trial(trial, rng), "clean", rng, rng)
        frames = [
            poise.Frame(index, index / 30, make_foot_poses(keypoints), view.size)
            for index, keypoints in enumerate(view.keypoints)
        ]
        poses = poise.Poses.join([frame.poses for frame in lift_frames(frames, lifter, scene, 30)])
        offsets = (poses.feet_3d - poses.keypoints_3d[:, FOOT_PARENTS]) * DEFAULT_STATURE / scene.stature
        errors.append(compute_norms(offsets - (view.feet - view.joints[:, FOOT_PARENTS])).mean())
    assert np.mean(errors) < 0.03  # a toe is 0.17 m from its ankle


@pytest.mark.parametrize("has_feet", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_straight_legs_and_overhead_arms_seen_from_the_front_are_straight(causal, has_feet):
    body = np.repeat(OVERHEAD_POSE[1:], 2, 0) * np.tile([(1, 1, 1), (-1, 1, 1)], (len(OVERHEAD_POSE) - 1, 1))
    points = np.vstack([OVERHEAD_POSE[:1], body[:16], body[16::2], body[17::2]])[: 17 + 6 * has_feet]
    keypoints = (320, 240) + 544 * (points[:, :2] - (0, 1.1)) * (1, -1) / (3.5 - points[:, 2:])
    joints = poise.lift(np.tile(keypoints, (5, 1, 1)), None, SIZE, causal=causal)
    knees, elbows = np.degrees(compute_flexion(joints[-1])).reshape(2, 2).max(1)
    assert (knees < 12, elbows < 15) == (True, True)


def test_a_person_with_zero_scores_is_lifted_to_the_end():
    frames = list(make_frames({1: make_waving_track(40)}, fps=5))
    for frame in frames[10:]:
        frame.poses.keypoint_scores[:] = 0
    lifted = list(lift_frames(frames, open_lifter(None, False), poise.Lifting(), 8))
    assert [np.isfinite(frame.poses.keypoints_3d).sum() for frame in lifted] == [17 * 3] * 40


def test_many_tracks_are_lifted_in_bounded_batches(monkeypatch):
    lifter, track, cell_counts = open_lifter(None, False), make_waving_track(40), []
    expected, run = poise.lift(track, None, SIZE), lifter._session.run

    def record_run(names, inputs):
        cell_counts.append(np.prod(inputs["features"].shape[:2]))
        return run(names, inputs)

    monkeypatch.setattr(lifter._session, "run", record_run)
    frames = list(
        lift_frames(
            make_frames(dict.fromkeys(range(30), track)), lifter, poise.Lifting(), 64, low_latency=True
        )
    )
    assert max(cell_counts) <= 512
    assert np.stack([frame.poses.keypoints_3d[-1] for frame in frames]) == pytest.approx(expected, abs=1e-4)
