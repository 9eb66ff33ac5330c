"""Refines a recording's lifted frames in overlapping windows, so memory does not grow with its length."""

import math
from bisect import bisect_left
from collections.abc import Generator, Iterable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from poise.core.body import BODY
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.poses import Poses
from poise.core.visibility import find_visible_joints
from poise.lifting.bone_lengths import FOOT_PARENTS, BoneLengths
from poise.lifting.foot_contact import detect_contacts, smooth_planted_feet
from poise.lifting.ground_plane import GroundPlane
from poise.lifting.ground_tracker import GroundTracker
from poise.lifting.sequence import Lifting
from poise.lifting.track_fit import TrackSamples, fit_track, observe_limbs
from poise.tracking.association import MAX_TRACK_AGE_S

# A window is the context, whose results are final, the frames to emit, and the lookahead.
_CONTEXT_S, _HOP_S, _LOOKAHEAD_S = 0.3, 2.0, 1.0
_MAX_DELAY_S = 6.0  # the ground plane is estimated from all pending frames
_MAX_PENDING_COUNT = 512  # shortens the hop and the lookahead in slow motion
_STEP_RANGE_S = (1e-4, 0.26)  # a track is split at any other time step
_MIN_SEGMENT_COUNT = 3
_CAMERA_MOTION_LAG_S = 0.8  # from the start of a camera movement to its detection


