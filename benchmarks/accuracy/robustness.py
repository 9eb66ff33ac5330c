"""AP on corrupted copies of coco-dev, beside the baseline."""

import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import SystemUnderTest, parse_arguments, print_table
from benchmarks.speed.images import BASELINE_EVAL_MIN_SCORE, compute_ap
from poise.core.geometry import compute_box_areas, compute_box_corners, compute_box_sizes, enclose_points
from poise.datasets.coco import read_coco
from poise.datasets.keypoint_dataset import ImageAnnotation
from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE
from poise.media.images import read_image, write_image


def apply_blur(image: np.ndarray, annotation: ImageAnnotation, rng: np.random.Generator):
    """A streak of 2% of the longer side, in any direction."""
    radius, angle = round(0.01 * max(image.shape)), rng.uniform(0, np.pi)
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    end = np.rint(radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    cv2.line(kernel, (radius - end).tolist(), (radius + end).tolist(), 1.0)
    return cv2.filter2D(image, -1, kernel / kernel.sum()), annotation


def apply_occlusion(image: np.ndarray, annotation: ImageAnnotation, rng: np.random.Generator):
    """A sixth of each person's box, covered by a patch from elsewhere in the image."""
    covered = image.copy()
    for box in annotation.boxes[annotation.has_keypoints]:
        width, height = (0.4 * compute_box_sizes(box)).astype(int)
        left, top = (box[:2] + rng.uniform(0, 0.6, 2) * compute_box_sizes(box)).astype(int).clip(0)
        shifted = np.roll(image, rng.integers(image.shape[:2]), (0, 1))
        covered[top : top + height, left : left + width] = shifted[top : top + height, left : left + width]
    return covered, annotation


def apply_dimming(image: np.ndarray, annotation: ImageAnnotation, rng: np.random.Generator):
    """Values at a fifth, with sensor noise."""
    return (0.2 * image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8), annotation


def apply_perspective(image: np.ndarray, annotation: ImageAnnotation, corners: list):
    """The image with its corners, clockwise from top left, moved to these fractions of its size."""
    size = image.shape[1::-1]
    ends = (np.float32(points) * np.float32(size) for points in ([(0, 0), (1, 0), (1, 1), (0, 1)], corners))
    matrix = cv2.getPerspectiveTransform(*ends)

    def transform(points: np.ndarray) -> np.ndarray:
        projected = points @ matrix[:, :2].T + matrix[:, 2]
        return projected[..., :2] / projected[..., 2:]

    outlines = transform(compute_box_corners(annotation.boxes))
    areas = np.array([cv2.contourArea(outline.astype(np.float32)) for outline in outlines])
    areas = annotation.areas * areas / (compute_box_areas(annotation.boxes) + 1e-6)
    transformed = replace(
        annotation, boxes=enclose_points(outlines), keypoints=transform(annotation.keypoints), areas=areas
    )
    centers = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # OpenCV counts from pixel centers
    return cv2.warpPerspective(image, np.linalg.inv(centers) @ matrix @ centers, size), transformed


CORRUPTIONS = {
    "none": lambda image, annotation, _: (image, annotation),
    "motion blur": apply_blur,
    "occlusion": apply_occlusion,
    "dim light": apply_dimming,
    "upside down": lambda image, annotation, _: apply_perspective(
        image, annotation, [(1, 1), (0, 1), (0, 0), (1, 0)]
    ),
    "high camera": lambda image, annotation, _: apply_perspective(
        image, annotation, [(0, 0.15), (1, 0.15), (0.8, 0.85), (0.2, 0.85)]
    ),
}


def main() -> None:
    data = read_coco(parse_arguments(__doc__).data / "coco-dev")
    systems = {
        EVAL_MIN_SCORE: SystemUnderTest.start_poise(),
        BASELINE_EVAL_MIN_SCORE: SystemUnderTest.start_baseline("square"),
    }

    def measure_row(name: str) -> list:
        rng, annotations = np.random.default_rng(0), []
        with tempfile.TemporaryDirectory() as directory:
            for original in data.images:
                image, annotation = CORRUPTIONS[name](read_image(original.path), original, rng)
                annotations.append(replace(annotation, path=Path(directory, f"{annotation.id}.bmp")))
                write_image(annotations[-1].path, image)
            paths = [str(annotation.path) for annotation in annotations]
            predictions = [
                system.request(paths=paths, min_score=min_score)["results"]
                for min_score, system in systems.items()
            ]
        return [name, *(compute_ap(replace(data, images=annotations), results) for results in predictions)]

    print_table(["change", "poise", "baseline, OpenVINO INT8, 640x640"], map(measure_row, CORRUPTIONS))
