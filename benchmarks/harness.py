"""Shared arguments, worker processes that are timed in turn, and Markdown tables."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.speed import setup_baseline

WORKER_DIRECTORY = Path(__file__).with_name("workers")


def create_parser(description: str, rounds: int = 5) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark takes."""
    parser = argparse.ArgumentParser(sys.argv[0], description=description)
    parser.add_argument(
        "--data", type=lambda text: Path(text).resolve(), required=True, help="directory of the datasets"
    )
    parser.add_argument("--rounds", type=int, default=rounds, help="timed repetitions")
    return parser


def parse_arguments(description: str, rounds: int = 5) -> argparse.Namespace:
    """Parse the command line of a benchmark that has no options of its own."""
    return create_parser(description, rounds).parse_args()


def parse_dataset_arguments(description: str) -> argparse.Namespace:
    """Parse the command line of a benchmark that scores one model on one keypoint dataset."""
    parser = create_parser(description)
    parser.add_argument("--dataset", default="coco-dev", help="its directory, relative to --data")
    parser.add_argument("--model", default="default")
    return parser.parse_args()


class SystemUnderTest:
    """A worker process that is idle between requests."""

    def __init__(self, command: list, **options) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options)

    @classmethod
    def start_poise(cls, lift: bool = False, every_frame: bool = False, **load_options) -> SystemUnderTest:
        settings = json.dumps([load_options, {"lift": lift, "every_frame": every_frame}], default=str)
        return cls([sys.executable, WORKER_DIRECTORY / "poise_worker.py", settings])

    @classmethod
    def start_baseline(cls, variant: str) -> SystemUnderTest:
        if not setup_baseline.PYTHON.exists():
            sys.exit("run `python -m benchmarks setup_baseline` first")
        command = [setup_baseline.PYTHON, setup_baseline.WORKER, variant]
        return cls(command, cwd=setup_baseline.DIRECTORY, env=setup_baseline.ENVIRONMENT)

    def request(self, **arguments) -> dict:
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        response = json.loads(self._process.stdout.readline())
        time.sleep(0.2)  # its threads stop spinning before the next system starts
        return response


def run_benchmark(
    systems: dict[str, SystemUnderTest], rounds: int, **arguments
) -> dict[str, tuple[list[float], list]]:
    """Return each system's seconds in every round, and its results from an untimed warm-up round."""
    results = {name: system.request(**arguments)["results"] for name, system in systems.items()}
    times = [[system.request(**arguments)["seconds"] for system in systems.values()] for _ in range(rounds)]
    return {name: ([row[index] for row in times], results[name]) for index, name in enumerate(systems)}


def print_table(header: list[str], rows: Iterable[list]) -> None:
    """Print a Markdown table, each row as soon as it is available."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
