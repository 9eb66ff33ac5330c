"""Constant bone lengths for a track of J points: `BODY`'s 17 joints, or those and then the 6 foot points."""

import numpy as np
from numpy.typing import NDArray

from poise.core.body import BODY, JOINT_INDICES, PARENTS, compute_norms, estimate_statures, normalize_vectors
from poise.core.geometry import Floats

FOOT_PARENTS = [JOINT_INDICES["left_ankle"]] * 3 + [JOINT_INDICES["right_ankle"]] * 3
_PARENTS = np.array([*PARENTS, *FOOT_PARENTS])
_BONE_PAIRS = np.array([*BODY.flip, 20, 21, 22, 17, 18, 19])[1:] - 1
_TO_POINTS = np.vstack([np.zeros(22), np.linalg.inv((np.eye(23) - np.eye(23)[_PARENTS])[1:, 1:])])
_EVIDENCE_S = 2.0  # a bone's length is final after it was visible for this long
_HIDDEN_WEIGHT = 0.01


class BoneLengths:
    """One track's weighted mean bone lengths, equal on both sides, and scaled to `stature` if it is given."""

    def __init__(self, point_count: int, stature: float | None) -> None:
        self._sums, self._weights = np.zeros((2, point_count - 1))
        self._parents, self._pairs = _PARENTS[1:point_count], _BONE_PAIRS[: point_count - 1]
        self._stature, self._to_points = stature, _TO_POINTS[:point_count, : point_count - 1]
        self.time = -np.inf  # of the last sample

    def add_samples(self, times: Floats, points: Floats, visible: NDArray[np.bool_]) -> None:
        """Add those of the (T, J, 3) `points` that are later than `time`. `visible` is (T, 17)."""
        is_new = times > self.time
        times, points, visible = times[is_new], points[is_new], visible[is_new]
        visible = np.hstack([visible, visible[:, FOOT_PARENTS]])[:, : points.shape[1]]
        weights = np.where(visible[:, 1:] & visible[:, self._parents], 1, _HIDDEN_WEIGHT)
        weights *= np.diff(times, prepend=self.time).clip(1e-3, 0.1)[:, None] * (self._weights < _EVIDENCE_S)
        sums = (weights * compute_norms(points[:, 1:] - points[:, self._parents])).sum(0)
        self._sums += (sums + sums[self._pairs]) / 2
        self._weights += (weights + weights[:, self._pairs]).sum(0) / 2
        self.time = float(times.max(initial=self.time))

    def resize_bones(self, points: Floats) -> Floats:
        """Return (T, J, 3) `points` with these lengths. The pelvis and the bones' directions are kept."""
        lengths = self._sums / self._weights
        if self._stature:
            lengths *= self._stature / estimate_statures(lengths[:16])
        bones = normalize_vectors(points[:, 1:] - points[:, self._parents]) * lengths[:, None]
        return points[:, :1] + self._to_points @ bones
