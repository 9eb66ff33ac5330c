"""One person's track, selected from a video's tracks and resampled uniformly for analysis and animation."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from poise.core.body import BODY, JOINT_INDICES, compute_upright_axes, normalize_vectors
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Floats, Size
from poise.core.poses import VISIBLE_SCORE
from poise.core.skeleton import FOOT_NAMES, Skeleton
from poise.core.visibility import find_visible_joints
from poise.lifting.ground_plane import ClipGround
from poise.media.source_options import DEFAULT_SOURCE_OPTIONS, SourceOptions
from poise.tracking.person_selection import PersonSelector, Tracklet, link_tracklets, select_person

_MAX_INTERPOLATED_GAP_S = 0.25  # in a longer gap, every joint is marked as not visible
_MIN_GAP_SAMPLE_BUDGET = 10_000
_SHORTENED_GAP_SAMPLES = 8
_BATCH_FRAME_COUNT = 256
_MIN_SIDE_VIEW_COSINE = 0.6  # between the line of sight and the hip axis, to place a foot in 3D
_MAX_PREVIEW_COUNT, MAX_PREVIEWS_PER_PERSON = 36, 6
# The columns of a row. The feet are NaN if the lifter has none.
_BOX, _PELVIS_HEIGHT, _CAMERA_MOVING = slice(4), 4, 5
_POINTS, _KEYPOINTS = slice(6, 75), slice(75, None)
_logger = logging.getLogger("poise")


@dataclass(frozen=True, eq=False)
class TrackPreview:
    """One representative frame of a track ID."""

    track_id: int
    start_s: float
    end_s: float
    time_s: float
    box: Floats  # (4,)
    keypoints: Floats  # (K, 3)


@dataclass(frozen=True, eq=False)
class PersonTrack:
    """T uniform samples from a person's first frame to their last. Missing frames are interpolated.

    Gaps that would take more samples than the rest of the track are shortened, so `times` can jump.
    """

    times: Floats  # (T,) seconds, on the source's clock
    rate: float  # samples per second
    joints: Floats  # (T, 17, 3) meters from the camera: x to its right, y away from it, z up
    feet: Floats | None  # (T, 6, 3) in the same axes and the order of `FOOT_NAMES`, if the lifter has feet
    visible: NDArray[np.bool_]  # (T, 17); the lifter extrapolates the other joints
    keypoints: Floats  # (T, K, 3) x, y and score in the image
    boxes: Floats  # (T, 4)
    camera_axes: Floats  # (3, 3); `joints @ camera_axes` is in camera axes
    camera_heights: Floats  # (T,) meters above the ground, to add to z; constant for a still camera
    camera_moving: NDArray[np.bool_]  # (T,) where a change of position is not the person's travel
    stature: float | None  # as given; None if it is assumed
    skeleton: Skeleton
    source: str
    size: Size
    ids: tuple[int, ...]  # several, if the tracker lost the person and assigned a new ID
    person_count: int  # in the whole video
    previews: tuple[TrackPreview, ...]  # of this person's track IDs, then of the most prominent others
    shortened_gap_s: float  # the time that shortened gaps omit
    source_options: SourceOptions  # to decode the source again
    slow_motion_factor: float  # seconds of playback per second of `times`

    @cached_property
    def depths(self) -> Floats:
        """(T, 17) each joint's meters along the optical axis."""
        return np.maximum(self.joints @ self.camera_axes[:, 2], 0.1)

    @cached_property
    def rays(self) -> Floats:
        """(T, K, 3) each keypoint at depth 1, in the axes of `joints`. The focal length is fitted."""
        joint_indices, keypoint_indices = BODY.match(self.skeleton)
        pixels = self.keypoints[..., :2] - np.array(self.size, np.float32) / 2
        projected = (
            self.joints[:, joint_indices] @ self.camera_axes[:, :2] / self.depths[:, joint_indices, None]
        )
        weighted = projected * self.keypoints[:, keypoint_indices, 2:] ** 2
        products = np.einsum("tkc,tkc->c", weighted, pixels[:, keypoint_indices], dtype=float)
        focal_length = max(np.abs(products).sum() / ((weighted * projected).sum(dtype=float) + 1e-12), 1)
        scales = np.copysign(1 / focal_length, products).astype(np.float32)  # x is negative if mirrored
        return pixels * scales @ self.camera_axes[:, :2].T + self.camera_axes[:, 2]

    def find_keypoints(self, *names: str) -> list[int]:
        """Return the indices of the keypoints with these names."""
        return [self.skeleton.names.index(name) for name in names]

    def find_sample_index(self, time: float) -> int:
        """Return the index of the sample that is nearest to `time`."""
        return min(int(np.searchsorted(self.times, time - 0.5 / self.rate)), len(self.times) - 1)


