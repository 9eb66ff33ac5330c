"""An RTMPose file through poise, in float and INT8, beside rtmlib with the same detector and interval."""

import sys
from statistics import median

import numpy as np

from benchmarks.harness import WORKER_DIRECTORY, SystemUnderTest, create_parser, print_table, run_benchmark


def main() -> None:
    parser = create_parser(__doc__, rounds=2)
    parser.add_argument("float_file")
    parser.add_argument("int8_file", help="from `poise export --int8`")
    parser.add_argument("--clips", nargs="+", default=["outdoor_sports2d.mp4", "TUD-Campus.mp4"])
    options = parser.parse_args()
    systems = {
        "poise, float": SystemUnderTest.start_poise(model=options.float_file),
        "poise, float, every frame": SystemUnderTest.start_poise(model=options.float_file, every_frame=True),
        "poise, INT8": SystemUnderTest.start_poise(model=options.int8_file),
    }
    for backend in ("onnxruntime", "openvino"):
        command = [sys.executable, WORKER_DIRECTORY / "rtmlib_worker.py", options.float_file, backend]
        systems[f"rtmlib, {backend}"] = SystemUnderTest(command)
    print_table(
        ["clip", "system", "fps", "people per frame"],
        (
            [clip, name, len(results) / median(seconds), f"{np.mean([len(ids) for ids, _ in results]):.2f}"]
            for clip in options.clips
            for name, (seconds, results) in run_benchmark(
                systems, options.rounds, path=str(options.data / "videos" / clip)
            ).items()
        ),
    )
