"""How level the walker of outdoor_sports2d.mp4 stays in a table, and what 3D adds to the tracking time."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import poise
from benchmarks.harness import parse_arguments
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter


def main() -> None:
    path = parse_arguments(__doc__).data / "videos" / "outdoor_sports2d.mp4"
    frames = list(poise.track(path, lift=True))
    with TemporaryDirectory() as directory:
        poise.write(frames, Path(directory) / "poses.csv")
        table = pd.read_csv(Path(directory) / "poses.csv")
    walker = table[table.id == table.groupby("id").left.agg(np.ptp).idxmax()]
    heights, ankle_heights = (
        100 * walker.pelvis_z_m,
        walker[["left_ankle_z_m", "right_ankle_z_m"]].min(axis=1),
    )
    print(f"range of the pelvis height: {np.ptp(heights):.1f} cm")
    print(f"from its 5th to its 95th percentile: {np.ptp(np.percentile(heights, [5, 95])):.1f} cm")
    print(f"median height of the lower ankle: {100 * ankle_heights.median():.1f} cm")

    start = time.process_time()
    frames = list(poise.track(path))
    tracking_s, start = time.process_time() - start, time.process_time()
    list(lift_frames(frames, open_lifter(None, False), poise.Lifting(), 8))
    print(
        f"lifting and refinement add {100 * (time.process_time() - start) / tracking_s:.0f}% to the CPU time"
    )
