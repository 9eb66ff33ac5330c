"""Joint angles and feet of a lifter, on motion capture that is retargeted to anatomical joint centers.

`--mocap` is a dataset with feet, from `weights/convert_cmu_bvh.py`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from poise.core.body import FOOT_PARENTS, compute_norms, normalize_vectors
from poise.datasets.anatomy import compute_flexion, retarget_trials
from poise.datasets.mocap import MotionCapture, read_mocap
from poise.datasets.synthetic_projection import LIMB_JOINTS
from poise.evaluation.mpjpe import align_procrustes, lift_view, project_clips
from poise.lifting.lifter import Lifter, open_lifter
from poise.runtime.download import resolve_model_path

CLIP_STRIDE = 3
STRAIGHT_DEGREES, DEEP_DEGREES = 10, 90


def project_dataset(dataset: MotionCapture) -> list:
    retargeted = replace(dataset, trials=retarget_trials(dataset.trials))
    return list(project_clips(retargeted, "video error"))[::CLIP_STRIDE]


def compute_foot_directions(points: np.ndarray) -> np.ndarray:
    """(T, 23, 3) -> (T, 2, 3) from heel to big toe."""
    return normalize_vectors(points[:, [17, 20]] - points[:, [19, 22]])


def score_views(lifter: Lifter, views: list, skeleton, has_feet: bool) -> list[float]:
    is_observed = (np.arange(len(skeleton)) < 17) | has_feet
    points = np.concatenate(
        [lift_view(lifter, replace(v, scores=v.scores * is_observed), skeleton).points[0] for v in views]
    )
    targets = np.concatenate([np.hstack([view.joints, view.feet]) for view in views])
    limbs, expected_limbs = points[:, LIMB_JOINTS], targets[:, LIMB_JOINTS]
    expected = np.degrees(compute_flexion(targets))
    errors = np.degrees(compute_flexion(points)) - expected
    knees, expected_knees = errors[:, :2], expected[:, :2]
    values = [
        1000 * compute_norms(align_procrustes(limbs, expected_limbs) - expected_limbs).mean(),
        np.abs(knees).mean(),
        knees[expected_knees < STRAIGHT_DEGREES].mean(),
        knees[expected_knees > DEEP_DEGREES].mean(),
        np.abs(errors[:, 2:]).mean(),
    ]
    if lifter.skeleton.has_feet:
        offsets = (points - targets)[:, 17:] - (points - targets)[:, FOOT_PARENTS]
        cosines = (compute_foot_directions(points) * compute_foot_directions(targets)).sum(-1)
        values += [1000 * compute_norms(offsets).mean(), np.degrees(np.arccos(cosines.clip(-1, 1))).mean()]
    return [*map(float, values), "", ""][:7]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mocap", type=Path, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", nargs="+", default=["lifter", "lifter-causal"])
    options = parser.parse_args()
    dataset = read_mocap(options.mocap).split(options.split)
    views = project_dataset(dataset)
    lifters = {name: open_lifter(resolve_model_path(name), causal=False) for name in options.model}
    header = ["PA-MPJPE (mm)", "knee error", "bias, straight", "bias, deep", "elbow error", "feet (mm)"]
    print_table(
        ["lifter", "2D feet", *header, "foot direction"],
        (
            [name, "yes" if has_feet else "no", *score_views(lifter, views, dataset.skeleton, has_feet)]
            for name, lifter in lifters.items()
            for has_feet in (True, False)
        ),
    )
