"""The refiners, on an exact figure whose lifted depth and bone lengths are given errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from trc import TRCData

import poise
from poise.core.body import BODY, TO_BONES, compute_norms, compute_upright_axes
from poise.core.geometry import compute_body_boxes
from poise.core.skeleton import COCO
from poise.formats.person_track import TrackCollector, estimate_foot_joints
from poise.lifting.causal_refiner import CausalRefiner
from poise.lifting.ground_plane import ANKLE_HEIGHT_M
from poise.lifting.window_refiner import WindowRefiner

SIZE, FOCAL_LENGTH, CAMERA_HEIGHT, FPS = (1000, 1000), 850, 1.6, 20
UP = -np.array([0, np.cos(0.25), np.sin(0.25)])
ANKLES, BONE_LENGTH = BODY.find("ankle"), 0.42


def make_figures(pelvises, ankles):
    """(T, 17, 3) upright meters for (T, 3) pelvises and (T, 2, 3) right and left ankles, facing -y."""
    joints = np.repeat(pelvises[:, None], 17, 1)
    joints[:, 7:11, 2] += 0.25, 0.5, 0.6, 0.7
    joints[:, 11:] += [(sign * 0.18, 0, z) for sign in (1, -1) for z in (0.5, 0.22, -0.03)]
    joints[:, [1, 4], 0] += -0.1, 0.1
    legs = ankles - joints[:, [1, 4]]
    lengths = compute_norms(legs)[..., None]
    forward = np.cross(legs, (1, 0, 0))
    bends = np.sqrt(BONE_LENGTH**2 - lengths**2 / 4) * forward / compute_norms(forward)[..., None]
    joints[:, [2, 5]], joints[:, ANKLES] = ankles - legs / 2 + bends, ankles
    return joints


def make_squats(duration_s, distance=4.0):
    depths = 0.2 * (1 - np.cos(np.arange(duration_s * FPS) / FPS * np.pi))
    ankles = np.array([(x, distance, ANKLE_HEIGHT_M) for x in (-0.1, 0.1)])
    return make_figures(
        np.add((0, distance, 0.9), np.outer(depths, (0, 0.3, -1))), np.tile(ankles, (len(depths), 1, 1))
    )


def make_walk(duration_s):
    """Sideways at 0.6 m/s. Each foot stands for 0.5 s, then swings for 0.5 s."""
    times = np.arange(duration_s * FPS) / FPS
    cycles = times[:, None] + (0, 0.5)
    swings = (2 * (cycles % 1) - 1).clip(0)
    x = 0.6 * (cycles // 1 + swings - (0, 0.5)) + (0.05, 0.25) - 2
    ankles = np.dstack([x, 5 + 0 * x, ANKLE_HEIGHT_M + 0.05 * np.sin(np.pi * swings)])
    return make_figures(np.column_stack([0.6 * times - 2, 5 + 0 * times, 0.85 + 0 * times]), ankles)


def make_frames(world, depth_error=0.05, up=UP, **fields):
    """Exact keypoints, with 3D whose size and distance drift together by `depth_error`."""
    joints = (world - (0, 0, CAMERA_HEIGHT)) @ compute_upright_axes(UP)
    keypoints = np.zeros((len(joints), 17, 2))
    keypoints[:, 5:] = (FOCAL_LENGTH * joints[..., :2] / joints[..., 2:] + 500)[:, COCO.match(BODY)[1]]
    scores, ids = np.repeat([[0.0, 1.0]], [5, 12], 1), np.array([1])
    for index, (points, figure) in enumerate(zip(keypoints[:, None], joints[:, None], strict=True)):
        lifted, box = (
            figure * (1 + depth_error * np.sin(2.5 * index / FPS)),
            compute_body_boxes(points, scores),
        )
        poses = poise.Poses(points, scores, box, np.ones(1), ids, COCO, lifted - lifted[:, :1], lifted[:, 0])
        yield poise.Frame(index, index / FPS, poses, SIZE, "clip", up=up, **fields)


def refine_frames(frames, **scene):
    return list(WindowRefiner(poise.Lifting(**scene)).refine_frames(frames))


def get_world_joints(frames):
    """(T, 17, 3) over the last frame's ground plane."""
    joints = np.concatenate([frame.poses.keypoints_3d + frame.poses.root[:, None] for frame in frames])
    return joints @ compute_upright_axes(frames[-1].up).T + (0, 0, frames[-1].camera_height)


def compute_ankle_travel(joints):
    return compute_norms(np.ptp(joints[:, ANKLES], axis=0)).max()


def test_feet_stay_planted_and_bones_constant_across_windows():
    world = make_squats(13)
    assert (
        compute_ankle_travel(np.array([f.poses.keypoints_3d[0] + f.poses.root for f in make_frames(world)]))
        > 0.3
    )
    frames = refine_frames(make_frames(world))
    joints = get_world_joints(frames)
    assert [frame.index for frame in frames] == list(range(len(world)))
    assert compute_ankle_travel(joints) < 0.025
    assert np.ptp(compute_norms(TO_BONES @ joints), axis=0).max() < 1e-5
    assert joints[..., 2] == pytest.approx(world[..., 2], abs=0.03)


