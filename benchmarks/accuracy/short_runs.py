"""Short runs in pairs: each paper's network beside its baseline.

The two of a pair train at the same time, on a thread each, so that other load slows both alike.
A run that is already in `--out` is only scored.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import create_parser, print_table

ONE_STAGE_OPTIONS = ["--set=size=256x256", "--set=batch=8", "--set=frozen_stride=8"]
PAIRS = {  # network: how to train it, and how to export it
    "efficient-rtmo": (ONE_STAGE_OPTIONS, ["--size=320x320"]),
    "fsem-pose": (ONE_STAGE_OPTIONS, ["--size=320x320"]),
    "cpmri-tpr": (["--set=batch=24"], []),
}


def run_poise(*arguments) -> str:
    command = [sys.executable, "-m", "poise", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train_together(runs: dict[Path, list], allocator: str) -> None:
    """Train `runs` concurrently, and write each one's CPU time to its directory."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "LD_PRELOAD": allocator}
    processes = {
        run: subprocess.Popen(
            [sys.executable, "-m", "poise", "train", *map(str, arguments), "--out", run], env=environment
        )
        for run, arguments in runs.items()
        if not (run / "cpu_minutes").exists()
    }
    for run, process in processes.items():
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{run} failed")
        (run / "cpu_minutes").write_text(f"{(usage.ru_utime + usage.ru_stime) / 60:.1f}")


def evaluate_run(run: Path, export_options: list, evaluation_options: list) -> list:
    if not (model := run / "model.onnx").exists():
        run_poise("export", run, "--out", model, *export_options)
    scores = json.loads(run_poise("eval", *evaluation_options, "--model", model, "--json"))
    last = json.loads((run / "log.jsonl").read_bytes().splitlines()[-1])
    cost = [last["seconds"] / 60, (run / "cpu_minutes").read_text(), f"{last['samples']:,}"]
    return [run.name, *cost, scores["AP"], scores["AP50"], scores["AR"]]


def compute_rows(options: argparse.Namespace):
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.pairs:
        training_options, export_options = PAIRS[name]
        arguments = [
            name,
            "--data",
            options.data / "coco-train",
            "--split=train",
            "--minutes",
            options.minutes,
        ]
        runs = {
            options.out / f"{name}-{preset}": [*arguments, *training_options, "--preset", preset]
            for preset in ("small", "small-baseline")
        }
        train_together(runs, options.allocator)
        yield from (evaluate_run(run, export_options, [options.data / "coco-dev"]) for run in runs)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pairs", nargs="*", default=[*PAIRS])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--allocator", default="", help="a library for training to preload, such as tcmalloc")
    print_table(
        ["run", "minutes", "CPU minutes", "samples", "AP", "AP50", "AR"], compute_rows(parser.parse_args())
    )