class TrackCollector:
    """Accumulates every track of one lifted video, so that a person can be selected at the end."""

    def __init__(self, frames: Iterable[Frame] = ()) -> None:
        self._ground = ClipGround()
        self._first_frame: Frame | None = None  # that has people
        self.last_time = -np.inf
        self._times: dict[int, array[float]] = defaultdict(lambda: array("d"))
        self._rows: dict[int, bytearray] = defaultdict(bytearray)  # float32, in the column ranges above
        self._pending: list[Frame] = []  # converted to rows in batches, which is several times faster
        for frame in frames:
            self.add(frame)

    def add(self, frame: Frame) -> None:
        """Append the people of the next frame."""
        poses, count = frame.poses, len(frame.poses)
        if poses.ids is None or poses.keypoints_3d is None or poses.root is None or frame.up is None:
            raise PoiseError("needs a video's 3D: add --3d")
        if frame.time < self.last_time or (self._first_frame and frame.source != self._first_frame.source):
            raise PoiseError(f"frames must be of one video, in order; got {frame.source} at {frame.time:g} s")
        self.last_time = frame.time
        if not count:
            return
        self._first_frame = self._first_frame or replace(frame, image=None)
        skeleton = self._first_frame.poses.skeleton
        if poses.skeleton is not skeleton and poses.skeleton != skeleton:
            raise PoiseError(f"frame {frame.index} has a different skeleton from the frames before it")
        self._ground.add(frame)
        self._pending.append(frame if frame.image is None else replace(frame, image=None))
        if len(self._pending) == _BATCH_FRAME_COUNT:
            self._store_pending()

    def _store_pending(self) -> None:
        frames, self._pending = self._pending, []
        if not frames:
            return
        ids, boxes, poses, roots, points, scores = (
            np.concatenate([getattr(frame.poses, name) for frame in frames])
            for name in ("ids", "boxes", "keypoints_3d", "root", "keypoints", "keypoint_scores")
        )
        counts = [len(frame.poses) for frame in frames]
        frame_values = [(frame.time, frame.camera_height or 0, frame.camera_moving) for frame in frames]
        times, camera_heights, is_moving = np.repeat(frame_values, counts, 0).T
        heights = (
            np.vecdot(roots, np.array([frame.up for frame in frames]).repeat(counts, 0)) + camera_heights
        )
        no_feet = np.full((max(counts), len(FOOT_NAMES), 3), np.nan)
        feet = [no_feet[: len(f.poses)] if f.poses.feet_3d is None else f.poses.feet_3d for f in frames]
        joints = (np.hstack([poses, np.concatenate(feet)]) + roots[:, None]).reshape(len(ids), -1)
        keypoints = np.dstack([points, scores]).reshape(len(ids), -1)
        rows = np.column_stack([boxes, heights, is_moving, joints, keypoints]).astype(np.float32)
        for track_id, time, row in zip(ids.tolist(), times.tolist(), rows, strict=True):
            self._times[track_id].append(time)
            self._rows[track_id] += row.tobytes()

    def list_people(self) -> list[list[Tracklet]]:
        """Return each person's tracklets, the most prominent person first."""
        if self._first_frame is None:
            raise PoiseError("no one was found")
        self._store_pending()
        tracklets = [
            Tracklet(track_id, np.array(times), self._get_rows(track_id)[:, _BOX].copy())
            for track_id, times in self._times.items()
        ]
        return link_tracklets(tracklets, self._first_frame.size)

    def build_track(self, selector: PersonSelector | None = None) -> PersonTrack:
        """Return the track of the selected person, by default the most prominent one."""
        people = self.list_people()
        tracklets = select_person(people, selector or PersonSelector())
        assert self._first_frame is not None
        first_frame, skeleton = self._first_frame, self._first_frame.poses.skeleton
        # Where two tracklets overlap, the earlier one is used.
        frame_times = np.concatenate([tracklet.times for tracklet in tracklets])
        is_new = np.append(True, frame_times[1:] > np.maximum.accumulate(frame_times)[:-1])
        frame_times = frame_times[is_new]
        frame_rows = np.concatenate([self._get_rows(tracklet.track_id) for tracklet in tracklets])[is_new]

        times, rate, shortened_gap_s = _choose_sample_times(frame_times)
        positions = np.interp(times, frame_times, np.arange(len(frame_times)))
        rows = interpolate_rows(frame_rows, positions)
        keypoints = rows[:, _KEYPOINTS].reshape(len(times), -1, 3)
        gaps = frame_times[np.ceil(positions).astype(int)] - frame_times[positions.astype(int)]
        is_between_frames = np.abs(times - frame_times[positions.round().astype(int)]) > 0.5 / rate
        keypoints[is_between_frames & (gaps > max(_MAX_INTERPOLATED_GAP_S, 1.5 / rate)), :, 2] = 0
        plane = self._ground.estimate_plane()
        camera_axes = compute_upright_axes(plane.up).astype(np.float32)
        joints, feet = np.split(rows[:, _POINTS].reshape(len(rows), -1, 3) @ camera_axes.T, [len(BODY)], 1)
        camera_heights = np.full(len(times), plane.camera_height)
        if self._ground.has_camera_moved:
            camera_heights = rows[:, _PELVIS_HEIGHT] - joints[:, 0, 2]
        return PersonTrack(
            times=times,
            rate=rate,
            joints=joints,
            feet=feet if np.isfinite(feet).all() else None,
            visible=find_visible_joints(keypoints[..., 2], skeleton),
            keypoints=keypoints,
            boxes=rows[:, _BOX],
            camera_axes=camera_axes,
            camera_heights=camera_heights,
            camera_moving=rows[:, _CAMERA_MOVING] > 0,
            stature=first_frame.stature,
            skeleton=skeleton,
            source=first_frame.source,
            size=first_frame.size,
            ids=tuple(tracklet.track_id for tracklet in tracklets),
            person_count=len(people),
            previews=self._build_previews([tracklets, *people]),
            shortened_gap_s=shortened_gap_s,
            source_options=first_frame.source_options or DEFAULT_SOURCE_OPTIONS,
            slow_motion_factor=first_frame.slow_motion_factor,
        )

    def _build_previews(self, people: Iterable[Sequence[Tracklet]]) -> tuple[TrackPreview, ...]:
        """Preview each person's longest tracklets, at their most confident frame."""
        longest = (
            t
            for person in people
            for t in sorted(person, key=lambda t: -len(t.times))[:MAX_PREVIEWS_PER_PERSON]
        )
        previews = []
        for tracklet in list(dict.fromkeys(longest))[:_MAX_PREVIEW_COUNT]:
            keypoints = self._get_rows(tracklet.track_id)[:, _KEYPOINTS].reshape(len(tracklet.times), -1, 3)
            index = int(keypoints[..., 2].sum(1).argmax())
            start_s, end_s, time_s = tracklet.times[[0, -1, index]].tolist()
            previews.append(
                TrackPreview(
                    tracklet.track_id, start_s, end_s, time_s, tracklet.boxes[index], keypoints[index].copy()
                )
            )
        return tuple(previews)

    def _get_rows(self, track_id: int) -> Floats:
        return np.frombuffer(self._rows[track_id], np.float32).reshape(len(self._times[track_id]), -1)


