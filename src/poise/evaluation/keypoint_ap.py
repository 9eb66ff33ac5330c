"""Keypoint AP of COCO results entries, by pycocotools."""

import io
from bisect import bisect
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import compute_box_sizes
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset

METRICS = ("AP", "AP50", "AP75", "APM", "APL", "AR", "AR50", "AR75", "ARM", "ARL")
CROWD_METRICS = ("AP easy", "AP medium", "AP hard")
_CROWD_INDEX_THRESHOLDS = (0.2, 0.8)  # as in CrowdPose's evaluation code
EVAL_MIN_SCORE = 0.05  # far below the default threshold, since AP rewards a long, well-ranked list


def compute_coco_metrics(dataset: KeypointDataset, results: list[dict[str, Any]]) -> dict[str, float | None]:
    """Score COCO keypoint `results` against the annotations of `dataset`.

    Returns:
        AP and AR in percent by name, or None for a size class without people. A dataset with crowd indices
        also gets CrowdPose's easy, medium and hard AP.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if not any(image.visibility.any() for image in dataset.images):
        raise PoiseError(f"{dataset.path}: no person with labeled keypoints to evaluate on")
    groups: dict[str, list[ImageAnnotation]] = {}
    for image in dataset.images:
        if image.crowd_index is not None:
            groups.setdefault(CROWD_METRICS[bisect(_CROWD_INDEX_THRESHOLDS, image.crowd_index)], []).append(
                image
            )
    if not results:
        return dict.fromkeys(METRICS + CROWD_METRICS * bool(groups), 0.0)
    ground_truth = COCO()
    annotations = [
        person for image in dataset.images for person in _to_coco_annotations(image, dataset.category)
    ]
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image.id} for image in dataset.images],
        "categories": [{"id": dataset.category}],
        "annotations": [person | {"id": index} for index, person in enumerate(annotations, 1)],
    }
    with redirect_stdout(io.StringIO()):
        ground_truth.createIndex()
        evaluator = COCOeval(
            ground_truth, ground_truth.loadRes([dict(result) for result in results]), "keypoints"
        )
        evaluator.params.kpt_oks_sigmas = np.array(dataset.skeleton.sigmas)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        scores = dict(zip(METRICS, evaluator.stats, strict=True)) | dict.fromkeys(
            CROWD_METRICS * bool(groups), -1
        )
        for name, images in groups.items():
            evaluator.params.imgIds = [image.id for image in images]
            evaluator.evaluate()
            evaluator.accumulate()
            scores[name] = evaluator.eval["precision"][:, :, 0, 0].mean()
    return {name: None if value < 0 else 100 * float(value) for name, value in scores.items()}


def _to_coco_annotations(image: ImageAnnotation, category: int) -> Iterable[dict[str, Any]]:
    annotations = zip(image.boxes, image.keypoints, image.visibility, image.areas, image.crowds, strict=True)
    for row, (box, points, visibility, area, crowd) in enumerate(annotations):
        yield {
            "image_id": image.id,
            "category_id": category,
            "bbox": [*box[:2].tolist(), *compute_box_sizes(box).tolist()],
            "keypoints": np.column_stack([points, visibility]).ravel().tolist(),
            "num_keypoints": 0 if row in image.unscored else int((visibility > 0).sum()),
            "area": float(area),
            "iscrowd": int(crowd),
        }
