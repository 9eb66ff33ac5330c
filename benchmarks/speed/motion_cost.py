"""CPU time of `poise motion` and `poise compare`: beside tracking, and on an hour of saved results.

python -m benchmarks motion_cost overhead hour --data DATA
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import poise
from benchmarks.harness import create_parser, print_table
from benchmarks.speed.analysis_cost import measure_command, write_looped_results

# Runs in a new process, so that each stage pays for its own imports. Prints each stage's CPU seconds.
TIME_STAGES = """import sys, time
import poise
frames = list(poise.track(sys.argv[1], lift=True))
times = [0, time.process_time()]
result = poise.analyze_motion(frames) if sys.argv[2] == "motion" else poise.compare_motion(frames, frames)
for name in ("a.json", "a.csv", "a.html"):
    result.save(name, overwrite=True)
    times.append(time.process_time())
poise.write(frames, "clip.jsonl", overwrite=True)
print(times[1], times[3] - times[1], times[4] - times[1])
"""
CLIP_COUNTS = {"motion": 1, "compare": 2}


def measure_overhead(video_path: Path, directory: Path) -> None:
    """A comparison tracks two clips, so the clip's tracking time counts twice."""
    rows = []
    for name, clip_count in CLIP_COUNTS.items():
        command = [sys.executable, "-c", TIME_STAGES, video_path.absolute(), name]
        output = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
        tracking_s, *added = map(float, output.split())
        tracking_s *= clip_count
        rows.append([name, tracking_s, *(f"{cpu_s:.2f} s, {cpu_s / tracking_s:.1%}" for cpu_s in added)])
    print_table([video_path.name, "tracking, CPU s", "added with JSON and CSV", "and with HTML"], rows)


def measure_hour(frames: list[poise.Frame], directory: Path) -> None:
    """The results are looped to an hour at 30 fps. The teacher's hour starts at another frame."""
    paths = [
        write_looped_results(frames[i:] + frames[:i], directory / f"{i}.jsonl", 3600, 30) for i in (0, 45)
    ]
    outputs = "-o", "a.json", "-o", "a.html", "--overwrite"
    rows = (
        [name, *measure_command(directory, name, *paths[:n], *outputs)] for name, n in CLIP_COUNTS.items()
    )
    print_table(["an hour", "CPU s", "peak MB"], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measurements", nargs="+", choices=["overhead", "hour"])
    parser.add_argument("--clip", default="lab/squat.mp4", help="relative to --data")
    parser.add_argument("--results", type=Path, help="saved 3D results to loop, instead of the clip's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if "overhead" in arguments.measurements or arguments.results is None:
            measure_overhead(arguments.data / arguments.clip, directory)
        if "hour" in arguments.measurements:
            measure_hour(list(poise.read(arguments.results or directory / "clip.jsonl")), directory)
