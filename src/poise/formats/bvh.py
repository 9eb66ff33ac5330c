"""Biovision hierarchy files, which Blender and game engines import."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from poise.core.body import BODY, JOINT_INDICES, PARENTS, TO_BONES, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.core.skeleton import FOOT_NAMES
from poise.formats.skeleton_animation import Animation, AnimationWriter

_LEFT, _UP = np.array([1.0, 0, 0]), np.array([0.0, 1, 0])  # at rest the figure faces along z, arms out
# The conventional name and the rest direction of the bone that ends at each joint. The hips are rigid.
_BONES = {
    **{"right_knee": ("RightUpLeg", -_UP), "right_ankle": ("RightLeg", -_UP)},
    **{"left_knee": ("LeftUpLeg", -_UP), "left_ankle": ("LeftLeg", -_UP)},
    **{"spine": ("LowerBack", _UP), "thorax": ("Spine", _UP), "neck": ("Neck", _UP), "head": ("Head", _UP)},
    **{
        f"{side}_{joint}": (side.title() + name, direction)
        for side, direction in (("left", _LEFT), ("right", -_LEFT))
        for joint, name in (("shoulder", "Shoulder"), ("elbow", "Arm"), ("wrist", "ForeArm"))
    },
}
_PELVIS_FRACTION = 0.3  # of the bone from the pelvis to the spine, which gives the root bone a length
_HAND_FRACTION = 0.4  # of the forearm, which the hand extends
_CROWN = 0.04 * _UP  # meters from the head joint to the top of the head
_REST_FOOT = np.array([0, -0.06, 0.17])  # meters from the ankle to the big toe
_LEVEL_FOOT_RANGE_M = (0.15, 0.3)  # an unknown foot is level below this ankle height, and rigid above it
_ROTATION_CHANNELS = "Zrotation Xrotation Yrotation"


@dataclass(frozen=True)
class _Bone:
    """A BVH node. Its rotations are SciPy's, T of each."""

    name: str
    offset: Floats  # (3,) from its parent's start to its own, at rest
    vector: Floats  # (3,) from its start to its end, at rest
    global_rotation: Any
    children: list[_Bone]


class BvhWriter(AnimationWriter):
    """A node for each bone, none of zero length. Limbs do not twist."""

    def save(self, file: TextIO, animation: Animation) -> None:
        joints, root = animation.joints, _build_hierarchy(animation)
        rotations = [root.global_rotation, *_iterate_local_rotations(root)]
        with warnings.catch_warnings(action="ignore"):  # in gimbal lock the angles are still right
            angles = np.hstack([rotation.as_euler("ZXY", degrees=True) for rotation in rotations])
        lines = [
            *("HIERARCHY", f"ROOT {root.name}", "{", "  OFFSET 0 0 0"),
            f"  CHANNELS 6 Xposition Yposition Zposition {_ROTATION_CHANNELS}",
            *_format_children(root),
            *("}", "MOTION", f"Frames: {len(joints)}", f"Frame Time: {1 / animation.rate:.8f}"),
        ]
        file.writelines(line + "\n" for line in lines)
        np.savetxt(file, np.hstack([joints[:, 0], np.unwrap(angles, period=360, axis=0)]), "%.4f")


def _build_hierarchy(animation: Animation) -> _Bone:
    joints = animation.joints
    hip_axes = joints[:, JOINT_INDICES["left_hip"]] - joints[:, JOINT_INDICES["right_hip"]]
    vectors = TO_BONES @ joints
    lower_back = vectors[:, JOINT_INDICES["spine"] - 1]
    forward = np.cross(hip_axes, lower_back)
    pelvis = _compute_body_rotation(joints, "hip", np.cross(forward, hip_axes))
    root = _Bone(
        "Hips", np.zeros(3), _PELVIS_FRACTION * np.median(compute_norms(lower_back)) * _UP, pelvis, []
    )
    lower_back -= pelvis.apply(root.vector)
    half_width = np.median(compute_norms(hip_axes)) / 2
    # By joint, the bone that ends there and the joint's offset from that bone's start
    ends = {"pelvis": (root, root.vector)}
    ends |= {"left_hip": (root, half_width * _LEFT), "right_hip": (root, -half_width * _LEFT)}
    for joint_name, (name, rest_direction) in _BONES.items():
        joint = JOINT_INDICES[joint_name]
        (parent, offset), direction = (
            ends[BODY.names[PARENTS[joint]]],
            normalize_vectors(vectors[:, joint - 1]),
        )
        if joint_name == "thorax":
            rotation = _compute_body_rotation(joints, "shoulder", direction)
        else:
            rotation = _swing_bone(parent, rest_direction, direction)
        vector = np.median(compute_norms(vectors[:, joint - 1])) * rest_direction
        parent.children.append(bone := _Bone(name, offset, vector, rotation, []))
        ends[joint_name] = bone, vector
    head, _ = ends["head"]
    head.children.append(_Bone(animation.stature_label, head.vector, _CROWN, head.global_rotation, []))
    for side in ("left", "right"):
        forearm, vector = ends[f"{side}_wrist"]
        hand = _Bone(f"{side.title()}Hand", vector, _HAND_FRACTION * vector, forearm.global_rotation, [])
        forearm.children.append(hand)
        shank, _ = ends[f"{side}_ankle"]
        shank.children.append(_build_foot(animation, side, shank))
    return root


