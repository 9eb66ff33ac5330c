import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import poise
from poise.core.body import BODY, compute_norms
from poise.core.skeleton import COCO
from poise.datasets.human36m import read_human36m
from poise.datasets.keypoint_noise import simulate_keypoints
from poise.datasets.mocap import read_mocap
from poise.datasets.synthetic_projection import LIMB_JOINTS, sample_cameras
from poise.evaluation.mpjpe import align_procrustes, compute_lifting_metrics, compute_view_metrics
from poise.lifting.codec import encode_observations, locate_pelvis, pack_observations
from poise.lifting.lifter import open_lifter
from poise.models.tshdc.network import TshdcConfig
from poise.runtime.download import resolve_model_path
from poise.training import runs
from poise.training.data.lifting_dataset import MocapSamples, RecordedSamples
from poise.training.recipe import Recipe

SEEDS = st.integers(0, 2**32 - 1)
TINY = "--set", "width=32", "--set", "batch=64", "--set", "frame_blocks=1"


@pytest.fixture(scope="module")
def mocap(data):
    return read_mocap(data / "mocap")


@pytest.fixture(scope="module")
def human36m(tmp_path_factory, mocap):
    """Files in VideoPose3D's layout, made from motion capture and two known cameras."""
    directory, trials = (
        tmp_path_factory.mktemp("h36m"),
        iter(t for t in mocap.split("train").trials if len(t.joints) > 90),
    )
    cameras = sample_cameras(np.array([[0, 0, 1.0]] * 2), np.random.default_rng(5))
    cameras.sizes[:], cameras.focals[:] = (1000, 1002), 1145
    cameras.positions = -5 * cameras.rotations[:, 2] + (0, 0, 1)
    world, points = {}, {}
    for subject in ("S1", "S5", "S8", "S9"):
        for action in ("Walking", "Walking 1", "Photo"):
            joints = next(trials).joints[:90]
            joints = joints - joints[45, 0] * (1, 1, 0)
            full = np.zeros((90, 32, 3), np.float32)
            full[:, [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]] = joints
            world.setdefault(subject, {})[action] = full[:88]  # the videos are slightly longer
            points.setdefault(subject, {})[action] = list(
                cameras.project(cameras.to_camera_axes(np.stack([joints] * 2)))
            )
    np.savez_compressed(directory / "data_3d_h36m.npz", positions_3d=world)
    np.savez_compressed(directory / "data_2d_h36m_gt.npz", positions_2d=points, metadata={"num_joints": 17})
    return directory, cameras, world


@given(SEEDS)
def test_procrustes_alignment_undoes_a_similarity_but_not_a_reflection(seed):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=(3, 17, 3))
    transformed = rng.uniform(0.5, 2) * targets @ Rotation.random(rng=rng).as_matrix() + rng.normal(size=3)
    assert align_procrustes(transformed, targets) == pytest.approx(targets)
    assert compute_norms(align_procrustes(-transformed, targets) - targets).mean() > 0.5


@given(SEEDS)
def test_pelvis_is_recovered_from_the_projection(seed):
    rng = np.random.default_rng(seed)
    joints, root = rng.normal(0, 0.3, (12, 3)), rng.uniform((-2, -2, 3), (2, 2, 9))
    observations = (joints + root) / (joints + root)[:, 2:]
    observations[3] = 0.5, 0.5, 0  # a keypoint with a score of 0
    assert locate_pelvis(joints, observations) == pytest.approx(root, rel=2e-3, abs=2e-3)


@given(SEEDS)
def test_features_are_invariant_to_camera_rotation(seed):
    rng = np.random.default_rng(seed)
    body = rng.normal((0, 0, 8), 0.3, (17, 3))
    rotation = Rotation.from_rotvec([*rng.uniform(-0.4, 0.4, 2), 0]).as_matrix()
    views = np.stack([body, body @ rotation.T])[:, None].repeat(2, 1)
    observations = pack_observations(
        500 + 800 * views[..., :2] / views[..., 2:], np.ones((2, 2, 17)), (1000, 1000), 800
    )
    features, rotations = encode_observations(observations, COCO)
    assert features[1, 0, :34] == pytest.approx(features[0, 0, :34], abs=0.05)
    assert rotations[1, 0].T @ rotations[0, 0] == pytest.approx(rotation, abs=0.02)


