"""Each person's activity and metabolic rate, from a small network over posture and movement features."""

import math
from collections import deque
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poise.analysis.occupancy.movement_features import (
    LIMB_NAMES,
    MovementFeatures,
    Observations,
    extract_features,
)
from poise.analysis.occupancy.position_history import PositionHistory
from poise.core.body import JOINT_INDICES, compute_upright_axes
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE, Poses
from poise.tracking.association import MAX_TRACK_AGE_S

WEIGHTS_PATH = Path(__file__).with_name("activity_network.npz")
FEATURE_SPAN_S = 2.0
SAMPLE_INTERVAL_S = 0.2
_TIME_TOLERANCE_S = 0.015
_MIN_TRACK_SPAN_S = 0.6
_UP_TIME_CONSTANT_S = 300.0  # the camera is fixed, so its estimated vertical is averaged for this long
_DESK_LOG_ODDS = 0.8  # less than the evidence of having walked up
_MOVEMENT_MET_NOISE_FLOOR = 0.5  # the tabulated rates of the postures include this much movement
_MAX_MET_PER_IMAGE_SPEED = 25.0  # per m/s: a person who is static in the image gets no movement rate


class Activity(StrEnum):
    """The network's classes, then `unknown`. `exercising` includes dancing and running."""

    LYING = "lying"
    SITTING = "sitting"
    STANDING = "standing"
    WALKING = "walking"
    EXERCISING = "exercising"
    UNKNOWN = "unknown"


ACTIVITIES = list(Activity)
_POSTURE_METS = {Activity.LYING: 0.8, Activity.SITTING: 1.0, Activity.STANDING: 1.2}  # ASHRAE 55
_MIN_RUNNING_SPEED = 2.23
# Speeds in m/s and their rates: ASHRAE 55's for walking, and ACSM's 1 + 3.43 v for running.
_WALKING_METS = (0.5, 3.2 / 3.6, 4.8 / 3.6, 6.4 / 3.6), (1.7, 2.0, 2.6, 3.8)
_RUNNING_METS = (0, *_WALKING_METS[0], _MIN_RUNNING_SPEED, 5.0), (1.2, *_WALKING_METS[1], 8.65, 18.15)


@dataclass(frozen=True)
class ActivityEstimate:
    """One person's activity, speed over the floor in m/s, and metabolic rate. None is unknown."""

    activity: Activity = Activity.UNKNOWN
    speed: float | None = None
    met: float | None = None


def compute_met(activity: Activity, speed: float, movement_met: float) -> float:
    """Return the metabolic rate at `speed` m/s, given the cost in met of moving the body and the limbs."""
    if activity is Activity.WALKING:
        return float(np.interp(speed, *_WALKING_METS))
    movement_met = max(movement_met - _MOVEMENT_MET_NOISE_FLOOR, 0)
    if activity is Activity.EXERCISING:
        return max(float(np.interp(speed, *_RUNNING_METS)), _POSTURE_METS[Activity.STANDING] + movement_met)
    return _POSTURE_METS[activity] + movement_met


def compute_sitting_evidence(logits: Floats, is_visible: NDArray[np.bool_]) -> float:
    """Return one window's log-odds of sitting rather than standing. See `select_activity`."""
    _, elbows, wrists, hips, knees, ankles = is_visible
    # What hides the hands and the legs, but not the trunk, is usually a desk.
    if elbows.all() and hips.any() and not (wrists.any() or knees.any() or ankles.any()):
        return _DESK_LOG_ODDS
    _, sitting, standing, *_ = logits
    return float(sitting - standing)


def select_activity(
    logits: Floats, is_visible: NDArray[np.bool_], mean_log_odds: float, path_log_odds: float
) -> Activity:
    """Return the class of the network's (5,) `logits`. With the legs hidden, two log-odds of sitting count.

    `mean_log_odds` averages `compute_sitting_evidence`, and `path_log_odds` comes from the track's path.
    (6, 2) `is_visible` is that of `MovementFeatures`.
    """
    activity, (_, elbows, wrists, _, knees, ankles) = ACTIVITIES[logits.argmax()], is_visible
    if activity not in _POSTURE_METS or knees.any() or ankles.any():
        return activity
    if not (wrists.any() or elbows.all() or path_log_odds):
        return Activity.UNKNOWN
    if activity is Activity.LYING and wrists.any():
        return activity
    return Activity.SITTING if mean_log_odds + path_log_odds > 0 else Activity.STANDING


def run_network(features: Floats, layers: list[tuple[Floats, Floats]]) -> Floats:
    """Map (N, F) features to (N, 6): five class logits, then log(1 + movement rate in met)."""
    *hidden_layers, (weights, bias) = layers
    for hidden_weights, hidden_bias in hidden_layers:
        features = np.maximum(features @ hidden_weights + hidden_bias, 0)
    return features @ weights + bias


