"""Track IDs, from predicted position, pose similarity and limb colors."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from poise.core.array_table import ArrayTable
from poise.core.geometry import Floats, Size, compute_box_centers, compute_box_sizes
from poise.core.matching import compute_displacements, compute_pairwise_oks
from poise.core.poses import Poses
from poise.core.skeleton import Skeleton
from poise.inference.assignment import solve_assignment
from poise.media.image_buffer import ImageBuffer

MAX_TRACK_AGE_S = 2.0  # how long a person may go unobserved and keep their track ID
_LIMB_SAMPLE_FRACTIONS = np.linspace(0.15, 0.85, 5, dtype=np.float32)[:, None]
_VELOCITY_TIME_CONSTANT_S = 0.4
_COLOR_TIME_CONSTANT_S = 1.0
MAX_MATCH_COST = 4.0  # above it, an observation starts a new track
_COLOR_COST_SCALE = 30.0  # a difference in RGB that costs 1


@dataclass
class _Tracks(ArrayTable):
    """T tracks at their last observation."""

    poses: Poses  # with their ids
    times: Floats  # (T,) of the last observation
    ages: Floats  # (T,) seconds since they first appeared
    velocities: Floats  # (T, 2) pixels a second
    sample_colors: Floats  # (T, L, 3) of each limb
    color_weights: Floats  # (T, L) the confidence of each color


class TrackAssociator:
    """Matches each frame's poses to recent tracks. Track IDs count up from 1 and are never reused."""

    def __init__(self, skeleton: Skeleton) -> None:
        self._limbs = np.array(skeleton.limbs, np.intp).reshape(-1, 2)
        self._tracks: _Tracks | None = None
        self._next_id, self._time = 1, -np.inf
        self._size: Size = (1, 1)

    def assign_ids(self, poses: Poses, image: ImageBuffer, time: float) -> Poses:
        """Return `poses` with their track IDs."""
        self._rescale_tracks(image.size)
        ids = np.zeros(len(poses), np.int64)
        poses = replace(poses, ids=ids)
        observations = self._build_observations(poses, image, time)
        missing = None
        if (tracks := self._tracks) is not None:
            tracks = self._remove_expired(tracks, time)
            rows, columns = solve_assignment(self._compute_costs(tracks, observations, time), MAX_MATCH_COST)
            self._update_tracks(tracks[rows], observations, columns, time)
            is_unmatched = np.ones(len(tracks.times), bool)
            is_unmatched[rows] = False
            missing = tracks[is_unmatched] if is_unmatched.any() else None
        new_rows = np.flatnonzero(ids == 0)
        ids[new_rows] = self._next_id + np.arange(len(new_rows))
        self._next_id += len(new_rows)
        self._tracks, self._time = observations if missing is None else observations + missing, time
        return poses

    def _remove_expired(self, tracks: _Tracks, time: float) -> _Tracks:
        """Remove tracks that are too old, or have left the image, where a new person could take their ID."""
        elapsed = time - tracks.times
        if (tracks.times == self._time).all() and (elapsed <= MAX_TRACK_AGE_S).all():
            return tracks
        centers = compute_box_centers(tracks.poses.boxes) + tracks.velocities * elapsed[:, None]
        has_left = (tracks.times < self._time) & ((centers < 0) | (centers > self._size)).any(1)
        return tracks[~has_left & (elapsed <= MAX_TRACK_AGE_S)]

    def _rescale_tracks(self, size: Size) -> None:
        """Scale the tracks to a new image size."""
        if self._tracks is not None and size != self._size:
            scale, poses = np.divide(size, self._size, dtype=np.float32), self._tracks.poses
            poses = replace(poses, keypoints=poses.keypoints * scale, boxes=poses.boxes * np.tile(scale, 2))
            self._tracks = replace(self._tracks, poses=poses, velocities=self._tracks.velocities * scale)
        self._size = size

    def _build_observations(self, poses: Poses, image: ImageBuffer, time: float) -> _Tracks:
        ends = poses.keypoints[:, self._limbs, None]
        colors = image.sample_colors(
            ends[:, :, 0] + _LIMB_SAMPLE_FRACTIONS * (ends[:, :, 1] - ends[:, :, 0])
        ).mean(2)
        weights = poses.keypoint_scores[:, self._limbs].min(2) ** 2
        count = len(poses)
        return _Tracks(poses, np.full(count, time), np.zeros(count), np.zeros((count, 2)), colors, weights)

    def _compute_costs(self, tracks: _Tracks, observations: _Tracks, time: float) -> Floats:
        """Return (T, N) costs of matching each track with each observation."""
        elapsed = (time - tracks.times)[:, None]
        shifts = tracks.velocities * elapsed
        predicted = replace(
            tracks.poses,
            keypoints=tracks.poses.keypoints + shifts[:, None],
            boxes=tracks.poses.boxes + np.tile(shifts, 2),
        )
        track_sizes, observed_sizes = (
            compute_box_sizes(predicted.boxes).max(1)[:, None] + 1,
            compute_box_sizes(observations.poses.boxes).max(1) + 1,
        )
        # The search radius grows with the time unobserved, and faster while the velocity is unknown.
        radii = np.maximum(track_sizes, observed_sizes) * (
            0.15 + elapsed * np.where(tracks.ages < 0.15, 1.0, 0.2)[:, None]
        )
        offsets = (
            compute_box_centers(observations.poses.boxes) - compute_box_centers(predicted.boxes)[:, None]
        )
        position_costs = np.hypot(offsets[..., 0], offsets[..., 1]) / radii
        size_costs = 2 * np.abs(np.log(observed_sizes / track_sizes))
        pose_costs = 1 - compute_pairwise_oks(predicted, observations.poses)
        costs = position_costs + size_costs + pose_costs + 0.3 * (tracks.times < self._time)[:, None]

        rows, columns = np.nonzero(costs < MAX_MATCH_COST)
        weights = np.minimum(tracks.color_weights[rows], observations.color_weights[columns])
        differences = np.abs(tracks.sample_colors[rows] - observations.sample_colors[columns]).mean(2)
        costs[rows, columns] += (differences * weights).sum(1) / (weights.sum(1) + 0.05) / _COLOR_COST_SCALE
        return costs

    def _update_tracks(
        self, tracks: _Tracks, observations: _Tracks, columns: NDArray[np.intp], time: float
    ) -> None:
        """Give the observations at `columns` the IDs and running averages of their tracks."""
        assert observations.poses.ids is not None and tracks.poses.ids is not None
        observations.poses.ids[columns] = tracks.poses.ids
        elapsed = np.maximum(time - tracks.times, 1e-3)[:, None]
        observations.ages[columns] = tracks.ages + elapsed[:, 0]
        ages = observations.ages[columns, None]

        velocities = compute_displacements(tracks.poses, observations.poses[columns]) / elapsed
        fractions = np.minimum(elapsed / np.minimum(ages, _VELOCITY_TIME_CONSTANT_S), 1)
        observations.velocities[columns] = tracks.velocities + fractions * (velocities - tracks.velocities)

        fractions = np.minimum(elapsed / np.minimum(ages + elapsed, _COLOR_TIME_CONSTANT_S), 0.5)
        added = fractions * observations.color_weights[columns]
        weights = (1 - fractions) * tracks.color_weights + added
        change = (added / (weights + 1e-9))[..., None] * (
            observations.sample_colors[columns] - tracks.sample_colors
        )
        observations.sample_colors[columns], observations.color_weights[columns] = (
            tracks.sample_colors + change,
            weights,
        )