def test_simulated_error_has_the_requested_size_and_autocorrelation():
    rng, count = np.random.default_rng(0), 400
    cameras = sample_cameras(np.zeros((count, 3)), rng)
    points = np.tile(np.array([0, 0, 6], np.float32), (count, 31, 17, 1))
    times, not_occluded = np.tile(np.arange(31) / 30, (count, 1)), np.zeros(count, bool)
    keypoints, scores = simulate_keypoints(points, times, cameras, np.full(count, 0.03), not_occluded, rng)
    errors = ((keypoints - cameras.project(points)) * (6 / cameras.focals)[:, None, None, None])[:, :, 5:]
    assert np.median(compute_norms(errors)) == pytest.approx(0.03, rel=0.15)
    next_frame, next_second = (
        np.corrcoef(errors[:, 0].ravel(), errors[:, lag].ravel())[0, 1] for lag in (1, 30)
    )
    assert 0.25 < next_second < 0.6 < next_frame
    assert np.corrcoef(scores[:, :, 5:].ravel(), compute_norms(errors).ravel())[0, 1] < -0.15
    exact, scores = simulate_keypoints(points, times, cameras, np.zeros(count), not_occluded, rng)
    assert np.array_equal(exact, cameras.project(points)) and scores.all()


def test_sample_features_match_their_targets_and_splits_are_disjoint(mocap):
    performers = [
        {trial.performer for trial in mocap.split(name).trials} for name in ("train", "validation", "test")
    ]
    assert sum(map(len, performers)) == len(set.union(*performers))
    assert not any(trial.test for trial in mocap.split("all").trials)
    samples, rng = MocapSamples(mocap.split("validation"), TshdcConfig()), np.random.default_rng(0)
    batch = samples.build_batch(rng.integers(len(samples), size=300), 0, rng)
    points, joints = (
        batch["features"][:, 13, :34].reshape(-1, 2, 17)[..., 5:],
        batch["vectors"][:, 0, LIMB_JOINTS],
    )
    correlations = [
        np.corrcoef(p[axis], j[:, axis])[0, 1]
        for p, j in zip(points, joints, strict=True)
        for axis in (0, 1)
        if p.all()
    ]
    assert np.median(correlations) > 0.98
    hips, thorax = (batch["vectors"][:, 0, BODY.names.index(name)] for name in ("left_hip", "thorax"))
    shins = batch["vectors"][:, 0, 6] - batch["vectors"][:, 0, 5]
    assert (
        np.mean((np.cross(hips, thorax) * (batch["vectors"][:, 0, 5] - hips - shins)).sum(1) > 0) > 0.8
    )  # knees bend forward


def test_human36m_is_read_with_its_cameras_recovered(human36m):
    directory, cameras, world = human36m
    views = read_human36m(directory).split("test").views
    assert [(view.subject, view.action) for view in views] == [
        ("S9", "Walking"),
        ("S9", "Walking"),
        ("S9", "Photo"),
    ] * 2
    targets = cameras.to_camera_axes(np.stack([world["S9"]["Photo"][:, [0, 3, 27]]] * 2))
    for view, joints, up in zip(views[2::3], targets, cameras.up, strict=True):
        assert view.joints[:, [0, 3, 16]] == pytest.approx(joints, abs=5e-3)
        assert (view.up, len(view.keypoints)) == (pytest.approx(up, abs=1e-3), 88)