def _build_foot(animation: Animation, side: str, shank: _Bone) -> _Bone:
    """Return the bone from the ankle to the big toe. Where the toe is NaN, its angle is interpolated."""
    name, ankles = f"{side.title()}Foot", animation.joints[:, JOINT_INDICES[f"{side}_ankle"]]
    if (
        animation.feet is None
        or not np.isfinite(animation.feet[:, FOOT_NAMES.index(f"{side}_big_toe")]).any()
    ):
        toes = _estimate_toe_offsets(shank, ankles[:, 1])
    else:
        toes = animation.feet[:, FOOT_NAMES.index(f"{side}_big_toe")] - ankles
    known = np.flatnonzero(np.isfinite(toes).all(1))
    in_shank_axes = shank.global_rotation.inv().apply(np.nan_to_num(toes))[known]
    filled = np.column_stack([np.interp(np.arange(len(toes)), known, axis) for axis in in_shank_axes.T])
    rest_direction, directions = normalize_vectors(_REST_FOOT), shank.global_rotation.apply(filled)
    rotation = _swing_bone(shank, rest_direction, normalize_vectors(directions))
    return _Bone(name, shank.vector, np.median(compute_norms(toes[known])) * rest_direction, rotation, [])


def _estimate_toe_offsets(shank: _Bone, ankle_heights: Floats) -> Floats:
    """Return (T, 3) vectors from the ankle for a foot that is rigid, but does not point into the floor."""
    rigid = shank.global_rotation.apply(_REST_FOOT)
    level = normalize_vectors(rigid * (1, 0, 1)) * _REST_FOOT[2] + _REST_FOOT[1] * _UP
    weights = np.interp(ankle_heights, _LEVEL_FOOT_RANGE_M, (1, 0)) * (rigid[:, 1] < _REST_FOOT[1])
    return normalize_vectors(rigid + weights[:, None] * (level - rigid)) * compute_norms(_REST_FOOT)


def _compute_body_rotation(joints: Floats, pair: str, up_vectors: Floats) -> Any:
    """Return the rotations whose y axis is (T, 3) `up_vectors`, and whose x axis is along `pair`."""
    from scipy.spatial.transform import Rotation

    up = normalize_vectors(up_vectors)
    leftward = joints[:, JOINT_INDICES[f"left_{pair}"]] - joints[:, JOINT_INDICES[f"right_{pair}"]]
    forward = normalize_vectors(np.cross(leftward, up))
    return Rotation.from_matrix(np.stack([np.cross(up, forward), up, forward], 2))


def _swing_bone(parent: _Bone, rest_direction: Floats, directions: Floats) -> Any:
    """Return the global rotations that point a child of `parent` along (T, 3) `directions`, without twist."""
    from scipy.spatial.transform import Rotation

    unswung = parent.global_rotation.apply(rest_direction)
    axes = np.cross(unswung, directions)
    angles = np.arctan2(compute_norms(axes), (unswung * directions).sum(1))
    return Rotation.from_rotvec(normalize_vectors(axes) * angles[:, None]) * parent.global_rotation


def _iterate_local_rotations(parent: _Bone) -> Iterator[Any]:
    for bone in parent.children:
        yield parent.global_rotation.inv() * bone.global_rotation
        yield from _iterate_local_rotations(bone)


def _format_children(parent: _Bone) -> Iterator[str]:
    offset_format = "  OFFSET {:.4f} {:.4f} {:.4f}"
    lines = [] if parent.children else ["End Site", "{", offset_format.format(*parent.vector + 0.0), "}"]
    for bone in parent.children:
        lines += [f"JOINT {bone.name}", "{", offset_format.format(*bone.offset + 0.0)]
        lines += [f"  CHANNELS 3 {_ROTATION_CHANNELS}", *_format_children(bone), "}"]
    return (f"  {line}" for line in lines)
