"""Synthetic projection of motion capture, vectorized over B clips of T frames. NumPy only."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from poise.core.array_table import ArrayTable
from poise.core.body import BODY, FOOT_PARENTS, JOINT_INDICES, TO_BONES, TO_JOINTS, normalize_vectors
from poise.core.geometry import Floats
from poise.core.skeleton import COCO
from poise.datasets.mocap import Trial

LIMB_JOINTS = [JOINT_INDICES[name] for name in COCO.names[5:]]  # indices in `BODY` of COCO's limb keypoints
# Nose, eyes and ears in meters forward, left and up from midway between the base and the top of the head.
_FACE = np.array(
    [(0.1, 0, 0), (0.08, 0.032, 0.035), (0.08, -0.032, 0.035), (0, 0.075, 0.015), (0, -0.075, 0.015)]
)
_FOOT_BONES = np.eye(26, dtype=np.float32)[20:] - np.eye(26, dtype=np.float32)[FOOT_PARENTS]
# A keypoint, its neighbor, and the mean and deviation of its shift toward it as a fraction of their distance.
# With `build_landmark_maps`, the means give the proportions that `benchmarks keypoint_error` measures.
_KEYPOINT_OFFSETS = (
    ("hip", "hip", -0.05, 0.03),
    ("shoulder", "shoulder", -0.04, 0.02),
    ("shoulder", "hip", -0.02, 0.015),
    ("knee", "ankle", 0, 0.03),
    ("ankle", "knee", 0.01, 0.025),
    ("elbow", "shoulder", 0, 0.03),
    ("wrist", "elbow", 0, 0.04),
)
_IMAGE_SIZES = np.array([(1920, 1080), (1920, 1080), (1440, 1080), (1080, 1920), (1080, 1080)], np.float32)


@dataclass
class Cameras(ArrayTable):
    """B pinhole cameras."""

    rotations: Floats  # (B, 3, 3) from world to camera axes
    positions: Floats  # (B, 3)
    sizes: Floats  # (B, 2) image width and height
    focals: Floats  # (B,) pixels

    @property
    def up(self) -> Floats:
        """(B, 3) in camera axes."""
        return self.rotations[:, :, 2]

    def to_camera_axes(self, points: Floats) -> Floats:
        """Return (B, ..., 3) world points in camera axes."""
        rows = points.reshape(len(points), -1, 3).swapaxes(1, 2)
        return (self.rotations @ (rows - self.positions[..., None])).swapaxes(1, 2).reshape(points.shape)

    def project(self, points: Floats) -> Floats:
        """(B, T, K, 3) in camera axes -> (B, T, K, 2) pixels."""
        scales = self.focals[:, None, None] / np.maximum(points[..., 2], 0.1)
        return np.stack([points[..., i] * scales + self.sizes[:, i, None, None] / 2 for i in (0, 1)], -1)


def sample_cameras(targets: Floats, rng: np.random.Generator) -> Cameras:
    """Return random handheld or ceiling cameras, 1.5 to 12 m away, that see the (B, 3) world points."""
    count = len(targets)
    heights = np.where(rng.random(count) < 0.7, rng.uniform(0.4, 1.9, count), rng.uniform(2, 4.5, count))
    distances, bearings = (
        np.exp(rng.uniform(np.log(1.5), np.log(12), count)),
        rng.uniform(0, 2 * np.pi, count),
    )
    positions = np.column_stack([distances * np.cos(bearings), distances * np.sin(bearings), heights])
    positions[:, :2] += targets[:, :2]
    sizes = rng.choice(_IMAGE_SIZES, count)
    focals = sizes.max(1) * np.exp(rng.normal(np.log(0.85), 0.3, count).clip(np.log(0.45), np.log(2.5)))

    image_offsets = rng.normal(0, (0.17, 0.12), (count, 2)).clip(-0.42, 0.42) * sizes
    yaw_offsets, pitch_offsets = np.arctan(image_offsets / focals[:, None]).T
    pitch = np.arctan2(heights - targets[:, 2], distances) - pitch_offsets  # downwards
    heading = bearings + np.pi + yaw_offsets
    forward = np.column_stack(
        [np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), -np.sin(pitch)]
    )
    right = np.column_stack([np.sin(heading), -np.cos(heading), np.zeros(count)])
    roll = rng.normal(0, np.radians(np.where(rng.random(count) < 0.9, 1.5, 8)))
    right = right * np.cos(roll)[:, None] + np.cross(forward, right) * np.sin(roll)[:, None]
    rotations = np.stack([right, np.cross(forward, right), forward], 1)
    return Cameras(*(part.astype(np.float32) for part in (rotations, positions, sizes, focals)))


def append_head_axes(trial: Trial) -> Floats:
    """Return (T, 20 or 26, 3) rows: the joints, the head's forward, left and up axes, and any feet."""
    axes = Rotation.from_quat(trial.head).as_matrix().swapaxes(1, 2)
    return np.concatenate([trial.joints, axes, trial.points[:, 17:]], 1, dtype=np.float32)


