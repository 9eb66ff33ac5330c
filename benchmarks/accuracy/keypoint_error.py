"""How the bundled 2D model errs: by how much on validation images, and for how long in video.

These figures set the error that a lifter is trained on, in `poise/datasets/keypoint_noise.py`.
"""

import itertools
from pathlib import Path

import av
import numpy as np

import poise
from benchmarks.harness import create_parser, print_table
from poise.core.skeleton import COCO
from poise.datasets.coco import read_coco
from poise.datasets.keypoint_dataset import KeypointDataset

GROUPS = (
    {"face": slice(0, 5)}
    | {
        name: slice(5 + 2 * i, 7 + 2 * i)
        for i, name in enumerate(["shoulder", "elbow", "wrist", "hip", "knee", "ankle"])
    }
    | {"toe": [17, 18, 20, 21], "heel": [19, 22]}
)
BONES = np.array([(5, 11), (6, 12), (11, 13), (12, 14), (13, 15), (14, 16), (5, 7), (6, 8)])
BONE_METERS = np.repeat([0.51, 0.42, 0.42, 0.29], 2)
SHOULDER_TO_ANKLE_M, MIN_BOX_HEIGHT = 1.34, 150
LAGS_S = (0.04, 0.12, 0.25, 0.5, 1.0)


def estimate_pixels_per_meter(keypoints: np.ndarray) -> np.ndarray:
    """From the long bones, of which the least foreshortened count."""
    lengths = np.linalg.norm(keypoints[..., BONES[:, 0], :] - keypoints[..., BONES[:, 1], :], axis=-1)
    return np.quantile(lengths / BONE_METERS, 0.8, axis=-1)


def print_proportions(predictions: np.ndarray, ground_truth: np.ndarray) -> None:
    """Of upright people, scaled to the anatomical length from shoulder to ankle."""
    bones = ground_truth[:, BONES[:6, 1]] - ground_truth[:, BONES[:6, 0]]
    points = predictions[(bones[..., 1] > 0.94 * np.linalg.norm(bones, axis=-1)).all(1)]
    pairs = np.array([*BONES[:6], (5, 7), (6, 8), (7, 9), (8, 10), *[(5, 6)] * 2, *[(11, 12)] * 2])
    lengths = np.linalg.norm(points[:, pairs[:, 0]] - points[:, pairs[:, 1]], axis=-1).reshape(-1, 7, 2)
    lengths *= SHOULDER_TO_ANKLE_M / lengths[:, :3].sum(1).mean(1)[:, None, None]
    # Arms and widths are often foreshortened, so they take a higher quantile.
    values = [np.quantile(lengths[:, index], 0.5 if index < 3 else 0.8) for index in range(7)]
    header = ["upright people", "trunk, mm", "thigh", "shank", "upper arm", "forearm", "shoulders", "hips"]
    print_table(header, [[len(points), *(round(1000 * value) for value in values)]])


def print_image_tables(model: poise.Model, dataset: KeypointDataset) -> None:
    """People whose twelve limb keypoints are labeled, in their annotated boxes."""
    rows = []
    for annotation in dataset.remap_keypoints(model.skeleton).images:
        for box, ground_truth, visible in zip(
            annotation.boxes, annotation.keypoints, annotation.visibility > 0, strict=True
        ):
            if visible[5:17].all() and box[3] - box[1] > MIN_BOX_HEIGHT:
                poses, scale = model(annotation.path, boxes=[box]), estimate_pixels_per_meter(ground_truth)
                rows.append(
                    (poses.keypoints[0] / scale, ground_truth / scale, poses.keypoint_scores[0], visible)
                )
    predictions, ground_truth, scores, visible = map(np.array, zip(*rows, strict=True))
    errors = np.where(visible, 1000 * np.linalg.norm(predictions - ground_truth, axis=-1), np.nan)
    pair_errors = 1000 * np.linalg.norm(predictions - ground_truth[:, model.skeleton.flip], axis=-1)
    swapped = (errors > 100) & (pair_errors < errors / 2)
    print(f"{len(rows)} whole people")
    print_proportions(predictions, ground_truth)
    print_table(
        ["keypoint", "median mm", "90th percentile", "% on its flip pair", "median score"],
        (
            [
                name,
                *np.nanquantile(errors[:, keypoints], [0.5, 0.9]).round().astype(int),
                100 * swapped[:, keypoints].mean(),
                f"{np.median(scores[:, keypoints]):.2f}",
            ]
            for name, keypoints in GROUPS.items()
        ),
    )
    limbs, limb_scores = errors[:, 5:17], scores[:, 5:17]
    bands = [
        (low, high, limbs[(limb_scores >= low) & (limb_scores < high)])
        for low, high in itertools.pairwise([0, 0.3, 0.5, 0.7, 0.85, 1])
    ]
    print_table(
        ["limb keypoint's score", "%", "median mm"],
        (
            [f"{low} to {high}", 100 * band.size / limbs.size, round(np.median(band))]
            for low, high, band in bands
        ),
    )


def measure_clip(model: poise.Model, path, count: int) -> list:
    """A clip has no labels, so its error shows as the difference from its flipped copy's result."""
    trackers, differences = [poise.Tracker(model), poise.Tracker(model)], []
    with av.open(str(path)) as container:
        rate = float(container.streams.video[0].average_rate)
        for frame in itertools.islice(container.decode(video=0), count):
            image = frame.to_ndarray(format="rgb24")
            plain, flipped = (
                t.update(i, frame.time) for t, i in zip(trackers, (image, image[:, ::-1]), strict=True)
            )
            if len(plain) and len(flipped):
                points = plain.keypoints[0]
                back = flipped.keypoints[:, COCO.flip] * (-1, 1) + (frame.width, 0)
                nearest = min(back - points, key=lambda offsets: np.abs(offsets).sum())
                differences.append(nearest[5:] / estimate_pixels_per_meter(points) / np.sqrt(2))
    size = 1000 * np.median(np.linalg.norm(differences, axis=-1))
    series = np.clip(differences, -0.06, 0.06)
    lags = [max(1, round(lag * rate)) for lag in LAGS_S]
    return [
        path.name,
        round(size),
        *(f"{np.mean(series[k:] * series[:-k]) / np.mean(series**2):.2f}" for k in lags),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--annotations", type=Path, required=True, help="validation images with feet")
    options, model = parser.parse_args(), poise.load()
    print_image_tables(model.enable_feet(), read_coco(options.annotations))
    clips = {
        "dancer.avi": 600,
        "outdoor_sports2d.mp4": 110,
        "lab_two_people_portrait.mp4": 100,
        "classroom_seated.mp4": 100,
    }
    print_table(
        ["clip", "median mm", *(f"correlation after {lag} s" for lag in LAGS_S)],
        (measure_clip(model, options.data / "videos" / name, count) for name, count in clips.items()),
    )
