"""`poise.track` with defaults against the laboratory's motion capture. Nothing may be tuned on it."""

import numpy as np

from benchmarks.accuracy.lab_error_sources import FPS, read_ground_truth, score_joints, track_subject
from benchmarks.accuracy.refinement import measure_ankle_travel
from benchmarks.harness import parse_arguments, print_table
from poise.lifting.track_fit import ANKLES


def score_clip(path) -> list:
    indices, poses, _ = track_subject(path, lift=True)
    ground_truth = read_ground_truth(path.with_suffix(".csv"))[indices]
    ankles, expected = poses.keypoints_3d[:, ANKLES] + poses.root[:, None], ground_truth[:, -2:]
    travel = [
        float(100 * np.percentile(measure_ankle_travel(a, expected, FPS), 95)) for a in (ankles, expected)
    ]
    return [path.stem, *score_joints(poses.keypoints_3d, ground_truth), *travel]


def main() -> None:
    directory = parse_arguments(__doc__).data / "lab"
    header = ["clip", "PA-MPJPE (mm)", "knee error", "bias, deepest", "bias, straightest"]
    header += ["planted ankles (cm)", "the same in the motion capture"]
    print_table(header, (score_clip(directory / f"{name}.mp4") for name in ("squat", "walk")))
