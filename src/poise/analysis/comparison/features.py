"""A performance as bone directions in the dancer's own axes, so that size, position and heading cancel."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from poise.analysis.motion.angles import SIDES, UP, compute_body_axes, compute_lateral_axis, get_bone_vector
from poise.analysis.motion.leg_refinement import refine_knee_bends
from poise.analysis.signals import apply_low_pass, compute_moving_mean
from poise.core.body import JOINT_INDICES, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack, interpolate_rows

LIMBS = {
    f"{side} {limb}": tuple(f"{side}_{joint}" for joint in joints)
    for limb, joints in (("arm", ("shoulder", "elbow", "wrist")), ("leg", ("hip", "knee", "ankle")))
    for side in SIDES
}
PARTS = (*LIMBS, "trunk")
PART_WEIGHTS = np.array([0.15, 0.15, 0.3, 0.3, 0.1], np.float32)  # an arm swings about twice as far as a leg
SAMPLE_RATE = 15
DEPTH_WEIGHT = 0.4  # of a difference along a line of sight, relative to one in the image plane
_CUTOFF_HZ, _HEADING_CUTOFF_HZ = 4.0, 2.0
_MIRRORED_PARTS = [1, 0, 3, 2, 4]
_MIRROR = np.array([1, -1, 1], np.float32)
_BASELINE_WINDOW_S = 4.0
_VELOCITY_WEIGHT_S = 0.25
_DESCRIPTOR_NOISE = 0.15  # movement smaller than this has little effect on the alignment


@dataclass(frozen=True, eq=False)
class Performance:
    """T samples at `SAMPLE_RATE`. Vectors are in heading axes: forward, left and up."""

    times: Floats  # (T,)
    directions: Floats  # (T, 5, 2, 3) two unit vectors for each of `PARTS`
    sight_lines: Floats  # (T, 3) from the camera to the dancer
    visible: NDArray[np.bool_]  # (T, 5)

    def mirror(self) -> Performance:
        """Return the mirror image."""
        directions = self.directions[:, _MIRRORED_PARTS] * _MIRROR
        directions[:, -1, 1] *= -1  # the shoulder axis still points to the left
        visible = self.visible[:, _MIRRORED_PARTS]
        return replace(self, directions=directions, sight_lines=self.sight_lines * _MIRROR, visible=visible)


def extract_performance(track: PersonTrack) -> Performance:
    """Filter and resample a track."""
    joints = apply_low_pass(refine_knee_bends(track) - track.joints[:, :1], track.rate, _CUTOFF_HZ)
    positions = np.arange(0, len(joints) - 1 + 1e-6, track.rate / SAMPLE_RATE).clip(max=len(joints) - 1)
    nearest = positions.round().astype(int)
    lateral_axis = apply_low_pass(compute_lateral_axis(track.joints), track.rate, _HEADING_CUTOFF_HZ)
    axes = compute_body_axes(lateral_axis[nearest], UP).astype(np.float32)
    joints = interpolate_rows(joints, positions)
    bones = [(get_bone_vector(joints, a, b), get_bone_vector(joints, b, c)) for a, b, c in LIMBS.values()]
    bones.append(
        (
            get_bone_vector(joints, "pelvis", "thorax"),
            get_bone_vector(joints, "right_shoulder", "left_shoulder"),
        )
    )
    required = [
        [JOINT_INDICES[name] for name in names] for names in (*LIMBS.values(), ("pelvis", "spine", "thorax"))
    ]
    return Performance(
        times=track.times[nearest] + (positions - nearest) / track.rate,
        directions=np.einsum("tij,pbtj->tpbi", axes, normalize_vectors(np.array(bones))),
        sight_lines=np.einsum("tij,tj->ti", axes, normalize_vectors(track.joints[nearest, 0])),
        visible=track.visible[nearest][:, required].all(2),
    )


def attenuate_depth(vectors: Floats, *sight_lines: Floats) -> Floats:
    """Scale (T, 5, 2, 3) vectors by `DEPTH_WEIGHT` along each camera's (T, 3) line of sight.

    Where two cameras share a direction, what remains is almost their common image plane.
    """
    for lines in sight_lines:
        components = np.einsum("tpbi,ti->tpb", vectors, lines)[..., None]
        vectors = vectors - (1 - DEPTH_WEIGHT) * components * lines[:, None, None]
    return vectors


def build_descriptors(performance: Performance) -> Floats:
    """Return (T, 60) descriptors of movement, whose inner product is a weighted mean of the parts' cosines.

    Static offsets are removed, because they depend on the camera and on the dancer's build.
    """
    directions = performance.directions
    offsets = directions - compute_moving_mean(directions, _BASELINE_WINDOW_S * SAMPLE_RATE)
    velocities = np.gradient(directions, axis=0) * (SAMPLE_RATE * _VELOCITY_WEIGHT_S)
    parts = np.concatenate([attenuate_depth(v, performance.sight_lines) for v in (offsets, velocities)], 2)
    parts = parts.reshape(len(parts), len(PARTS), -1)
    weights = np.sqrt(np.array([0.2, 0.2, 0.25, 0.25, 0.1], np.float32)) * performance.visible
    scales = weights / np.hypot(compute_norms(parts), _DESCRIPTOR_NOISE)
    return (parts * scales[..., None]).reshape(len(parts), -1).astype(np.float32)
