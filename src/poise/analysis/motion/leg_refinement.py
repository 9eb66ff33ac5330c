"""Corrects deep knee bends on planted feet, which the lifter reads too shallow.

The lifter explains part of a crouching person's shrinking image by a growing distance. Planted feet do not
move, so the distance just before and after the bend holds throughout it. The hip-to-ankle distance that the
keypoints show at that distance then gives the knee angle, by the law of cosines.
"""

import numpy as np

from poise.analysis.motion.angles import SIDES, compute_vector_angles, get_side_indices
from poise.analysis.signals import apply_low_pass
from poise.core.body import compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.core.run_length import find_runs
from poise.formats.person_track import PersonTrack

_MAX_STRAIGHT_FLEXION_DEG = 30
_MAX_BEND_S = 20.0
_REFERENCE_SEARCH_S = 1.0
_MAX_FOOT_TRAVEL_M = 0.2
_MAX_SCALE_CHANGE = 0.15  # between the references before and after a bend
_BLEND_RANGE_DEG = (55, 90)  # the law of cosines is ill-conditioned for a straighter leg


def refine_knee_bends(track: PersonTrack) -> Floats:
    """Return `track.joints`, (T, 17, 3), with the knees and ankles corrected about the hips."""
    hips, knees, ankles = (get_side_indices(name) for name in ("hip", "knee", "ankle"))
    joints = track.joints.copy()
    thighs, shanks = joints[:, knees] - joints[:, hips], joints[:, ankles] - joints[:, knees]
    hip_rays, ankle_rays = (
        track.rays[:, track.find_keypoints(*(f"{side}_{name}" for side in SIDES))]
        for name in ("hip", "ankle")
    )
    ankle_depths = track.depths[:, ankles]
    depth_offsets = (track.depths[:, hips] - ankle_depths)[..., None] * hip_rays
    is_visible = track.visible[:, hips + ankles].all(1)
    flexion = apply_low_pass(compute_vector_angles(thighs, shanks).max(1), track.rate, 2)
    is_straight = (flexion < _MAX_STRAIGHT_FLEXION_DEG) & is_visible

    # The observed hip-to-ankle distance relative to the lifted one calibrates the keypoints' placement.
    observed = compute_norms((ankle_rays - hip_rays) * ankle_depths[..., None] - depth_offsets)
    references = np.stack([ankle_depths, compute_norms(thighs + shanks) / (observed + 1e-6)], 1)
    references = apply_low_pass(references, track.rate, 2)
    search_count = max(round(_REFERENCE_SEARCH_S * track.rate), 1)
    for start, end in find_runs(~is_straight):
        windows = (
            np.arange(max(start - search_count, 0), start),
            np.arange(end, min(end + search_count, len(joints))),
        )
        indices = [w[np.where(is_straight[w], flexion[w], np.inf).argmin()] for w in windows if len(w)]
        if not indices or end - start > _MAX_BEND_S * track.rate or is_visible[start:end].mean() < 0.8:
            continue
        bend, ends = slice(start, end), [indices[0], indices[-1]]
        progress = np.interp(np.arange(start, end), ends, (0, 1))[:, None, None]
        depths, gains = (references[ends[0]] * (1 - progress) + references[ends[1]] * progress).swapaxes(0, 1)
        travel = compute_norms(ankle_rays[bend] - ankle_rays[ends[0]]) * depths
        scale_change = np.abs(np.log(references[ends[0], 0] / references[ends[1], 0])).max()
        if np.median(travel, 0).max() > _MAX_FOOT_TRAVEL_M or not scale_change < _MAX_SCALE_CHANGE:
            continue
        legs = ((ankle_rays[bend] - hip_rays[bend]) * depths[..., None] - depth_offsets[bend]) * gains[
            ..., None
        ]
        thigh, leg = _solve_legs(thighs[bend], shanks[bend], legs, is_visible[bend])
        joints[bend, knees], joints[bend, ankles] = joints[bend, hips] + thigh, joints[bend, hips] + leg
    return joints


def _solve_legs(
    thighs: Floats, shanks: Floats, observed: Floats, is_visible: np.ndarray
) -> tuple[Floats, Floats]:
    """Move (T, 2, 3) legs toward `observed` hip-to-ankle vectors; return the new thighs and those vectors."""
    thigh_lengths, shank_lengths = compute_norms(thighs), compute_norms(shanks)
    extension = (compute_norms(observed) / (thigh_lengths + shank_lengths + 1e-6)).clip(max=1)
    weights = np.interp(np.degrees(2 * np.arccos(extension)), _BLEND_RANGE_DEG, (0, 1)) * is_visible[:, None]
    lifted = thighs + shanks
    legs = lifted + weights[..., None] * (observed - lifted)
    directions, distances = normalize_vectors(legs), compute_norms(legs) + 1e-6
    along = (thigh_lengths**2 - shank_lengths**2 + distances**2) / (2 * distances)
    perpendicular = np.sqrt(np.maximum(thigh_lengths**2 - along**2, 0))
    knee_directions = normalize_vectors(np.cross(np.cross(lifted, thighs), directions))
    return along[..., None] * directions + perpendicular[..., None] * knee_directions, legs
