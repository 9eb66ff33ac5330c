"""3D beyond `poise eval`: up and walking speed on the test performers, bones on real clips, and its cost."""

import time
from dataclasses import replace
from statistics import median

import numpy as np

import poise
from benchmarks.harness import SystemUnderTest, parse_arguments, print_table, run_benchmark
from benchmarks.projected_frames import build_frames, lift_view
from poise.core.body import JOINT_INDICES, TO_BONES, compute_norms, compute_upright_axes, estimate_statures
from poise.datasets.human36m import View
from poise.datasets.mocap import read_mocap
from poise.evaluation.mpjpe import project_clips
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter


def compute_ground_speed(roots: np.ndarray, up: np.ndarray, fps: float) -> float:
    """From steps of half a second."""
    positions, lag = (roots @ compute_upright_axes(up).T)[:, :2], round(fps / 2)
    return float(compute_norms(positions[lag:] - positions[:-lag]).mean() * fps / lag)


def measure_placement(views: list[View], causal: bool) -> list:
    """`frame.up` over every frame; speed on the walks, given stature and focal length."""
    ups, speeds = [], []
    for view in views[::4]:
        ups += [frame.up @ view.up for frame in lift_view(view, causal)]
    for view in (view for view in views if view.action == "walk"):
        stature = float(estimate_statures(compute_norms(TO_BONES @ view.joints)).mean())
        known = poise.Lifting(stature=stature, focal_length=view.focal_length)
        frames = lift_view(view, causal, known)
        actual = compute_ground_speed(np.concatenate([f.poses.root for f in frames]), frames[-1].up, view.fps)
        speeds.append(100 * abs(actual / compute_ground_speed(view.joints[:, 0], view.up, view.fps) - 1))
    up = float(np.degrees(np.arccos(np.clip(ups, -1, 1))).mean())
    return [
        "causal" if causal else "centerd",
        up,
        len(speeds),
        float(np.mean(speeds)),
        100 * np.mean(np.less(speeds, 15)),
    ]


def measure_clip(path) -> list:
    """Over the tracks of a second or more."""
    frames = list(poise.track(path, lift=True))
    people = poise.Poses.join([frame.poses for frame in frames])
    up = np.concatenate([np.tile(frame.up, (len(frame.poses), 1)) for frame in frames])
    tracks = [compute_norms(TO_BONES @ people.keypoints_3d[people.ids == i]) for i in np.unique(people.ids)]
    spreads = np.array([100 * bones.std(0) / bones.mean(0) for bones in tracks if len(bones) >= 30])
    trunks = people.keypoints_3d[:, JOINT_INDICES["thorax"]]
    inclinations = np.degrees(np.arccos((trunks * up).sum(1) / compute_norms(trunks)))
    return [
        path.name,
        len(spreads),
        float(spreads.mean()),
        float(spreads.max()),
        float(np.median(inclinations)),
    ]


def measure_cost(view: View, causal: bool, batch: int) -> list:
    cells = []
    for people in (1, 5, 20):
        frames, times = build_frames(view, people), []
        for _ in range(5):
            start = time.perf_counter()
            list(lift_frames(frames, open_lifter(None, causal), poise.Lifting(), batch))
            times.append(1000 * (time.perf_counter() - start) / len(frames) / people)
        cells.append(f"{median(times):.2f}")
    return ["live or Tracker, a frame at a time" if causal else "a recording, 8 frames at a time", *cells]


def main() -> None:
    options = parse_arguments(__doc__)
    test = read_mocap(options.data / "mocap").split("test")
    walks = {trial.name for trial in test.trials if "walk" in trial.description.lower()}
    views = []
    for view in project_clips(test, "video error"):
        walking = view.subject in walks and len(view.joints) > view.fps
        walking = walking and compute_ground_speed(view.joints[:, 0], view.up, view.fps) > 0.5
        views.append(replace(view, action="walk" if walking else ""))
    header = ["lifter", "up, degrees", "walks", "mean speed error, %", "% of walks within 15%"]
    print_table(header, (measure_placement(views, causal) for causal in (False, True)))

    clips = [
        options.data / "videos" / name
        for name in ("outdoor_sports2d.mp4", "dancer.avi", "TUD-Stadtmitte.mp4")
    ]
    header = ["clip", "tracks", "bone length's spread, mean %", "worst %", "trunk's median lean, degrees"]
    print_table(header, map(measure_clip, clips[:2]))

    longest = max(views, key=lambda view: len(view.joints))
    header = ["ms a person a frame", "1 person", "5", "20"]
    print_table(header, [measure_cost(longest, False, 8), measure_cost(longest, True, 1)])

    systems, rows = {"2D": SystemUnderTest.start_poise(), "3D": SystemUnderTest.start_poise(lift=True)}, []
    for clip in clips[::2]:
        (flat, results), (lifted, _) = run_benchmark(systems, options.rounds, path=str(clip)).values()
        rates = [len(results) / median(seconds) for seconds in (flat, lifted)]
        rows.append([clip.name, *map(round, rates), 100 * (rates[0] / rates[1] - 1)])
    print_table(["clip", "2D fps", "3D fps", "% more time"], rows)
