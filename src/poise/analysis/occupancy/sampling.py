"""The low-cost mode: selecting the frames of a fixed camera that need pose estimation or detection."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from poise.analysis.occupancy.activity import SAMPLE_INTERVAL_S
from poise.core.geometry import Floats, Size, compute_box_sizes, compute_iou
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_buffer import ImageBuffer
from poise.media.region import extract_region
from poise.media.signal_monitor import compute_block_means, make_thumbnail
from poise.media.source_options import DEFAULT_SOURCE_OPTIONS, SourceOptions
from poise.tracking.detection_scheduler import DetectionScheduler, ScheduledFrame

_STATIC_INTERVAL_S = 1.0  # below the tracker's maximum track age, so that IDs persist
_CROSSING_INTERVAL_S = 0.07  # at five frames a second, people who cross exchange track IDs
_CROSSING_HOLD_S = 1.0  # an occluded person has no box
_MAX_DETECTION_INTERVAL_S = 2.0
_MAX_PROPAGATION_S = 0.5  # after a longer step, a traveling person is outside their predicted crop
_TIME_TOLERANCE_S = 0.01
_MIN_BLOCK_DIFFERENCE = 12.0  # gray levels, in one of the image's 40x24 blocks
_MIN_BOX_SCORE = 0.4
_BOX_PADDING = (0.3, 0.15)  # horizontal and vertical, as fractions of a box's longer side
# Changed blocks around a person, as fractions of those in their box. Typing changes fewer than the first.
_MIN_MOVING_FRACTION, _MIN_TRAVELING_FRACTION = 0.04, 0.4


class PersonRegions:
    """The blocks of an image of `size` that lie around each of (N, 4) `boxes`."""

    def __init__(self, boxes: Floats, size: Size, blocks: Floats) -> None:
        padding = compute_box_sizes(boxes).max(1, keepdims=True) * _BOX_PADDING
        padded = boxes + np.hstack([-padding, padding])
        block_size = np.divide(size, blocks.shape[::-1])
        centers = (np.moveaxis(np.indices(blocks.shape)[::-1], 0, -1) + 0.5) * block_size
        corners = padded[:, None, None]
        self._masks = np.all((centers >= corners[..., :2]) & (centers <= corners[..., 2:]), -1)
        self._block_counts = (compute_box_sizes(boxes) / block_size).prod(1)
        self.has_neighbor = (compute_iou(padded, boxes) > 0).sum(1) > 1  # (N,)

    def has_change_outside(self, has_changed: NDArray[np.bool_]) -> bool:
        """Return whether any block of the (24, 40) mask lies outside every region."""
        return bool((has_changed & ~self._masks.any(0)).any())

    def compute_changed_fractions(self, has_changed: NDArray[np.bool_]) -> Floats:
        """Return (N,) the changed blocks in each region, divided by the blocks in its box."""
        return np.asarray((self._masks & has_changed).sum((1, 2)) / self._block_counts)


class MotionSampler:
    """A frame filter that keeps five frames a second while there is movement, and otherwise one.

    Attributes:
        end_time: The end of the last frame offered, whether or not it was selected.
        blocks: The (24, 40) mean gray levels of the last selected frame.
        people: The last detections, around which a small change is no movement. A `DetectionGate` sets it.
        crossing_until: The time until which it keeps up to 15 frames a second. A `DetectionGate` sets it.
    """

    def __init__(self, options: SourceOptions = DEFAULT_SOURCE_OPTIONS) -> None:
        self._options = options
        self.end_time: float | None = None
        self.blocks: Floats = np.zeros((1, 1), np.float32)
        self.people = PersonRegions(np.zeros((0, 4)), (1, 1), self.blocks)
        self.crossing_until = self._previous_time = self._checked_at = self._selected_at = -math.inf

    def __call__(self, frame: DecodedFrame) -> bool:
        """Return whether to analyze `frame`."""
        self.end_time = 2 * frame.time - self._previous_time if self._previous_time > -math.inf else None
        self._previous_time, is_crossing = frame.time, frame.time < self.crossing_until
        interval = _CROSSING_INTERVAL_S if is_crossing else SAMPLE_INTERVAL_S
        if frame.time - self._checked_at < interval - _TIME_TOLERANCE_S:
            return False
        self._checked_at = frame.time
        blocks = compute_block_means(make_thumbnail(extract_region(frame.image, self._options)))
        has_changed = _find_changed_blocks(blocks, self.blocks)
        if is_selected := (
            frame.time - self._selected_at >= _STATIC_INTERVAL_S - _TIME_TOLERANCE_S
            or self.people.has_change_outside(has_changed)
            or bool((self.people.compute_changed_fractions(has_changed) >= _MIN_MOVING_FRACTION).any())
        ):
            self._selected_at, self.blocks = frame.time, blocks
        return is_selected


class DetectionGate:
    """Stands in for a top-down model's `scheduler`, and skips detection while only known people move.

    It takes each frame just after `sampler` has selected it.
    """

    batch = 1
    low_latency = False  # ignored: one thread for each image takes the least CPU time

    def __init__(self, scheduler: DetectionScheduler, sampler: MotionSampler) -> None:
        self._scheduler, self._sampler, scheduler.low_latency = scheduler, sampler, False
        self._time = self._detection_time = -math.inf
        self._size: Size | None = None
        self._blocks: Floats = np.full((1, 1), np.inf, np.float32)  # at the last detection

    def __call__(self, images: Sequence[ImageBuffer], times: Sequence[float]) -> list[ScheduledFrame]:
        """Schedule one frame, as `DetectionScheduler` does."""
        (image,), (time,), sampler = images, times, self._sampler
        has_changed = _find_changed_blocks(sampler.blocks, self._blocks)
        is_resized, is_unexplained = image.size != self._size, sampler.people.has_change_outside(has_changed)
        may_reset = is_resized or (is_unexplained and time - self._time > _MAX_PROPAGATION_S)
        is_overdue = time - self._detection_time >= _MAX_DETECTION_INTERVAL_S - _TIME_TOLERANCE_S
        self._time, self._size = time, image.size
        if not (is_resized or is_unexplained or is_overdue or time < sampler.crossing_until):
            return [ScheduledFrame(image, time, False, None)]
        (frame,) = self._scheduler(images, times)
        if (detections := frame.detections) is not None:
            self._detection_time, self._blocks = time, sampler.blocks
            boxes = detections.boxes[detections.scores >= _MIN_BOX_SCORE]
            people = sampler.people = PersonRegions(boxes, image.size, sampler.blocks)
            is_traveling = people.compute_changed_fractions(has_changed) >= _MIN_TRAVELING_FRACTION
            if (is_traveling & people.has_neighbor).any():
                sampler.crossing_until = time + _CROSSING_HOLD_S
        return [replace(frame, is_reset=frame.is_reset and may_reset)]


def _find_changed_blocks(blocks: Floats, earlier_blocks: Floats) -> NDArray[np.bool_]:
    return np.abs(blocks - earlier_blocks) >= _MIN_BLOCK_DIFFERENCE