def test_foot_points_follow_their_ankles_without_jitter(tmp_path):
    offsets = np.tile([(0, 0.05, -0.16), (0.04, 0.05, -0.13), (0, 0.04, 0.06)], (2, 1))
    rng, frames = np.random.default_rng(0), []
    for frame in make_frames(make_squats(8)):
        feet = frame.poses.keypoints_3d[:, np.repeat(ANKLES[::-1], 3)] + rng.normal(offsets, 0.01)
        frames.append(replace(frame, poses=replace(frame.poses, feet_3d=feet)))
    frames = refine_frames(frames)
    poses = poise.Poses.join([frame.poses for frame in frames])
    actual = poses.feet_3d - poses.keypoints_3d[:, np.repeat(ANKLES[::-1], 3)]
    assert compute_norms(actual - offsets).mean() < 0.005  # the input's is 0.016
    assert np.ptp(compute_norms(actual), axis=0).max() < 1e-5
    poise.write(frames, tmp_path / "a.trc")
    (trc := TRCData()).load(tmp_path / "a.trc")
    heights = (poses.feet_3d[:, 1] + poses.root) @ frames[-1].up + frames[-1].camera_height
    assert np.array(trc["LMT5"])[:, 1] == pytest.approx(heights, abs=1e-3)
    track = TrackCollector(frames).build_track()
    assert estimate_foot_joints(track)[:, 1] == pytest.approx(track.feet[:, [5, 3]])  # the right heel and toe


def test_a_slow_slide_is_not_held():
    world = np.repeat(make_squats(1)[:1], 5 * FPS, 0)
    ankles = world[:, ANKLES]
    ankles[:, 1, 0] += 0.12 * (np.arange(5 * FPS) / FPS - 1.5).clip(0, 2)
    world = make_figures(world[:, 0] - (0, 0, 0.05), ankles)
    assert get_world_joints(refine_frames(make_frames(world, 0))) == pytest.approx(world, abs=0.04)


def test_an_exact_track_is_unchanged():
    world = make_walk(7)
    assert get_world_joints(refine_frames(make_frames(world, 0))) == pytest.approx(world, abs=0.025)


def test_a_walker_levels_a_wrong_up_vector_unless_the_tilt_is_given():
    wrong_up = (UP + np.array([0.05, 0, 0])) / np.hypot(1, 0.05)
    frames = list(make_frames(make_walk(7), up=wrong_up))
    assert np.ptp([frame.poses.root @ wrong_up for frame in frames]) > 0.2
    assert np.ptp(get_world_joints(refine_frames(frames))[:, 0, 2]) < 0.06
    assert refine_frames(frames, tilt=14)[-1].up == pytest.approx(wrong_up, abs=1e-6)


@pytest.mark.parametrize("distance", [1.8, 5])
def test_a_jump_keeps_its_height(distance):
    world, times = np.repeat(make_squats(1, distance)[:1], 3 * FPS, 0), np.arange(3 * FPS) / FPS
    world[..., 2] += np.maximum(0.35 - 4.905 * (times - 1.5) ** 2, 0)[:, None]
    assert np.ptp(get_world_joints(refine_frames(make_frames(world, 0)))[:, 0, 2]) == pytest.approx(
        0.35, abs=0.025
    )


def test_results_are_delayed_by_a_bounded_time():
    frames = make_frames(make_squats(20))
    next(WindowRefiner(poise.Lifting()).refine_frames(frames))
    assert next(frames).time < 6.2


def test_repeated_timestamps_gaps_and_empty_frames_are_refined():
    frames = list(make_frames(make_squats(8)))
    frames = [replace(f, poses=f.poses[:0]) if f.index % 50 < 9 else f for f in frames[:100] + frames[99::7]]
    for refined in (refine_frames(frames), list(map(CausalRefiner(poise.Lifting()).refine_frame, frames))):
        assert [len(frame.poses) for frame in refined] == [len(frame.poses) for frame in frames]
        assert np.isfinite(get_world_joints(refined)).all()


def test_the_causal_form_holds_the_depth_of_planted_feet():
    frames = list(map(CausalRefiner(poise.Lifting()).refine_frame, make_frames(make_squats(8))))
    joints = get_world_joints(frames)[2 * FPS :]
    assert np.ptp(joints[:, ANKLES, 1], axis=0).max() < 0.1  # the input's is 0.4
    assert np.median(joints[:, ANKLES, 2]) == pytest.approx(ANKLE_HEIGHT_M, abs=0.04)


def test_a_moving_camera_is_stated_and_is_not_travel(tmp_path, caplog):
    world = make_squats(8)
    world += np.outer((np.arange(len(world)) / FPS - 3).clip(0, 1.5), (1, 0, 0.1))[
        :, None
    ]  # the camera's motion
    frames = refine_frames(replace(f, camera_moving=3.4 < f.time < 6) for f in make_frames(world, 0))
    poise.write(frames, tmp_path / "a.trc", tmp_path / "a.csv")
    assert ["the camera moves" in message for message in caplog.messages] == [True, True]
    (trc := TRCData()).load(tmp_path / "a.trc")
    ankles = np.array(trc["LAJC"])
    assert np.ptp(ankles[:, 2]) < 0.02  # sideways, where the camera moves 1.5 m
    assert ankles[:, 1] == pytest.approx(ANKLE_HEIGHT_M, abs=0.02)
    assert pd.read_csv(tmp_path / "a.csv").left_ankle_z_m.to_numpy() == pytest.approx(ankles[:, 1], abs=2e-3)
