"""`poise motion`."""

from typing import Annotated

from cyclopts import Parameter

from poise.batch.console import escape_control_characters
from poise.batch.options import (
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DEFAULT_SCENE,
    InputOptions,
    ModelOptions,
    Overwrite,
    SceneOptions,
)


def motion(
    source: str,
    /,
    *,
    out: Annotated[list[str] | None, Parameter(name=["--out", "-o"])] = None,
    overwrite: Overwrite = False,
    person: str | None = None,
    person_at: str | None = None,
    min_score: float | None = None,
    input_options: InputOptions = DEFAULT_INPUT,
    model: ModelOptions = DEFAULT_MODEL,
    scene: SceneOptions = DEFAULT_SCENE,
) -> None:
    """Measure one person's joint angles, repetitions, steps and jumps.

    Parameters
    ----------
    source
        A video, saved .jsonl results, or a camera number or URL, which Ctrl-C ends.
    out
        An .html report, a .json summary, a .csv with a row for each frame, an .mp4 with angles and counts, or
        a .jpg or .png contact sheet of the track IDs; may be given several times.
    person
        The person's track ID, or several that are one person, such as 3,7. By default whoever is seen
        longest, largest and nearest the center.
    person_at
        Select the person at this position: X,Y in pixels, or X,Y,SECONDS.
    min_score
        The lowest score of a person, from 0 to 1. By default 0.4.
    """
    from poise.analysis.motion.kinematics import measure_motion
    from poise.analysis.motion.outputs import WRITERS
    from poise.analysis.motion.report import format_summary
    from poise.analysis.person_sources import record_warnings
    from poise.batch.analysis_runner import (
        AnalysisRunner,
        build_lifting_pipeline,
        get_short_name,
        resolve_single_source,
    )
    from poise.cli.person_input import collect_person_track
    from poise.tracking.person_selection import PersonSelector

    item, selector = resolve_single_source(source, input_options), PersonSelector.parse(person, person_at)
    pipeline = build_lifting_pipeline(model, scene, min_score, input_options)
    with AnalysisRunner(pipeline, overwrite=overwrite) as runner:
        outputs = runner.outputs.add(out or [], list(WRITERS))
        with record_warnings() as warnings:
            track = collect_person_track(runner, item, selector, "--person", warnings)
        result = measure_motion(track, warnings, get_short_name(item))
        for output in outputs:
            WRITERS[output.suffix](output.working_path, result)
        print(f"{escape_control_characters(result.name)}: {format_summary(result)}")