def estimate_foot_joints(track: PersonTrack) -> Floats | None:
    """Return the lifter's heels and big toes or, if it has none, place the 2D ones in 3D.

    A 2D keypoint is placed in the plane through its ankle that is normal to the hip axis.

    Returns:
        (T, 2, 2, 3) left and right, heel and toe, in the axes of `track.joints`; NaN where a point is not
        visible or the plane is seen edge-on. None if neither the lifter nor the skeleton has feet.
    """
    sides = ("left", "right")
    ankles = [JOINT_INDICES[f"{side}_ankle"] for side in sides]
    if track.feet is not None:
        names = [f"{side}_{part}" for side in sides for part in ("heel", "big_toe")]
        is_visible = track.visible[:, ankles].repeat(2, 1)
        if track.skeleton.has_feet:
            is_visible &= track.keypoints[:, track.find_keypoints(*names), 2] >= VISIBLE_SCORE
        feet = track.feet[:, [FOOT_NAMES.index(name) for name in names]]
        return np.where(is_visible[..., None], feet, np.nan).reshape(-1, 2, 2, 3)
    if not track.skeleton.has_feet:
        return None
    indices = [track.find_keypoints(f"{side}_ankle", f"{side}_heel", f"{side}_big_toe") for side in sides]
    hip_axis = track.joints[:, JOINT_INDICES["left_hip"]] - track.joints[:, JOINT_INDICES["right_hip"]]
    rays = track.rays[:, indices]
    cosines = np.einsum("tskc,tc->tsk", rays, normalize_vectors(hip_axis))
    is_usable = (np.abs(cosines) > _MIN_SIDE_VIEW_COSINE) & (track.keypoints[:, indices, 2] >= VISIBLE_SCORE)
    cosines = np.where(is_usable, cosines, np.nan)
    points = rays * (track.depths[:, ankles, None] * cosines[..., :1] / cosines)[..., None]
    return track.joints[:, ankles, None] + points[:, :, 1:] - points[:, :, :1]