@cache
def _load_layers() -> list[tuple[Floats, Floats]]:
    with np.load(WEIGHTS_PATH) as arrays:
        return [(arrays[f"weights_{i}"], arrays[f"bias_{i}"]) for i in range(len(arrays.files) // 2)]


class ActivityClassifier:
    """Classifies the people in a fixed camera's lifted frames, by their last two seconds and their path.

    Example:
        classifier = ActivityClassifier()
        for frame in poise.track("clip.mp4", lift=True):
            classifier.add_frame(frame)
            print(classifier.classify_activities())
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Poses]] = deque()
        self._histories: dict[int, PositionHistory] = {}
        self._up_sum: Floats = np.zeros(3)

    def add_frame(self, frame: Frame) -> None:
        """Add the next frame, which must have track IDs and 3D joints."""
        if frame.poses.ids is None or frame.up is None:
            raise PoiseError("activity classification needs video frames with 3D joints; pass lift=True")
        if self._samples and (frame.gap or frame.time < self._samples[-1][0]):
            self._samples.clear()
            self._histories.clear()
        if self._samples and frame.time - self._samples[-1][0] < SAMPLE_INTERVAL_S - _TIME_TOLERANCE_S:
            return
        self._samples.append((frame.time, frame.poses))
        while self._samples[0][0] < frame.time - FEATURE_SPAN_S - _TIME_TOLERANCE_S:
            self._samples.popleft()
        if len(frame.poses):
            self._up_sum = self._up_sum * math.exp(-SAMPLE_INTERVAL_S / _UP_TIME_CONSTANT_S) + frame.up
        self._update_histories(frame.poses, frame.time)

    def _update_histories(self, poses: Poses, time: float) -> None:
        assert poses.ids is not None and poses.keypoints_3d is not None and poses.root is not None
        positions = poses.root + poses.keypoints_3d[:, JOINT_INDICES["thorax"]]
        for track_id, position in zip(poses.ids.tolist(), positions, strict=True):
            self._histories.setdefault(track_id, PositionHistory()).add_position(position, time)
        oldest_time = time - max(MAX_TRACK_AGE_S, FEATURE_SPAN_S) - SAMPLE_INTERVAL_S
        self._histories = {i: item for i, item in self._histories.items() if item.last_time >= oldest_time}

    def extract_features(self) -> dict[int, MovementFeatures]:
        """Return features by track ID, for the tracks that span 0.6 s and have visible shoulders."""
        samples = [(time, poses) for time, poses in self._samples if len(poses)]
        if not samples:
            return {}
        poses = Poses.join([poses for _, poses in samples])
        assert poses.ids is not None and poses.keypoints_3d is not None and poses.root is not None
        axes = self._compute_axes()
        limb_indices = [poses.skeleton.find(name)[0] for name in LIMB_NAMES]
        observations = Observations(
            np.repeat([time for time, _ in samples], [len(poses) for _, poses in samples]),
            poses.keypoints_3d @ axes,
            poses.root @ axes,
            poses.keypoints[:, limb_indices],
            poses.keypoint_scores[:, limb_indices],
        )
        tracks = {track_id: observations[poses.ids == track_id] for track_id in set(poses.ids.tolist())}
        return {
            track_id: extract_features(track)
            for track_id, track in tracks.items()
            if np.ptp(track.times) >= _MIN_TRACK_SPAN_S - _TIME_TOLERANCE_S
            and (track.scores[:, :2].max(1) >= VISIBLE_SCORE).mean() >= 0.5
        }

    def compute_sitting_log_odds(self, track_id: int) -> float:
        """Return the evidence of a current track's path for sitting rather than standing."""
        return self._histories[track_id].compute_sitting_log_odds(self._compute_axes())

    def _compute_axes(self) -> Floats:
        return compute_upright_axes(self._up_sum).T.astype(np.float32)

    def classify_activities(self) -> dict[int, ActivityEstimate]:
        """Return estimates by track ID. A track that is absent from the result has an unknown activity."""
        if not (features_by_id := self.extract_features()):
            return {}
        outputs = run_network(
            np.stack([features.vector for features in features_by_id.values()]), _load_layers()
        )
        estimates = {}
        for (track_id, features), output in zip(features_by_id.items(), outputs, strict=True):
            logits, is_visible, history = output[:-1], features.is_visible, self._histories[track_id]
            log_odds = history.average_evidence(compute_sitting_evidence(logits, is_visible))
            activity = select_activity(logits, is_visible, log_odds, self.compute_sitting_log_odds(track_id))
            if activity is Activity.WALKING and features.travel_speed >= _MIN_RUNNING_SPEED:
                activity = Activity.EXERCISING
            if activity is Activity.UNKNOWN:
                continue
            movement_met = min(float(np.expm1(output[-1])), _MAX_MET_PER_IMAGE_SPEED * features.image_speed)
            met = compute_met(activity, features.travel_speed, movement_met)
            estimates[track_id] = ActivityEstimate(activity, features.travel_speed, met)
        return estimates
