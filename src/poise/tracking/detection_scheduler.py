"""Scene cuts and periodic detection. They need no poses, so they can run ahead on another thread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Size
from poise.core.poses import Poses
from poise.inference.model import Model
from poise.media.image_buffer import ImageBuffer

DETECTION_INTERVAL_S = 0.23
_STATIC_DETECTION_INTERVAL_S = 2.0  # while no pixel changes
_SCENE_CHANGE_SIMILARITY = 0.6  # to the previous frame; below it the detector runs at once
_CUT_SIMILARITY = 0.25  # below it the previous frame's poses are discarded
_MAX_FRAME_GAP_S = 0.5  # and likewise after a longer gap
_CHANGE_THRESHOLD = 0.25  # of the frame's standard deviation, in one sample
_MIN_CHANGED_SAMPLES = 3


def _build_grid(columns: int, rows: int) -> Floats:
    return (np.indices((columns, rows)).reshape(2, -1).T + 0.5) / (columns, rows)


_CUT_GRID, _CHANGE_GRID = _build_grid(16, 12), _build_grid(80, 48)


@dataclass(frozen=True)
class ScheduledFrame:
    """A frame that is ready to be tracked."""

    image: ImageBuffer
    time: float
    is_reset: bool  # the first frame, or the first after a cut, a gap or a change of size
    detections: Poses | None  # None if the detector was not due


class DetectionScheduler:
    """Takes a video's frames in order. A one-stage model runs on every frame."""

    def __init__(self, model: Model, min_score: float, skip_static: bool) -> None:
        self._detector, self._min_score = model.detector, min_score
        self._interval_s = DETECTION_INTERVAL_S if model.top_down else 0.0
        self._skip_static = skip_static and model.top_down is not None
        self.batch = (
            model.detector.batch if model.hardware.gpu or not model.top_down else 1
        )  # frames per call
        self.low_latency = True  # False where frames are read ahead, so that throughput counts
        self._time = self._detection_time = -math.inf
        self._size: Size | None = None
        self._cut_samples: Floats = np.zeros(3 * len(_CUT_GRID))
        self._change_samples: Floats = np.zeros(len(_CHANGE_GRID))  # at the last detection

    def __call__(self, images: Sequence[ImageBuffer], times: Sequence[float]) -> list[ScheduledFrame]:
        """Schedule the next frames, and run the detector on those that are due."""
        frames = [
            (image, time, *self._schedule(image, time)) for image, time in zip(images, times, strict=True)
        ]
        due_images = [image for image, _, _, is_due in frames if is_due]
        detections = iter(self._detector.detect_batch(due_images, self._min_score, self.low_latency))
        return [
            ScheduledFrame(image, time, is_reset, next(detections) if is_due else None)
            for image, time, is_reset, is_due in frames
        ]

    def _schedule(self, image: ImageBuffer, time: float) -> tuple[bool, bool]:
        """Return whether the frame resets tracking, and whether the detector is due."""
        if not math.isfinite(time) or time < self._time:
            raise PoiseError(f"time must be finite and must not decrease, got {time} after {self._time}")
        similarity, elapsed = self._compute_similarity(image), time - self._detection_time
        is_reset = (
            similarity < _CUT_SIMILARITY or image.size != self._size or time - self._time > _MAX_FRAME_GAP_S
        )
        is_forced = (
            is_reset or similarity < _SCENE_CHANGE_SIMILARITY or elapsed >= _STATIC_DETECTION_INTERVAL_S
        )
        is_due = is_forced or elapsed >= self._interval_s
        if is_due and self._skip_static:
            samples = image.sample_luma(_CHANGE_GRID * image.size).astype(np.float32)
            changed = np.abs(samples - self._change_samples) > _CHANGE_THRESHOLD * samples.std() + 1
            if is_due := is_forced or bool(np.count_nonzero(changed) >= _MIN_CHANGED_SAMPLES):
                self._change_samples = samples
        self._time, self._size = time, image.size
        if is_due:
            self._detection_time = time
        return is_reset, is_due

    def _compute_similarity(self, image: ImageBuffer) -> float:
        """Correlate a sparse grid of pixels with the previous frame's, which is invariant to exposure."""
        colors = image.sample_colors(_CUT_GRID * image.size).astype(np.float32)
        previous, current = self._cut_samples, (colors - colors.mean(0)).ravel()
        self._cut_samples = current
        noise = 4.0 * len(current)  # keeps two blank frames similar
        norm = np.sqrt((current @ current + noise) * (previous @ previous + noise))
        return float((current @ previous + noise) / norm)
