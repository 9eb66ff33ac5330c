"""Replacing extrapolated poses by interpolated ones, where later frames are available."""

from collections import deque
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from poise.core.errors import PoiseError
from poise.core.poses import Poses
from poise.tracking.motion_model import MAX_STRIDE


@dataclass(frozen=True)
class AssociatedFrame:
    """A frame's people with their track IDs, before smoothing."""

    time: float
    is_reset: bool
    poses: Poses
    is_extrapolated: NDArray[np.bool_]  # (N,)
    has_swapped: NDArray[np.bool_]  # (N,) left and right, at the last network pass


def interpolate_frames(frames: Iterable[AssociatedFrame]) -> Generator[AssociatedFrame]:
    """Yield `frames`, modified in place, a few frames late. A PoiseError is raised after the last one."""
    queue: deque[AssociatedFrame] = deque()
    previous: AssociatedFrame | None = None

    def pop_frame() -> AssociatedFrame:
        nonlocal previous
        frame = queue.popleft()
        if previous and frame.is_extrapolated.any():
            _interpolate_poses(previous, frame, takewhile(lambda later: not later.is_reset, queue))
        previous = frame
        return frame

    try:
        for frame in frames:
            queue.append(frame)
            while queue and (not queue[0].is_extrapolated.any() or len(queue) > MAX_STRIDE):
                yield pop_frame()
    except PoiseError:
        while queue:
            yield pop_frame()
        raise
    while queue:
        yield pop_frame()


def _interpolate_poses(
    previous: AssociatedFrame, frame: AssociatedFrame, later_frames: Iterable[AssociatedFrame]
) -> None:
    """Move each extrapolated person onto the line from `previous` to their next network pass."""
    poses, start = frame.poses, previous.poses
    assert poses.ids is not None
    rows, start_rows = np.nonzero((poses.ids[:, None] == start.ids) & frame.is_extrapolated[:, None])
    is_pending = np.ones(len(rows), bool)
    for later in later_frames:
        if later.is_extrapolated.all():
            continue
        end = later.poses
        matches = (poses.ids[rows, None] == end.ids) & is_pending[:, None] & ~later.is_extrapolated
        indices, end_rows = np.nonzero(matches)
        is_pending[indices] = False
        # Interpolating across a swap would collapse the limbs onto the midline.
        is_continuous = ~later.has_swapped[end_rows]
        indices, end_rows = indices[is_continuous], end_rows[is_continuous]
        fraction = (frame.time - previous.time) / max(later.time - previous.time, 1e-9)
        for name in ("keypoints", "keypoint_scores", "boxes"):
            first = getattr(start, name)[start_rows[indices]]
            getattr(poses, name)[rows[indices]] = first + fraction * (getattr(end, name)[end_rows] - first)
        if not is_pending.any():
            return
