"""Lifting a stream of tracked frames: each person's 3D joints and root position, and the up vector."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched, groupby

import numpy as np
from numpy.typing import NDArray

from poise.core.body import BODY, normalize_vectors
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.skeleton import Skeleton
from poise.lifting.causal_refiner import CausalRefiner
from poise.lifting.codec import locate_pelvis, pack_observations
from poise.lifting.lifter import Lifter, LifterState
from poise.lifting.sequence import Lifting
from poise.lifting.window_refiner import WindowRefiner
from poise.media.background import iterate_batches
from poise.tracking.association import MAX_TRACK_AGE_S

_UP_TIME_CONSTANT_S = 4.0
_MAX_BATCH_CELLS = 8192
_LEVEL_CAMERA_UP = np.array([0, -1, 0], np.float32)


class FrameLifter:
    """Takes one source's frames in order, and returns them with 3D after the lifter's delay.

    Args:
        average_bones: Whether each bone has its running mean length over the track.
    """

    def __init__(self, lifter: Lifter, scene: Lifting, average_bones: bool = True) -> None:
        self._lifter, self._scene, self._average_bones = lifter, scene, average_bones
        self._tracks: LifterState | None = None
        self._ids = np.zeros(0, np.int64)  # of the rows of `_tracks`
        self._pending: deque[Frame | None] = deque([None] * lifter.delay)
        self._up, self._up_time = np.zeros(3, np.float32), 0.0
        self._shared_indices = BODY.match(lifter.skeleton)

    def push(self, frames: Sequence[Frame | None]) -> list[Frame]:
        """Add `frames` and return those that are complete. None is padding after the last frame."""
        ids, observations, present = self._collect_observations(frames)
        self._pending.extend(frames)
        ready = [self._pending.popleft() for _ in frames]
        times = np.array([frame.time if frame else 0.0 for frame in frames])
        if len(new_rows := np.arange(len(self._ids), len(ids))):
            first = present[new_rows].argmax(1)
            tracks = self._lifter.start(observations[new_rows, first], times[first])
            self._tracks = tracks if self._tracks is None else self._tracks + tracks
            self._ids = ids
        if self._tracks is None or not len(ids):
            no_joints = np.zeros((0, self._lifter.point_count, 3), np.float32)
            return [
                self._attach_3d(frame, no_joints, no_joints[:, 0], no_joints[:, 0])
                for frame in ready
                if frame
            ]

        lifted = self._lifter.step(
            self._tracks, observations, times, present, average_bones=self._average_bones
        )
        joints, (joint_indices, keypoint_indices) = self._scene.resize(lifted.points), self._shared_indices
        roots = locate_pelvis(joints[:, :, joint_indices], lifted.observations[:, :, keypoint_indices])
        completed, id_order = [], ids.argsort()
        for step, frame in enumerate(ready):
            if frame:
                rows = id_order[ids.searchsorted(_get_track_ids(frame), sorter=id_order)]
                completed.append(
                    self._attach_3d(frame, joints[rows, step], roots[rows, step], lifted.up[rows, step])
                )
        if completed and (expired := self._tracks.times < completed[-1].time - MAX_TRACK_AGE_S).any():
            # A person whose scores are all 0 has no recent observation, but may be in a pending frame.
            expired &= ~np.isin(ids, [i for frame in self._pending if frame for i in _get_track_ids(frame)])
            self._tracks, self._ids = self._tracks[~expired], ids[~expired]
        return completed

    def flush(self) -> list[Frame]:
        """Return the frames that are still pending."""
        return self.push([None] * self._lifter.delay) if self._lifter.delay else []

    def _collect_observations(
        self, frames: Sequence[Frame | None]
    ) -> tuple[NDArray[np.int64], Floats, NDArray[np.bool_]]:
        """Return (N,) track IDs, existing ones first, (N, T, K + 1, 3) observations and (N, T) presence."""
        rows = {track_id: row for row, track_id in enumerate(self._ids.tolist())}
        frame_rows = [
            [rows.setdefault(i, len(rows)) for i in _get_track_ids(frame).tolist()] if frame else []
            for frame in frames
        ]
        skeleton = self._lifter.skeleton
        keypoints = np.zeros((len(rows), len(frames), len(skeleton), 2), np.float32)
        scores, sizes = np.zeros(keypoints.shape[:3], np.float32), np.ones((len(frames), 2), np.float32)
        for step, (frame, track_rows) in enumerate(zip(frames, frame_rows, strict=True)):
            if frame and track_rows:
                lifter_indices, input_indices = _match_keypoints(skeleton, frame.poses.skeleton)
                index = np.array(track_rows)[:, None], step, lifter_indices
                keypoints[index], scores[index] = (
                    frame.poses.keypoints[:, input_indices],
                    frame.poses.keypoint_scores[:, input_indices],
                )
                sizes[step] = frame.size
                if frame.mirrored:
                    keypoints[:, step, :, 0] = frame.size[0] - keypoints[:, step, :, 0]
        observations = pack_observations(keypoints, scores, sizes, self._scene.focal_length or 0)
        return np.array(list(rows), np.int64), observations, np.any(scores, 2)

    def _attach_3d(self, frame: Frame, joints: Floats, roots: Floats, up_vectors: Floats) -> Frame:
        if self._scene.tilt is not None:
            tilt = math.radians(self._scene.tilt)
            self._up = np.array([0, -math.cos(tilt), -math.sin(tilt)], np.float32)
        elif len(up_vectors):
            # Fully visible bodies give the most accurate up vector.
            weights = frame.poses.keypoint_scores.sum(1) ** 2
            self._up = (
                self._up * math.exp(min(0, self._up_time - frame.time) / _UP_TIME_CONSTANT_S)
                + weights @ up_vectors
            )
            self._up_time = frame.time
        up = normalize_vectors(self._up) if self._up.any() else _LEVEL_CAMERA_UP.copy()
        feet = joints[:, len(BODY) :] if self._lifter.skeleton.has_feet else None
        return replace(
            frame,
            poses=replace(frame.poses, keypoints_3d=joints[:, : len(BODY)], root=roots, feet_3d=feet),
            up=up,
            camera_height=None,
            stature=self._scene.stature,
        )


def lift_frames(
    frames: Iterable[Frame], lifter: Lifter, scene: Lifting, batch_size: int, low_latency: bool = False
) -> Generator[Frame]:
    """Yield `frames` with 3D, lifted `batch_size` at a time. They may be images, or consecutive videos.

    Videos are refined in windows of a few seconds or, with `low_latency` or a causal lifter, without delay.
    If `frames` raises `PoiseError`, every frame before the error is still yielded.
    """
    is_causal = low_latency or not lifter.delay
    for (_, is_video), clip in groupby(frames, _ClipCounter()):
        stream = FrameLifter(lifter, scene, average_bones=is_causal)
        lifted = _lift_clip(stream, clip, batch_size)
        if not is_video:
            yield from lifted
        elif is_causal:
            yield from map(CausalRefiner(scene).refine_frame, lifted)
        else:
            yield from WindowRefiner(scene).refine_frames(lifted)


def _lift_clip(stream: FrameLifter, frames: Iterable[Frame], batch_size: int) -> Generator[Frame]:
    try:
        for batch in iterate_batches(frames, batch_size):
            # Work and memory are tracks times frames, so a batch with many track IDs is split.
            track_count = len({i for frame in batch for i in _get_track_ids(frame).tolist()})
            for part in batched(batch, max(1, _MAX_BATCH_CELLS // max(track_count, 1)), strict=False):
                yield from stream.push(part)
    except PoiseError:
        yield from stream.flush()
        raise
    yield from stream.flush()


class _ClipCounter:
    """A grouping key: a count of images, sources, skeletons and time resets, and whether it is video."""

    def __init__(self) -> None:
        self._clip_index, self._time = 0, 0.0
        self._layout: tuple[str, Skeleton] | None = None

    def __call__(self, frame: Frame) -> tuple[int, bool]:
        layout = frame.source, frame.poses.skeleton
        self._clip_index += frame.poses.ids is None or layout != self._layout or frame.time < self._time
        self._layout, self._time = layout, frame.time
        return self._clip_index, frame.poses.ids is not None


def _get_track_ids(frame: Frame) -> NDArray[np.int64]:
    return np.arange(len(frame.poses)) if frame.poses.ids is None else frame.poses.ids


@cache
def _match_keypoints(expected: Skeleton, actual: Skeleton) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    if len(BODY.match(actual)[0]) < 12:
        raise PoiseError(
            "3D needs keypoints named for both shoulders, elbows, wrists, hips, knees and ankles, "
            f"got {', '.join(actual.names)}"
        )
    return expected.match(actual)
