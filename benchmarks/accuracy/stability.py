"""The AP cost of tracking, the delay until a new person is reported, and jitter and lag."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import poise
from benchmarks.clips import FPS, translate_image, write_clip
from benchmarks.harness import create_parser, print_table
from poise.core.geometry import compute_iou
from poise.datasets.coco import KeypointDataset, read_coco
from poise.evaluation.keypoint_ap import compute_coco_metrics
from poise.formats.coco_results import to_coco_results
from poise.media.images import read_image

PAN_FRAMES = 16  # ends three frames after a detection, on a pose that was propagated and smoothed
PAN_SPEED = 0.2  # image widths a second
CROWD = 5  # labeled people


def measure_panning(model: poise.Model, data: KeypointDataset, temporary_directory: Path):
    """Each image slides into place; the clip's last frame is scored against the image's labels."""
    still, moving = [], []
    for number, annotation in enumerate(data.images):
        image = read_image(annotation.path)
        step = PAN_SPEED * image.shape[1] / FPS * (1 if number % 2 else -1)
        frames = (
            translate_image(image, step * left, step * left / 4) for left in reversed(range(PAN_FRAMES))
        )
        *_, last = poise.track(write_clip(temporary_directory / "pan.mp4", frames), model)
        still += to_coco_results(annotation.id, model(image))
        moving += to_coco_results(annotation.id, last.poses)
    for name, min_count in (("all", 0), ("crowded", CROWD)):
        part = replace(data, images=[p for p in data.images if p.visibility.any(1).sum() >= min_count])
        ids = {annotation.id for annotation in part.images}
        scores = [
            compute_coco_metrics(part, [r for r in predictions if r["image_id"] in ids])["AP"]
            for predictions in (still, moving)
        ]
        yield [f"{name} ({len(ids)})", *scores, 100 * scores[1] / scores[0]]


def measure_detection_delays(model: poise.Model, data: KeypointDataset) -> list[float]:
    """Seconds until a person who is uncovered in a still scene is reported; infinite after a second."""
    delays = []
    for number, annotation in enumerate(data.images[::4]):
        image = read_image(annotation.path)
        if not len(person := model(image)[:1]):
            continue
        left, top, right, bottom = person.boxes[0].astype(int)
        covered, tracker, arrival = image.copy(), poise.Tracker(model), 1 + number % 6
        covered[top:bottom, left:right] = image[top:bottom, left:right].mean((0, 1))
        for index in range(arrival):
            tracker.update(covered, index / FPS)
        visible = (tracker.update(image, (arrival + late) / FPS).boxes for late in range(FPS))
        hits = (
            late / FPS for late, boxes in enumerate(visible) if (compute_iou(boxes, person.boxes) > 0.5).any()
        )
        delays.append(next(hits, np.inf))
    return delays


def collect_tracks(model: poise.Model, clip: Path) -> tuple[np.ndarray, np.ndarray, float]:
    """Raw and smoothed (T, ids, K, 2) keypoints, NaN where not confident, and the frame period."""
    runs = [list(poise.track(clip, model, smooth=smooth)) for smooth in (False, True)]
    points = np.full((2, len(runs[0]), 1 + max(f.poses.ids.max(initial=0) for f in runs[0]), 17, 2), np.nan)
    for run, frames in zip(points, runs, strict=True):
        for frame in frames:
            is_confident = frame.poses.keypoint_scores[..., None] > 0.5
            run[frame.index, frame.poses.ids] = np.where(is_confident, frame.poses.keypoints, np.nan)
    return points[0], points[1], runs[0][-1].time / runs[0][-1].index


def compute_jitter(points: np.ndarray) -> float:
    """Mean pixels that a keypoint moves from one frame to the next."""
    return float(np.nanmean(np.linalg.norm(np.diff(points, axis=0), axis=-1)))


def compute_lag_ms(raw: np.ndarray, smooth: np.ndarray, period: float) -> float:
    """The delay of the raw track that lies closest to the smoothed one.

    A parabola gives the part of a frame: interpolating the track would calm it, and so favour half frames.
    """
    delays = np.arange(-1, 8)
    errors = [np.nanmean(np.linalg.norm(smooth - np.roll(raw, d, 0), axis=-1)[8:-1]) ** 2 for d in delays]
    best = int(np.argmin(errors))
    a, b, _ = np.polyfit(delays[best - 1 : best + 2], errors[best - 1 : best + 2], 2)
    return float(-1000 * period * b / (2 * a))


def measure_jitter(model: poise.Model, data: KeypointDataset, videos: Path, temporary_directory: Path):
    rng, measured = np.random.default_rng(0), []
    for annotation in [annotation for annotation in data.images if annotation.visibility.any()][:12]:
        image = read_image(annotation.path)
        noisy = ((image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8) for _ in range(FPS))
        raw, smooth, _ = collect_tracks(model, write_clip(temporary_directory / "still.mp4", noisy))
        measured += (
            [(compute_jitter(raw), compute_jitter(smooth))] if np.isfinite(np.diff(raw, axis=0)).any() else []
        )
    seated = [compute_jitter(points) for points in collect_tracks(model, videos / "classroom_seated.mp4")[:2]]
    for name, (raw, smooth) in {
        "images with sensor noise": np.mean(measured, 0),
        "classroom_seated.mp4": seated,
    }.items():
        yield [name, f"{raw:.2f}", f"{smooth:.2f}", 100 * smooth / raw]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measures", nargs="+", choices=["panning", "jitter", "delay", "lag"])
    options = parser.parse_args()
    model, data, videos = poise.load(), read_coco(options.data / "coco-dev"), options.data / "videos"
    with tempfile.TemporaryDirectory() as name:
        if "panning" in options.measures:
            header = ["images", "AP as images", "AP through track", "%"]
            print_table(header, measure_panning(model, data, Path(name)))
        if "jitter" in options.measures:
            header = ["still people", "raw px", "smoothed px", "%"]
            print_table(header, measure_jitter(model, data, videos, Path(name)))
    if "delay" in options.measures:
        delays = np.array(measure_detection_delays(model, data))
        print(f"new people within 0.25 s: {(delays <= 0.25).sum()} of {len(delays)}")
        print(f"their median delay: {np.median(delays):.2f} s")
    if "lag" in options.measures:
        print(f"lag on dancer.avi: {compute_lag_ms(*collect_tracks(model, videos / 'dancer.avi')):.0f} ms")
