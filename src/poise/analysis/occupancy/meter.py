"""A room's loads, averaged over consecutive time windows, in constant memory."""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poise.analysis.occupancy.activity import Activity, ActivityEstimate
from poise.analysis.occupancy.loads import TOTAL_COUNT, Load, build_load, compute_totals, merge_loads
from poise.analysis.occupancy.presence import TIME_EPSILON_S, PresenceInterval, PresenceTimeline, get_second
from poise.analysis.occupancy.room import Room
from poise.core.errors import PoiseError
from poise.core.frame import Frame

DEFAULT_WINDOW_S = 10.0
WINDOW_RANGE_S = (0.1, 86_400)
_MAX_GAP_WINDOWS = 1_000_000
_MIN_OCCUPIED_S = 1.0  # of continuous presence, so that one false detection does not start the hold time


@dataclass(frozen=True)
class PersonObservation:
    """One person's activity in one second."""

    time: float
    id: int
    zones: tuple[str, ...]
    activity: Activity
    speed: float | None
    met: float


@dataclass(frozen=True)
class Window:
    """A time span. Its loads are unknown unless more than half of it was observed."""

    time: float  # its start
    duration: float
    observed_s: float
    loads: tuple[Load, ...]  # the whole room's, then each zone's
    people: tuple[PersonObservation, ...]


def check_window(window: float) -> float:
    """Return `window` if it is a valid length in seconds."""
    if not WINDOW_RANGE_S[0] <= window <= WINDOW_RANGE_S[1]:
        raise PoiseError(
            f"window must be from {WINDOW_RANGE_S[0]} to {WINDOW_RANGE_S[1]} seconds, got {window:g}"
        )
    return float(window)


class OccupancyMeter:
    """Takes one source's lifted frames in order, and returns each window about two seconds after its end.

    Windows end at multiples of `window` seconds. The first starts at `start_time`, or at the first frame.
    """

    def __init__(self, room: Room, window: float = DEFAULT_WINDOW_S, start_time: float | None = None) -> None:
        self._room, self._window_s = room, check_window(window)
        self._timeline = PresenceTimeline(room, start_time)
        self._start: float | None = None  # of the open window
        self._end = self._observed_s = 0.0
        self._integrals = np.zeros((len(room.regions), TOTAL_COUNT))
        self._presence_s = np.zeros(len(room.regions))
        self._last_occupied = np.full(len(room.regions), -np.inf)
        self._people: list[PersonObservation] = []
        self._listed_second, self._listed_ids = 0, set[int]()

    def add_frame(self, frame: Frame) -> list[Window]:
        """Add the next frame."""
        previous_time = max(self._timeline.last_frame_time, -math.inf if self._start is None else self._end)
        if _MAX_GAP_WINDOWS < (frame.time - previous_time) / self._window_s < math.inf:
            raise PoiseError(
                f"time jumps from {previous_time:g} s to {frame.time:g} s: "
                f"over {_MAX_GAP_WINDOWS:,} empty windows"
            )
        return self._integrate(self._timeline.add_frame(frame))

    def advance_to(self, time: float) -> list[Window]:
        """Report that a live source has sent no frame up to `time`."""
        return self._integrate(self._timeline.advance_to(time))

    def finish(self, end_time: float | None = None) -> list[Window]:
        """Return the remaining windows, up to `end_time` if it is known. The last may be a partial one."""
        windows = self._integrate(self._timeline.finish(end_time))
        if self._start is None or self._end - self._start < TIME_EPSILON_S:
            return windows
        # The last frame's duration is an estimate, so it does not open a window by itself.
        is_spillover = end_time is None and self._timeline.last_frame_time < self._start - TIME_EPSILON_S
        return windows if is_spillover else [*windows, self._close_window()]

    def _integrate(self, intervals: list[PresenceInterval]) -> list[Window]:
        windows = []
        for interval in intervals:
            if self._start is None:
                self._start = self._end = interval.start
            totals = compute_totals(self._room, interval.zones_by_id or {}, interval.estimates)
            self._list_people(interval)
            while self._end < interval.end:
                boundary = (math.floor((self._start + TIME_EPSILON_S) / self._window_s) + 1) * self._window_s
                end = boundary if interval.end >= boundary - TIME_EPSILON_S else interval.end
                duration, self._end = end - self._end, end
                self._integrals += duration * totals
                self._observed_s += duration * (interval.zones_by_id is not None)
                self._presence_s = (self._presence_s + duration) * (totals[:, 0] > 0)
                self._last_occupied[self._presence_s >= _MIN_OCCUPIED_S - TIME_EPSILON_S] = end
                if end == boundary:
                    windows.append(self._close_window())
        return windows

    def _list_people(self, interval: PresenceInterval) -> None:
        if (second := get_second(interval.start)) != self._listed_second:
            self._listed_second, self._listed_ids = second, set()
        for track_id, zone_indices in sorted((interval.zones_by_id or {}).items()):
            if track_id not in self._listed_ids:
                self._listed_ids.add(track_id)
                estimate = interval.estimates.get(track_id, ActivityEstimate())
                zones = tuple(self._room.zones[index].name for index in zone_indices)
                met = estimate.met or self._room.default_met
                self._people.append(
                    PersonObservation(second, track_id, zones, estimate.activity, estimate.speed, met)
                )

    def _close_window(self) -> Window:
        assert self._start is not None
        room, duration = self._room, self._end - self._start
        is_known = self._observed_s > duration / 2
        means = self._integrals / (self._observed_s if is_known else math.nan)
        is_held = (self._last_occupied > self._start) | (self._last_occupied >= self._end - room.hold_time)
        is_occupied = is_held | (means[:, -len(Activity) :].sum(1) >= 0.5)
        loads = tuple(
            build_load(room, region, totals, True if occupied else False if is_known else None)
            for region, totals, occupied in zip(room.regions, means, is_occupied, strict=True)
        )
        window = Window(self._start, duration, self._observed_s, loads, tuple(self._people))
        self._integrals[:], self._observed_s, self._people, self._start = 0, 0.0, [], self._end
        return window


def merge_windows(room: Room, windows: Sequence[Window]) -> Window:
    """Combine the simultaneous windows of a room's cameras. Track IDs are interleaved to stay distinct."""
    if len(windows) == 1:
        return windows[0]
    room_load = merge_loads(room, [window.loads[0] for window in windows])
    people = [
        replace(person, id=person.id * len(windows) + index)
        for index, window in enumerate(windows)
        for person in window.people
    ]
    return Window(
        windows[0].time,
        min(window.duration for window in windows),
        min(window.observed_s for window in windows),
        (room_load, *(load for window in windows for load in window.loads[1:])),
        tuple(sorted(people, key=lambda person: (person.time, person.id))),
    )


def occupancy(
    frames: Iterable[Frame], room: Room | None = None, window: float = DEFAULT_WINDOW_S
) -> Generator[Window]:
    """Stream a room's loads.

    Args:
        frames: The frames of `poise.track(source, lift=True)`, or saved results with 3D.
        room: The room's settings. By default an office of unknown floor area.
        window: Seconds that each result averages.

    Yields:
        Each `Window`, whose `loads[0]` is the whole room's.

    Example:
        for window in occupancy(poise.track("room.mp4", lift=True), window=10):
            print(window.time, window.loads[0].people, window.loads[0].sensible_w)
    """
    meter = OccupancyMeter(room or Room(), window)
    for frame in frames:
        yield from meter.add_frame(frame)
    yield from meter.finish()