class WindowRefiner:
    """Takes one clip's lifted frames in order, and returns them refined, a few seconds later."""

    def __init__(self, scene: Lifting) -> None:
        self._scene, self._ground = scene, GroundTracker(fit_normal=scene.tilt is None)
        self._frames: list[Frame] = []  # the context, then the pending frames
        self._context_count = 0
        self._context_points: Floats = np.zeros((0, len(BODY), 3))  # the results for its poses
        self._bones: dict[int, BoneLengths] = {}

    def refine_frames(self, frames: Iterable[Frame]) -> Generator[Frame]:
        """Yield `frames` refined. If they raise `PoiseError`, every frame before it is still yielded."""
        try:
            for frame in frames:
                if self._frames and frame.camera_moving != self._frames[-1].camera_moving:
                    yield from self._split_window(frame)
                self._frames.append(frame)
                span_s = frame.time - self._frames[self._context_count].time
                pending_count = len(self._frames) - self._context_count
                if span_s >= _MAX_DELAY_S or pending_count >= _MAX_PENDING_COUNT:
                    yield from self._refine_window(math.ceil(pending_count * _HOP_S / _MAX_DELAY_S))
        except PoiseError:
            yield from self._flush()
            raise
        yield from self._flush()

    def _flush(self) -> list[Frame]:
        pending_count = len(self._frames) - self._context_count
        return self._refine_window(pending_count) if pending_count else []

    def _split_window(self, frame: Frame) -> list[Frame]:
        """Complete the frames before `frame`, at which the camera is first reported to move or to rest."""
        start_s = frame.time - _CAMERA_MOTION_LAG_S if frame.camera_moving else np.inf
        index = bisect_left(self._frames, start_s, self._context_count, key=attrgetter("time"))
        self._frames, moving = self._frames[:index], self._frames[index:]
        completed = self._flush()
        self._frames += [replace(frame, camera_moving=True) for frame in moving]
        return completed

    def _refine_window(self, emit_count: int) -> list[Frame]:
        frames, is_moving = self._frames, self._frames[-1].camera_moving
        plane = None if is_moving else self._ground.estimate_plane(frames[self._context_count :])
        end, completed = self._context_count + emit_count, []
        frames = frames[: end + round(emit_count * _LOOKAHEAD_S / _HOP_S)]
        offsets = np.cumsum([0, *(len(frame.poses) for frame in frames)])
        points = self._fit_tracks(frames, plane) if offsets[-1] else self._context_points
        for index in range(self._context_count, end):
            frame = frames[index]
            if len(frame.poses):
                frame = replace(
                    frame, poses=_replace_3d(frame.poses, points[offsets[index] : offsets[index + 1]])
                )
            completed.append(self._ground.attach_plane(frame, plane))
        last_time = frames[end - 1].time
        start = max(0, min(end - 2, bisect_left(frames, last_time - _CONTEXT_S, key=attrgetter("time"))))
        start = max(start, end - _MAX_PENDING_COUNT)
        self._frames, self._context_count = self._frames[start:], end - start
        self._context_points = points[offsets[start] : offsets[end]]
        self._bones = {i: b for i, b in self._bones.items() if b.time >= last_time - MAX_TRACK_AGE_S}
        return completed

    def _fit_tracks(self, frames: list[Frame], plane: GroundPlane | None) -> Floats:
        """Return (R, 17 or 23, 3) meters from the camera for all R poses. No `plane` holds no foot."""
        poses = Poses.join([frame.poses for frame in frames if len(frame.poses)])
        assert poses.ids is not None and poses.keypoints_3d is not None and poses.root is not None
        frame_indices = np.repeat(np.arange(len(frames)), [len(frame.poses) for frame in frames])
        times = np.array([frame.time for frame in frames])[frame_indices]
        sizes = np.array([frame.size for frame in frames])[frame_indices]
        observations = observe_limbs(poses, sizes, frames[0].mirrored, self._scene.focal_length)
        visible = find_visible_joints(poses.keypoint_scores, poses.skeleton)
        parts = [poses.keypoints_3d] if poses.feet_3d is None else [poses.keypoints_3d, poses.feet_3d]
        points: Floats = np.concatenate(parts, 1, dtype=float) + poses.root[:, None]
        context = self._context_points.reshape(-1, *points.shape[1:])
        for track_id in np.unique(poses.ids).tolist():
            rows = np.flatnonzero(poses.ids == track_id)
            bones = self._bones.setdefault(track_id, BoneLengths(points.shape[1], self._scene.stature))
            bones.add_samples(times[rows], points[rows], visible[rows])
            points[rows], steps = bones.resize_bones(points[rows]), np.diff(times[rows])
            for segment in np.split(rows, 1 + np.flatnonzero(steps != steps.clip(*_STEP_RANGE_S))):
                previous = context[segment[segment < len(context)]]
                if len(segment) >= max(_MIN_SEGMENT_COUNT, len(previous) + 1):
                    roots = points[segment, 0]
                    joints, feet = np.split(points[segment] - roots[:, None], [len(BODY)], 1)
                    samples = TrackSamples(times[segment], joints, roots, observations[segment])
                    points[segment] = bones.resize_bones(
                        _fit_segment(samples, feet, previous, plane, frames[-1])
                    )
        points[: len(context)] = context
        return points


def _fit_segment(
    samples: TrackSamples, feet: Floats, previous: Floats, plane: GroundPlane | None, frame: Frame
) -> Floats:
    """Return the fitted joints, then the (T, 0 or 6, 3) `feet`. Without `plane`, up is `frame`'s."""
    assert frame.up is not None
    contacts = detect_contacts(samples, plane.up) if plane else np.zeros((len(feet), 2))
    joints = fit_track(samples, contacts, plane or GroundPlane(frame.up, 0), previous[:, : len(BODY)])
    if not feet.size:
        return joints
    offsets = feet - samples.joints[:, FOOT_PARENTS]
    previous_offsets = previous[:, len(BODY) :] - previous[:, FOOT_PARENTS]
    smoothed = smooth_planted_feet(samples.times, offsets, contacts, previous_offsets)
    return np.hstack([joints, joints[:, FOOT_PARENTS] + smoothed])


def _replace_3d(poses: Poses, points: Floats) -> Poses:
    """Return `poses` with the 3D of (N, 17 or 23, 3) `points` in meters from the camera."""
    joints, feet = np.split((points - points[:, :1]).astype(np.float32), [len(BODY)], 1)
    root = points[:, 0].astype(np.float32)
    return replace(poses, keypoints_3d=joints, root=root, feet_3d=feet if feet.size else None)
