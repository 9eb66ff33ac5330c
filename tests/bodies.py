"""Synthetic 3D figures and their lifted frames. A motion maps seconds to (17, 3) joints."""

import math
from contextlib import closing

import cv2
import numpy as np

from poise import Frame, Poses
from poise.core.body import BODY, JOINT_INDICES
from poise.core.geometry import compute_body_boxes
from poise.core.skeleton import COCO
from poise.formats.jsonl import JsonLinesWriter
from poise.formats.person_track import TrackCollector

SIZE, FPS = (640, 480), 30
DOWN, FORWARD, LEFT = np.array([(0.0, 0, -1), (1, 0, 0), (0, 1, 0)])  # the figure faces x, with z up
_COCO_JOINT_INDICES = [JOINT_INDICES.get(name, JOINT_INDICES["head"]) for name in COCO.names]
_BONE_LENGTHS = {"elbow": 0.29, "wrist": 0.25, "knee": 0.43, "ankle": 0.43}


def compute_swing_direction(degrees, toward=FORWARD):
    """Return a bone's direction, `degrees` from straight down."""
    return np.cos(np.radians(degrees)) * DOWN + np.sin(np.radians(degrees)) * toward


def make_figure(**bones):
    """(17, 3) about the pelvis. `left_knee=direction` points the bone that ends there; others follow it."""
    joints = np.zeros((17, 3))
    joints[[JOINT_INDICES[name] for name in ("spine", "thorax", "neck", "head")], 2] = 0.24, 0.48, 0.58, 0.7
    for side, sign in (("left", 1), ("right", -1)):
        for chain, start in (
            (("shoulder", "elbow", "wrist"), (0, 0.18 * sign, 0.48)),
            (("hip", "knee", "ankle"), (0, 0.1 * sign, 0)),
        ):
            position, direction = np.array(start), DOWN
            for name in chain:
                direction = bones.get(f"{side}_{name}", direction)
                position = position + np.multiply(
                    direction, _BONE_LENGTHS.get(name, 0) / math.hypot(*direction)
                )
                joints[JOINT_INDICES[f"{side}_{name}"]] = position
    return joints


def rotate_joints(joints, axis, degrees):
    return joints @ cv2.Rodrigues(np.eye(3)["xyz".index(axis)] * math.radians(degrees))[0].T


def get_standing_pose(_time):
    return make_figure()


def get_sitting_pose(_time):
    return make_figure(left_knee=FORWARD, right_knee=FORWARD, left_ankle=DOWN, right_ankle=DOWN)


def get_lying_pose(_time):
    return rotate_joints(make_figure(), "y", -90)


def get_walking_pose(time, speed=4.8 / 3.6, stride=1.1):
    swing = 25 * np.sin(2 * np.pi * time / stride)
    limbs = {"left_knee": swing, "right_knee": -swing, "left_elbow": -swing / 2, "right_elbow": swing / 2}
    return (
        make_figure(**{name: compute_swing_direction(angle) for name, angle in limbs.items()})
        + (speed * time - 2) * FORWARD
    )


def get_jumping_jack_pose(time):
    spread = 1 - np.cos(2 * np.pi * time / 0.8)
    sides = (("left", LEFT), ("right", -LEFT))
    limbs = (("elbow", 75), ("knee", 10))
    return make_figure(
        **{
            f"{s}_{j}": compute_swing_direction(amplitude * spread, out)
            for s, out in sides
            for j, amplitude in limbs
        }
    )


def make_squat(knee_flexion):
    """Return a figure on planted feet, with its knees bent by `knee_flexion` degrees."""
    thigh, shank = (compute_swing_direction(sign * knee_flexion / 2) for sign in (1, -1))
    joints = make_figure(left_knee=thigh, right_knee=thigh, left_ankle=shank, right_ankle=shank)
    return joints - joints[JOINT_INDICES["left_ankle"]] * (1, 0, 1) + 0.86 * DOWN


def make_dance(seed):
    """Return a seeded, aperiodic motion of all four limbs."""
    rng = np.random.default_rng(seed)
    names = [BODY.names[joint] for joint in BODY.find(*_BONE_LENGTHS)]
    rates, phases = rng.uniform(0.8, 3.5, (8, 3, 2)), rng.uniform(0, 7, (8, 3, 2))
    amplitudes = np.array([0.7 if "elbow" in name or "wrist" in name else 0.3 for name in names])[:, None]
    return lambda time: make_figure(
        **dict(zip(names, DOWN + amplitudes * np.sin(rates * time + phases).sum(2), strict=True))
    )


def make_frame(index, time, people, tilt=0, hidden=(), source="clip.mp4", gap=0.0):
    """`people` maps track IDs to (17, 3) joints, which a camera sees from 6 m to their right."""
    camera = rotate_joints(np.eye(3), "x", 90 + tilt)
    camera_joints = (np.reshape(list(people.values()), (-1, 17, 3)) @ camera + (0, 0, 6)).astype(np.float32)
    points = (544 * camera_joints[..., :2] / camera_joints[..., 2:] + np.float32(SIZE) / 2)[
        :, _COCO_JOINT_INDICES
    ]
    scores = np.full(points.shape[:2], 0.9, np.float32)
    scores[:, COCO.find(*hidden) if hidden else []] = 0.05
    columns = (
        points,
        scores,
        compute_body_boxes(points, scores),
        scores[:, 0],
        np.array(list(people), np.int64),
    )
    poses = Poses(*columns, COCO, camera_joints - camera_joints[:, :1], camera_joints[:, 0])
    return Frame(index, time, poses, SIZE, source, gap=gap, up=camera[2].astype(np.float32))


def make_frames(motion, seconds, fps=FPS, **view):
    """Return one person's frames."""
    return [make_frame(i, i / fps, {1: motion(i / fps)}, **view) for i in range(round(seconds * fps))]


def make_track(motion, seconds, **view):
    return TrackCollector(make_frames(motion, seconds, **view)).build_track()


def write_frames(path, frames):
    with closing(JsonLinesWriter(path)) as writer:
        for frame in frames:
            writer.write(frame)
    return path
