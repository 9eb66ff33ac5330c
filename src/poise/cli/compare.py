"""`poise compare`."""

import logging
from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from poise.batch.options import (
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DEFAULT_SCENE,
    InputOptions,
    ModelOptions,
    Overwrite,
    SceneOptions,
)

_logger = logging.getLogger("poise")


def compare(
    student: str,
    teacher: str,
    /,
    *,
    out: Annotated[list[str] | None, Parameter(name=["--out", "-o"])] = None,
    overwrite: Overwrite = False,
    mirror: Annotated[bool | None, Parameter(negative="--no-mirror")] = None,
    synchronized: bool = False,
    student_id: str | None = None,
    teacher_id: str | None = None,
    student_at: str | None = None,
    teacher_at: str | None = None,
    teacher_start: str | None = None,
    teacher_end: str | None = None,
    min_score: float | None = None,
    input_options: InputOptions = DEFAULT_INPUT,
    model: ModelOptions = DEFAULT_MODEL,
    scene: SceneOptions = DEFAULT_SCENE,
) -> None:
    """Score how closely one performance follows another, in pose, timing and range of movement.

    Parameters
    ----------
    student
        A video, saved .jsonl results, or a camera number or URL, which Ctrl-C ends. The source options, such
        as --start, apply to this one.
    teacher
        The performance to follow.
    out
        An .html report, a .json summary, an .mp4 with the two side by side, or a .csv with each moment's
        scores; may be given several times.
    mirror
        The student's left follows the teacher's right, as when they face each other. By default, whichever
        fits better.
    synchronized
        The clips share a clock, such as the same music from its start, so a constant delay is a timing error.
    student_id
        The student's track ID, or several that are one person, such as 3,7. By default whoever is seen
        longest, largest and nearest the center.
    teacher_id
        The teacher's, likewise.
    student_at
        Select the student at this position: X,Y in pixels, or X,Y,SECONDS.
    teacher_at
        The teacher's, likewise.
    teacher_start
        Like --start, for the teacher.
    teacher_end
        Like --end, for the teacher.
    min_score
        The lowest score of a person, from 0 to 1. By default 0.4.
    """
    from poise.analysis.comparison.outputs import WRITERS
    from poise.analysis.comparison.report import format_summary
    from poise.analysis.comparison.result import compare_tracks
    from poise.analysis.person_sources import record_warnings
    from poise.batch.analysis_runner import (
        AnalysisRunner,
        build_lifting_pipeline,
        get_short_name,
        resolve_single_source,
    )
    from poise.cli.person_input import collect_person_track
    from poise.tracking.person_selection import PersonSelector

    student_item, teacher_item = (
        resolve_single_source(source, input_options) for source in (student, teacher)
    )
    selectors = PersonSelector.parse(student_id, student_at), PersonSelector.parse(teacher_id, teacher_at)
    teacher_options = replace(
        DEFAULT_INPUT,
        start=teacher_start,
        end=teacher_end,
        every_frame=input_options.every_frame,
        fps=input_options.fps,
    )
    student_pipeline, teacher_pipeline = (
        build_lifting_pipeline(model, scene, min_score, options)
        for options in (input_options, teacher_options)
    )
    with AnalysisRunner(teacher_pipeline, overwrite=overwrite) as runner:
        outputs = runner.outputs.add(out or [], list(WRITERS))
        runner.outputs.protect_input(student_item.source)
        with record_warnings() as warnings:
            teacher_track = collect_person_track(
                runner, teacher_item, selectors[1], "--teacher-id", warnings, False
            )
            if teacher_item.kind == "video":
                student_pipeline.model = teacher_pipeline.model
            runner.pipeline = student_pipeline
            student_track = collect_person_track(runner, student_item, selectors[0], "--student-id", warnings)
        names = get_short_name(student_item), get_short_name(teacher_item)
        result = compare_tracks(student_track, teacher_track, mirror, synchronized, warnings, names)
        for warning in result.warnings[len(warnings) :]:
            _logger.warning("%s", warning)
        print(format_summary(result))
        for output in outputs:
            WRITERS[output.suffix](output.working_path, result)
