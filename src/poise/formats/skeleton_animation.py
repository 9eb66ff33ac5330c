"""What TRC and BVH have in common: one person, uniformly sampled, in y-up axes with the floor at zero."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from poise.core.body import TO_BONES, compute_norms, estimate_statures
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.formats.person_track import (
    PersonTrack,
    TrackCollector,
    estimate_foot_joints,
    warn_about_other_tracks,
)
from poise.media.files import atomic_write


@dataclass(frozen=True, eq=False)
class Animation:
    """Positions in meters: x to the camera's right, y up from the floor, z toward the camera."""

    times: Floats  # (T,) seconds
    rate: float  # samples per second
    joints: Floats  # (T, 17, 3)
    feet: Floats | None  # (T, 6, 3) in the order of `FOOT_NAMES`; NaN where unknown
    stature: float | None  # as given; None if it is assumed

    @property
    def stature_label(self) -> str:
        """Such as `stature_182cm_given`. Neither format has comments, so each holds this as a name."""
        meters = self.stature or estimate_statures(np.median(compute_norms(TO_BONES @ self.joints), 0))
        return f"stature_{100 * meters:.0f}cm_{'given' if self.stature else 'assumed'}"


class AnimationWriter(ABC):
    """Collects a video's people, and on `close` writes the most prominent one."""

    def __init__(self, path: Path) -> None:
        self._path, self._collector = path, TrackCollector()

    @abstractmethod
    def save(self, file: TextIO, animation: Animation) -> None:
        """Write the whole file."""

    def write(self, frame: Frame) -> None:
        """Collect a frame's people."""
        self._collector.add(frame)

    def close(self) -> None:
        """Write the file. Frames in which the person is missing are interpolated."""
        track = self._collector.build_track()
        warn_about_other_tracks(self._path.suffix[1:].upper(), track)  # the path may be a partial file's
        origins = _locate_origins(track)[:, None]
        joints, feet = _convert_to_y_up(track.joints - origins), _get_feet(track)
        feet = None if feet is None else _convert_to_y_up(feet - origins)
        with atomic_write(self._path) as path, path.open("w", encoding="utf-8", newline="\n") as file:
            self.save(file, Animation(track.times, track.rate, joints, feet, track.stature))


def _get_feet(track: PersonTrack) -> Floats | None:
    """Return (T, 6, 3) foot points. Those placed from 2D keypoints lack the small toes."""
    if track.feet is not None:
        return track.feet
    if (heels_and_toes := estimate_foot_joints(track)) is None:
        return None
    heels, toes = heels_and_toes[:, :, 0], heels_and_toes[:, :, 1]
    return np.stack([toes, np.full_like(toes, np.nan), heels], 2).reshape(-1, 6, 3)


def _locate_origins(track: PersonTrack) -> Floats:
    """Return (T, 3) the ground under the first pelvis. It follows the pelvis while the camera moves."""
    positions = track.joints[:, 0, :2]
    steps = np.diff(positions, axis=0, prepend=positions[:1]) * track.camera_moving[:, None]
    return np.column_stack([positions[0] + steps.cumsum(0), -track.camera_heights])


def _convert_to_y_up(points: Floats) -> Floats:
    return points[..., [0, 2, 1]] * np.array([1.0, 1, -1])
