"""What the refinement changes, on motion capture through simulated cameras, and what it costs."""

import time
from dataclasses import replace
from itertools import islice

import numpy as np

import poise
from benchmarks.harness import create_parser, print_table
from benchmarks.projected_frames import build_frames
from poise.core.body import compute_norms
from poise.core.run_length import find_runs
from poise.datasets.mocap import read_mocap
from poise.evaluation.mpjpe import align_procrustes, project_clips
from poise.lifting.causal_refiner import CausalRefiner
from poise.lifting.frame_lifter import FrameLifter
from poise.lifting.lifter import open_lifter
from poise.lifting.track_fit import ANKLES
from poise.lifting.window_refiner import WindowRefiner
from poise.tracking.smoothing import OneEuroFilter

MAX_PLANTED_SPEED, MIN_PLANTED_S = 0.15, 0.2  # m/s and seconds, in the ground truth


def measure_ankle_travel(ankles: np.ndarray, ground_truth: np.ndarray, fps: float) -> np.ndarray:
    """Return the meters from where they landed of (T, 2, 3) `ankles`, while they are planted."""
    speeds, distances = compute_norms(np.gradient(ground_truth, axis=0)) * fps, [np.zeros(0)]
    for side in (0, 1):
        for start, end in find_runs(speeds[:, side] < MAX_PLANTED_SPEED):
            if end - start >= MIN_PLANTED_S * fps:
                distances.append(compute_norms(ankles[start:end, side] - ankles[start, side]))
    return np.concatenate(distances)


def lift_unrefined(view, causal: bool, average_bones: bool) -> list[poise.Frame]:
    stream, smooth = FrameLifter(open_lifter(None, causal), poise.Lifting(), average_bones), OneEuroFilter()
    return (
        stream.push([replace(f, poses=smooth(f.poses, f.time)) for f in build_frames(view)]) + stream.flush()
    )


def refine_frames(frames: list[poise.Frame], causal: bool) -> list[poise.Frame]:
    if causal:
        return list(map(CausalRefiner(poise.Lifting()).refine_frame, frames))
    return list(WindowRefiner(poise.Lifting()).refine_frames(frames))


def score_views(views: list, causal: bool, is_refined: bool) -> list:
    errors, travel, heights, seconds = [], [], [], 0.0
    for view in views:
        frames = lift_unrefined(view, causal, causal or not is_refined)
        start = time.process_time()
        frames = refine_frames(frames, causal) if is_refined else frames
        seconds += time.process_time() - start
        poses, expected = (
            poise.Poses.join([frame.poses for frame in frames]),
            view.joints - view.joints[:, :1],
        )
        estimates = np.array([poses.keypoints_3d, align_procrustes(poses.keypoints_3d, expected)])
        errors.append(1000 * compute_norms(estimates - expected).mean(2))
        ankles = poses.keypoints_3d[:, ANKLES] + poses.root[:, None]
        travel.append(100 * measure_ankle_travel(ankles, view.joints[:, ANKLES], view.fps))
        heights.append(100 * np.ptp(poses.root @ frames[-1].up - view.joints[:, 0] @ view.up))
    errors = np.concatenate(errors, 1)
    values = [*errors.mean(1), *np.percentile(np.concatenate(travel), [50, 95]), np.mean(heights)]
    label = ("live" if causal else "recording") + (", refined" if is_refined else ", lifter alone")
    return [label, *map(float, values), f"{1000 * seconds / errors.shape[1]:.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    clips = project_clips(read_mocap(options.data / "mocap").split(options.split), "video error")
    views = [view for view in islice(clips, 0, None, 10) if len(view.joints) > 2]
    header = [f"{len(views)} clips", "MPJPE", "PA-MPJPE", "planted ankles, median (cm)", "95th percentile"]
    header += ["range of the pelvis height's error (cm)", "CPU ms a frame"]
    print_table(header, (score_views(views, c, r) for c in (False, True) for r in (False, True)))
