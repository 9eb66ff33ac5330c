"""`poise eval`."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from poise.batch.console import create_progress_bar
from poise.batch.options import DEFAULT_MODEL, ModelOptions, Overwrite
from poise.core.errors import PoiseError


def evaluate(
    data: Path,
    *,
    model: ModelOptions = DEFAULT_MODEL,
    split: Literal["all", "train", "validation", "test"] | None = None,
    min_score: float | None = None,
    true_boxes: bool = False,
    out: Path | None = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Evaluate a model: keypoint AP and AR by pycocotools on images, or a lifter's MPJPE on 3D data.

    Parameters
    ----------
    data
        A COCO, CrowdPose or YOLO-pose dataset (its directory, or its JSON or YAML file), motion capture or
        Human3.6M.
    split
        `validation` is what `poise train --split train` holds out. By default the dataset's own validation
        images if it has any, or else all images, or the test performers of 3D data.
    min_score
        Evaluate only the people above this score. By default 0.05, since AP rewards a long, well-ranked list.
    true_boxes
        Give a top-down model the ground-truth boxes instead of a detector's.
    out
        Also save the predictions here, as COCO results JSON.
    as_json
        Print the metrics as one JSON object.
    """
    from poise.datasets.motion_reader import is_motion_data

    if is_motion_data(data):
        if out or true_boxes or min_score is not None:
            raise PoiseError(
                f"--out, --true-boxes and --min-score need an image dataset, but {data} is 3D data"
            )
        rows = _evaluate_lifter(data, model, split or "test")
        lines = [f"{'':<26}{'MPJPE mm':>10}{'PA-MPJPE mm':>13}{'up degrees':>12}"]
        lines += [
            "{:<26}{:>10.1f}{:>13.1f}{:>12.1f}".format(name, *row.values()) for name, row in rows.items()
        ]
        print(json.dumps(rows) if as_json else "\n".join(lines))
    else:
        if split == "test":
            raise PoiseError("an image dataset has no --split test: name its test annotation file instead")
        metrics = _evaluate_images(data, model, split, min_score, true_boxes, out, overwrite)
        width = max(map(len, metrics)) + 1
        lines = [
            f"{name:<{width}}{'-' if value is None else f'{value:.1f}':>6}" for name, value in metrics.items()
        ]
        print(json.dumps(metrics) if as_json else "\n".join(lines))


def _evaluate_lifter(path: Path, options: ModelOptions, split: str) -> dict[str, dict[str, float]]:
    from poise.datasets.motion_reader import read_motion_data
    from poise.evaluation.mpjpe import compute_lifting_metrics
    from poise.lifting.lifter import open_lifter
    from poise.runtime.download import resolve_model_path

    dataset = read_motion_data(path).split(split)
    name = options.lifter or (options.model if options.model != "default" else "lifter")
    return dict(compute_lifting_metrics(open_lifter(resolve_model_path(name), causal=False), dataset))


def _evaluate_images(
    path: Path,
    options: ModelOptions,
    split: Any,
    min_score: float | None,
    true_boxes: bool,
    out: Path | None,
    overwrite: bool,
) -> dict[str, float | None]:
    from poise.core.skeleton import FOOT_NAMES
    from poise.datasets.keypoint_names import find_missing_names, select_keypoints
    from poise.datasets.keypoint_reader import check_images, read_keypoint_dataset
    from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE, compute_coco_metrics
    from poise.formats.coco_results import to_coco_results
    from poise.formats.provenance import GENERATOR
    from poise.formats.staged_output import stage_output

    if out and out.suffix.lower() != ".json":
        raise PoiseError(f"--out must end in .json, got {out}")
    dataset = read_keypoint_dataset(path)
    for warning in dataset.warnings:
        print(f"{path}: {warning}", file=sys.stderr)
    dataset = dataset.split(split or ("validation" if dataset.has_own_split else "all"))
    check_images(dataset)
    model, results = options.load(), []
    if names := find_missing_names(dataset.skeleton, model.skeleton):
        hint = "; pass --feet" * ({*names} <= {*FOOT_NAMES})
        raise PoiseError(
            f"{path} has keypoints that the model {options.model} lacks: {', '.join(names)}{hint}"
        )
    with (
        stage_output(out, overwrite=overwrite, inputs=dataset.sources)
        if out
        else nullcontext() as working_path
    ):
        with create_progress_bar() as bar:
            for image in bar.track(dataset.images, description="evaluating"):
                boxes = dataset.get_body_boxes(image)[image.has_keypoints] if true_boxes else None
                poses = model(image.path, EVAL_MIN_SCORE if min_score is None else min_score, boxes=boxes)
                results += to_coco_results(
                    image.id, select_keypoints(poses, dataset.skeleton), dataset.category
                )
        metrics = compute_coco_metrics(dataset, results)
        if working_path:
            marked_results = [GENERATOR | result for result in results[:1]] + results[1:]
            working_path.write_text(json.dumps(marked_results), encoding="utf-8")
    return metrics
