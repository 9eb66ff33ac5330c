"""Streaming inference of a TSHDC model over a batch of tracks."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poise.core.array_table import ArrayTable
from poise.core.body import BODY, BODY_WITH_FEET, FOOT_PARENTS, TO_BONES, TO_JOINTS, compute_norms
from poise.core.errors import PoiseError
from poise.core.geometry import Floats
from poise.lifting.codec import encode_observations, hold_missing
from poise.runtime.download import resolve_model_path
from poise.runtime.hardware import Hardware

_MAX_FRAMES_PER_RUN = 512  # summed over tracks; the activations take about 25 kB for each


@dataclass
class LifterState(ArrayTable):
    """The lifter's state for N tracks."""

    memory: Floats  # (N, M) the network's cached activations
    observations: Floats  # (N, delay + 1, K + 1, 3) the latest observations
    rotations: Floats  # (N, delay, 3, 3) of the observations that have no prediction yet
    times: Floats  # (N,) of the last observation
    bone_sums: Floats  # (N, 17) each bone's running sum of lengths, then the sample count


@dataclass(frozen=True)
class LifterOutput:
    """Predictions for T frames of N tracks, in camera axes."""

    points: (
        Floats  # (N, T, 17 or 23, 3) joints and any feet, in meters from the pelvis at the default stature
    )
    up: Floats  # (N, T, 3)
    observations: Floats  # (N, T, K + 1, 3) the observations of the same frames

    @property
    def joints(self) -> Floats:
        """(N, T, 17, 3) `points` without the feet."""
        return self.points[:, :, : len(BODY)]


class Lifter:
    """A lifting model. Its output lags by `delay` frames. It runs on one CPU core, where it is fastest."""

    def __init__(self, path: Path) -> None:
        from poise.runtime.onnxruntime_engine import OnnxRuntimeEngine

        engine = OnnxRuntimeEngine(path, Hardware(threads=1))
        if engine.info.task != "lifter":
            raise PoiseError(f"{path}: a 2D model, not a lifter")
        self.path, self.info, self._session = path, engine.info, engine.session
        self.skeleton, self.delay = engine.info.skeleton, int(engine.info.layout["delay"])
        self.point_count = len(BODY_WITH_FEET if self.skeleton.has_feet else BODY)

    def start(self, observations: Floats, times: Floats) -> LifterState:
        """Initialize tracks as if their (N, K + 1, 3) first `observations` had never changed."""
        repeated = observations[:, None].repeat(self.info.layout["frames"] + 1, 1)
        repeated[:, :, -1, 0] = 0
        features, rotations = encode_observations(repeated, self.skeleton)
        _, memory = self.infer(
            features, np.zeros((len(observations), self.info.layout["memory"]), np.float32)
        )
        return LifterState(
            memory,
            repeated[:, : self.delay + 1],
            rotations[:, : self.delay],
            times,
            np.zeros((len(observations), 17)),
        )

    def step(
        self,
        tracks: LifterState,
        observations: Floats,
        times: Floats,
        present: NDArray[np.bool_],
        *,
        average_bones: bool = True,
    ) -> LifterOutput:
        """Advance `tracks` by T frames, in place.

        Args:
            observations: (N, T, K + 1, 3).
            times: (T,) seconds.
            present: (N, T) where each person was observed.
            average_bones: Whether to rescale each bone to its running mean length.
        """
        frame_count = len(times)
        track_times: Floats = np.empty((len(observations), frame_count + 1))
        observed = np.ones(track_times.shape, bool)
        track_times[:, 0], track_times[:, 1:], observed[:, 1:] = tracks.times, times, present
        observations, track_times = hold_missing(
            np.concatenate([tracks.observations[:, -1:], observations], 1), track_times, observed
        )
        features, rotations = encode_observations(observations, self.skeleton)
        vectors, tracks.memory = self.infer(features, tracks.memory)
        observations, rotations = (
            np.concatenate([tracks.observations, observations[:, 1:]], 1),
            np.concatenate([tracks.rotations, rotations], 1),
        )
        tracks.observations, tracks.rotations, tracks.times = (
            observations[:, frame_count:],
            rotations[:, frame_count:],
            track_times[:, -1],
        )
        vectors, observations = vectors @ rotations[:, :frame_count], observations[:, 1 : frame_count + 1]
        joints, up = vectors[:, :, : len(BODY)], vectors[:, :, 0].copy()
        joints[:, :, 0] = 0
        if average_bones:
            joints[:] = _average_bone_lengths(joints, observations, tracks)
        if self.skeleton.has_feet:
            vectors[:, :, len(BODY) :] += joints.take(FOOT_PARENTS, 2)
        return LifterOutput(vectors, up, observations)

    def infer(self, features: Floats, memory: Floats) -> list[Floats]:
        """Run the network. Returns (N, T, 17 or 23, 3) up, joints and feet, and the next (N, M) memory."""
        row_count = max(1, _MAX_FRAMES_PER_RUN // features.shape[1])
        outputs: list[list[Floats]] = [
            self._session.run(None, {"features": features[rows], "memory": memory[rows]})
            for rows in (slice(start, start + row_count) for start in range(0, len(features), row_count))
        ]
        return (
            outputs[0]
            if len(outputs) == 1
            else [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
        )


def open_lifter(path: Path | None, causal: bool) -> Lifter:
    """Return the lifter at `path`, or a bundled one for None. Each file is loaded once."""
    path = path or resolve_model_path("lifter-causal" if causal else "lifter")
    lifter = _load_lifter(path, path.stat().st_mtime_ns)
    if causal and lifter.delay:
        raise PoiseError(
            f"{path} looks {lifter.delay} frames ahead; live frames need one trained with causal=on"
        )
    return lifter


@lru_cache(4)
def _load_lifter(path: Path, _mtime_ns: int) -> Lifter:
    return Lifter(path)


def _average_bone_lengths(joints: Floats, observations: Floats, tracks: LifterState) -> Floats:
    """Rescale each bone of (N, T, 17, 3) `joints` to its running mean length over the track."""
    bones = TO_BONES @ joints
    samples = np.ones((*bones.shape[:2], 17))
    samples[..., :16] = lengths = compute_norms(bones) + 1e-6
    samples *= observations[..., -1, :1] > 0  # repeated observations, with a time step of 0, do not count
    sums = samples.cumsum(1) + tracks.bone_sums[:, None]
    tracks.bone_sums = sums[:, -1]
    means = np.where(sums[..., 16:] > 0, sums[..., :16] / np.maximum(sums[..., 16:], 1), lengths)
    return TO_JOINTS @ (bones * (means / lengths).astype(np.float32)[..., None])
