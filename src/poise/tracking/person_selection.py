"""Offline linking of one person's tracklets, and selection of a person by ID, position or prominence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Size, compute_box_centers, compute_box_sizes

_MAX_OVERLAP_S, _MAX_GAP_S = 0.5, 2.5  # between a tracklet and its continuation
# The gate on the distance between their boxes, in box sizes, widens with the gap.
_MIN_GATE, _GATE_PER_SECOND, _MAX_GATE = 0.45, 1.5, 1.25
_MAX_SIZE_RATIO = 2.0


@dataclass(frozen=True, eq=False)
class Tracklet:
    """The T frames of one track ID."""

    track_id: int
    times: Floats  # (T,)
    boxes: Floats  # (T, 4)


@dataclass(frozen=True)
class PersonSelector:
    """Selects a person by `ids` or by `point`; with neither, the most prominent person."""

    ids: tuple[int, ...] = ()
    point: tuple[float, ...] = ()  # x and y in pixels, and optionally the time in seconds

    @classmethod
    def parse(cls, ids: int | str | Sequence[int] | None, point: str | Sequence[float] | None) -> Self:
        """Validate a user's arguments. A string holds comma-separated numbers."""
        id_values, point_values = _parse_numbers(ids), _parse_numbers(point)
        if id_values is None or not all(value.is_integer() for value in id_values):
            raise PoiseError(f"a person is a track ID or several, such as 3 or 3,7; got {ids!r}")
        if point_values is None or len(point_values) not in (0, 2, 3):
            raise PoiseError(f"a person's position is X,Y in pixels, or X,Y,SECONDS; got {point!r}")
        if id_values and point_values:
            raise PoiseError(f"select a person by ID or by position, not both; got {ids!r} and {point!r}")
        return cls(tuple(dict.fromkeys(map(int, id_values))), point_values)

    @property
    def is_default(self) -> bool:
        return not (self.ids or self.point)


def link_tracklets(tracklets: Sequence[Tracklet], image_size: Size) -> list[list[Tracklet]]:
    """Group `tracklets`, which are sorted by start time, by person; the most prominent person is first."""
    people: list[list[Tracklet]] = []
    active: list[list[Tracklet]] = []
    for tracklet in tracklets:
        active = [person for person in active if person[-1].times[-1] >= tracklet.times[0] - _MAX_GAP_S]
        costs = [_compute_link_cost(person[-1], tracklet, image_size[0]) for person in active]
        if min(costs, default=math.inf) < math.inf:
            active[costs.index(min(costs))].append(tracklet)
        else:
            people.append([tracklet])
            active.append(people[-1])
    return sorted(people, key=lambda person: -sum(_compute_prominence(t, image_size[0]) for t in person))


def select_person(people: Sequence[Sequence[Tracklet]], selector: PersonSelector) -> Sequence[Tracklet]:
    """Return the selected tracklets by start time. One ID brings its linked tracklets; several are exact."""
    if selector.point:
        counts = [sum(_count_frames_at(t, *selector.point) for t in person) for person in people]
        if not max(counts):
            position = ",".join(f"{value:g}" for value in selector.point)
            raise PoiseError(f"no one's box contains the position {position}")
        return people[counts.index(max(counts))]
    if not selector.ids:
        return people[0]
    by_id = {tracklet.track_id: (tracklet, person) for person in people for tracklet in person}
    if unknown := [track_id for track_id in selector.ids if track_id not in by_id]:
        raise PoiseError(f"no one has the id {unknown[0]}; there are {str(sorted(by_id)[:20])[1:-1]}")
    if len(selector.ids) == 1:
        return by_id[selector.ids[0]][1]
    return sorted((by_id[track_id][0] for track_id in selector.ids), key=lambda tracklet: tracklet.times[0])


def _compute_link_cost(earlier: Tracklet, later: Tracklet, image_width: int) -> float:
    """Return the distance between the two tracklets' ends in box sizes, or infinity if they cannot link."""
    gap = later.times[0] - earlier.times[-1]
    if gap < -_MAX_OVERLAP_S or later.times[-1] <= earlier.times[-1]:
        return math.inf
    boxes = np.array([earlier.boxes[-1], later.boxes[0]])
    sizes, centers = compute_box_sizes(boxes).max(1), compute_box_centers(boxes)
    touches_border = np.minimum(boxes[:, 0], image_width - boxes[:, 2]) < 0.01 * image_width
    is_entering_or_leaving = touches_border & (np.abs(centers[:, 0] / image_width - 0.5) > 0.3)
    if is_entering_or_leaving.any() or sizes.max() >= _MAX_SIZE_RATIO * sizes.min():
        return math.inf
    distance = math.dist(*centers) / float(sizes.max())
    return distance if distance < min(_MIN_GATE + _GATE_PER_SECOND * max(gap, 0), _MAX_GATE) else math.inf


def _compute_prominence(tracklet: Tracklet, image_width: int) -> float:
    """Sum the box's size over the frames, at half weight at the image's sides."""
    offsets = np.abs(compute_box_centers(tracklet.boxes)[:, 0] / image_width - 0.5).clip(max=0.5)
    return float(compute_box_sizes(tracklet.boxes).max(1) @ (1 - offsets))


def _count_frames_at(tracklet: Tracklet, x: float, y: float, time: float | None = None) -> int:
    boxes = tracklet.boxes if time is None else tracklet.boxes[np.abs(tracklet.times - time) <= 0.25]
    return int(((boxes[:, :2] <= (x, y)) & (boxes[:, 2:] >= (x, y))).all(1).sum())


def _parse_numbers(value: float | str | Sequence[float] | None) -> tuple[float, ...] | None:
    """Return the finite numbers in `value`, or None if it holds anything else."""
    if value is None:
        return ()
    try:
        items = value.replace(",", " ").split() if isinstance(value, str) else np.ravel(value).tolist()
        numbers = tuple(map(float, items))
    except TypeError, ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None
