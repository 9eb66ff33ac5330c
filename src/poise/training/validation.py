"""Validation AP during fine-tuning, and selection of the best weights."""

import json
import math
from copy import deepcopy
from dataclasses import replace
from typing import Any

from poise.core.poses import Poses
from poise.core.skeleton import Skeleton
from poise.datasets.keypoint_dataset import KeypointDataset
from poise.datasets.keypoint_names import find_missing_names, select_keypoints
from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE, compute_coco_metrics
from poise.formats.coco_results import to_coco_results
from poise.inference.one_stage import OneStageEstimator
from poise.inference.top_down import TopDownEstimator
from poise.media.files import atomic_write
from poise.media.image_buffer import RgbBuffer
from poise.training.checkpoint import WEIGHTS_FILE, CheckpointMetadata, load_checkpoint
from poise.training.model_info import build_model_info
from poise.training.runs import Run
from poise.training.torch_engine import TorchEngine

VALIDATION_FILE = "validation.json"
_MAX_IMAGE_COUNT = 300


class BestCheckpointTracker:
    """Scores a run's weights on its validation images, and keeps those with the highest AP.

    `report` is the content of `VALIDATION_FILE`. `AP` is over all keypoints, `AP new` over the
    `new_keypoints` that the `--init` checkpoint lacks, and `AP shared` over the others.
    """

    def __init__(self, run: Run) -> None:
        self._metadata, self._path = run.metadata, run.directory / VALIDATION_FILE
        images = [(dataset, image) for dataset in run.validation_datasets for image in dataset.images]
        if run.metadata.task == "top-down":
            images = [(dataset, image) for dataset, image in images if image.has_keypoints.any()]
        images = images[:: math.ceil(len(images) / _MAX_IMAGE_COUNT)]
        self._boxes = [dataset.get_body_boxes(image)[image.has_keypoints] for dataset, image in images]
        annotations = [replace(image, id=index) for index, (_, image) in enumerate(images)]
        self._dataset = KeypointDataset(run.directory, run.metadata.skeleton, annotations, 1)
        self.best: tuple[CheckpointMetadata, Any] | None = None
        self.report: dict[str, Any] = {}
        if run.state:
            self._restore(run)
        else:
            self._evaluate_start(run)

    @staticmethod
    def applies_to(run: Run) -> bool:
        """Return whether `run` starts from a checkpoint and has validation people."""
        is_fine_tuning = (run.directory / VALIDATION_FILE).exists() if run.state else bool(run.initial_model)
        return is_fine_tuning and any(dataset.person_count for dataset in run.validation_datasets)

    def evaluate(self, model: Any) -> None:
        """Score `model` at the current sample count, and keep a copy unless an earlier one is better."""
        model = deepcopy(model)
        entry = {"samples": self._metadata.stages[-1].samples} | self._compute_scores(model)
        self.report["history"].append(entry)
        if self.best is None or entry["AP"] >= self.report["best"]["AP"]:
            self.best, self.report["best"] = (deepcopy(self._metadata), model), entry

    def write_report(self) -> None:
        """Write `report` to the run's directory."""
        with atomic_write(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(self.report, indent=1), encoding="utf-8")

    def _evaluate_start(self, run: Run) -> None:
        new_names = find_missing_names(run.model.skeleton, run.initial_model.skeleton)
        self.report = {"people": self._dataset.person_count, "new_keypoints": new_names, "history": []}
        if not new_names:  # otherwise some of its outputs are untrained
            self.evaluate(run.model)
        source = run.initial_model
        if (source.skeleton, source.config) == (run.model.skeleton, run.model.config):
            self.report["initial"] = {"AP": self.report["best"]["AP"]}
        else:
            self.report["initial"] = self._compute_scores(source)

    def _restore(self, run: Run) -> None:
        self.report = json.loads(self._path.read_bytes())
        history = [
            entry for entry in self.report["history"] if entry["samples"] <= run.metadata.stages[-1].samples
        ]
        self.report["history"] = history
        if (run.directory / WEIGHTS_FILE).exists():
            metadata, tensors = load_checkpoint(run.directory)
            for entry in history:
                if entry["samples"] == metadata.stages[-1].samples:
                    self.best, self.report["best"] = (metadata, metadata.build_model(tensors)), entry

    def _compute_scores(self, model: Any) -> dict[str, float]:
        """Return the AP of each keypoint group that `model` predicts and the validation images label."""
        metadata = replace(self._metadata, config=model.config, skeleton=model.skeleton)
        engine, images = TorchEngine(model, build_model_info(metadata, model)), self._dataset.images
        if metadata.task == "top-down":
            top_down = TopDownEstimator(engine, feet=True)
            predictions = [
                top_down(RgbBuffer(image.path), boxes)
                for image, boxes in zip(images, self._boxes, strict=True)
            ]
        else:
            predictions = [
                OneStageEstimator(engine)(RgbBuffer(image.path), EVAL_MIN_SCORE) for image in images
            ]
        names, new_names = self._dataset.skeleton.names, self.report["new_keypoints"]
        groups = {"AP": list(names)}
        if 0 < len(new_names) < len(names):
            groups |= {"AP shared": [name for name in names if name not in new_names], "AP new": new_names}
        scores = {}
        for key, group in groups.items():
            sigmas = tuple(self._dataset.skeleton.sigmas[names.index(name)] for name in group)
            dataset = self._dataset.remap_keypoints(Skeleton(tuple(group), (), sigmas))
            if dataset.person_count and not find_missing_names(dataset.skeleton, model.skeleton):
                scores[key] = compute_ap(dataset, predictions)
        return scores


def compute_ap(dataset: KeypointDataset, predictions: list[Poses]) -> float:
    """Return the AP, in percent, of each image's `predictions` on the keypoints of `dataset`."""
    results = [
        result
        for image, poses in zip(dataset.images, predictions, strict=True)
        for result in to_coco_results(image.id, select_keypoints(poses, dataset.skeleton), dataset.category)
    ]
    return compute_coco_metrics(dataset, results)["AP"] or 0.0


def format_report(report: dict[str, Any]) -> str:
    """Return the lines that summarize a `BestCheckpointTracker.report` for the user."""
    initial, best, last = report["initial"], report["best"], report["history"][-1]
    subjects = {
        "AP shared": "the checkpoint's keypoints",
        "AP new": "the new keypoints",
        "AP": "all keypoints",
    }
    lines = [f"validation AP on {report['people']:,} people:"]
    for key, subject in subjects.items():
        if key in best:
            before = f"{initial[key]:.1f} before, " if key in initial else ""
            lines.append(f"  {subject}: {before}{best[key]:.1f} after")
    if best["samples"] != last["samples"]:
        kept = f"the weights after {best['samples']:,} samples" if best["samples"] else "the initial weights"
        lines.append(
            f"kept {kept}, since the final ones score {last['AP']:.1f}; --split all keeps the final ones"
        )
    return "\n".join(lines)
