"""The 3D skeleton: Human3.6M's 17 joints as a tree of bones from the pelvis."""

import numpy as np

from poise.core.geometry import Floats
from poise.core.skeleton import FOOT_NAMES, Skeleton

_NAMES = (
    "pelvis",
    *(f"{side}_{joint}" for side in ("right", "left") for joint in ("hip", "knee", "ankle")),
    *("spine", "thorax", "neck", "head"),
    *(f"{side}_{joint}" for side in ("left", "right") for joint in ("shoulder", "elbow", "wrist")),
)
PARENTS = (0, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15)
BODY = Skeleton.named(_NAMES, [(parent, joint) for joint, parent in enumerate(PARENTS) if joint])
JOINT_INDICES = {name: index for index, name in enumerate(_NAMES)}
FOOT_PARENTS = [JOINT_INDICES[f"{name.partition('_')[0]}_ankle"] for name in FOOT_NAMES]
BODY_WITH_FEET = Skeleton.named(
    _NAMES + FOOT_NAMES, [*BODY.limbs, *zip(FOOT_PARENTS, range(17, 23), strict=True)]
)
# (4, 3) the inner, middle and outer joint of each leg, then of each arm; left first
LIMB_CHAINS = np.array([(4, 5, 6), (1, 2, 3), (11, 12, 13), (14, 15, 16)])

# (16, 17) joints -> bones, bone i ending at joint i + 1; and (17, 16) bones -> joints from the pelvis
TO_BONES = (np.eye(17) - np.eye(17)[list(PARENTS)])[1:].astype(np.float32)
TO_JOINTS = np.vstack([np.zeros(16), np.linalg.inv(TO_BONES[:, 1:])]).astype(np.float32)

DEFAULT_STATURE = 1.71  # meters; one camera cannot tell a person's size, so this is assumed
# The bones from ankle to head, both legs averaged, make up a person's height but for the feet and the crown.
_STATURE_WEIGHTS = 1.1 * np.array([0, 0.5, 0.5, 0, 0.5, 0.5, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0], np.float32)


def compute_norms(vectors: Floats) -> Floats:
    """(..., D) -> (...,)."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def normalize_vectors(vectors: Floats) -> Floats:
    """(..., D) scaled to length 1; a zero vector stays zero."""
    return vectors / (compute_norms(vectors)[..., None] + 1e-12)


def estimate_statures(bone_lengths: Floats) -> Floats:
    """(..., 16) -> (...,) standing height."""
    return bone_lengths @ _STATURE_WEIGHTS


def compute_upright_axes(up: Floats) -> Floats:
    """(..., 3) up in camera axes -> (..., 3, 3) rows: the camera's right made level, away from it, and up."""
    up = normalize_vectors(up)
    right = np.where(np.abs(up[..., :1]) < 0.99, [1, 0, 0], np.sign(up[..., :1]) * [0, 1, 0])
    away = normalize_vectors(np.cross(up, right))
    return np.stack([np.cross(away, up), away, up], -2)
