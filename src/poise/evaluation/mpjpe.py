"""A lifter's MPJPE on whole clips, through the inference code. Needs no PyTorch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from poise.core.body import compute_norms, normalize_vectors
from poise.core.errors import PoiseError
from poise.core.geometry import Floats
from poise.core.skeleton import Skeleton
from poise.datasets.human36m import RecordedViews, View
from poise.datasets.keypoint_noise import IMAGE_ERROR, VIDEO_ERROR, simulate_keypoints
from poise.datasets.mocap import MOCAP_FPS, MotionCapture, Trial
from poise.datasets.motion_reader import MotionData
from poise.datasets.synthetic_projection import (
    append_head_axes,
    apply_joint_maps,
    build_landmark_maps,
    sample_cameras,
)
from poise.lifting.codec import pack_observations
from poise.lifting.lifter import Lifter, LifterOutput
from poise.lifting.sequence import lift_track

# Median 2D error in meters, and whether the legs are occluded
CONDITIONS = {
    "clean": (0.0, False),
    "video error": (VIDEO_ERROR, False),
    "photo error": (IMAGE_ERROR, False),
    "video error, legs hidden": (VIDEO_ERROR, True),
}
_CLIP_FRAMES = 5 * MOCAP_FPS
_CAMERA_CANDIDATE_COUNT = 200


def project_clips(dataset: MotionCapture, condition: str, seed: int = 0) -> Iterator[View]:
    """Yield each trial in clips of up to 5 s, each projected by a random camera that sees the whole body.

    The cameras depend only on `seed`, so they are the same for every `condition` of `CONDITIONS`.
    """
    camera_rng, noise_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
    for trial in dataset.trials:
        for frames in np.array_split(np.arange(len(trial.joints)), -(-len(trial.joints) // _CLIP_FRAMES)):
            clip = trial.select_frames(frames)
            yield project_trial(clip, condition, camera_rng, noise_rng)


def project_trial(
    trial: Trial, condition: str, camera_rng: np.random.Generator, noise_rng: np.random.Generator
) -> View:
    """Project a whole trial with the random camera candidate that keeps it in view best."""
    rows, (error, legs_occluded) = (
        append_head_axes(trial),
        (np.array([value]) for value in CONDITIONS[condition]),
    )
    candidates = sample_cameras(np.tile(rows[:, 0].mean(0), (_CAMERA_CANDIDATE_COUNT, 1)), camera_rng)
    sampled_joints = candidates.to_camera_axes(np.tile(rows[::10, :17], (_CAMERA_CANDIDATE_COUNT, 1, 1, 1)))
    overshoot = np.abs(candidates.project(sampled_joints) / candidates.sizes[:, None, None] - 0.5).max(
        (1, 2, 3)
    )
    camera = candidates[np.maximum(overshoot, 0.48).argmin(keepdims=True)]
    landmarks = build_landmark_maps(
        np.array([trial.head_measured]), error > 0, noise_rng, trial.feet is not None
    )
    times = np.arange(len(rows))[None] / MOCAP_FPS
    points = camera.to_camera_axes(apply_joint_maps(landmarks, rows[None]))
    (keypoints,), (scores,) = simulate_keypoints(points, times, camera, error, legs_occluded, noise_rng)
    camera_fields = tuple(camera.sizes[0].astype(int).tolist()), MOCAP_FPS, float(camera.focals[0])
    return View(
        trial.name,
        "",
        keypoints,
        scores,
        *camera_fields,
        camera.to_camera_axes(rows[None, :, :17])[0],
        camera.up[0],
        None if trial.feet is None else camera.to_camera_axes(trial.feet[None])[0],
    )


def align_procrustes(joints: Floats, targets: Floats) -> Floats:
    """Return (T, J, 3) `joints` after each frame's least-squares similarity transform onto `targets`."""
    centered, centered_targets = (points - points.mean(1, keepdims=True) for points in (joints, targets))
    left, singular_values, right = np.linalg.svd(centered.swapaxes(1, 2) @ centered_targets)
    signs = np.sign(np.linalg.det(left @ right))  # exclude reflections
    left[:, :, 2] *= signs[:, None]
    singular_values[:, 2] *= signs
    scales = singular_values.sum(1) / ((centered**2).sum((1, 2)) + 1e-12)
    return scales[:, None, None] * centered @ left @ right + targets.mean(1, keepdims=True)


def lift_view(lifter: Lifter, view: View, skeleton: Skeleton, average_bones: bool = True) -> LifterOutput:
    """Lift the keypoints of `view`, which are those of `skeleton`. The lifter's others are unobserved."""
    lifter_indices, view_indices = lifter.skeleton.match(skeleton)
    points = np.zeros((len(view.joints), len(lifter.skeleton), 3), np.float32)
    points[:, lifter_indices] = np.dstack([view.keypoints, view.scores])[:, view_indices]
    observations = pack_observations(points[..., :2], points[..., 2], view.size, 0)
    return lift_track(lifter, observations, np.arange(len(points)) / view.fps, average_bones=average_bones)


def compute_view_metrics(
    lifter: Lifter, views: Iterable[View], skeleton: Skeleton, average_bones: bool = True
) -> dict[str, float]:
    """Return MPJPE and PA-MPJPE in mm, and the up vector's error in degrees. No focal length is given."""
    errors = defaultdict(list)
    for view in views:
        lifted, targets = lift_view(lifter, view, skeleton, average_bones), view.joints - view.joints[:, :1]
        distances = [
            1000 * compute_norms(joints - targets).mean(1)
            for joints in (lifted.joints[0], align_procrustes(lifted.joints[0], targets))
        ]
        errors[view.action].append(
            [*distances, np.degrees(np.arccos((normalize_vectors(lifted.up[0]) @ view.up).clip(-1, 1)))]
        )
    means = np.mean([np.concatenate(clips, 1).mean(1) for clips in errors.values()], 0)
    return dict(zip(("MPJPE", "aligned MPJPE", "up"), means.tolist(), strict=True))


def compute_lifting_metrics(lifter: Lifter, dataset: MotionData) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the name and metrics of recorded views, or of motion capture in each of `CONDITIONS`.

    Recorded views follow Human3.6M's protocol, which has no bone-length averaging.
    """
    if not len(dataset):
        raise PoiseError(f"{dataset.path}: the split has no trials to evaluate on")
    if isinstance(dataset, RecordedViews):
        yield "recorded", compute_view_metrics(lifter, dataset.views, dataset.skeleton, average_bones=False)
    else:
        yield from (
            (name, compute_view_metrics(lifter, project_clips(dataset, name), dataset.skeleton))
            for name in CONDITIONS
        )
