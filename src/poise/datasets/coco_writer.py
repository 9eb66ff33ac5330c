"""Predictions as a model-labelled COCO keypoint dataset, in the form that CVAT imports."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from poise.core.geometry import BODY_AREA_FRACTION, Size, compute_box_sizes
from poise.core.poses import VISIBLE_SCORE, Poses
from poise.core.skeleton import Skeleton
from poise.datasets.coco import MODEL_LABELLED_KEY


class CocoDatasetBuilder:
    """Collects the poses of the images in `image_directory`, for the JSON file at `path`."""

    def __init__(self, skeleton: Skeleton, image_directory: Path, path: Path, model_name: str) -> None:
        self._skeleton, self._image_directory, self._model_name = skeleton, image_directory, model_name
        self._relative_directory = Path(os.path.relpath(image_directory.resolve(), path.parent.resolve()))
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add_image(self, path: Path, size: Size, poses: Poses) -> None:
        """Add one image. An uncertain or out-of-frame keypoint keeps its position, with visibility 0."""
        image_id, name = len(self.images) + 1, path.relative_to(self._image_directory)
        locations = {"file_name": name.as_posix(), "path": (self._relative_directory / name).as_posix()}
        self.images.append({"id": image_id, **locations, "width": size[0], "height": size[1]})
        positions = poses.keypoints.clip(0, size)
        is_visible = (poses.keypoint_scores >= VISIBLE_SCORE) & (positions == poses.keypoints).all(2)
        boxes = np.hstack([poses.boxes[:, :2], compute_box_sizes(poses.boxes)]).astype(float).round(1)
        for box, points, flags in zip(boxes.tolist(), positions.tolist(), is_visible.tolist(), strict=True):
            self.annotations.append(
                {
                    "id": len(self.annotations) + 1,
                    "image_id": image_id,
                    "category_id": 1,
                    "bbox": box,
                    "area": round(BODY_AREA_FRACTION * box[2] * box[3], 1),
                    "iscrowd": 0,
                    "segmentation": [],
                    "keypoints": [
                        value
                        for (x, y), flag in zip(points, flags, strict=True)
                        for value in (round(x, 1), round(y, 1), 2 * flag)
                    ],
                    "num_keypoints": sum(flags),
                }
            )

    def build_document(self) -> dict[str, Any]:
        """Return the dataset as a JSON-ready object."""
        description = f"Model-labelled by poise with the model {self._model_name}; not checked by a person"
        limbs = [[a + 1, b + 1] for a, b in self._skeleton.limbs]
        category = {
            "id": 1,
            "name": "person",
            "supercategory": "",
            "keypoints": self._skeleton.names,
            "skeleton": limbs,
        }
        return {
            "info": {"description": description, MODEL_LABELLED_KEY: True},
            "licenses": [],
            "categories": [category],
            "images": self.images,
            "annotations": self.annotations,
        }
