"""Time per frame against people, resolution and output format, through Python and through the command."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import poise
from benchmarks.clips import translate_image, write_clip
from benchmarks.harness import parse_arguments, print_table
from poise.media.warp import FILL

FORMATS = ("jsonl", "csv", "parquet", "json", "txt", "openpose", "mp4")
GRIDS = {1: (1, 1), 5: (1, 5), 20: (2, 10), 100: (5, 20)}  # people: rows and columns
CASES = [(1, 360), (1, 1080), (1, 2160), (5, 1080), (20, 1080), (100, 2160)]


def build_crowd(person: np.ndarray, people: int, height: int) -> np.ndarray:
    """Copies of one person on a 16:9 canvas."""
    grid, canvas = (
        np.tile(person, (*GRIDS[people], 1)),
        np.full((height, height * 16 // 9, 3), FILL, np.uint8),
    )
    scale = 0.9 * min(np.divide(canvas.shape[:2], grid.shape[:2]))
    grid = cv2.resize(grid, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    top, left = np.subtract(canvas.shape[:2], grid.shape[:2]) // 2
    canvas[top : top + grid.shape[0], left : left + grid.shape[1]] = grid
    return canvas


def time_command_ms(clip: Path, tiles: int, suffix: str) -> float:
    """By the rate that the command prints for a second, warm copy of the clip, up to its closed output."""
    again = shutil.copy(clip, clip.with_stem("again"))
    arguments = [sys.executable, "-m", "poise", "predict", clip, again, f"--tiles={tiles}"]
    output = f"--out=out/{{name}}.{suffix}"
    summary = subprocess.run(
        [*arguments, output], cwd=clip.parent, check=True, capture_output=True, text=True
    )
    return 1000 / float(re.findall(r"at ([\d.]+) fps", summary.stdout)[1])


def measure_cases(person: np.ndarray, temporary_directory: Path):
    for people, height in CASES:
        image, tiles, count = (
            build_crowd(person, people, height),
            3 if people > 20 else 1,
            30 if people < 20 else 8,
        )
        clip = write_clip(
            temporary_directory / "crowd.mp4",
            (translate_image(image, i * height / 900, 0) for i in range(count)),
        )
        model = poise.load(tiles=tiles)
        list(poise.track(clip, model))
        start = time.perf_counter()
        predictions = [len(frame.poses) for frame in poise.track(clip, model)]
        python_ms = 1000 * (time.perf_counter() - start) / count
        yield [
            people,
            f"{height}p",
            float(np.mean(predictions)),
            python_ms,
            *(time_command_ms(clip, tiles, s) for s in FORMATS),
        ]


def main() -> None:
    first = next(poise.track(parse_arguments(__doc__).data / "videos" / "outdoor_sports2d.mp4", images=True))
    left, top, right, bottom = first.poses.boxes[first.poses.scores.argmax()].astype(int)
    margin = (bottom - top) // 12
    person = first.image[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
    with tempfile.TemporaryDirectory() as name:
        print_table(["people", "size", "found", "Python, ms", *FORMATS], measure_cases(person, Path(name)))
