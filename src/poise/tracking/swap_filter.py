"""Temporal filtering of left-right swaps, which a model makes when it cannot tell front from back."""

from dataclasses import replace

import numpy as np

from poise.core.geometry import Floats, compute_box_sizes
from poise.core.poses import Poses
from poise.core.skeleton import Skeleton

_MAX_CROSSING_SPEED = 6.0  # body sizes a second at which left and right keypoints can really pass each other
_MAX_STEP_S = 0.07  # in more time, a spinning body can really face the other way
_MIN_JUMP = 0.12  # in body sizes; anything less may be noise
_MAX_JUMP_RATIO = 0.5  # a swap must leave at most this fraction of the squared jump
_TWIST_COSINE = (
    -0.8
)  # the cosine between the lines of shoulders and hips below which one is the wrong way round
_MIN_WIDTH_PRODUCT = 0.004  # the product of their lengths below which that cosine means nothing
_INITIAL_CONFIDENCE_S, _MAX_CONFIDENCE_S = 0.15, 0.6


class LeftRightSwapFilter:
    """Undoes swaps that are too sudden to be motion, separately in the legs and the upper body.

    A labeling's confidence rises while the model agrees and falls while it does not, so a lasting swap
    is accepted. If shoulders and hips face opposite ways, the less confident half is flipped.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._flip_pairs = skeleton.flip_pairs
        self._part = np.isin(range(len(skeleton)), skeleton.find("hip", "knee", "ankle", "heel", "toe")) * 1
        paired = self._flip_pairs != np.arange(len(skeleton))
        self._members = np.eye(2, dtype=np.float32)[self._part] * paired[:, None]  # (K, 2)
        self._girdles = skeleton.find("left_shoulder")[:1] + skeleton.find("left_hip")[:1]
        self._ids = np.zeros(0, np.int64)
        self._offsets: Floats = np.zeros(0)  # (N, K, 2) to each keypoint from its flip pair, in body sizes
        self._confidences: Floats = np.zeros(0)  # (N, 2) seconds, for the upper body and the legs
        self._time = 0.0

    def __call__(self, poses: Poses, time: float) -> Poses:
        """Return tracked `poses`, with flip pairs exchanged where that continues the track."""
        assert poses.ids is not None
        offsets = poses.keypoints - poses.keypoints[:, self._flip_pairs]
        offsets /= compute_box_sizes(poses.boxes).max(1)[:, None, None] + 1
        confidences = np.full((len(poses), 2), _INITIAL_CONFIDENCE_S)
        rows, previous_rows = np.nonzero(poses.ids[:, None] == self._ids)
        ids, is_flipped = poses.ids, np.zeros(confidences.shape, bool)
        if len(rows) and time - self._time <= _MAX_STEP_S:
            elapsed, current, previous = time - self._time, offsets[rows], self._offsets[previous_rows]
            weights = poses.keypoint_scores[rows]
            weights = weights * weights[:, self._flip_pairs]
            jump, jump_if_swapped = (
                (weights * np.square(change).sum(2)) @ self._members
                for change in (current - previous, current + previous)
            )
            max_jump = max(_MAX_CROSSING_SPEED * elapsed, _MIN_JUMP) ** 2 * (weights @ self._members)
            swapped = (jump > max_jump) & (jump_if_swapped < _MAX_JUMP_RATIO * jump)
            remaining = np.minimum(
                self._confidences[previous_rows] + np.where(swapped, -elapsed, elapsed), _MAX_CONFIDENCE_S
            )
            # Where the two sides meet, the track may come out either way round.
            is_consistent = (remaining > 0) & (swapped | (jump < _MAX_JUMP_RATIO * jump_if_swapped))
            is_flipped[rows], confidences[rows] = (
                swapped & is_consistent,
                np.where(is_consistent, remaining, _INITIAL_CONFIDENCE_S),
            )
        if len(self._girdles) == 2:
            girdles = offsets[:, self._girdles] * np.where(is_flipped, -1, 1)[..., None]
            widths = np.linalg.norm(girdles, axis=2).prod(1)
            twisted = np.flatnonzero(
                (widths > _MIN_WIDTH_PRODUCT) & (girdles.prod(1).sum(1) < _TWIST_COSINE * widths)
            )
            weaker = twisted, (confidences[twisted, 1] <= confidences[twisted, 0]) * 1
            is_flipped[weaker], confidences[weaker] = ~is_flipped[weaker], _INITIAL_CONFIDENCE_S
        if is_flipped.any():
            exchanged = is_flipped[:, self._part]
            offsets[exchanged] *= -1
            order = (
                np.arange(len(poses))[:, None],
                np.where(exchanged, self._flip_pairs, range(len(self._flip_pairs))),
            )
            poses = replace(
                poses, keypoints=poses.keypoints[order], keypoint_scores=poses.keypoint_scores[order]
            )
        self._ids, self._offsets, self._confidences, self._time = ids, offsets, confidences, time
        return poses
