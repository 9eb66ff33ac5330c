"""`poise predict`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from poise.batch.options import (
    DEFAULT_DRAW,
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DEFAULT_SCENE,
    DrawOptions,
    InputOptions,
    ModelOptions,
    Overwrite,
    SceneOptions,
)
from poise.core.errors import PoiseError


def predict(
    *sources: str,
    out: Annotated[list[str] | None, Parameter(name=["--out", "-o"])] = None,
    overwrite: Overwrite = False,
    model: ModelOptions = DEFAULT_MODEL,
    min_score: float | None = None,
    raw: bool = False,
    person: int | None = None,
    ray: str | None = None,
    input_options: InputOptions = DEFAULT_INPUT,
    lift: Annotated[bool, Parameter(name="--3d", group="3D")] = False,
    scene: SceneOptions = DEFAULT_SCENE,
    draw: DrawOptions = DEFAULT_DRAW,
) -> None:
    """Estimate every person's pose in images, videos or live sources.

    Parameters
    ----------
    sources
        Images, videos, directories, globs, camera numbers, RTSP or HTTP URLs, or saved .jsonl results. Live
        sources run at the same time.
    out
        Where to write; may be given several times. The extension selects the format: .jpg, .png or .mp4 with
        skeletons drawn on; .jsonl, .csv, .parquet, .json (COCO results), .txt (MOT) or .openpose; with --3d
        also .trc (OpenSim) or .bvh. {name} stands for each source's name, a directory/ gets an annotated
        copy of each, and - streams JSON Lines to standard output.
    min_score
        Report people who score at least this, from 0 to 1. By default 0.4.
    raw
        In video, report the model's keypoints without smoothing.
    person
        In video, report only the person with this track ID.
    ray
        Distribute the files over a Ray cluster: `local` for this machine's cores, `auto` or an address for a
        running one. Repeating the command skips the files that are finished.
    lift
        Also estimate each person's 3D joints and position, and the up direction.
    """
    if not sources:
        raise PoiseError("give at least one image, video, directory, camera number or URL")
    if not lift and (scene != DEFAULT_SCENE or model.lifter):
        raise PoiseError("--stature, --focal-length, --tilt and --lifter need --3d")
    from poise.batch.prediction_runner import PredictionRunner
    from poise.batch.settings import PredictionSettings

    settings = PredictionSettings(
        model, input_options, draw, scene if lift else None, min_score, not raw, person, overwrite
    )
    with PredictionRunner(settings.create_pipeline(), overwrite=overwrite) as runner:
        routes = runner.plan(sources, out or [], draw.to_annotation_options())
        if ray:
            from poise.batch.ray_runner import run_on_cluster

            run_on_cluster(ray, settings, runner, routes)
        else:
            runner.run(routes)
    if runner.error_count:
        sys.exit(1)
