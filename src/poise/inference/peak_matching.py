"""FSEM-Pose's last step: regressed keypoints are matched one-to-one with heatmap peaks."""

import numpy as np

from poise.core.geometry import Floats, compute_box_areas
from poise.inference.assignment import solve_assignment

_MIN_PEAK_SCORE = 0.25
_MAX_RADIUS = 0.12  # of the root of a box's area: the farthest that a keypoint moves


def move_to_peaks(
    keypoints: Floats, boxes: Floats, scores: Floats, peaks: Floats, peak_scores: Floats
) -> Floats:
    """Return (N, K, 2) `keypoints` moved to their matches among (K, P, 2) `peaks`.

    A match's score rises with proximity, the peak's score and the person's, so that a weak duplicate
    does not take a real person's peak.
    """
    moved, squared_radii = keypoints.copy(), _MAX_RADIUS**2 * np.maximum(compute_box_areas(boxes), 1)[:, None]
    for index, is_strong in enumerate(peak_scores >= _MIN_PEAK_SCORE if len(keypoints) else ()):
        positions = peaks[index, is_strong]
        proximity = 1 - np.square(keypoints[:, index, None] - positions).sum(2) / squared_radii
        people, peak_indices = solve_assignment(
            -proximity * scores[:, None] * peak_scores[index, is_strong], 0
        )
        moved[people, index] = positions[peak_indices]
    return moved
