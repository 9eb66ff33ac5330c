"""Human3.6M in VideoPose3D's layout: `data_3d_h36m.npz` beside one or more `data_2d_h36m_NAME.npz`."""

import pickle
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from poise.core.body import BODY
from poise.core.errors import PoiseError, format_error
from poise.core.geometry import Floats, Size
from poise.core.skeleton import COCO, Skeleton

POSES_FILE = "data_3d_h36m.npz"
_TRAINING, _TEST = ("S1", "S5", "S6", "S7", "S8"), ("S9", "S11")
_SUBJECTS = {"all": _TRAINING, "train": _TRAINING[:-1], "validation": _TRAINING[-1:], "test": _TEST}
_MOVING_JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]  # of the 32
_SIZE, _FPS = (1000, 1002), 50
_CALIBRATION_POINTS = 4000
_LAYOUT_HINT = f"expected Human3.6M in VideoPose3D's layout: {POSES_FILE} beside data_2d_h36m_NAME.npz"

MPII = Skeleton.named(
    [
        "right_ankle",
        "right_knee",
        "right_hip",
        "left_hip",
        "left_knee",
        "left_ankle",
        "pelvis",
        "thorax",
        "upper_neck",
        "head",
        "right_wrist",
        "right_elbow",
        "right_shoulder",
        "left_shoulder",
        "left_elbow",
        "left_wrist",
    ]
)


@dataclass(frozen=True)
class View:
    """One person's 2D track in one camera, with the 3D ground truth in that camera's axes."""

    subject: str
    action: str  # scores are averaged within an action, then across actions
    keypoints: Floats  # (T, K, 2)
    scores: Floats  # (T, K)
    size: Size
    fps: float
    focal_length: float
    joints: Floats  # (T, 17, 3) meters from the camera
    up: Floats  # (3,)
    feet: Floats | None = None  # (T, 6, 3) as `joints`


@dataclass(frozen=True)
class RecordedViews:
    """Real cameras' 2D tracks with measured 3D."""

    path: Path
    skeleton: Skeleton
    views: list[View]

    def __len__(self) -> int:
        return len(self.views)

    def split(self, name: str) -> RecordedViews:
        """Return a split: `test` is S9 and S11, and `all` the five others, of whom S8 is `validation`."""
        return replace(self, views=[view for view in self.views if view.subject in _SUBJECTS[name]])


def read_human36m(path: Path) -> RecordedViews:
    """Read the 2D file at `path`, or a directory's only one besides the ground-truth projections.

    The files hold no camera parameters, so each camera is calibrated from the 3D poses and their projections.
    """
    directory = path if path.is_dir() else path.parent
    ground_truth_path = directory / "data_2d_h36m_gt.npz"
    if not path.exists():
        raise PoiseError(f"{path}: no such file")
    if path.is_dir() or path.name == POSES_FILE:
        candidates = sorted(set(directory.glob("data_2d_h36m_*.npz")) - {ground_truth_path})
        if len(candidates) > 1:
            raise PoiseError(f"{directory} has several 2D files; name one, such as {candidates[0]}")
        path = candidates[0] if candidates else ground_truth_path
    detections, world = _load_entry(path, "positions_2d"), _load_entry(directory / POSES_FILE, "positions_3d")
    try:
        skeleton, views = _identify_skeleton(path, detections), []
        has_ground_truth = ground_truth_path.is_file()
        references = _load_entry(ground_truth_path, "positions_2d") if has_ground_truth else detections
        reference_skeleton = (
            _identify_skeleton(ground_truth_path, references) if has_ground_truth else skeleton
        )
        for subject, actions in world.items():
            poses = {name: p[:, _MOVING_JOINTS] if p.shape[1] == 32 else p for name, p in actions.items()}
            for camera in range(len(next(iter(detections[subject].values())))):
                pairs = [(p, references[subject][name][camera][: len(p)]) for name, p in poses.items()]
                rotation, translation, focal_length = _calibrate_camera(pairs, reference_skeleton)
                for name, joints in poses.items():
                    points = detections[subject][name][camera][: len(joints), :, :2]  # some videos are longer
                    observed = np.nan_to_num(points), np.isfinite(points).all(2).astype(np.float32)
                    targets = (
                        (joints[: len(points)] @ rotation.T + translation).astype(np.float32),
                        rotation[:, 2],
                    )
                    views.append(
                        View(subject, name.split()[0], *observed, _SIZE, _FPS, focal_length, *targets)
                    )
    except (KeyError, IndexError, ValueError, AttributeError, TypeError, cv2.error) as error:
        raise PoiseError(f"{path} does not match {POSES_FILE}: {format_error(error)}") from error
    return RecordedViews(directory, skeleton, views)


