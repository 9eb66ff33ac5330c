"""The README's image: a test performer's 2D track, with simulated error, above what poise lifts from it.

python -m benchmarks readme_figure DATA/mocap docs/lifting.png
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.projected_frames import lift_view
from poise import Frame
from poise.core.geometry import compute_box_centers
from poise.datasets.mocap import read_mocap
from poise.draw.figures_3d import draw_figures_3d
from poise.draw.skeletons import draw_poses
from poise.evaluation.mpjpe import project_trial
from poise.media.images import write_image

TRIAL, MOMENTS, HEIGHT = "10_02", slice(74, 104, 5), 320


def draw_column(frame: Frame, zoom: float) -> np.ndarray:
    poses = replace(frame.poses, ids=None)
    figure = draw_figures_3d(replace(frame, poses=poses), HEIGHT)
    flat, shift = (
        np.full_like(figure, 44),
        np.array(figure.shape[1::-1]) / 2 - zoom * compute_box_centers(poses.boxes),
    )
    draw_poses(
        flat, replace(poses, keypoints=zoom * poses.keypoints + shift, boxes=np.array([[0, 0, 1, 200]]))
    )
    return np.vstack([flat, figure])


def main() -> None:
    trial = next(trial for trial in read_mocap(Path(sys.argv[1])).trials if trial.name == TRIAL)
    rng = np.random.default_rng(0)
    frames = lift_view(project_trial(trial, "video error", rng, rng))[MOMENTS]
    zoom = 0.8 * HEIGHT / max(np.ptp(frame.poses.keypoints[0, :, 1]) for frame in frames)
    write_image(Path(sys.argv[2]), np.hstack([draw_column(frame, zoom) for frame in frames]))
