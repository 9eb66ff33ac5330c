"""Poses in every frame from a detector that runs only periodically."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from poise.core.array_table import ArrayTable
from poise.core.geometry import Floats, clip_boxes, compute_box_sizes, compute_iou
from poise.core.matching import apply_oks_nms
from poise.core.poses import Poses
from poise.inference.crop_rotation import (
    compute_crop_angles,
    compute_crop_boxes,
    estimate_with_rotation,
    tighten_boxes,
)
from poise.inference.model import Model, combine_scores, get_min_box_score
from poise.media.image_buffer import ImageBuffer
from poise.tracking.detection_scheduler import DetectionScheduler, ScheduledFrame
from poise.tracking.motion_model import MotionModel, SkipPolicy

_MIN_REDETECTION_INTERVAL_S = 0.07  # after a lost track
_LOST_SCORE_MARGIN = 0.1  # above `min_score`: a person who fades out gradually is not a lost track
_KEEP_FRACTION = 0.6  # of `min_score`: a person above it is still propagated, though not reported
_MATCH_IOU = 0.45  # at which a detection confirms a propagated person
_DUPLICATE_IOU = 0.7  # and at which it needs no crop of its own
_BOX_SCORE_DECAY = 0.7  # each time that the detector misses a person
_PROPAGATED_PRIORITY = 1.1  # in NMS against a new pose of the same person


@dataclass(frozen=True)
class PropagatedFrame:
    """A frame's people, without track IDs."""

    source: ScheduledFrame
    poses: Poses
    is_extrapolated: NDArray[np.bool_]  # (N,)
    has_swapped: NDArray[np.bool_]  # (N,) see `MotionModel`
    is_keyframe: bool  # False if no network ran, so that the rows are those of the previous frame


@dataclass
class _People(ArrayTable):
    """The propagated people, each at their last network pass."""

    poses: Poses  # with the top-down model's scores
    box_scores: Floats  # (N,) the detector's recent scores
    crop_angles: Floats  # (N,) of the crops that gave these poses
    motion: MotionModel
    is_static: NDArray[np.bool_]  # (N,) in the current frame

    @classmethod
    def start(cls, poses: Poses, detections: Poses, image: ImageBuffer | None, time: float) -> _People:
        angles, motion = np.zeros(len(poses), np.float32), MotionModel.start(poses, image, time)
        return cls(poses, detections.scores, angles, motion, angles > 0)

    @property
    def scores(self) -> Floats:
        return combine_scores(self.box_scores, self.poses.scores)

    def extrapolate(self, time: float) -> Poses:
        return self.motion.extrapolate(self.poses, time, self.is_static)


class BoxPropagator:
    """Crops each person where their last pose predicts, and adds those whom the detector finds."""

    def __init__(self, model: Model, min_score: float, every_frame: bool) -> None:
        self._model, self._min_score, self._every_frame = model, min_score, every_frame
        self._keep_score = _KEEP_FRACTION * min_score
        self._min_box_score = get_min_box_score(self._keep_score) if model.top_down else min_score
        self.scheduler = DetectionScheduler(model, self._min_box_score, skip_static=not every_frame)
        empty = Poses.empty(model.skeleton)
        self._people = _People.start(empty, empty, None, 0.0)
        self._time = self._detection_time = 0.0

    def step(self, frame: ScheduledFrame, policy: SkipPolicy) -> PropagatedFrame:
        """Return the people in the next frame from `scheduler`."""
        image, time, detections = frame.image, frame.time, frame.detections
        if self._model.top_down is None:
            assert detections is not None
            no_rows = np.zeros(len(detections), bool)
            return PropagatedFrame(frame, detections, no_rows, no_rows, True)
        people = self._people[:0] if frame.is_reset else self._people
        is_due = np.ones(len(people.poses), bool)
        if len(is_due) and not self._every_frame:
            was_reported = people.scores >= self._min_score
            is_due, people.is_static = people.motion.classify(image, time, time - self._time, was_reported)
        if is_due.any():
            confident_count = np.count_nonzero(people.scores >= self._min_score + _LOST_SCORE_MARGIN)
            people = self._prune(self._estimate_due(people, is_due, image, time, policy), time)
            is_lost = np.count_nonzero(people.scores >= self._min_score) < confident_count
            if detections is None and is_lost and time - self._detection_time >= _MIN_REDETECTION_INTERVAL_S:
                detections = self._model.detector(image, self._min_box_score, self.scheduler.low_latency)
        if detections is not None:
            people, self._detection_time = self._add_detections(people, detections, image, time), time
        self._people, self._time = people, time

        poses, scores = people.extrapolate(time), people.scores
        is_reported = scores >= self._min_score
        return PropagatedFrame(
            frame,
            replace(poses, boxes=clip_boxes(poses.boxes, image.size), scores=scores)[is_reported],
            ((people.motion.times < time) & ~people.is_static)[is_reported],
            people.motion.has_swapped[is_reported],
            bool(is_due.any()) or detections is not None,
        )

    def _estimate_due(
        self, people: _People, is_due: NDArray[np.bool_], image: ImageBuffer, time: float, policy: SkipPolicy
    ) -> _People:
        assert self._model.top_down
        before = people if is_due.all() else people[is_due]
        angles = compute_crop_angles(before.poses, before.crop_angles)
        shifts = before.motion.velocities * (time - before.motion.times).astype(np.float32)[:, None]
        boxes = compute_crop_boxes(before.poses, angles) + np.concatenate([shifts, shifts], 1)
        poses = tighten_boxes(self._model.top_down(image, boxes, angles), angles)
        motion = before.motion.update(before.poses, poses, image, time, policy)
        after = _People(poses, before.box_scores, angles, motion, before.is_static)
        return after if is_due.all() else after + people[~is_due]

    def _add_detections(self, people: _People, detections: Poses, image: ImageBuffer, time: float) -> _People:
        """Update the box scores of `people`, and estimate the poses of the other detections."""
        assert self._model.top_down
        ious = compute_iou(people.extrapolate(time).boxes, detections.boxes)
        matched_scores = ((ious > _MATCH_IOU) & (ious == ious.max(0, initial=0))) * detections.scores
        box_scores = np.maximum(matched_scores.max(1, initial=0), _BOX_SCORE_DECAY * people.box_scores)
        # The detector can miss a person on the floor for a long time, so a confident pose stays.
        box_scores = np.maximum(box_scores, np.minimum(people.box_scores, people.poses.scores - 0.2))
        people = replace(people, box_scores=box_scores)

        is_candidate = detections.scores >= get_min_box_score(self._min_score)
        detections = detections[(ious.max(0, initial=0) < _DUPLICATE_IOU) & is_candidate]
        poses = estimate_with_rotation(self._model.top_down, image, detections)
        priorities = np.repeat([_PROPAGATED_PRIORITY, 1], [len(box_scores), len(detections)])
        return self._prune(people + _People.start(poses, detections, image, time), time, priorities)

    def _prune(self, people: _People, time: float, priorities: Floats | float = 1.0) -> _People:
        """Remove people below the keep score, and crops that have drifted onto another person."""
        scores = people.scores
        is_present = (scores >= self._keep_score) & (compute_box_sizes(people.poses.boxes).min(1) > 2)
        rows = apply_oks_nms(people.extrapolate(time), np.where(is_present, scores * priorities, -1))
        return people if is_present.all() and len(rows) == len(scores) else people[rows[is_present[rows]]]
