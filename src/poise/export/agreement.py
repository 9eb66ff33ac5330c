"""Checking that a model in lower precision still finds what the float one does. Needs no PyTorch."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, compute_iou
from poise.core.matching import compute_pairwise_oks
from poise.core.poses import Poses
from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE
from poise.inference.one_stage import OneStageEstimator
from poise.inference.top_down import TopDownEstimator
from poise.media.image_buffer import ImageBuffer, RgbBuffer
from poise.runtime.engine import open_engine

_MIN_AGREEMENT = 0.8


def estimate_each(model: Path, images: Iterable[Path | ImageBuffer], boxes: Sequence[Floats]) -> list[Poses]:
    """Return each image's poses from the file `model`. A top-down model gets each image's `boxes`."""
    engine = open_engine(model)
    buffers = (RgbBuffer(image) if isinstance(image, Path) else image for image in images)
    if engine.info.task == "top-down":
        return list(map(TopDownEstimator(engine, feet=True), buffers, boxes, strict=True))
    return [OneStageEstimator(engine)(image, EVAL_MIN_SCORE) for image in buffers]


def check_agreement(reference: list[Poses], candidate: list[Poses], precision: str) -> float:
    """Return how well `candidate` matches `reference` in pose, or box, and in score, weighted by score."""
    matches = []
    for a, b in zip(reference, candidate, strict=True):
        similarities = (
            compute_pairwise_oks(a, b) if a.keypoint_scores.any() else compute_iou(a.boxes, b.boxes)
        )
        score_ratios = np.minimum(
            1, 1.25 * b.scores / (a.scores[:, None] + 1e-6)
        )  # found, but below any threshold?
        matches.append((similarities * score_ratios).max(1, initial=0))
    weights = np.concatenate([poses.scores for poses in reference]) ** 4
    if not weights.any():
        raise PoiseError(f"the float model finds no one in the images, so {precision} cannot be checked")
    agreement = float(np.average(np.concatenate(matches), weights=weights))
    if not agreement >= _MIN_AGREEMENT:
        raise PoiseError(
            f"{precision} strays too far from float (agreement {agreement:.2f}); nothing was written"
        )
    return agreement
