"""`poise.analyze_motion`."""

from collections.abc import Sequence
from typing import Any

from poise.analysis.motion.kinematics import Motion, measure_motion
from poise.analysis.person_sources import FrameSource, read_person_track, record_warnings
from poise.lifting.sequence import Lifting
from poise.tracking.person_selection import PersonSelector


def analyze_motion(
    source: FrameSource,
    *,
    person: int | Sequence[int] | None = None,
    person_at: Sequence[float] | None = None,
    lift: Lifting | None = None,
    **track_options: Any,
) -> Motion:
    """Measure one person's joint angles, repetitions, steps and jumps.

    Args:
        source: A video, saved `.jsonl` results, or frames from `poise.track` or `poise.read`. Frames
            without 3D are lifted.
        person: A track ID, or several that are one person. By default the most prominent person.
        person_at: (x, y) pixels, or (x, y, seconds), inside the person's box.
        lift: What is known of the scene, such as the person's stature.
        track_options: For a video, the arguments of `poise.track`, such as `model`, `start` and `end`.

    Returns:
        A `Motion`, with `angles`, `repetitions`, `foot_strikes`, `jumps`, `to_dict()` and `save(path)`.

    Example:
        >>> motion = poise.analyze_motion("squats.mp4")  # doctest: +SKIP
        >>> [round(repetition.peak_deg) for repetition in motion.repetitions]  # doctest: +SKIP
        >>> motion.save("report.html")  # doctest: +SKIP
    """
    selector = PersonSelector.parse(person, person_at)
    with record_warnings() as warnings:
        track = read_person_track(source, selector, "person=", lift, **track_options)
    return measure_motion(track, warnings)
