"""One person's angles, speeds and events over time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from poise.analysis.motion.angles import compute_image_angles, compute_joint_angles, get_side_indices
from poise.analysis.motion.gait import FootStrike, compute_cadence, find_foot_strikes, mark_gait
from poise.analysis.motion.jumps import Jump, find_jumps
from poise.analysis.motion.leg_refinement import refine_knee_bends
from poise.analysis.motion.repetitions import Repetition, find_repetitions
from poise.analysis.motion.symmetry import (
    Symmetry,
    compute_typical_range,
    compute_view_angles,
    mark_cycles,
    measure_symmetry,
)
from poise.analysis.motion.tempo import Tempo, find_tempo
from poise.analysis.person_sources import get_source_name, save_result
from poise.analysis.signals import apply_low_pass, apply_low_pass_with_gaps
from poise.core.body import BODY, JOINT_INDICES, compute_norms
from poise.core.errors import PoiseError
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack, estimate_foot_joints

CUTOFF_HZ = 6.0  # the standard in gait analysis
_MIN_SIDE_VIEW_DEG = 45  # from the front or back; nearer to them, strikes are timed less precisely
_TRAVEL_CUTOFF_HZ = 1.0  # distance from the camera is far noisier than the pose


@dataclass(frozen=True)
class AngleRange:
    """The statistics of one angle. All are NaN if it was never visible."""

    min_deg: float = np.nan
    min_s: float = np.nan  # the time of the minimum
    max_deg: float = np.nan
    max_s: float = np.nan
    range_deg: float = np.nan
    typical_range_deg: float = np.nan  # from the 5th to the 95th percentile, which ignores outliers
    mean_deg: float = np.nan
    peak_speed_deg_s: float = np.nan
    visible_fraction: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Motion:
    """The result of `poise.analyze_motion`. Each series is (T,), and NaN where its joints are not visible."""

    times: Floats
    angles: dict[str, Floats]  # degrees, in 3D
    angles_2d: dict[str, Floats]  # degrees, in the image plane
    angular_speeds: dict[str, Floats]  # degrees per second, signed
    speeds: dict[str, Floats]  # m/s: the pelvis over the floor, and the wrists and ankles relative to it
    ranges: dict[str, AngleRange]
    repetitions: list[Repetition]
    foot_strikes: list[FootStrike]
    jumps: list[Jump]
    symmetry: dict[str, Symmetry]
    tempo: Tempo
    track: PersonTrack
    name: str  # of the source, without its directories
    warnings: list[str]

    @property
    def cadence(self) -> float:
        """Steps per minute; NaN without a stride, or a single step in a side view."""
        if (
            len(self.foot_strikes) < 3
            and np.median(compute_view_angles(self.track.joints)) < _MIN_SIDE_VIEW_DEG
        ):
            return np.nan
        return compute_cadence(self.foot_strikes)

    @property
    def cycles_per_minute(self) -> float:
        """The rate of the repetitions, or else of the strides, or else the pose's tempo; NaN if none."""
        periods = [b.peak_s - a.peak_s for a, b in pairwise(self.repetitions) if a.set_index == b.set_index]
        if periods:
            return 60 / float(np.median(periods))
        return self.tempo.median if np.isnan(self.cadence) else self.cadence / 2

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON summary."""
        from poise.analysis.motion.report import build_summary

        return build_summary(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a `.json` summary, a `.csv` table, an `.html` report, an annotated `.mp4`, or a `.jpg`
        or `.png` contact sheet of the tracks.

        Args:
            path: The output file, whose suffix selects the format.
            overwrite: Replace the file even if poise did not write it.
        """
        from poise.analysis.motion.outputs import WRITERS

        save_result(self, WRITERS, path, overwrite, [self.track])

    def __repr__(self) -> str:
        counts = (f"{name}={len(getattr(self, name))}" for name in ("repetitions", "foot_strikes", "jumps"))
        return f"Motion(samples={len(self.times)}, {', '.join(counts)})"


def measure_motion(track: PersonTrack, warnings: Sequence[str] = (), name: str | None = None) -> Motion:
    """Analyze a track. Joints and keypoints are filtered at `CUTOFF_HZ` first."""
    if len(track.times) < 3:
        raise PoiseError(
            f"{track.source}: the person is in {len(track.times)} frames; motion needs at least 3"
        )
    rate, pelvis = track.rate, track.joints[:, 0]
    joints = apply_low_pass(refine_knee_bends(track) - pelvis[:, None], rate, CUTOFF_HZ)
    foot_offsets = foot_vectors = None
    if (feet := estimate_foot_joints(track)) is not None:
        offsets = feet - track.joints[:, get_side_indices("ankle"), None]
        foot_offsets = apply_low_pass_with_gaps(offsets, rate, CUTOFF_HZ)
        foot_vectors = foot_offsets[:, :, 1] - foot_offsets[:, :, 0]
    angles = compute_joint_angles(joints, track.visible, foot_vectors)
    angular_speeds = {name: _compute_angular_speed(values, rate) for name, values in angles.items()}
    keypoints = apply_low_pass(track.keypoints[..., :2], rate, CUTOFF_HZ)
    paths = {"pelvis": apply_low_pass(pelvis[:, :2], rate, _TRAVEL_CUTOFF_HZ)}
    paths["pelvis"] = np.where(track.camera_moving[:, None], np.nan, paths["pelvis"])
    paths |= {BODY.names[index]: joints[:, index] for index in BODY.find("wrist", "ankle")}

    strikes = find_foot_strikes(track, joints, foot_offsets)
    repetitions = find_repetitions(track, joints, angles, mark_gait(track, strikes))
    return Motion(
        times=track.times,
        angles=angles,
        angles_2d=compute_image_angles(keypoints, track.keypoints[..., 2], track.skeleton),
        angular_speeds=angular_speeds,
        speeds={
            name: np.where(
                track.visible[:, JOINT_INDICES[name]], compute_norms(np.gradient(path, axis=0)) * rate, np.nan
            )
            for name, path in paths.items()
        },
        ranges={
            name: _measure_range(track.times, values, angular_speeds[name])
            for name, values in angles.items()
            if "plane" not in name  # a direction, not a magnitude
        },
        repetitions=repetitions,
        foot_strikes=strikes,
        jumps=find_jumps(track),
        symmetry=measure_symmetry(track, angles, *mark_cycles(track, repetitions, strikes)),
        tempo=find_tempo(track),
        track=track,
        name=name or get_source_name(track),
        warnings=list(warnings),
    )


def _compute_angular_speed(angle: Floats, rate: float) -> Floats:
    steps = np.pad((np.diff(angle) + 180) % 360 - 180, 1, "edge")
    return (steps[:-1] + steps[1:]) * (rate / 2)


def _measure_range(times: Floats, angle: Floats, speed: Floats) -> AngleRange:
    if np.isnan(angle).all():
        return AngleRange()
    low, high = np.nanargmin(angle), np.nanargmax(angle)
    return AngleRange(
        min_deg=float(angle[low]),
        min_s=float(times[low]),
        max_deg=float(angle[high]),
        max_s=float(times[high]),
        range_deg=float(angle[high] - angle[low]),
        typical_range_deg=compute_typical_range(angle),
        mean_deg=float(np.nanmean(angle)),
        peak_speed_deg_s=float(np.fmax.reduce(np.abs(speed))),
        visible_fraction=float(np.isfinite(angle).mean()),
    )