def interpolate_rows(rows: Floats, positions: Floats) -> Floats:
    """Linearly interpolate (N, ...) `rows` at (T,) fractional indices from 0 to N - 1."""
    before = positions.astype(int)
    weights = (positions - before).astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1))
    return rows[before] + weights * (rows[np.ceil(positions).astype(int)] - rows[before])


def _choose_sample_times(frame_times: Floats) -> tuple[Floats, float, float]:
    """Return the sample times, their rate, and the seconds omitted to bound their count."""
    steps = np.diff(frame_times)
    # Timestamps may be rounded to milliseconds, so the typical steps are averaged.
    period = steps[steps < 1.5 * np.median(steps)].mean() if len(steps) else 1 / 30
    rate = max(round(float(1 / period), 3), 0.001)
    excess = np.maximum(steps - _SHORTENED_GAP_SAMPLES / rate, 0)
    order = np.argsort(excess)
    excess[order[excess[order].cumsum() * rate <= max(_MIN_GAP_SAMPLE_BUDGET, 2 * len(frame_times))]] = 0
    omitted = np.append(0, excess.cumsum())
    clock = frame_times - omitted
    grid = clock[0] + np.arange(round((clock[-1] - clock[0]) * rate) + 1) / rate
    nearest = np.interp(grid, clock, np.arange(len(clock))).round().astype(int)
    return grid + omitted[nearest], rate, float(omitted[-1])


def list_track_warnings(track: PersonTrack, option: str | None) -> list[str]:
    """Describe a shortened gap, a moving camera and, if `option` could select another, who was selected."""
    warnings = []
    if option and track.person_count > 1:
        warnings.append(f"person {track.ids[0]} of {track.person_count}; {option} picks another")
    if track.shortened_gap_s:
        warnings.append(f"{track.shortened_gap_s:,.0f} s in which the person is absent have no samples")
    if moving_s := track.camera_moving.sum() / track.rate:
        warnings.append(f"the camera moves for {moving_s:,.1f} s, in which the person's travel is unknown")
    return warnings


def warn_about_other_tracks(name: str, track: PersonTrack, option: str = "--person") -> None:
    """Log `list_track_warnings`, each prefixed with `name`."""
    for warning in list_track_warnings(track, option):
        _logger.warning("%s: %s", name, warning)
