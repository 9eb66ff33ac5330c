"""COCO keypoint results."""

import json
from pathlib import Path, PurePath
from typing import Any

from poise.core.frame import Frame
from poise.core.poses import Poses
from poise.formats.rounding import pack_keypoints, round_values
from poise.formats.text_file import TextFile


def to_coco_results(image_id: int | str, poses: Poses, category: int = 1) -> list[dict[str, Any]]:
    """Return one entry of a COCO keypoint results file for each person."""
    keypoints = pack_keypoints(poses).reshape(len(poses), 3 * len(poses.skeleton)).tolist()
    return [
        {"image_id": image_id, "category_id": category, "keypoints": points, "score": score}
        for points, score in zip(keypoints, round_values(poses.scores, 5).tolist(), strict=True)
    ]


class CocoResultsWriter(TextFile):
    """A JSON list. `image_id` is a video frame's index, or an image's stem, as a number if it is one.

    An image whose stem gives the ID of an earlier image has its path as its ID.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "[", "\n]\n")
        self._separator = "\n"
        self._sources_by_id: dict[int | str, str] = {}

    def write(self, frame: Frame) -> None:
        """Add a frame's people."""
        poses = frame.poses
        image_id = self._assign_image_id(frame.source) if poses.ids is None else frame.index
        entries = [entry | {"file_name": frame.source} for entry in to_coco_results(image_id, poses)]
        if poses.ids is not None:
            entries = [entry | {"track_id": i} for entry, i in zip(entries, poses.ids.tolist(), strict=True)]
        if entries:
            self.append(self._separator + ",\n".join(map(json.dumps, entries)))
            self._separator = ",\n"

    def _assign_image_id(self, source: str) -> int | str:
        stem = PurePath(source).stem
        candidates = int(stem) if stem.isdecimal() else stem, source, f"./{source}"
        return next(key for key in candidates if self._sources_by_id.setdefault(key, source) == source)
