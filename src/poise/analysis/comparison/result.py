"""A comparison's overall result: the better reading, mirrored or not, and whether it has enough evidence."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poise.analysis.comparison.alignment import align_coarsely
from poise.analysis.comparison.deviations import Deviation, find_deviations
from poise.analysis.comparison.features import (
    LIMBS,
    PARTS,
    SAMPLE_RATE,
    Performance,
    build_descriptors,
    extract_performance,
)
from poise.analysis.comparison.scoring import Match, match_performances
from poise.analysis.person_sources import get_source_name, save_result
from poise.core.errors import PoiseError
from poise.formats.person_track import PersonTrack

MIN_DURATION_S = 1.0
MIN_VISIBLE_FRACTION = 0.5
_MIN_OVERLAP_FRACTION = 0.4  # of the shorter clip
_MIN_MOVEMENT_DENSITY = 0.35  # of the matched passage, relative to the teacher's whole clip
_MIRROR_MARGIN, _MIRROR_POSE_MARGIN = 3, 1  # points by which the mirrored reading must win, and in pose
_MIRROR_SIMILARITY_MARGIN = 0.15  # a reading whose coarse alignment is this much worse is not scored
_MIN_UNWARNED_FRACTION = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `poise.compare_motion`. Scores are from 0 to 100, or None with too little evidence."""

    score: float | None
    pose_score: float | None
    timing_score: float | None
    range_score: float | None
    part_scores: dict[str, float | None]
    coverage: float  # the fraction of the teacher's movement that was both matched and visible
    tempo_ratio: float  # the student's tempo over the teacher's
    mirrored: bool  # the student's left follows the teacher's right
    mirror_detected: bool  # `mirrored` was chosen by fit
    deviations: list[Deviation]  # the costliest first
    warnings: list[str]
    match: Match
    student: PersonTrack
    teacher: PersonTrack
    names: tuple[str, str]  # of the student's and the teacher's source

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON summary."""
        from poise.analysis.comparison.report import build_summary

        return build_summary(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a `.json` summary, a `.csv` table, an `.html` report or a side-by-side `.mp4`.

        Args:
            path: The output file, whose suffix selects the format.
            overwrite: Replace the file even if poise did not write it.
        """
        from poise.analysis.comparison.outputs import WRITERS

        save_result(self, WRITERS, path, overwrite, [self.student, self.teacher])

    def __repr__(self) -> str:
        score = None if self.score is None else round(self.score)
        return f"Comparison(score={score}, coverage={self.coverage:.2f}, mirrored={self.mirrored})"


