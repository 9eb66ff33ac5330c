"""Exporting a checkpoint as a self-describing ONNX file, which is checked before it is kept."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from poise.core.errors import PoiseError
from poise.core.poses import Poses
from poise.datasets.keypoint_dataset import KeypointDataset
from poise.datasets.keypoint_names import find_missing_names
from poise.datasets.motion_reader import MotionData
from poise.evaluation.mpjpe import compute_lifting_metrics
from poise.export.agreement import check_agreement, estimate_each
from poise.export.quantization import save_graph, to_float16, to_int8
from poise.export.tracing import trace_model
from poise.lifting.lifter import Lifter
from poise.media.files import atomic_write
from poise.runtime.metadata import ModelInfo
from poise.training.checkpoint import CheckpointMetadata, load_checkpoint
from poise.training.data.image_cache import ImageCache
from poise.training.model_info import build_model_info
from poise.training.recipe import override_settings
from poise.training.registry import get_network_spec
from poise.training.validation import compute_ap

_CALIBRATION_SAMPLE_COUNT = 200
_MAX_CHECKED_IMAGE_COUNT = 300
_MAX_MPJPE_RATIO = 1.15  # of a lifter in lower precision to the float32 one


def export_checkpoint(
    run: Path,
    out: Path,
    *,
    precision: str = "float32",
    data: Path | None = None,
    size: str | None = None,
    symmetric: bool = False,
) -> ModelInfo:
    """Export a checkpoint.

    Args:
        run: A run directory or a weights file.
        out: The ONNX file to write.
        precision: "float32", "float16" or "int8".
        data: A dataset. Its training split calibrates INT8. Its validation split checks a lower precision
            against float32 and, unless it was trained on, gives the score that the file stores.
        size: WIDTHxHEIGHT of the input, if not the training size.
        symmetric: Quantize in the form that TensorRT needs.

    Returns:
        The metadata of the written file.
    """
    metadata, tensors = load_checkpoint(run)
    dataset = get_network_spec(metadata.network).read_dataset(data) if data else None
    if dataset is not None and (names := find_missing_names(dataset.skeleton, metadata.skeleton)):
        raise PoiseError(f"{data} has keypoints that {run} lacks: {', '.join(names)}")
    model = metadata.build_model(tensors).eval()
    config = override_settings(metadata.config, {"size": size} if size else {})
    info = build_model_info(replace(metadata, config=config), model)
    graph = trace_model(model, info)

    with atomic_write(out) as temporary_path:
        save_graph(graph, info, temporary_path)
        if dataset is None:
            return info
        check: Any = _LifterCheck(dataset) if info.task == "lifter" else _ImageCheck(dataset, info)
        results = check.run_model(temporary_path)
        if precision != "float32":
            if precision == "int8":
                graph = to_int8(graph, _build_calibration_inputs(metadata, model, dataset), symmetric)
            else:
                graph = to_float16(graph)
            save_graph(graph, info := replace(info, precision=precision), temporary_path)
            reference, results = results, check.run_model(temporary_path)
            check.compare_results(reference, results, precision)
        name = dataset.path.resolve().name
        if check.has_validation and all(
            stage.split == "train" or name not in stage.data for stage in metadata.stages
        ):
            info = replace(info, score=check.compute_score(results) | {"data": f"{name}, validation split"})
            save_graph(graph, info, temporary_path)
    return info


class _ImageCheck:
    def __init__(self, dataset: KeypointDataset, info: ModelInfo) -> None:
        self.has_validation = dataset.split("validation").person_count > 0
        images = dataset.split("validation" if self.has_validation else "all").images[
            :_MAX_CHECKED_IMAGE_COUNT
        ]
        self._dataset = replace(dataset, images=images)
        self._boxes = [dataset.get_body_boxes(image)[image.has_keypoints] for image in images]
        self._box_source = "labelled" if info.task == "top-down" else "its own"  # stored values

    def run_model(self, path: Path) -> list[Poses]:
        return estimate_each(path, [image.path for image in self._dataset.images], self._boxes)

    def compare_results(self, reference: list[Poses], results: list[Poses], precision: str) -> None:
        check_agreement(reference, results, precision)

    def compute_score(self, results: list[Poses]) -> dict[str, Any]:
        return {"AP": round(compute_ap(self._dataset, results), 1), "boxes": self._box_source}


class _LifterCheck:
    def __init__(self, dataset: MotionData) -> None:
        self.has_validation = len(dataset.split("validation")) > 0
        self._dataset = dataset.split("validation" if self.has_validation else "train")

    def run_model(self, path: Path) -> float:
        return next(compute_lifting_metrics(Lifter(path), self._dataset))[1]["MPJPE"]

    def compare_results(self, reference: float, mpjpe: float, precision: str) -> None:
        if not mpjpe <= _MAX_MPJPE_RATIO * reference:
            raise PoiseError(
                f"{precision} raises MPJPE from {reference:.0f} to {mpjpe:.0f} mm; nothing was written"
            )

    def compute_score(self, mpjpe: float) -> dict[str, Any]:
        return {"MPJPE": round(mpjpe, 1)}


def _build_calibration_inputs(metadata: CheckpointMetadata, model: Any, dataset: Any) -> list[dict[str, Any]]:
    """Return augmented training samples, as batches of one."""
    spec = get_network_spec(metadata.network)
    recipe = replace(spec.recipe, mirror=metadata.recipe.mirror)
    samples = spec.build_samples(dataset.split("train"), metadata.config, ImageCache(0), recipe)
    if not len(samples):
        raise PoiseError(f"{dataset.path}: no labeled person to calibrate on")
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(samples))[:_CALIBRATION_SAMPLE_COUNT]
    inputs = [
        samples.build_batch(index[None], step, rng)[spec.input_name] for step, index in enumerate(indices)
    ]
    if metadata.task != "lifter":
        return [{"images": images} for images in inputs]
    with torch.no_grad():
        memories = [
            model.predict(torch.tensor(track), torch.zeros(1, model.memory_size))[1].numpy()
            for track in inputs
        ]
    return [{"features": track, "memory": memory} for track, memory in zip(inputs, memories, strict=True)]
