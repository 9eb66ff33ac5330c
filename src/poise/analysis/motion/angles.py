"""Joint angles in degrees, all 0 in upright stance with the arms hanging (the neutral-zero method).

Hips are Cardan angles, flexion and then abduction, and shoulders are an elevation and its plane, as the
International Society of Biomechanics recommends. Seventeen joints show neither axial rotation nor pelvic
tilt, so hips are measured against the trunk, and knees and elbows are never negative.
"""

import numpy as np
from numpy.typing import NDArray

from poise.core.body import JOINT_INDICES, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.core.skeleton import Skeleton

SIDES = ("left", "right")
UP = np.array([0, 0, 1], np.float32)
_SINGULARITY_MARGIN_DEG = 20  # an angle is undefined this near a singularity, such as a hanging arm's plane
_MIN_FOOT_LENGTH_RATIO = 0.35  # to the shank, in the image; a shorter foot points along the line of sight
# Each image-plane angle is between two segments, given by their start and end keypoints.
_IMAGE_ANGLE_SEGMENTS = {
    "shoulder_elevation": ("shoulder", "hip", "shoulder", "elbow"),
    "elbow_flexion": ("shoulder", "elbow", "elbow", "wrist"),
    "hip_flexion": ("shoulder", "hip", "hip", "knee"),
    "knee_flexion": ("hip", "knee", "knee", "ankle"),
    "ankle_dorsiflexion": ("knee", "ankle", "heel", "big_toe"),
}


def get_bone_vector(joints: Floats, start: str, end: str) -> Floats:
    """Return the (..., 3) vector from one named joint to another, given (..., 17, 3) joints."""
    return joints[..., JOINT_INDICES[end], :] - joints[..., JOINT_INDICES[start], :]


def get_side_indices(joint_name: str) -> list[int]:
    """Return the indices of the left and the right 3D joint with this name."""
    return [JOINT_INDICES[f"{side}_{joint_name}"] for side in SIDES]


def compute_body_axes(leftward: Floats, upward: Floats) -> Floats:
    """Return (..., 3, 3) rows forward, left and up. `leftward` is orthogonalized against `upward`."""
    up = normalize_vectors(np.broadcast_to(upward, leftward.shape))
    forward = normalize_vectors(np.cross(leftward, up))
    return np.stack([forward, np.cross(up, forward), up], -2)


def compute_lateral_axis(joints: Floats) -> Floats:
    """Return the (..., 3) sum of the hips' and the shoulders' right-to-left vectors."""
    hip_axis = get_bone_vector(joints, "right_hip", "left_hip")
    return hip_axis + get_bone_vector(joints, "right_shoulder", "left_shoulder")


def compute_vector_angles(a: Floats, b: Floats) -> Floats:
    """Return the degrees between (..., D) vectors."""
    a, b = normalize_vectors(a), normalize_vectors(b)
    return np.degrees(2 * np.arctan2(compute_norms(a - b), compute_norms(a + b)))


