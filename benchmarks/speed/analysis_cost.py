"""CPU time and memory of the analyses: beside tracking, on long saved results, and over 30 days."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import cycle
from pathlib import Path

import poise
from benchmarks.harness import create_parser, print_table
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.log_files import CsvLog
from poise.analysis.occupancy.meter import OccupancyMeter
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.room_writer import LiveReport, RoomWriter
from poise.analysis.occupancy.table import list_load_columns
from poise.formats.csv_text import format_csv_rows
from poise.formats.jsonl import format_line

PRINT_USAGE = """import atexit, time
read_peak_kb = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]
atexit.register(lambda: print(time.process_time(), read_peak_kb()))
"""
RUN_CLI = "from poise.cli import main; main()"
REPORTS = "-o", "a.csv", "-o", "a.html", "--overwrite"
SECONDS_PER_DAY = 86_400


def measure_command(directory: Path, *arguments: object) -> tuple[float, float]:
    """Run `poise` and return its CPU-seconds and its peak resident megabytes."""
    command = [sys.executable, "-c", PRINT_USAGE + RUN_CLI, *map(str, arguments)]
    output = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
    cpu_s, peak_kb = output.split()[-2:]
    return float(cpu_s), int(peak_kb) / 1024


def measure_overhead(directory: Path, tracking_s: float) -> None:
    """Each analysis runs on the saved results. Its time includes starting up and reading them."""
    pair = "clip.jsonl", "clip.jsonl"
    commands = {
        "occupancy": ("occupancy", "clip.jsonl"),
        "motion": ("motion", "clip.jsonl"),
        "compare": ("compare", *pair),
        "compare, with video": ("compare", *pair, "-o", "a.mp4"),
    }
    times = {name: measure_command(directory, *command, *REPORTS)[0] for name, command in commands.items()}
    rows = ([name, cpu_s, f"{cpu_s / tracking_s:.1%}"] for name, cpu_s in times.items())
    print_table(["command", "CPU s", f"of the {tracking_s:.0f} s of tracking"], rows)


def write_looped_results(frames: list[poise.Frame], path: Path, seconds: float, fps: float) -> Path:
    records = cycle([json.loads(format_line(frame)) for frame in frames])
    with path.open("w") as file:
        for index in range(round(seconds * fps)):
            print(json.dumps(next(records) | {"index": index, "time": index / fps}), file=file)
    return path


def measure_saved_results(frames: list[poise.Frame], directory: Path) -> None:
    hour = write_looped_results(frames, directory / "hour.jsonl", 3600, 30)
    clips = [
        write_looped_results(frames[i:], directory / f"{i}.jsonl", 600, fps) for i, fps in enumerate((30, 25))
    ]
    commands = {
        "occupancy, an hour": ("occupancy", hour),
        "motion, an hour": ("motion", hour),
        "compare, 10 minutes each": ("compare", *clips),
    }
    rows = ([name, *measure_command(directory, *command, *REPORTS)] for name, command in commands.items())
    print_table(["command", "CPU s", "peak MB"], rows)


def simulate_days(frames: list[poise.Frame], directory: Path, day_count: int) -> Iterator[list]:
    """Yield days and resident megabytes while a room's meter, daily log and report run on a simulated clock.

    Windows last a minute. Every hour a new track is present for 20 frames, a second apart. Empty frames are
    30 s apart, so the first few after each visit also exercise unobserved time.
    """
    room, origin, visitor_frames = Room(), datetime.now().astimezone(), cycle(frames[::25])
    meter, empty = OccupancyMeter(room, 60), replace(frames[0], poses=frames[0].poses[:0])
    header = format_csv_rows([list_load_columns(room, True)])
    with closing(CsvLog(str(directory / "{date}.csv"), header)) as log:
        report = LiveReport(str(directory / "{date}.html"), room, "", 60, interval_s=6 * 3600)
        writer = RoomWriter(History(room), [log.append], live_reports=[report])
        for start in range(0, day_count * SECONDS_PER_DAY, 3600):
            for offset in (*range(20), *range(20, 3600, 30)):
                frame = next(visitor_frames) if offset < 20 else empty
                poses = replace(frame.poses, ids=frame.poses.ids + start) if offset < 20 else frame.poses
                for window in meter.add_frame(replace(frame, time=start + offset, poses=poses)):
                    writer.write_window(window, origin)
            if (day := (start + 3600) / SECONDS_PER_DAY) in (1, 3, 10, 20, day_count):
                yield [int(day), int(Path("/proc/self/statm").read_text().split()[1]) / 256]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measurements", nargs="+", choices=["overhead", "saved", "days"])
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--results", type=Path, help="saved 3D results of dancer.avi, for saved and days")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, results_path = Path(name), arguments.results
        if results_path is None or "overhead" in arguments.measurements:
            results_path, video_path = directory / "clip.jsonl", arguments.data / "videos" / "dancer.avi"
            tracking_s, _ = measure_command(directory, "predict", video_path, "--3d", "-o", results_path)
        if "overhead" in arguments.measurements:
            measure_overhead(directory, tracking_s)
        if "saved" in arguments.measurements:
            measure_saved_results(list(poise.read(results_path)), directory)
        if "days" in arguments.measurements:
            rows = simulate_days(list(poise.read(results_path)), directory, arguments.days)
            print_table(["simulated days", "resident MB"], rows)
