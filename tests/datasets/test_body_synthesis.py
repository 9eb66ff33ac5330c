"""Retargeted and synthetic motion, and training samples with feet."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import poise
from poise.core.body import FOOT_PARENTS, TO_BONES, compute_norms
from poise.core.skeleton import COCO_WITH_FEET
from poise.datasets.anatomy import BONE_LENGTHS, compute_flexion, retarget_trials
from poise.datasets.exercise_poses import make_raised_arms_trial, make_squatting_trial
from poise.datasets.mocap import read_mocap
from poise.models.tshdc.network import TshdcConfig
from poise.training.data.lifting_dataset import MocapSamples


@pytest.fixture(scope="module")
def walk(mocap):
    return next(t for t in mocap.trials if t.description.lower() == "walk" and len(t.joints) > 90)


@pytest.fixture(scope="module")
def squat(walk):
    """A synthetic trial, with level feet that point along x."""
    return make_squatting_trial(replace(walk, feet=walk.joints[:, FOOT_PARENTS]), np.random.default_rng(0))


def write_dataset(directory, trial, feet):
    def encode_steps(points):
        return np.diff((1000 * points).round().astype(np.int16), axis=0, prepend=0)

    arrays = {"joint_steps": encode_steps(trial.joints), "foot_steps": encode_steps(feet)}
    np.savez(directory / "a.npz", **arrays, head_quat=trial.head, offsets=[0, len(trial.joints)])
    with (directory / "trials.tsv").open("w", newline="") as file:
        header = "trial", "performer", "split", "frames", "head_measured"
        csv.writer(file, delimiter="\t").writerows([header, ("a", "1", "train", len(trial.joints), 1)])
    return directory


def test_retargeting_sets_bone_lengths_and_removes_the_knee_bias(walk):
    (retargeted,) = retarget_trials([walk])
    assert np.abs(compute_norms(TO_BONES @ retargeted.joints) - BONE_LENGTHS).max() < 1e-4
    before, after = (np.degrees(compute_flexion(trial.joints))[:, :2] for trial in (walk, retargeted))
    assert (after <= before + 0.1).all()
    assert np.quantile(after, 0.1) < 7 < np.quantile(before, 0.1)
    assert retargeted.joints[:, [3, 6]].mean(1) == pytest.approx(walk.joints[:, [3, 6]].mean(1), abs=1e-5)


def test_squats_flex_the_knees_over_level_feet(walk, squat):
    knees = np.degrees(compute_flexion(squat.joints))[:, :2]
    assert knees.min() < 10 < 60 < knees.max()
    assert np.ptp(squat.feet[..., 2]) < 0.04
    assert (squat.feet[:, [0, 3], 0] - squat.feet[:, [2, 5], 0] > 0.15).all()
    straight = make_squatting_trial(walk, np.random.default_rng(0), max_depth=0)
    assert np.degrees(compute_flexion(straight.joints))[:, :2].max() < 0.1


def test_raised_arms_reach_overhead_with_their_lengths(walk):
    trials = [make_raised_arms_trial(walk, np.random.default_rng(seed)) for seed in range(8)]
    assert max((trial.joints[:, 13, 2] - trial.joints[:, 11, 2]).max() for trial in trials) > 0.4
    for trial in trials:
        actual, expected = (compute_norms(TO_BONES @ t.joints)[:, [11, 12, 14, 15]] for t in (trial, walk))
        assert actual == pytest.approx(expected, abs=0.01)


def test_foot_features_match_their_targets(squat, tmp_path):
    dataset = read_mocap(write_dataset(tmp_path, squat, squat.feet))
    assert dataset.skeleton == COCO_WITH_FEET
    assert dataset.trials[0].feet == pytest.approx(squat.feet, abs=1e-3)
    samples, rng = MocapSamples(dataset, TshdcConfig()), np.random.default_rng(0)
    batch = samples.build_batch(rng.integers(len(samples), size=300), 0, rng)
    x, _, scores = batch["features"][:, 13, :69].reshape(-1, 3, 23)[..., 17:].swapaxes(0, 1)
    assert 0.3 < np.mean(scores > 0) < 0.6
    assert not x[scores == 0].any()
    assert np.corrcoef(x[scores > 0], batch["vectors"][:, 0, 17:, 0][scores > 0])[0, 1] > 0.6


def test_feet_of_another_shape_are_rejected(squat, tmp_path):
    with pytest.raises(poise.PoiseError, match=r"foot_steps must have shape \(\d+, 6, 3\)"):
        read_mocap(write_dataset(tmp_path, squat, squat.feet[:, :4]))