def compute_joint_angles(
    joints: Floats, visible: NDArray[np.bool_] | None = None, foot_vectors: Floats | None = None
) -> dict[str, Floats]:
    """Compute the anatomical angles.

    Args:
        joints: (T, 17, 3) with z up.
        visible: (T, 17). An angle is NaN where a joint that it needs is not visible.
        foot_vectors: (T, 2, 3) from heel to toe, left and right. Adds the ankles' dorsiflexion.

    Returns:
        (T,) degrees by name, such as `left_knee_flexion`.
    """
    trunk = get_bone_vector(joints, "pelvis", "thorax")
    hip_axis = get_bone_vector(joints, "right_hip", "left_hip")
    shoulder_axis = get_bone_vector(joints, "right_shoulder", "left_shoulder")
    pelvis_axes, chest_axes = compute_body_axes(hip_axis, trunk), compute_body_axes(shoulder_axis, trunk)
    limit = 90 - _SINGULARITY_MARGIN_DEG
    angles = {}

    def add_angle(
        name: str, values: Floats, *required: str, defined: NDArray[np.bool_] | bool = True
    ) -> None:
        is_visible = visible is None or visible[:, [JOINT_INDICES[joint] for joint in required]].all(1)
        angles[name] = np.where(is_visible & defined, values, np.nan)

    for side, outward in zip(SIDES, (1, -1), strict=True):
        shoulder, elbow, wrist, hip, knee, ankle = (
            f"{side}_{joint}" for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        )
        upper_arm, forearm = get_bone_vector(joints, shoulder, elbow), get_bone_vector(joints, elbow, wrist)
        forward, left, _ = _project_onto_axes(chest_axes, upper_arm)
        elevation = compute_vector_angles(upper_arm, -trunk)
        plane = _compute_signed_angle(forward, outward * left, minimum=-150)
        add_angle(f"{shoulder}_elevation", elevation, shoulder, elbow, "pelvis")
        add_angle(f"{shoulder}_plane", plane, shoulder, elbow, "pelvis", defined=abs(elevation - 90) < limit)
        add_angle(f"{elbow}_flexion", compute_vector_angles(upper_arm, forearm), shoulder, elbow, wrist)
        thigh, shank = get_bone_vector(joints, hip, knee), get_bone_vector(joints, knee, ankle)
        forward, left, up = _project_onto_axes(pelvis_axes, thigh)
        abduction = _compute_signed_angle(outward * left, np.hypot(forward, up))
        flexion = _compute_signed_angle(forward, -up, minimum=-140)
        add_angle(f"{hip}_flexion", flexion, hip, knee, "thorax", defined=abs(abduction) < limit)
        add_angle(f"{hip}_abduction", abduction, hip, knee, "thorax")
        add_angle(f"{knee}_flexion", compute_vector_angles(thigh, shank), hip, knee, ankle)

    forward, left, up = _project_onto_axes(compute_body_axes(hip_axis, UP), trunk)
    has_heading = abs(compute_vector_angles(hip_axis, UP) - 90) < limit  # a vertical hip axis gives none
    flexion, lateral_flexion = (
        _compute_signed_angle(forward, up),
        _compute_signed_angle(-left, np.hypot(forward, up)),
    )
    add_angle(
        "trunk_flexion", flexion, "pelvis", "thorax", defined=has_heading & (abs(lateral_flexion) < limit)
    )
    add_angle("trunk_lean", lateral_flexion, "pelvis", "thorax", defined=has_heading)
    forward, left, _ = _project_onto_axes(pelvis_axes, shoulder_axis)
    rotation = _compute_signed_angle(-forward, left)
    add_angle("trunk_rotation", rotation, "left_hip", "right_hip", "left_shoulder", "right_shoulder")
    if foot_vectors is not None:
        for side, foot in zip(SIDES, foot_vectors.swapaxes(0, 1), strict=True):
            knee, ankle = f"{side}_knee", f"{side}_ankle"
            dorsiflexion = compute_vector_angles(get_bone_vector(joints, knee, ankle), foot) - 90
            add_angle(f"{ankle}_dorsiflexion", dorsiflexion, knee, ankle)
    return angles


def compute_image_angles(points: Floats, scores: Floats, skeleton: Skeleton) -> dict[str, Floats]:
    """Return (T,) degrees in the image plane by name, from (T, K, 2) keypoints with (T, K) scores."""
    points = np.where(scores[..., None] >= VISIBLE_SCORE, points, np.nan)
    angles = {}
    for side in SIDES:
        for name, parts in _IMAGE_ANGLE_SEGMENTS.items():
            if all(f"{side}_{part}" in skeleton.names for part in parts):
                a, b, c, d = (points[:, skeleton.names.index(f"{side}_{part}")] for part in parts)
                angle = compute_vector_angles(b - a, d - c)
                if "ankle" in name:
                    is_side_view = compute_norms(d - c) > _MIN_FOOT_LENGTH_RATIO * compute_norms(b - a)
                    angle = np.where(is_side_view, angle - 90, np.nan)
                angles[f"{side}_{name}"] = angle
    return angles


def _project_onto_axes(axes: Floats, vectors: Floats) -> Floats:
    """Return the (3, T) components of (T, 3) vectors along (T, 3, 3) axes."""
    return np.einsum("tij,tj->it", axes, vectors)


def _compute_signed_angle(y: Floats, x: Floats, minimum: float = -180) -> Floats:
    """Return atan2(y, x) in degrees, wrapped at `minimum`, which is outside the joint's range."""
    return (np.degrees(np.arctan2(y, x)) - minimum) % 360 + minimum