def test_human36m_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "data_2d_h36m_gt.npz", positions_2d={"S1": Payload()})
    with pytest.raises(poise.PoiseError, match="only arrays"):
        read_human36m(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_lifter_trains_exports_and_is_evaluated_on_human36m(run_cli, human36m):
    def evaluate(*options):
        return json.loads(run_cli("eval", human36m[0], "--json", *options)[1])["recorded"]

    assert run_cli("train", "tshdc", "--data", human36m[0], "--epochs", 8, *TINY, "--out", "run")[0] == 0
    assert run_cli("export", "run", "--out", "a.onnx")[0] == 0
    trained, bundled = evaluate("--model", "a.onnx", "--split", "train"), evaluate()
    assert trained["aligned MPJPE"] < trained["MPJPE"] < 200  # untrained, its MPJPE is about 450
    assert bundled["aligned MPJPE"] < bundled["MPJPE"] < 70
    assert poise.load("a.onnx").lifter == Path("a.onnx")


def test_training_on_all_performers_excludes_the_test_split(mocap, monkeypatch):
    monkeypatch.setattr(runs, "read_datasets", lambda *_, **__: [mocap])
    trials = runs.prepare_run("tshdc", [mocap.path], None, split="all").datasets[0].trials
    test_performers = {trial.performer for trial in mocap.trials if trial.test}
    assert test_performers
    assert {trial.performer for trial in trials} == {
        trial.performer for trial in mocap.trials
    } - test_performers


@pytest.mark.parametrize(
    ("name", "delay", "splits"), [("lifter", 13, {"train"}), ("lifter-causal", 0, {"train", "all"})]
)
def test_bundled_lifters_have_their_size_and_training_data(name, delay, splits):
    info = open_lifter(resolve_model_path(name), False).info
    assert (info.weights < 2e6, info.layout["delay"]) == (True, delay)
    # Other tests rely on the centered lifter never having seen the validation performers.
    assert {(*stage["data"], stage["split"]) for stage in info.training} == {
        ("mocap", split) for split in splits
    } | {("mocap-feet", "train")}


def write_2018_archive(path, **entries):
    """Write an .npz file as NumPy did before 1.17, with pickle protocol 2."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in entries.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "|O", "fortran_order": False, "shape": ()}
                )
                member.write(pickle.dumps(np.array(value, object), protocol=2))


def test_protocol_2_files_with_16_keypoints_are_read_as_mpii_or_rejected(human36m, tmp_path):
    directory, cameras, world = human36m
    with np.load(directory / "data_2d_h36m_gt.npz", allow_pickle=True) as archive:
        actions = archive["positions_2d"].item()["S9"]
    order = [3, 2, 1, 4, 5, 6, 0, 8, 9, 10, 16, 15, 14, 11, 12, 13]
    points = {"S9": {name: [track[:, order] for track in tracks] for name, tracks in actions.items()}}
    write_2018_archive(tmp_path / "data_3d_h36m.npz", positions_3d={"S9": world["S9"]})
    path, sides = tmp_path / "data_2d_h36m_sh_pt_mpii.npz", [[3, 4, 5, 13, 14, 15], [0, 1, 2, 10, 11, 12]]
    write_2018_archive(path, positions_2d=points, metadata={"keypoints_symmetry": sides})
    dataset = read_human36m(tmp_path)
    assert dataset.views[0].up == pytest.approx(cameras.up[0], abs=1e-3)
    assert np.array_equal(
        dataset.views[0].keypoints[:, dataset.skeleton.names.index("left_wrist")],
        actions["Walking"][0][:88, 13],
    )
    write_2018_archive(path, positions_2d=points, metadata={"keypoints_symmetry": [[4, 5, 6], [1, 2, 3]]})
    with pytest.raises(poise.PoiseError, match=r"MPII's 16, got 16 with the left side at \[4, 5, 6\]"):
        read_human36m(path)


def test_archive_of_another_tool_is_named(run_cli):
    np.savez("h36m_test.npz", part=np.zeros(3))
    assert (
        "h36m_test.npz: has part, but no positions_2d; expected Human3.6M"
        in run_cli("eval", "h36m_test.npz")[2]
    )


def test_human36m_protocol_does_not_average_bones(human36m):
    dataset, lifter = read_human36m(human36m[0]).split("test"), open_lifter(None, False)
    raw, averaged = (
        compute_view_metrics(lifter, dataset.views, dataset.skeleton, flag) for flag in (False, True)
    )
    assert dict(compute_lifting_metrics(lifter, dataset))["recorded"] == raw != averaged


@pytest.mark.parametrize("setting", ["augment", "mirror"])
def test_recorded_samples_are_not_flipped_when_disabled(human36m, setting):
    dataset, indices = read_human36m(human36m[0]), np.zeros(16, int)
    for enabled, expected_count in ((True, 2), (False, 1)):
        samples = RecordedSamples(dataset, TshdcConfig(), Recipe(**{setting: enabled}))
        assert (
            len(np.unique(samples.build_batch(indices, 0, np.random.default_rng(0))["vectors"], axis=0))
            == expected_count
        )
