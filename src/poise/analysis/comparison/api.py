"""`poise.compare_motion`."""

from collections.abc import Sequence
from typing import Any

from poise.analysis.comparison.result import Comparison, compare_tracks
from poise.analysis.motion.kinematics import Motion
from poise.analysis.person_sources import FrameSource, read_person_track, record_warnings
from poise.core.errors import PoiseError
from poise.formats.person_track import PersonTrack
from poise.tracking.person_selection import PersonSelector


def compare_motion(
    student: FrameSource | Motion,
    teacher: FrameSource | Motion,
    *,
    mirror: bool | None = None,
    synchronized: bool = False,
    student_id: int | Sequence[int] | None = None,
    teacher_id: int | Sequence[int] | None = None,
    student_at: Sequence[float] | None = None,
    teacher_at: Sequence[float] | None = None,
    **track_options: Any,
) -> Comparison:
    """Score how closely one performance follows another, in pose, timing and range of movement.

    Args:
        student: A video, saved `.jsonl` results, frames from `poise.track` or `poise.read`, or a `Motion`.
        teacher: The performance to follow, likewise. A `Motion` can be reused for many students.
        mirror: Whether the student's left follows the teacher's right. By default, whichever fits better.
        synchronized: The clips share a clock, such as the same music from its start, so a constant delay
            counts as a timing error.
        student_id: A track ID, or several that are one person. By default the most prominent person.
        teacher_id: Likewise.
        student_at: (x, y) pixels, or (x, y, seconds), inside the student's box.
        teacher_at: Likewise.
        track_options: For two videos, the arguments of `poise.track`, such as `model`.

    Returns:
        A `Comparison`, with `score`, `pose_score`, `timing_score`, `range_score`, `coverage`,
        `deviations`, `to_dict()` and `save(path)`.

    Example:
        >>> comparison = poise.compare_motion("student.mp4", "teacher.mp4")  # doctest: +SKIP
        >>> comparison.score, [deviation.hint for deviation in comparison.deviations]  # doctest: +SKIP
    """
    selectors = PersonSelector.parse(student_id, student_at), PersonSelector.parse(teacher_id, teacher_at)
    lift = track_options.pop("lift", None)

    def get_track(source: FrameSource | Motion, selector: PersonSelector, option: str) -> PersonTrack:
        if not isinstance(source, Motion):
            return read_person_track(source, selector, option, lift, **track_options)
        if not selector.is_default:
            raise PoiseError(f"{option} cannot select within a Motion; pass person= to analyze_motion")
        warnings.extend(source.warnings)
        return source.track

    with record_warnings() as warnings:
        tracks = (
            get_track(student, selectors[0], "student_id="),
            get_track(teacher, selectors[1], "teacher_id="),
        )
    return compare_tracks(*tracks, mirror, synchronized, warnings)
