"""`poise label`."""

import json
from pathlib import Path

from poise.batch.console import create_progress_bar, print_error
from poise.batch.options import DEFAULT_MODEL, ModelOptions, Overwrite
from poise.core.errors import PoiseError


def label(
    images: Path,
    /,
    *,
    out: Path,
    model: ModelOptions = DEFAULT_MODEL,
    min_score: float | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Pre-label images: write a model's predictions as a COCO keypoint dataset, to correct and train on.

    Parameters
    ----------
    images
        A directory of images, which may have subdirectories.
    out
        The JSON file to write. An existing one may hold corrections, so it is replaced only with --overwrite.
    min_score
        Label only the people above this score. By default as in `poise predict`.
    """
    from poise.datasets.coco_writer import CocoDatasetBuilder
    from poise.datasets.yolo_pose import find_images
    from poise.formats.staged_output import stage_output
    from poise.inference.model import MIN_SCORE, check_min_score

    if out.suffix.lower() != ".json":
        raise PoiseError(f"--out must end in .json, got {out}")
    if out.exists() and not overwrite:
        raise PoiseError(f"{out} exists and may hold corrections; choose another name, or pass --overwrite")
    if not (paths := find_images(images)):
        raise PoiseError(f"{images}: not a directory with images")
    estimator, min_score = model.load(), check_min_score(MIN_SCORE if min_score is None else min_score)
    builder = CocoDatasetBuilder(estimator.skeleton, images, out, Path(model.model).name)
    with stage_output(out, overwrite=overwrite) as working_path, create_progress_bar() as bar:
        results = zip(paths, estimator.estimate_stream(paths, min_score), strict=True)
        for path, result in bar.track(results, len(paths), description="labeling"):
            if isinstance(result, PoiseError):
                print_error(result)
            else:
                builder.add_image(path, result[0].size, result[1])
        if not builder.images:
            raise PoiseError(f"{images}: none of its {len(paths)} images can be read")
        working_path.write_text(json.dumps(builder.build_document()), encoding="utf-8")
    print(f"{out}: {len(builder.annotations):,} people in {len(builder.images):,} images, model-labelled")
    if len(builder.images) < len(paths):
        raise PoiseError(f"{len(paths) - len(builder.images)} unreadable images were left out")
