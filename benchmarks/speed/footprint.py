"""Start-up time, and the command's memory over 20,000 frames (Linux)."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import av

from benchmarks.clips import write_clip
from benchmarks.harness import create_parser, print_table

POISE = Path(sys.executable).with_name("poise")
FRAME_COUNT = 20_000


def time_command(*arguments: object) -> list[str]:
    """Return the seconds with an empty cache of compiled models, and the median with a filled one."""
    times = []
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"POISE_CACHE": cache}
        for _ in range(6):
            start = time.perf_counter()
            subprocess.run([POISE, *map(str, arguments)], check=True, capture_output=True, env=environment)
            times.append(time.perf_counter() - start)
    return [f"{times[0]:.2f}", f"{median(times[1:]):.2f}"]


def measure_memory(source: Path, temporary_directory: Path):
    with av.open(str(source)) as container:
        frames = [f.to_ndarray(format="rgb24", width=320, height=180) for f in container.decode(video=0)]
    clip, results = temporary_directory / "long.mp4", temporary_directory / "out.jsonl"
    write_clip(clip, itertools.islice(itertools.cycle(frames), FRAME_COUNT))
    outputs = [f"--out={results.with_suffix(suffix)}" for suffix in (".jsonl", ".parquet", ".mp4")]
    with subprocess.Popen([POISE, "predict", clip, *outputs], stdout=subprocess.DEVNULL) as process:
        for mark in (2_000, 5_000, 10_000, 15_000, FRAME_COUNT - 500):
            while process.poll() is None and (
                not results.exists() or results.read_bytes().count(b"\n") < mark
            ):
                time.sleep(0.5)
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            yield [mark, round(pages * 4096 / 1e6)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--memory", action="store_true", help="also run the long video")
    options = parser.parse_args()
    data = options.data
    path = min((data / "coco-dev" / "images").iterdir())
    commands = {"poise --help": ["--help"], "poise predict, one image": ["predict", path]}
    print_table(
        ["command", "cold cache, s", "warm, s"],
        ([name, *time_command(*arguments)] for name, arguments in commands.items()),
    )
    if not options.memory:
        return
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["frames done", "resident MB"],
            measure_memory(data / "videos" / "outdoor_sports2d.mp4", Path(name)),
        )
