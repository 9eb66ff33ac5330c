"""`poise occupancy` on real clips, in the low-cost mode and at the full frame rate.

The TUD counts are MOTChallenge's annotations. The other labels are model-labelled, from the frame in the
middle of each second. The squats' time span comes from the laboratory's motion capture.
"""

import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import create_parser, print_table
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.meter import OccupancyMeter, Window
from poise.analysis.occupancy.room import Room
from poise.batch.analysis_runner import resolve_single_source
from poise.batch.options import DEFAULT_SCENE, InputOptions, ModelOptions
from poise.cli.occupancy_pipeline import OccupancyPipeline

CLIPS = "TUD-Campus.mp4 TUD-Stadtmitte.mp4 classroom_seated.mp4 room_one_by_one.mp4 dancer.avi squat.mp4"
# The first and last second of each visit in room_one_by_one.mp4, while the visitor's trunk is in view.
VISITS = [(6, 18), (23, 43), (51, 68), (75, 85), (92, 118), (124, 135)]
AT_THE_TABLE = [(77, 83)]  # the seconds in which its fourth visitor stands still
DANCING = [(4, 19), (25, 38), (50, 60)]  # the seconds of dancer.avi in which she moves
# TUD-Campus.mp4 shows unannotated people indoors, behind this row of windows.
CAMPUS_WINDOWS = ((0, 170), (640, 170), (640, 300), (0, 300))
DEFAULT_ROOM = Room()
MODEL_OPTIONS = ModelOptions(threads=1)
load_model = cache(MODEL_OPTIONS.load)


class TrackedClip:
    def __init__(self, path: Path, every_frame: bool) -> None:
        options, item = InputOptions(every_frame=every_frame), resolve_single_source(str(path))
        pipeline = OccupancyPipeline.from_options(MODEL_OPTIONS, DEFAULT_SCENE, None, options)
        pipeline.model, start = load_model(), time.process_time()
        self.frames = list(pipeline.iterate_frames(item))
        self.cpu_s = time.process_time() - start
        self._end_time = pipeline.sampler.end_time if pipeline.sampler else None

    def list_windows(self, window_s: float, room: Room = DEFAULT_ROOM) -> list[Window]:
        meter = OccupancyMeter(room, window_s)
        return [*(w for frame in self.frames for w in meter.add_frame(frame)), *meter.finish(self._end_time)]

    def compute_mean(self, key: str, window_s: float = 10, room: Room = DEFAULT_ROOM) -> float:
        history = History(room)
        for window in self.list_windows(window_s, room):
            history.add_window(window)
        return float(history.compute_means()[key][0])


def select_seconds(spans: list[tuple[int, int]], count: int) -> np.ndarray:
    return np.array([any(first <= second <= last for first, last in spans) for second in range(count)])


def describe_accuracy(path: Path, clip: TrackedClip) -> str:
    windows = clip.list_windows(1)
    if path.stem.startswith("TUD"):
        frame_numbers = np.loadtxt(path.with_suffix(".gt.txt"), delimiter=",")[:, 0]
        text = f"{len(frame_numbers) / frame_numbers.max():.2f} annotated"
        if path.stem == "TUD-Campus":
            text += f"; {clip.compute_mean('people', room=Room(masks=(CAMPUS_WINDOWS,))):.2f} with a mask"
        return text
    if path.stem == "classroom_seated":
        return str(dict(Counter(str(person.activity) for window in windows for person in window.people)))
    if path.stem == "room_one_by_one":
        is_correct = np.array([window.loads[0].count for window in windows[:139]]) == select_seconds(
            VISITS, 139
        )
        is_still = select_seconds(AT_THE_TABLE, len(windows) + 1)
        activities = Counter(str(p.activity) for w in windows for p in w.people if is_still[int(p.time)])
        return f"count right in {is_correct.sum()} of 139 s; at the table {dict(activities)}"
    if path.stem == "dancer":
        mets = np.array([window.loads[0].met for window in windows])
        is_dancing = select_seconds(DANCING, len(mets))
        return f"{np.nanmean(mets[is_dancing]):.2f} met dancing, {np.nanmean(mets[~is_dancing]):.2f} between"
    mocap = np.genfromtxt(path.with_suffix(".csv"), delimiter=",", names=True)
    low_times = mocap["time"][mocap["left_hip_y"] < mocap["left_hip_y"].max() - 0.05]
    mets = [w.loads[0].met for w in windows if low_times[0] <= w.time + w.duration / 2 <= low_times[-1]]
    return f"{np.mean(mets):.2f} met while squatting, at least {min(mets):.2f} in each second"


def build_row(path: Path, every_frame: bool) -> list[str]:
    clip = TrackedClip(path, every_frame)
    return [
        path.name,
        "every frame" if every_frame else "low-cost",
        " / ".join(f"{clip.compute_mean('people', window_s):.2f}" for window_s in (0.2, 1, 10)),
        f"{clip.compute_mean('total_w'):.0f}",
        describe_accuracy(path, clip),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--clips", nargs="+", default=CLIPS.split())
    parser.add_argument("--low-cost-only", action="store_true")
    arguments = parser.parse_args()
    paths = [arguments.data / ("lab" if name == "squat.mp4" else "videos") / name for name in arguments.clips]
    modes = [False] if arguments.low_cost_only else [False, True]
    header = ["clip", "mode", "people, at windows of 0.2 / 1 / 10 s", "W", "against the labels"]
    print_table(header, (build_row(path, every_frame) for path in paths for every_frame in modes))
