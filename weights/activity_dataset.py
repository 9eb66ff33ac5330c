"""The activity network's training windows: motion capture through synthetic cameras and the lifter."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.activity_labels import SPAN_FRAMES, derive_label
from benchmarks.projected_frames import build_frames, lift_view
from poise.analysis.occupancy.activity import ACTIVITIES, ActivityClassifier
from poise.core.frame import Frame
from poise.core.skeleton import COCO
from poise.datasets.human36m import View
from poise.datasets.keypoint_noise import simulate_keypoints
from poise.datasets.mocap import MOCAP_FPS, Trial
from poise.datasets.synthetic_projection import (
    append_head_axes,
    apply_joint_maps,
    build_landmark_maps,
    sample_cameras,
)
from poise.lifting.frame_lifter import FrameLifter
from poise.lifting.lifter import open_lifter
from poise.lifting.sequence import Lifting
from weights.activity_clips import ClipSampler

CAMERA_CANDIDATES = 8
# Frames between samples: the low-cost mode, the same on a saturated processor, and full rates.
STEP_PROBABILITIES = {6: 0.74, 10: 0.09, 15: 0.12, 2: 0.04, 1: 0.01}
REFINED_FRACTION = 0.3  # of the clips; refinement doubles their cost, and changes the features little


class Windows(NamedTuple):
    """One window, or columns of them."""

    features: np.ndarray
    label: np.ndarray  # an index of `ACTIVITIES`
    movement_met: np.ndarray
    legs_hidden: np.ndarray
    performer: np.ndarray
    is_real: np.ndarray  # the motion is unmodified
    step: np.ndarray  # frames between samples
    track_age_s: np.ndarray
    is_visible: np.ndarray
    sitting_log_odds: np.ndarray


def project_clip(clip: Trial, step: int, legs_hidden: bool, rng: np.random.Generator) -> View:
    """Project every `step`th frame through a random camera, with a random level of keypoint error."""
    points = append_head_axes(clip.select_frames(np.arange(0, len(clip.joints), step)))
    cameras = sample_cameras(np.tile(points[:, 0].mean(0), (CAMERA_CANDIDATES, 1)), rng)
    outlines = cameras.project(
        cameras.to_camera_axes(np.tile(points[::3, :17], (CAMERA_CANDIDATES, 1, 1, 1)))
    )
    overshoot = np.abs(outlines / cameras.sizes[:, None, None] - 0.5).max((1, 2, 3))
    camera = cameras[np.maximum(overshoot, 0.52).argmin(keepdims=True)]
    if rng.random() < 0.12:  # a close-up, which the image's edges cut off
        camera = replace(camera, focals=camera.focals * rng.uniform(1.5, 4))
    landmarks = build_landmark_maps(np.array([clip.head_measured]), np.array([True]), rng)
    times = np.arange(len(points))[None] * step / MOCAP_FPS
    error = np.array([rng.choice([rng.uniform(0.001, 0.02), rng.uniform(0.015, 0.03)])])
    in_camera = camera.to_camera_axes(apply_joint_maps(landmarks, points[None]))
    (keypoints,), (scores,) = simulate_keypoints(
        in_camera, times, camera, error, np.array([legs_hidden]), rng
    )
    if legs_hidden and rng.random() < 0.1:  # only the head and shoulders are in view
        scores[:, COCO.find("wrist", "hip", *["elbow"][: rng.integers(2)])] = 0
    if rng.random() < 0.4:  # arms that the body or a desk hides
        scores[:, COCO.find("elbow", "wrist")] *= rng.random(4) > (0.15, 0.15, 0.55, 0.55)
    if rng.random() < 0.2:  # a keypoint that stays misplaced, as on dark clothing
        size = np.ptp(keypoints[0], axis=0).max()
        keypoints[:, rng.choice(COCO.find("elbow", "wrist", "knee"))] += rng.normal(0, 0.1 * size, 2)
    scores[:, 0] = np.maximum(scores[:, 0], 0.01)  # a detected person never has only zero scores
    size = tuple(camera.sizes[0].astype(int).tolist())
    joints = camera.to_camera_axes(points[None, :, :17])[0]
    return View(
        clip.name,
        "",
        keypoints,
        scores,
        size,
        MOCAP_FPS / step,
        float(camera.focals[0]),
        joints,
        camera.up[0],
    )


def lift_at_random(view: View, rng: np.random.Generator) -> list[Frame]:
    """Lift with the causal or the centered lifter, with or without refinement."""
    is_causal = rng.random() < 0.5
    if rng.random() < REFINED_FRACTION:
        return lift_view(view, is_causal)
    lifter = FrameLifter(open_lifter(None, is_causal), Lifting(), average_bones=True)
    return lifter.push(build_frames(view)) + lifter.flush()


def iterate_windows(trials: list[Trial], clip_count: int, rng: np.random.Generator) -> Iterator[tuple]:
    """Yield the fields of `Windows` for each second of random clips."""
    sampler = ClipSampler(trials, rng)
    for _ in range(clip_count):
        legs_hidden = rng.random() < 0.5
        clip, is_real = sampler.sample_clip(legs_hidden)
        step = rng.choice(list(STEP_PROBABILITIES), p=list(STEP_PROBABILITIES.values()))
        # The low-cost mode samples a static person once a second.
        is_still = np.ptp(clip.joints[-3 * MOCAP_FPS :], axis=0).max() < 0.15
        step = MOCAP_FPS if is_still and rng.random() < 0.35 else step
        classifier = ActivityClassifier()
        for frame in lift_at_random(project_clip(clip, step, legs_hidden, rng), rng):
            classifier.add_frame(frame)
            end = frame.index * step
            # The first window is 1 s long, as for a new track.
            if end % MOCAP_FPS == 0 and (features := classifier.extract_features().get(1)):
                activity, movement_met = derive_label(clip.joints, max(end, SPAN_FRAMES))
                targets = ACTIVITIES.index(activity), movement_met
                context = legs_hidden, clip.performer, is_real, step, frame.time
                yield (
                    features.vector,
                    *targets,
                    *context,
                    features.is_visible,
                    classifier.compute_sitting_log_odds(1),
                )


def build_windows(trials: list[Trial], clip_count: int, seed: int = 0) -> Windows:
    rows = iterate_windows(trials, clip_count, np.random.default_rng(seed))
    return Windows(*(np.array(column) for column in zip(*rows, strict=True)))
