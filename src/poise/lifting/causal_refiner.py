"""Refines live frames without delay: each pelvis's depth follows the planted foot, over one ground plane."""

from dataclasses import replace

import numpy as np

from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.lifting.foot_contact import ANKLE_KEYPOINTS, MAX_CONTACT_STEP_S, score_contacts
from poise.lifting.ground_plane import GroundPlane
from poise.lifting.ground_tracker import GroundTracker
from poise.lifting.sequence import Lifting
from poise.lifting.track_fit import ANKLES, observe_limbs

_DEPTH_TIME_CONSTANT_S = 0.2  # without contact
_AGE_GAIN, _MAX_CONTACT_AGE_S = 3, 10.0  # the time constant grows by this multiple of a contact's age
_MIN_CONTACT_WEIGHT = 0.1
_RELEASE_TIME_CONSTANT_S = 0.4  # of the age, so that it outlasts a short dropout
_PLANE_INTERVAL_S = 1.0
# The signals are both ankle keypoints' x and y, both ankles' relative depth, and the pelvis's depth.
_SIGNAL_TIME_CONSTANTS_S = np.array([0.07] * 6 + [0.3])
# Columns of a track's state
_SIGNALS, _VELOCITIES, _CONTACT_AGES, _DEPTH, _RATE = slice(0, 7), slice(7, 14), slice(14, 16), 16, 17


class CausalRefiner:
    """Takes one clip's lifted frames in order. A track that was missing from the previous frame restarts."""

    def __init__(self, scene: Lifting) -> None:
        self._scene, self._ground = scene, GroundTracker(fit_normal=scene.tilt is None)
        self._plane: GroundPlane | None = None
        self._plane_time = self._time = 0.0
        self._ids, self._states = np.zeros(0, np.int64), np.zeros((0, _RATE + 1))

    def refine_frame(self, frame: Frame) -> Frame:
        """Return the next frame with filtered roots and the ground plane."""
        frame = replace(frame, poses=replace(frame.poses, root=self._filter_roots(frame)))
        if frame.camera_moving:
            self._plane = None
        elif len(frame.poses) and (self._plane is None or frame.time - self._plane_time >= _PLANE_INTERVAL_S):
            self._plane, self._plane_time = self._ground.estimate_plane([frame]), frame.time
        return self._ground.attach_plane(frame, self._plane)

    def _filter_roots(self, frame: Frame) -> Floats:
        """Return the (N, 3) roots, moved along their rays to the filtered depth."""
        poses = frame.poses
        assert poses.ids is not None and poses.keypoints_3d is not None and poses.root is not None
        assert frame.up is not None
        observations = observe_limbs(poses, frame.size, frame.mirrored, self._scene.focal_length)
        observations, ankles = observations[:, ANKLE_KEYPOINTS], poses.keypoints_3d[:, ANKLES]
        states = np.zeros((len(poses), _RATE + 1))
        states[:, :4], states[:, 4:6] = observations[..., :2].reshape(-1, 4), ankles[..., 2]
        states[:, 6] = states[:, _DEPTH] = poses.root[:, 2]
        rows, previous_rows = np.nonzero(poses.ids[:, None] == self._ids)
        if len(rows):
            elapsed = max(frame.time - self._time, 1e-4)
            can_plant = elapsed <= MAX_CONTACT_STEP_S and not frame.camera_moving
            heights, scores = ankles[rows] @ frame.up, observations[rows, :, 2] * can_plant
            states[rows] = _update_states(states[rows], self._states[previous_rows], heights, scores, elapsed)
        self._ids, self._states, self._time = poses.ids.copy(), states, frame.time
        return poses.root * (states[:, _DEPTH] / states[:, 6]).astype(np.float32)[:, None]


def _update_states(
    states: Floats, previous: Floats, heights: Floats, scores: Floats, elapsed: float
) -> Floats:
    """Complete the `states` that hold new signals. `heights` and `scores` are the (N, 2) ankles'.

    Without contact this is a critically damped alpha-beta filter. With contact, the prediction keeps the
    planted ankle's depth, and the measured depth corrects it more slowly the longer the foot has stayed.
    """
    changes, measured = states[:, _SIGNALS] - previous[:, _SIGNALS], states[:, 6]
    gains = -np.expm1(-elapsed / _SIGNAL_TIME_CONSTANTS_S)
    velocities = previous[:, _VELOCITIES] + gains * (changes / elapsed - previous[:, _VELOCITIES])
    image_velocities = velocities[:, :4].reshape(-1, 2, 2) * measured[:, None, None]
    contacts = score_contacts(image_velocities, velocities[:, 4:6], velocities[:, 6], heights, scores)
    ages = np.minimum(previous[:, _CONTACT_AGES] + elapsed, _MAX_CONTACT_AGE_S)
    is_planted = contacts > _MIN_CONTACT_WEIGHT
    ages = np.where(
        is_planted, ages, previous[:, _CONTACT_AGES] * np.exp(-elapsed / _RELEASE_TIME_CONSTANT_S)
    )

    depths, rates = previous[:, _DEPTH], previous[:, _RATE]
    weights = ages * is_planted
    odometry = -(weights * changes[:, 4:6]).sum(1) / (weights.sum(1) + 1e-9)
    max_ages = ages.max(1)
    predicted = depths + np.where(is_planted.any(1), odometry, rates * elapsed)
    decays = np.exp(-elapsed / (_DEPTH_TIME_CONSTANT_S + _AGE_GAIN * max_ages))
    states[:, _DEPTH] = np.maximum(measured + decays**2 * (predicted - measured), 0.1)
    rate_gain = np.tanh(elapsed / _DEPTH_TIME_CONSTANT_S / 2)
    states[:, _RATE] = rates + rate_gain * ((states[:, _DEPTH] - depths) / elapsed - rates)
    states[:, _VELOCITIES], states[:, _CONTACT_AGES] = velocities, ages
    return states
