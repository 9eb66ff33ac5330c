"""TSHDC's ablations at equal training time, and the bundled lifter's precisions, on validation performers.

Files that are already in --out are not made again, so a second run on idle cores times them cleanly.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import create_parser, print_table
from poise.datasets.mocap import read_mocap
from poise.evaluation.mpjpe import compute_view_metrics, project_clips
from poise.lifting.lifter import Lifter

BUNDLED = Path(__file__).resolve().parents[2] / "weights" / "lifter.safetensors"
VARIANTS = {
    "as bundled: 27 frames, no attention": [],
    # Eight answers a window share the attention's work, which suits it better than one.
    "attention across joints": ["attention=joints", "answers=8", "batch=64"],
    "attention across frames": ["attention=frames"],
    "dilations 2, 2, 2 (13 frames)": ["dilations=2,2,2"],
    "9 frames": ["dilations=1,3"],
    "81 frames": ["dilations=1,3,9,27"],
    "no single-frame blocks": ["frame_blocks=0"],
}
PRECISIONS = {"float32": [], "float16": ["--fp16"], "INT8": ["--int8"]}


def run_poise(*arguments) -> None:
    subprocess.run([sys.executable, "-m", "poise", *map(str, arguments)], check=True, stdout=sys.stderr)


def measure_latency_ms(lifter: Lifter) -> float:
    """One person's next frame through the network alone."""
    features = np.zeros((1, 1, 3 * len(lifter.skeleton) + 9), np.float32)
    memory, times = np.zeros((1, lifter.info.layout["memory"]), np.float32), []
    for _ in range(500):
        start = time.perf_counter()
        lifter.infer(features, memory)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a directory for the runs")
    parser.add_argument("--minutes", type=float, default=1)
    options = parser.parse_args()
    mocap, files = options.data / "mocap", {}
    for index, (name, settings) in enumerate(VARIANTS.items()):
        files[name] = options.out / f"variant-{index}.onnx"
        if not files[name].exists():
            run, overrides = files[name].with_suffix(""), [f"--set={s}" for s in ["batch=256", *settings]]
            duration = ["--split=train", "--minutes", options.minutes]
            run_poise("train", "tshdc", "--data", mocap, *duration, *overrides, "--out", run)
            run_poise("export", run, "--out", files[name])
    for name, flags in PRECISIONS.items():
        files[f"bundled, {name}"] = path = options.out / f"{name}.onnx"
        if not path.exists():
            run_poise("export", BUNDLED, *flags, *["--data", mocap] * bool(flags), "--out", path)

    data = read_mocap(mocap).split("validation")
    views = [list(project_clips(data, condition))[::3] for condition in ("clean", "video error")]

    def compute_row(name: str, lifter: Lifter) -> list:
        errors = [
            compute_view_metrics(lifter, condition_views, data.skeleton)["MPJPE"] for condition_views in views
        ]
        samples = lifter.info.training[-1]["samples"]
        return [name, lifter.info.weights / 1e6, f"{samples:,}", *errors, f"{measure_latency_ms(lifter):.2f}"]

    print_table(
        ["", "M parameters", "windows seen", "clean, mm", "video error, mm", "ms a frame"],
        (compute_row(name, Lifter(path)) for name, path in files.items()),
    )
