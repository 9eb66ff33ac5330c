"""OpenPose JSON: a directory with one BODY_25 file for each frame, as `--write_json` writes it."""

import json
from pathlib import Path, PurePath

import numpy as np

from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.formats.provenance import GENERATOR, OPENPOSE_FILE_SUFFIX
from poise.formats.rounding import list_track_ids, pack_keypoints

SUPPORTED_SKELETONS = (COCO, COCO_WITH_FEET)

# Each BODY_25 keypoint as the midpoint of two of COCO_WITH_FEET's, whose feet are in BODY_25's order.
_BODY_25_PAIRS = np.array(
    [(0, 0), (5, 6), *((index, index) for index in (6, 8, 10, 5, 7, 9)), (11, 12)]
    + [(index, index) for index in (12, 14, 16, 11, 13, 15, 2, 1, 4, 3, *range(17, 23))]
)
_EMPTY_FIELDS: dict[str, list[float]] = {
    **{f"{part}_keypoints_{d}d": [] for d in (2, 3) for part in ("face", "hand_left", "hand_right")},
    "pose_keypoints_3d": [],
}


class OpenPoseWriter:
    """Writes into an existing directory."""

    def __init__(self, path: Path) -> None:
        self._directory = path

    def write(self, frame: Frame) -> None:
        """Add a frame's file."""
        track_ids, bodies = list_track_ids(frame.poses, untracked=-1), _convert_to_body_25(frame)
        people = [
            {"person_id": [track_id], "pose_keypoints_2d": body, **_EMPTY_FIELDS}
            for track_id, body in zip(track_ids, bodies.reshape(-1, 75).tolist(), strict=True)
        ]
        number = "" if frame.poses.ids is None else f"_{frame.index:012d}"
        path = self._directory / f"{PurePath(frame.source).stem}{number}{OPENPOSE_FILE_SUFFIX}"
        try:
            path.write_text(json.dumps({"version": 1.3, **GENERATOR, "people": people}), encoding="utf-8")
        except OSError:
            path.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        """Do nothing: no file stays open."""


def _convert_to_body_25(frame: Frame) -> Floats:
    """Return (N, 25, 3) x, y and score: zeros, as in OpenPose, for a keypoint that is not visible."""
    keypoints = np.zeros((len(frame.poses), len(COCO_WITH_FEET), 3))
    keypoints[:, : len(frame.poses.skeleton)] = pack_keypoints(frame.poses)
    inside = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= frame.size)).all(2)
    visible = (inside & (keypoints[..., 2] >= VISIBLE_SCORE))[:, _BODY_25_PAIRS].all(2)
    pairs = keypoints[:, _BODY_25_PAIRS]
    midpoints = np.dstack([pairs[..., :2].mean(2).round(3), pairs[..., 2].min(2)])
    return np.where(visible[..., None], midpoints, 0.0)