def sample_body_shapes(count: int, rng: np.random.Generator) -> Floats:
    """Return (B, 26, 26) maps of `append_head_axes` rows that rescale bones at random, symmetrically."""
    scales = np.exp(rng.normal(0, 0.03, (count, 17)))
    scales[:, BODY.find("hip")] *= rng.uniform(0.88, 1.15, (count, 1))
    scales[:, BODY.find("shoulder")] *= rng.uniform(0.9, 1.08, (count, 1))
    scales = scales[:, np.minimum(np.arange(17), BODY.flip)]
    maps = np.tile(np.eye(26, dtype=np.float32), (count, 1, 1))
    maps[:, :17, :17] = TO_JOINTS * scales[:, None, 1:] @ TO_BONES + np.eye(17)[0]
    maps[:, 20:] = maps[:, FOOT_PARENTS] + np.exp(rng.normal(0, 0.05, (count, 1, 1))) * _FOOT_BONES
    return maps


def build_landmark_maps(
    head_measured: np.ndarray, annotation_style: np.ndarray, rng: np.random.Generator, has_feet: bool = False
) -> Floats:
    """Return (B, 17, 20) linear maps from joints and head axes to COCO keypoints; (B, 23, 26) with feet.

    Where (B,) `annotation_style` holds, they follow COCO's annotations: wider hips and narrower shoulders.
    """
    count = len(annotation_style)
    maps = np.zeros((count, 17, 20), np.float32)
    maps[:, np.arange(5, 17), LIMB_JOINTS] = 1
    maps[:, :5, [JOINT_INDICES["neck"], JOINT_INDICES["head"]]] = 0.5
    head_angles = rng.normal(0, np.radians((22, 12)), (count, 2)) * np.where(head_measured, 0.2, 1)[:, None]
    face = _FACE * rng.uniform(0.85, 1.2, (count, 1, 3)) + rng.normal(0, (0.015, 0, 0.02), (count, 1, 3))
    maps[:, :5, 17:] = face @ Rotation.from_euler("ZY", head_angles).as_matrix().swapaxes(1, 2)

    def shift_keypoints(indices: list[int], toward: str, away: str | None, low: float, high: float) -> None:
        fractions = rng.uniform(low, high, count) * annotation_style
        for index in indices:
            maps[:, index, JOINT_INDICES[toward]] += fractions
            maps[:, index, JOINT_INDICES[away or COCO.names[index]]] -= fractions

    shift_keypoints(COCO.find("hip"), "pelvis", None, -0.45, 0)
    shift_keypoints(COCO.find("hip"), "thorax", "pelvis", -0.05, 0.08)
    shift_keypoints(COCO.find("shoulder"), "thorax", None, -0.03, 0.15)
    shift_keypoints(COCO.find("shoulder"), "thorax", "pelvis", -0.04, 0.06)
    if has_feet:  # a 2D model shortens the foot toward the ankle
        maps = np.pad(maps, [(0, 0), (0, 6), (0, 6)])
        shortening = rng.uniform(-0.05, 0.35, (count, 3))[:, [0, 0, 2] * 2] * annotation_style[:, None]
        maps[:, 17:] = np.eye(26)[20:] - shortening[..., None] * _FOOT_BONES
    return maps


def sample_keypoint_offsets(count: int, rng: np.random.Generator) -> Floats:
    """Return (B, 17, 17) maps of COCO keypoints that shift them along the bones, equally on both sides."""
    maps = np.tile(np.eye(17, dtype=np.float32), (count, 1, 1))
    for name, neighbor, mean, deviation in _KEYPOINT_OFFSETS:
        fractions, indices = rng.normal(mean, deviation, (count, 1)), COCO.find(name)
        neighbors = COCO.flip[indices] if name == neighbor else COCO.find(neighbor)
        maps[:, indices, neighbors] += fractions
        maps[:, indices, indices] -= fractions
    return maps


def apply_joint_maps(maps: Floats, points: Floats) -> Floats:
    """Apply (B, K, J) linear maps to each frame of (B, T, J, 3) points."""
    count, frames, joint_count, _ = points.shape
    mixed = points.swapaxes(2, 3).reshape(count, -1, joint_count) @ maps.swapaxes(1, 2)
    return mixed.reshape(count, frames, 3, -1).swapaxes(2, 3)


def find_hidden_face_keypoints(points: Floats) -> np.ndarray:
    """Return a (B, T, 5) mask of the face keypoints that the head hides, for points in camera axes."""
    head_centers = (points[:, :, 3] + points[:, :, 4]) / 2
    outward = normalize_vectors(points[:, :, :5] - head_centers[:, :, None])
    return (outward @ normalize_vectors(head_centers)[..., None])[..., 0] > 0.55