def compare_tracks(
    student: PersonTrack,
    teacher: PersonTrack,
    mirror: bool | None = None,
    synchronized: bool = False,
    warnings: Sequence[str] = (),
    names: tuple[str, str] | None = None,
) -> Comparison:
    """Compare two tracks. `mirror` and `synchronized` are those of `poise.compare_motion`."""
    names = names or (get_source_name(student), get_source_name(teacher))
    for name, track in zip(names, (student, teacher), strict=True):
        if (duration := (len(track.times) - 1) / track.rate) < MIN_DURATION_S:
            raise PoiseError(
                f"{name}: the person is seen for {duration:.1f} s; comparing needs {MIN_DURATION_S:g} s"
            )
    performance, reference = extract_performance(student), extract_performance(teacher)
    if not reference.visible[:, : len(LIMBS)].mean(0).max() > 0.3:
        raise PoiseError(f"{names[1]}: shows no whole arm or leg, so there is nothing to compare")
    mirrored, match = _choose_reading(performance, reference, mirror, synchronized)
    visible_fraction = float(np.nan_to_num(match.compute_score(1))) / 100
    reason = _find_missing_evidence(match, visible_fraction, performance, reference)
    # Hidden mistakes no longer disturb the alignment, which would flatter the visible parts.
    evidence_factor = float(
        np.interp(visible_fraction, (MIN_VISIBLE_FRACTION, _MIN_UNWARNED_FRACTION), (0.7, 1))
    )
    score, pose_score, timing_score, range_score = [
        None if reason else evidence_factor * float(match.compute_score(credit))
        for credit in (match.credit, match.pose_credit, match.timing_credit, match.range_credit)
    ]
    part_visibility = match.compute_score(1, axis=0) / 100
    warnings = [*warnings, *([f"no score: {reason}"] if reason else [])]
    if not reason and visible_fraction < _MIN_UNWARNED_FRACTION:
        warnings.append(
            f"{1 - visible_fraction:.0%} of the movement is out of the student's view, and earns no points"
        )
    if not reason and match.matched_fraction < _MIN_UNWARNED_FRACTION:
        warnings.append(
            f"the score is for the {match.matched_fraction:.0%} of the teacher's movement that was matched"
        )
    return Comparison(
        score=score,
        pose_score=pose_score,
        timing_score=timing_score,
        range_score=range_score,
        part_scores={
            part: float(value) if fraction >= MIN_VISIBLE_FRACTION else None
            for part, value, fraction in zip(
                PARTS, match.compute_score(match.credit, 0), part_visibility, strict=True
            )
        },
        coverage=match.matched_fraction * visible_fraction,
        tempo_ratio=match.tempo_ratio,
        mirrored=mirrored,
        mirror_detected=mirror is None,
        deviations=[] if reason else find_deviations(match),
        warnings=warnings,
        match=match,
        student=student,
        teacher=teacher,
        names=names,
    )


def _choose_reading(
    student: Performance, teacher: Performance, mirror: bool | None, synchronized: bool
) -> tuple[bool, Match]:
    """Return whether the student mirrors the teacher (by fit if `mirror` is None) and that match."""
    readings = {False: teacher, True: teacher.mirror()}
    descriptors = build_descriptors(student)
    alignments = {
        is_mirrored: align_coarsely(descriptors, build_descriptors(reading))
        for is_mirrored, reading in readings.items()
        if mirror in (None, is_mirrored)
    }
    min_similarity = max(a.similarity for a in alignments.values()) - _MIRROR_SIMILARITY_MARGIN
    matches = {
        is_mirrored: match_performances(student, readings[is_mirrored], alignment, synchronized)
        for is_mirrored, alignment in alignments.items()
        if alignment.similarity >= min_similarity
    }
    mirrored = _is_better_mirrored(matches[False], matches[True]) if len(matches) == 2 else True in matches
    return mirrored, matches[mirrored]


def _is_better_mirrored(direct: Match, mirrored: Match) -> bool:
    """A symmetric movement fits both ways, and a gain in timing alone is then noise."""
    gain = mirrored.compute_score(mirrored.credit) - direct.compute_score(direct.credit)
    pose_gain = mirrored.compute_score(mirrored.pose_credit) - direct.compute_score(direct.pose_credit)
    return bool(gain > _MIRROR_MARGIN and pose_gain > _MIRROR_POSE_MARGIN)


def _find_missing_evidence(
    match: Match, visible_fraction: float, student: Performance, teacher: Performance
) -> str:
    """Return why `match` cannot be scored, or an empty string."""
    sample_counts = np.ptp(match.path, axis=0) + 1
    fractions = sample_counts / (len(student.times), len(teacher.times))
    if visible_fraction < MIN_VISIBLE_FRACTION:
        return f"the student's camera shows only {visible_fraction:.0%} of what the teacher moves"
    if sample_counts.min() < 0.9 * MIN_DURATION_S * SAMPLE_RATE or fractions.max() < _MIN_OVERLAP_FRACTION:
        return f"only {sample_counts.min() / SAMPLE_RATE:.1f} s of the two clips correspond"
    if match.matched_fraction < _MIN_MOVEMENT_DENSITY * fractions[1]:
        return "the student matches only a passage in which the teacher hardly moves"
    return ""
