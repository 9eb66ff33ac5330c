"""Calibration of keypoint scores: which keypoints reach each threshold, and how many are correct."""

import numpy as np

import poise
from benchmarks.harness import parse_dataset_arguments, print_table
from poise.core.geometry import compute_iou, compute_oks_exponents
from poise.core.poses import DRAW_MIN_SCORE
from poise.datasets.coco import read_coco
from poise.inference.assignment import solve_assignment


def main() -> None:
    options = parse_dataset_arguments(__doc__)
    data, model, people = read_coco(options.data / options.dataset), poise.load(options.model), []
    for annotation in data.images:
        poses = model(annotation.path)
        for gt_index, index in zip(
            *solve_assignment(1 - compute_iou(annotation.boxes, poses.boxes), 0.5), strict=True
        ):
            if annotation.has_keypoints[gt_index]:
                points = poses.keypoints[index], annotation.keypoints[gt_index]
                exponents = compute_oks_exponents(
                    *points, annotation.areas[gt_index], np.array(data.skeleton.sigmas)
                )
                people.append(
                    (poses.keypoint_scores[index], np.exp(-exponents), annotation.visibility[gt_index])
                )
    scores, similarities, visibility = map(np.array, zip(*people, strict=True))

    def measure_row(threshold: float) -> list:
        shown = scores >= threshold
        correct = similarities[shown & (visibility > 0)] >= 0.5
        fractions = correct, shown[visibility == 2], visibility[shown] == 0
        return [str(threshold), *(100 * fraction.mean() for fraction in fractions)]

    print(f"{len(people)} people, matched to their labels at a box IoU of 0.5")
    header = ["threshold", "% of shown, labeled points within OKS 0.5", "% of visible keypoints shown"]
    print_table(
        [*header, "% of shown points with no label"],
        map(measure_row, sorted({0.3, 0.4, DRAW_MIN_SCORE, 0.6})),
    )
