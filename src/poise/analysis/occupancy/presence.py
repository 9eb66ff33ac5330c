"""Who is present when. The result is independent of the reporting window, and is two seconds late."""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median

from poise.analysis.occupancy.activity import FEATURE_SPAN_S, ActivityClassifier, ActivityEstimate
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.zones import ZoneMap
from poise.core.frame import Frame
from poise.tracking.association import MAX_TRACK_AGE_S

# An interval between frames is unobserved if it exceeds both 5 s and three typical intervals of the source.
MAX_FRAME_INTERVAL_S, _MAX_INTERVAL_RATIO = 5.0, 3.0
_MAX_FIRST_INTERVAL_S = 60.0  # before the typical interval is known
# A track counts once it has reached this score or has been observed for this long.
_CONFIRMATION_SCORE, _CONFIRMATION_S = 0.6, 1.5
TIME_EPSILON_S = 1e-4  # timestamps are rounded


@dataclass
class PresenceInterval:
    """A time span with a constant set of people."""

    start: float
    end: float
    zones_by_id: dict[int, tuple[int, ...]] | None  # None if the span was not observed
    estimates: dict[int, ActivityEstimate] = field(default_factory=dict)


@dataclass
class _Track:
    observed_until: float
    observed_s: float = 0.0
    is_confirmed: bool = False


class PresenceTimeline:
    """Turns one source's lifted frames into consecutive intervals. Each frame holds until the next one.

    Intervals are delayed by `MAX_TRACK_AGE_S`, so that a person who reappears under the same track ID can be
    added to those in which they were occluded, and unconfirmed tracks can be removed.
    """

    def __init__(self, room: Room, start_time: float | None = None) -> None:
        self._room = room
        self._zone_map: ZoneMap | None = None
        self._classifier = ActivityClassifier()
        self._classifications: deque[tuple[float, dict[int, ActivityEstimate]]] = deque()
        self._pending: deque[PresenceInterval] = deque()
        self._tracks: dict[int, _Track] = {}
        self._frame_intervals: deque[float] = deque(maxlen=5)
        self._zones_by_id: dict[int, tuple[int, ...]] | None = None  # of the last frame
        self._end = start_time  # of the last interval
        self.last_frame_time = -math.inf

    def add_frame(self, frame: Frame) -> list[PresenceInterval]:
        """Add the next frame, and return the intervals that can no longer change."""
        previous_time, interval = self.last_frame_time, frame.time - self.last_frame_time
        intervals = []
        if frame.gap or interval > self._get_max_frame_interval():
            intervals = self._mark_unobserved(frame.time)
        else:
            self._extend(frame.time)
        if 0 < interval < math.inf and not frame.gap:
            self._frame_intervals.append(interval)
        self._classifier.add_frame(frame)
        self._zone_map = self._zone_map or ZoneMap(self._room, frame.size)
        self._zones_by_id = None if frame.no_signal else self._zone_map.locate_people(frame)
        self._update_tracks(frame)
        self.last_frame_time = frame.time
        if previous_time + TIME_EPSILON_S < get_second(frame.time):
            self._classify()
        return intervals + self._finalize(frame.time - MAX_TRACK_AGE_S)

    def advance_to(self, time: float) -> list[PresenceInterval]:
        """Report that no frame has arrived by `time`. Once one is overdue, the time is unobserved."""
        is_overdue = time - self.last_frame_time > self._get_max_frame_interval()
        return self._mark_unobserved(time) if is_overdue else []

    def finish(self, end_time: float | None = None) -> list[PresenceInterval]:
        """Return the remaining intervals, up to `end_time` or one typical interval after the last frame."""
        if end_time is None:
            end_time = self.last_frame_time + self._get_typical_frame_interval()
        if end_time - self.last_frame_time <= self._get_max_frame_interval():
            self._extend(end_time)
        return self._mark_unobserved(end_time) if math.isfinite(end_time) else []

    def _get_typical_frame_interval(self) -> float:
        return median(self._frame_intervals) if self._frame_intervals else 1 / 30

    def _get_max_frame_interval(self) -> float:
        if not self._frame_intervals:
            return _MAX_FIRST_INTERVAL_S
        return max(MAX_FRAME_INTERVAL_S, _MAX_INTERVAL_RATIO * self._get_typical_frame_interval())

    def _mark_unobserved(self, end: float) -> list[PresenceInterval]:
        if self._zones_by_id is not None:
            self._extend(min(self.last_frame_time + self._get_typical_frame_interval(), end))
            self._classify()
        self._zones_by_id = None
        self._extend(end)
        return self._finalize(math.inf)

    def _extend(self, end: float) -> None:
        """Extend the timeline to `end` with the people of the last frame."""
        start = end if self._end is None else self._end
        self._end = max(start, end)
        if end <= start:
            return
        for track_id in self._zones_by_id or ():
            track = self._tracks[track_id]
            track.observed_until, track.observed_s = end, track.observed_s + end - start
            track.is_confirmed |= track.observed_s >= _CONFIRMATION_S
        last = self._pending[-1] if self._pending else None
        if last and last.zones_by_id == self._zones_by_id and get_second(last.start) == get_second(start):
            last.end = end
        else:
            zones_by_id = None if self._zones_by_id is None else dict(self._zones_by_id)
            self._pending.append(PresenceInterval(start, end, zones_by_id))

    def _update_tracks(self, frame: Frame) -> None:
        assert frame.poses.ids is not None
        for track_id, score in zip(frame.poses.ids.tolist(), frame.poses.scores.tolist(), strict=True):
            if self._zones_by_id is None or track_id not in self._zones_by_id:
                continue
            track = self._tracks.setdefault(track_id, _Track(frame.time))
            track.is_confirmed |= score >= _CONFIRMATION_SCORE
            if 0 < frame.time - track.observed_until <= MAX_TRACK_AGE_S:
                for interval in self._pending:
                    if interval.start >= track.observed_until and interval.zones_by_id is not None:
                        interval.zones_by_id[track_id] = self._zones_by_id[track_id]
            track.observed_until = frame.time

    def _classify(self) -> None:
        """Store the current estimates, and drop the state that no pending interval can use."""
        self._classifications.append((self.last_frame_time, self._classifier.classify_activities()))
        horizon = self._pending[0].start if self._pending else self.last_frame_time
        while self._classifications[0][0] < min(horizon, self.last_frame_time) - FEATURE_SPAN_S:
            self._classifications.popleft()
        self._tracks = {
            track_id: track
            for track_id, track in self._tracks.items()
            if track.observed_until >= horizon - MAX_TRACK_AGE_S
        }

    def _finalize(self, end: float) -> list[PresenceInterval]:
        intervals = []
        while self._pending and self._pending[0].end <= end:
            intervals.append(interval := self._pending.popleft())
            if interval.zones_by_id:
                interval.zones_by_id = {
                    track_id: zones
                    for track_id, zones in interval.zones_by_id.items()
                    if self._tracks[track_id].is_confirmed
                }
                interval.estimates = self._select_estimates(interval.end - TIME_EPSILON_S)
        return intervals

    def _select_estimates(self, time: float) -> dict[int, ActivityEstimate]:
        """Return each track's first estimate from `time` on, or else its last one before."""
        earlier = [estimates for at, estimates in self._classifications if at < time]
        later = [estimates for at, estimates in self._classifications if at >= time]
        return {key: value for estimates in (*earlier, *reversed(later)) for key, value in estimates.items()}


def get_second(time: float) -> int:
    """Return the index of the one-second span that contains `time`."""
    return math.floor(time + TIME_EPSILON_S)
