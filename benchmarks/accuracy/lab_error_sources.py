"""Where the 3D error on the laboratory clips comes from. It only reports: nothing may be tuned on them."""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import poise
from benchmarks.harness import parse_arguments, print_table
from poise.core.body import BODY, compute_norms, normalize_vectors
from poise.core.skeleton import COCO
from poise.evaluation.mpjpe import align_procrustes

NAMES = COCO.names[5:]  # the 12 limb joints
JOINT_INDICES = [BODY.names.index(name) for name in NAMES]
FPS = 60


def read_ground_truth(path: Path) -> np.ndarray:
    """Return (T, 12, 3) meters in the laboratory's axes."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    return np.array([[table[f"{name}_{axis}"] for axis in "xyz"] for name in NAMES]).transpose(2, 0, 1)


def track_subject(path: Path, **options) -> tuple[np.ndarray, poise.Poses, tuple[int, int]]:
    """Return the frame indices and poses of the person with the largest total height, and the frame size."""
    frames = list(poise.track(path, **options))
    poses = poise.Poses.join([frame.poses for frame in frames])
    indices = np.repeat([frame.index for frame in frames], [len(frame.poses) for frame in frames])
    is_subject = poses.ids == np.bincount(poses.ids, poses.boxes[:, 3] - poses.boxes[:, 1]).argmax()
    return indices[is_subject], poses[is_subject], frames[0].size


def fit_camera(joints: np.ndarray, keypoints: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """Fit a pinhole camera to (T, 12, 2) keypoints. Returns the projected joints and the focal length."""
    centered = (joints - joints.mean((0, 1))).reshape(-1, 3)

    def project(parameters: np.ndarray) -> np.ndarray:
        points = Rotation.from_rotvec(parameters[:3]).apply(centered) + parameters[3:6]
        return (1000 * parameters[6] * points[:, :2] / points[:, 2:]).reshape(keypoints.shape) + np.divide(
            size, 2
        )

    fits = [
        least_squares(
            lambda parameters: (project(parameters) - keypoints).ravel(),
            [*Rotation.from_euler("yx", [yaw, 180], degrees=True).as_rotvec(), 0, 0, 3.5, 1],
            loss="soft_l1",
            f_scale=5,
            max_nfev=60,
        )
        for yaw in range(0, 360, 90)
    ]
    best = min(fits, key=lambda fit: fit.cost).x
    return project(best), 1000 * best[6]


def compute_knee_flexion(joints: np.ndarray) -> np.ndarray:
    """Return (T, 2) degrees from (T, 12, 3) joints."""
    thighs, shanks = (normalize_vectors(joints[:, i + 2 : i + 4] - joints[:, i : i + 2]) for i in (6, 8))
    return np.degrees(np.arccos((thighs * shanks).sum(-1).clip(-1, 1)))


def score_joints(joints: np.ndarray, ground_truth: np.ndarray) -> list[float]:
    """Return PA-MPJPE, mean knee error, and the knee bias in the 15% most and least flexed samples."""
    joints = joints[:, JOINT_INDICES]
    expected = compute_knee_flexion(ground_truth)
    errors = compute_knee_flexion(joints) - expected
    low, high = np.quantile(expected, [0.15, 0.85])
    distance = 1000 * compute_norms(align_procrustes(joints, ground_truth) - ground_truth).mean()
    values = distance, np.abs(errors).mean(), errors[expected >= high].mean(), errors[expected <= low].mean()
    return list(map(float, values))


def iterate_rows(path: Path):
    all_ground_truth = read_ground_truth(path.with_suffix(".csv"))
    indices, poses, size = track_subject(path, model=poise.load(feet=True), smooth=False, every_frame=True)
    ground_truth, detected = all_ground_truth[indices], poses.keypoints[:, 5:17]
    projected, focal_length = fit_camera(ground_truth, detected, size)
    offsets = (detected - projected).mean(0)

    def lift_limbs(limb_keypoints: np.ndarray, step: int = 1, count: int = 23, **options) -> list[float]:
        # The laboratory has no such face or foot points: these are detected, and feet move with the ankle.
        feet = poses.keypoints[:, 17:] + (limb_keypoints - detected)[:, -2:].repeat(3, 1)
        keypoints = np.hstack([poses.keypoints[:, :5], limb_keypoints, feet])[::step, :count]
        joints = poise.lift(keypoints, poses.keypoint_scores[::step, :count], size, FPS / step, **options)
        return score_joints(joints, ground_truth[::step])

    yield [path.stem, "detected keypoints, unsmoothed", *lift_limbs(detected)]
    yield [path.stem, "the same without feet", *lift_limbs(detected, count=17)]
    yield [path.stem, "detected, minus each keypoint's mean offset", *lift_limbs(detected - offsets)]
    yield [path.stem, "projected joints, plus those offsets", *lift_limbs(projected + offsets)]
    yield [path.stem, "projected joints", *lift_limbs(projected)]
    yield [path.stem, "projected, at 30 fps", *lift_limbs(projected, 2)]
    label = f"projected, with the fitted focal length ({focal_length:.0f} px)"
    yield [path.stem, label, *lift_limbs(projected, focal_length=focal_length)]


def main() -> None:
    directory = parse_arguments(__doc__).data / "lab"
    header = ["clip", "2D input", "PA-MPJPE (mm)", "knee error", "bias, deepest 15%", "bias, straightest 15%"]
    print_table(
        header, (row for name in ("squat", "walk") for row in iterate_rows(directory / f"{name}.mp4"))
    )
