"""Where a person's shoulders have been: evidence of sitting or standing that needs no view of the legs."""

from collections import deque
from statistics import fmean

import numpy as np

from poise.core.geometry import Floats

_MAX_POSITION_COUNT = 16
_MAX_EVIDENCE_COUNT = 30  # classifications, of which there is one a second
_MIN_SPACING_M = 0.15
_DISTANCE_WEIGHT = 0.25  # the distance from the camera is far noisier than the direction
# Perspective and tilt errors mimic a change of height, so only positions this close are compared.
_MAX_SIDEWAYS_M, _MAX_LOG_DISTANCE_RATIO = 0.5, 0.2
_MIN_TRANSITION_M, _MAX_LEVEL_M, _MIN_ARRIVAL_M = 0.25, 0.15, 0.8
# Added to the network's log-odds of sitting. Set by hand: occupants rarely crouch or bend for long.
_SAT_DOWN_LOG_ODDS, _UPRIGHT_LOG_ODDS = 2.0, -1.0


class PositionHistory:
    """One track's last distinct positions, in meters in camera axes.

    Only a new position displaces an old one, so the position from which a person sat down is kept for as
    long as they stay seated.
    """

    def __init__(self) -> None:
        self.last_time = 0.0
        self._positions: deque[Floats] = deque(maxlen=_MAX_POSITION_COUNT)
        self._recent: deque[Floats] = deque(maxlen=3)
        self._evidence_position: Floats = np.zeros(3)
        self._evidence: deque[float] = deque(maxlen=_MAX_EVIDENCE_COUNT)

    def add_position(self, position: Floats, time: float) -> None:
        """Add the (3,) midpoint of the shoulders."""
        self.last_time = time
        self._recent.append(position)
        if _is_distinct(position, np.reshape(self._positions, (-1, 3))):
            self._positions.append(position)

    def average_evidence(self, sitting_log_odds: float) -> float:
        """Add a window's log-odds, and return their mean since the shoulders, and so the posture, moved."""
        if _is_distinct(position := self._recent[-1], self._evidence_position[None]):
            self._evidence_position = position
            self._evidence.clear()
        self._evidence.append(sitting_log_odds)
        return fmean(self._evidence)

    def compute_sitting_log_odds(self, axes: Floats) -> float:
        """Return a positive value after sitting down, a negative one after rising or walking up, or else 0.

        Args:
            axes: (3, 3) maps camera axes to upright ones, by multiplication from the right.
        """
        points = np.array([*self._positions, np.mean(self._recent, 0)]) @ axes
        floor_distances = np.hypot(points[:, 0], points[:, 1]) + 1e-6
        distances = np.hypot(floor_distances, points[:, 2])
        elevations, bearings = np.arctan2(points[:, 2], floor_distances), np.arctan2(*points[:, :2].T)
        sideways = np.abs(bearings - bearings[-1]) * floor_distances[-1]
        is_near = (sideways < _MAX_SIDEWAYS_M) & (
            np.abs(np.log(distances / distances[-1])) < _MAX_LOG_DISTANCE_RATIO
        )
        # A change of height must show both in the image and in 3D, so the one nearer to 0 counts.
        changes = np.stack([(elevations - elevations[-1]) * distances[-1], points[:, 2] - points[-1, 2]])
        heights = np.median([*changes, np.zeros(len(points))], 0)[is_near]
        if heights.max() >= _MIN_TRANSITION_M:
            is_at_rest = np.ptp(np.array(self._recent) @ axes[:, 2]) < _MAX_LEVEL_M
            return _SAT_DOWN_LOG_ODDS * bool(is_at_rest)
        has_risen = is_near[0] and heights[0] <= -_MIN_TRANSITION_M  # a seated person may bend down too
        has_arrived = np.hypot(sideways, changes[0])[~is_near].max(initial=0) >= _MIN_ARRIVAL_M
        return _UPRIGHT_LOG_ODDS * bool(heights.max() < _MAX_LEVEL_M and (has_risen or has_arrived))


def _is_distinct(position: Floats, others: Floats) -> bool:
    """Return whether the (3,) `position` is at least `_MIN_SPACING_M` from each of the (N, 3) `others`."""
    offsets = others - position
    radial_squares = (offsets @ position) ** 2 / (position @ position + 1e-9)
    squares = (offsets**2).sum(1) - (1 - _DISTANCE_WEIGHT**2) * radial_squares
    return bool((squares >= _MIN_SPACING_M**2).all())