def _identify_skeleton(path: Path, detections: Any) -> Skeleton:
    """Return the layout that fits a 2D file's keypoint count and the left side in its metadata."""
    metadata = _load_entry(path, "metadata")
    counts = {
        track.shape[1] for actions in detections.values() for tracks in actions.values() for track in tracks
    }
    left_indices = sorted(metadata.get("keypoints_symmetry", [[]])[0])
    is_coco = "coco" in str(metadata.get("layout_name", path.name))
    for skeleton in (COCO, BODY, MPII) if is_coco else (BODY, COCO, MPII):
        if counts == {len(skeleton)} and left_indices in ([], skeleton.find("left")):
            return skeleton
    raise PoiseError(
        f"{path}: expected Human3.6M's or COCO's 17 keypoints or MPII's 16, "
        f"got {' and '.join(map(str, sorted(counts)))} with the left side at {left_indices}"
    )


def _calibrate_camera(pairs: list[tuple[Floats, Floats]], skeleton: Skeleton) -> tuple[Floats, Floats, float]:
    """Return the rotation, translation and focal length that project the 3D joints onto the 2D points."""
    joint_indices, keypoint_indices = BODY.match(skeleton)
    joints = np.concatenate([world[: len(points), joint_indices].reshape(-1, 3) for world, points in pairs])
    pixels = np.concatenate([points[:, keypoint_indices, :2].reshape(-1, 2) for _, points in pairs])
    sample_indices = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(pixels).all(1)))[
        :_CALIBRATION_POINTS
    ]
    initial_intrinsics = np.array([[1150.0, 0, 500], [0, 1150, 500], [0, 0, 1]])
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_K3 | cv2.CALIB_ZERO_TANGENT_DIST
    _, intrinsics, _, rotations, translations = cv2.calibrateCamera(
        [joints[sample_indices].astype(np.float32)],
        [pixels[sample_indices].astype(np.float32)],
        _SIZE,
        initial_intrinsics,
        np.zeros(5),
        flags=flags,
    )
    return (
        cv2.Rodrigues(rotations[0])[0].astype(np.float32),
        translations[0].ravel().astype(np.float32),
        float(intrinsics[0, 0]),
    )


class _ArrayUnpickler(pickle.Unpickler):
    """Loads only containers of arrays, since any other object in a pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _encoding: text.encode("latin-1")
        if module.replace("._core", ".core") in ("numpy", "numpy.core.multiarray"):
            if name in ("ndarray", "dtype"):
                return getattr(np, name)
            if name in ("_reconstruct", "scalar"):
                return super().find_class("numpy._core.multiarray", name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only arrays are read")


def _load_entry(path: Path, name: str) -> Any:
    """Return the pickled dictionary `name` of an `.npz` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{name}.npy" not in archive.namelist():
                entries = ", ".join(entry.removesuffix(".npy") for entry in archive.namelist()[:8])
                raise PoiseError(f"{path}: has {entries}, but no {name}; {_LAYOUT_HINT}")
            with archive.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                np.lib.format.read_array_header_1_0(member)
                return _ArrayUnpickler(member, encoding="latin1").load().item()
    except (
        OSError,
        ValueError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        raise PoiseError(f"{path}: {format_error(error)}; {_LAYOUT_HINT}") from error
