"""Tracking speed and IDF1, decoding included, beside the baseline with ByteTrack."""

import tempfile
from pathlib import Path
from statistics import median

import motmetrics
import numpy as np

from benchmarks.clips import write_crowd_clip
from benchmarks.harness import SystemUnderTest, create_parser, print_table, run_benchmark
from poise.core.geometry import compute_iou

CROWD_CLIP = "crowd_1080p.mp4"
CLIPS = [
    "outdoor_sports2d.mp4",
    "TUD-Stadtmitte.mp4",
    "TUD-Campus.mp4",
    "lab_two_people_portrait.mp4",
    CROWD_CLIP,
]


def compute_idf1(ground_truth_path: Path, results: list) -> float:
    """By py-motmetrics, with boxes matched at an IoU of 0.5."""
    ground_truth = np.loadtxt(ground_truth_path, delimiter=",", usecols=range(6))
    events = motmetrics.MOTAccumulator(auto_id=True)
    for number, (ids, boxes) in enumerate(results, 1):
        rows = ground_truth[ground_truth[:, 0] == number]
        corners = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]) - 1
        ious = compute_iou(corners, np.reshape(boxes, (-1, 4)))
        events.update(rows[:, 1].astype(int), np.array(ids, int), np.where(ious >= 0.5, 1 - ious, np.nan))
    return 100 * float(motmetrics.metrics.create().compute(events, metrics=["idf1"])["idf1"].iloc[0])


def measure_clip(systems: dict[str, SystemUnderTest], clip: Path, rounds: int):
    ground_truth_path = clip.with_suffix(".gt.txt")
    for name, (seconds, results) in run_benchmark(systems, rounds, path=str(clip)).items():
        rates = [len(results) / total for total in seconds]
        people = np.mean([len(ids) for ids, _ in results])
        idf1 = compute_idf1(ground_truth_path, results) if ground_truth_path.exists() else ""
        yield [
            clip.name,
            name,
            round(median(rates)),
            f"{min(rates):.0f} to {max(rates):.0f}",
            f"{people:.2f}",
            idf1,
        ]


def main() -> None:
    parser = create_parser(__doc__, rounds=3)
    parser.add_argument("--clips", nargs="+", default=CLIPS)
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument(
        "--every-frame", action="store_true", help="also time the first model without skipping"
    )
    options = parser.parse_args()
    systems = {f"poise, {name}": SystemUnderTest.start_poise(model=name) for name in options.models}
    if options.every_frame:
        systems["poise, every frame"] = SystemUnderTest.start_poise(model=options.models[0], every_frame=True)
    systems["baseline, INT8, 384x640"] = SystemUnderTest.start_baseline("wide")
    videos = options.data / "videos"
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            write_crowd_clip(Path(directory, name), videos) if name == CROWD_CLIP else videos / name
            for name in options.clips
        ]
        print_table(
            ["clip", "system", "fps", "range", "people per frame", "IDF1"],
            (row for path in paths for row in measure_clip(systems, path, options.rounds)),
        )
