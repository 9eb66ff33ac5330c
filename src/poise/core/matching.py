"""Pose similarity and non-maximum suppression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import (
    BODY_AREA_FRACTION,
    Floats,
    compute_box_areas,
    compute_intersections,
    compute_iou,
    compute_oks_exponents,
)
from poise.core.poses import Poses

NMS_OKS_THRESHOLD = 0.5
NMS_IOU_THRESHOLD = 0.85


def compute_pairwise_oks(a: Poses, b: Poses) -> Floats:
    """Return (N, M) OKS, weighted by both poses' keypoint scores; 0 where the boxes do not intersect."""
    rows, columns = np.nonzero(compute_intersections(a.boxes, b.boxes))
    areas = BODY_AREA_FRACTION * (compute_box_areas(a.boxes)[rows] + compute_box_areas(b.boxes)[columns]) / 2
    sigmas = a.skeleton.sigma_array
    similarities = np.exp(-compute_oks_exponents(a.keypoints[rows], b.keypoints[columns], areas, sigmas))
    weights = np.minimum(a.keypoint_scores[rows], b.keypoint_scores[columns])
    similarity = np.zeros((len(a), len(b)), np.float32)
    similarity[rows, columns] = (similarities * weights).sum(1) / (weights.sum(1) + 1e-6)
    return similarity


def apply_nms(is_duplicate: NDArray[np.bool_], priorities: Floats) -> NDArray[np.intp]:
    """Return the indices, by descending priority, that greedy NMS keeps given (N, N) `is_duplicate`."""
    order = np.argsort(-priorities, kind="stable")
    suppresses = np.triu(is_duplicate[order][:, order], 1)
    kept: Any = np.ones(len(order), bool)
    while ((survivors := ~suppresses[kept].any(0)) != kept).any():
        kept = survivors
    return order[kept]


def apply_oks_nms(poses: Poses, priorities: Floats) -> NDArray[np.intp]:
    """Return the indices, by descending priority, that leave one pose for each person."""
    if len(poses) < 2:
        return np.arange(len(poses))
    is_duplicate = (compute_pairwise_oks(poses, poses) > NMS_OKS_THRESHOLD) | (
        compute_iou(poses.boxes, poses.boxes) > NMS_IOU_THRESHOLD
    )
    return apply_nms(is_duplicate, priorities)


def compute_displacements(before: Poses, after: Poses) -> Floats:
    """Return (N, 2) each person's mean displacement, weighted by both poses' keypoint scores."""
    weights = np.minimum(before.keypoint_scores, after.keypoint_scores)[:, None] ** 2
    return (weights @ (after.keypoints - before.keypoints))[:, 0] / (weights.sum(2) + 1e-6)
