"""Where AP is lost: the score when one kind of error is corrected from the ground truth.

The kinds of keypoint error follow Ronchi and Perona, 2017.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

import poise
from benchmarks.harness import parse_dataset_arguments, print_table
from poise.core.geometry import Floats, compute_iou, compute_oks_exponents
from poise.core.poses import Poses
from poise.datasets.coco import read_coco
from poise.datasets.keypoint_dataset import ImageAnnotation
from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE, compute_coco_metrics
from poise.formats.coco_results import to_coco_results
from poise.inference.assignment import solve_assignment

NEAR, GOOD = 0.5, 0.85  # keypoint similarities


def compute_similarities(
    poses: Poses, annotation: ImageAnnotation, order: list[int] | slice = slice(None)
) -> Floats:
    """(N, M, K) of each pose's keypoints to each person's, taken in `order`; 0 where there is no label."""
    points = poses.keypoints[:, None], annotation.keypoints[:, order]
    exponents = compute_oks_exponents(*points, annotation.areas, np.array(poses.skeleton.sigmas))
    return np.exp(-exponents) * (annotation.visibility[:, order] > 0)


def correct_errors(poses: Poses, annotation: ImageAnnotation) -> tuple[dict[str, Poses], np.ndarray]:
    """Return `poses` with each kind of error corrected, and which matched people have swapped limbs."""
    direct, flipped = (
        compute_similarities(poses, annotation),
        compute_similarities(poses, annotation, list(poses.skeleton.flip)),
    )
    oks = direct.sum(2) / np.maximum((annotation.visibility > 0).sum(1), 1)
    affinity = (oks + compute_iou(poses.boxes, annotation.boxes)) / 2 * annotation.has_keypoints
    indices, people = solve_assignment(1 - affinity, 0.75)
    own = direct[indices, people]
    far = (own < NEAR) & (annotation.visibility[people] > 0)
    swapped = far & (flipped[indices, people] >= NEAR)
    on_other_person = far & ~swapped & (np.maximum(direct, flipped)[indices].max(1, initial=0) >= NEAR)

    def correct_keypoints(wrong: np.ndarray) -> Poses:
        keypoints = poses.keypoints.copy()
        keypoints[indices] = np.where(wrong[..., None], annotation.keypoints[people], keypoints[indices])
        return replace(poses, keypoints=keypoints)

    ranks = np.zeros_like(poses.scores)
    ranks[indices] = oks[indices, people]
    return {
        "keypoint jitter": correct_keypoints((own >= NEAR) & (own < GOOD)),
        "left-right swaps": correct_keypoints(swapped),
        "keypoints on another person": correct_keypoints(on_other_person),
        "other misses": correct_keypoints(far & ~swapped & ~on_other_person),
        "ranking and false positives": replace(poses, scores=ranks),
    }, swapped[:, 5:].sum(1) >= 2  # two keypoints or more


def main() -> None:
    options = parse_dataset_arguments(__doc__)
    data, model = read_coco(options.data / options.dataset), poise.load(options.model)
    results, swapped_people = defaultdict(list), []
    for annotation in data.images:
        poses = model(annotation.path, EVAL_MIN_SCORE)
        boxed = model(annotation.path, boxes=annotation.boxes[annotation.has_keypoints])
        corrected, is_swapped = correct_errors(poses, annotation)
        swapped_people += is_swapped.tolist()
        variants = {"nothing": poses, "the detector's boxes": boxed} | corrected
        for name, variant in variants.items():
            results[name] += to_coco_results(annotation.id, variant, data.category)
    print(
        f"left and right are swapped for {100 * np.mean(swapped_people):.1f}% of {len(swapped_people)} people"
    )
    scores = {name: compute_coco_metrics(data, indices)["AP"] for name, indices in results.items()}
    print_table(
        ["corrected", "AP", "gain"], ([name, ap, ap - scores["nothing"]] for name, ap in scores.items())
    )
