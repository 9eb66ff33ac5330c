"""Test-time augmentation: several crops of each person, merged into one pose."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import (
    BODY_AREA_FRACTION,
    Floats,
    compute_box_areas,
    compute_box_centers,
    compute_oks_exponents,
)
from poise.core.poses import Poses

_ZOOMS = np.array([1, 0.87, 1.15], np.float32)
_FLIPPED = np.array([False, True, True])


def augment_boxes(boxes: Floats, angles: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return the boxes, angles and flip flags of V crops for each of N boxes, in (V, N) order."""
    centers = np.tile(compute_box_centers(boxes), 2)
    zoomed = centers + (boxes - centers) * _ZOOMS[:, None, None]
    return zoomed.reshape(-1, 4), np.tile(angles, len(_ZOOMS)), _FLIPPED.repeat(len(boxes))


def merge_augmentations(augmented: Poses) -> Poses:
    """Return N poses from the V * N of `augment_boxes`, with the first crop's boxes.

    Each keypoint is averaged around its mode, since a plain mean could fall between two limbs.
    """
    first = augmented[: len(augmented) // len(_ZOOMS)]
    points, confidences, scores = (
        values.reshape(len(_ZOOMS), len(first), *values.shape[1:])
        for values in (augmented.keypoints, augmented.keypoint_scores, augmented.scores)
    )
    areas, sigmas = (
        BODY_AREA_FRACTION * compute_box_areas(first.boxes),
        augmented.skeleton.sigma_array,
    )
    similarities = np.exp(-compute_oks_exponents(points[:, None], points, areas, sigmas))  # (V, V, N, K)
    best = (similarities * confidences).sum(1).argmax(0)
    weights = (confidences + 1e-6) * np.sqrt(np.take_along_axis(similarities, best[None, None], 0)[0])
    keypoints = (points * weights[..., None]).sum(0) / weights.sum(0)[..., None]
    return replace(first, keypoints=keypoints, keypoint_scores=confidences.mean(0), scores=scores.mean(0))
