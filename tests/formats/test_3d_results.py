from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pybvh
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from trc import TRCData

import poise
from poise.core.body import BODY, TO_JOINTS, normalize_vectors
from poise.core.skeleton import COCO_WITH_FEET
from poise.formats.frame_output import FrameOutput
from poise.formats.trc import MARKER_NAMES
from support import decode_frames, make_standing_poses, make_tracked_frames, write_clip

WORLD_TO_CAMERA = Rotation.from_euler("x", 110, degrees=True).as_matrix()  # pitched 20 degrees down
FRAME_COUNT = 12


@pytest.fixture(scope="module")
def world():
    """(T, 17, 3) from the camera, z up: rigid bones in random directions, on a moving pelvis."""
    rng = np.random.default_rng(0)
    bones = normalize_vectors(rng.normal(size=(FRAME_COUNT, 16, 3))) * rng.uniform(0.1, 0.45, (16, 1))
    bones[:, 1:3] = [(0, 0, -0.45)]  # the right leg is the lowest
    bones[:, 3] = -bones[:, 0]  # the pelvis is midway between the hips, and the lower back leans 6 degrees
    sideways = normalize_vectors(bones[:, 0])
    bones[:, 6] = 0.25 * normalize_vectors(
        normalize_vectors(np.cross(sideways, bones[:, 6])) + 0.1 * sideways
    )
    return (
        TO_JOINTS @ bones
        + (np.array([-1, 4, -1]) + np.arange(FRAME_COUNT)[:, None] * [0.1, 0.05, 0])[:, None]
    )


def write_figure(path, world, skipped=()):
    """Write the figure as ID 5, beside a smaller person."""
    output, camera_joints = FrameOutput(path), (world @ WORLD_TO_CAMERA.T).astype(np.float32)
    for index in sorted({*range(FRAME_COUNT)} - {*skipped}):
        people = poise.Poses.join(
            [make_standing_poses([(9, 9)], 20, ids=[2]), make_standing_poses([(90, 9)], ids=[5])]
        )
        joints = np.stack([camera_joints[0], camera_joints[index]])
        poses = replace(people, keypoints_3d=joints - joints[:, :1], root=joints[:, 0])
        output.write(poise.Frame(index, index / 25, poses, (320, 240), "clip.mp4", up=WORLD_TO_CAMERA[:, 2]))
    return output.finish(True)


def assert_is_y_up(joints, world):
    """Assert that `joints` is the motion of `world`, starting above the origin."""
    expected = world[..., [0, 2, 1]] * (1, 1, -1)
    assert joints - joints[0, 0] == pytest.approx(expected - expected[0, 0], abs=2e-3)
    assert joints[0, 0, [0, 2]] == pytest.approx(0, abs=1e-3)
    assert np.median(joints[..., 1].min(1)) == pytest.approx(0.07, abs=0.2)


def test_json_lines_reads_back(tmp_path, world):
    frames = list(poise.read(write_figure(tmp_path / "a.jsonl", world)))
    joints = [frame.poses.keypoints_3d[1] + frame.poses.root[1] for frame in frames]
    assert np.array(joints) == pytest.approx(world @ WORLD_TO_CAMERA.T, abs=2e-4)
    assert frames[0].up == pytest.approx(WORLD_TO_CAMERA[:, 2], abs=1e-5)


@pytest.mark.parametrize(("name", "reader"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_tables_are_in_upright_axes(tmp_path, world, name, reader):
    table = reader(write_figure(tmp_path / name, world)).query("id == 5")
    columns = [f"{joint}_{axis}_m" for joint in BODY.names for axis in "xyz"]
    joints = table[columns].to_numpy().reshape(-1, 17, 3)
    assert joints == pytest.approx(world + np.array([0, 0, joints[0, 0, 2] - world[0, 0, 2]]), abs=2e-4)
    assert np.median(joints[..., 2].min(1)) == pytest.approx(0.07, abs=0.2)


def test_trc_is_read_by_another_library_and_evenly_sampled(tmp_path, world):
    trc = TRCData()
    trc.load(write_figure(tmp_path / "a.trc", world, skipped=[4]))
    assert (trc["DataRate"], trc["NumFrames"], trc["Units"], trc["Markers"]) == (
        25,
        FRAME_COUNT,
        "m",
        [MARKER_NAMES[name] for name in BODY.names],
    )
    assert trc["Time"] == pytest.approx(np.arange(FRAME_COUNT) / 25)
    filled = world.copy()
    filled[4] = (world[3] + world[5]) / 2
    markers = np.stack([trc[name] for name in trc["Markers"]], 1)
    expected = filled[..., [0, 2, 1]] * (1, 1, -1)
    centered, expected = ((points - points[0, 0]).reshape(-1, 3) for points in (markers, expected))
    rotation, _ = Rotation.align_vectors(centered, expected)
    assert centered == pytest.approx(rotation.apply(expected), abs=2e-3)
    assert rotation.apply((0, 1, 0)) == pytest.approx((0, 1, 0), abs=1e-3)
    assert np.median(markers[..., 1].min(1)) == pytest.approx(0.07, abs=0.2)
    rightward = normalize_vectors(np.subtract(trc["RHJC"], trc["LHJC"])).mean(0)
    assert (rightward[0], rightward[2] > 0) == (pytest.approx(0, abs=1e-3), True)
    assert (markers[:, 0].min(0) + markers[:, 0].max(0))[[0, 2]] == pytest.approx(0, abs=1e-3)


def test_the_opensim_files_use_the_markers_of_trc():
    markers, scale, ik = (
        ElementTree.parse(files("poise.formats") / "opensim" / name)
        for name in ("markers.xml", "scale.xml", "ik.xml")
    )
    names = {marker.get("name") for marker in markers.iter("Marker")}
    assert names == {*MARKER_NAMES.values()} - {"Neck", "Head"}
    assert names == {task.get("name") for task in ik.iter("IKMarkerTask")}
    assert names > {name for pair in scale.iter("markers") for name in pair.text.split()}


@pytest.mark.parametrize("name", ["a.trc", "a.bvh"])
def test_files_record_whether_the_stature_was_given(tmp_path, name):
    poise.write(make_side_view_with_feet(), tmp_path / name)
    assert "stature_165cm_assumed" in (tmp_path / name).read_text()
    poise.write((replace(frame, stature=1.82) for frame in make_side_view_with_feet()), tmp_path / name)
    assert "stature_182cm_given" in (tmp_path / name).read_text()


def test_bvh_is_evaluated_by_another_library_to_the_same_joints(tmp_path, world):
    path = write_figure(tmp_path / "a.bvh", world)
    bvh = pybvh.read_bvh_file(path, world_up="+y")
    assert bvh.frame_time == pytest.approx(0.04)
    # A bone's node is at its start.
    names = [node.name for node in bvh.nodes]
    joint_nodes = [
        "Hips",
        *(side + part for side in ("Right", "Left") for part in ("UpLeg", "Leg", "Foot")),
        *("Spine", "Neck", "Head", next(name for name in names if name.startswith("stature"))),
        *(side + part for side in ("Left", "Right") for part in ("Arm", "ForeArm", "Hand")),
    ]
    assert_is_y_up(bvh.node_positions()[:, [names.index(name) for name in joint_nodes]], world)
    assert min(np.linalg.norm(node.offset) for node in bvh.nodes[1:]) > 0.02


def test_feet_are_trc_markers_and_bvh_bones(tmp_path):
    frames = list(make_side_view_with_feet())
    poise.write(frames, tmp_path / "a.trc", tmp_path / "a.bvh")
    (trc := TRCData()).load(tmp_path / "a.trc")
    assert trc["Markers"][17:] == ["LTOE", "LMT5", "LCAL", "RTOE", "RMT5", "RCAL"]
    ankles, toes = np.array(trc["LAJC"]), np.array(trc["LTOE"])
    assert np.isnan(toes).any(1).tolist() == [False, True, False]
    assert (toes - ankles)[[0, 2]] == pytest.approx(np.tile([0.16, -0.06, 0], (2, 1)), abs=0.01)

    bvh = pybvh.read_bvh_file(tmp_path / "a.bvh", world_up="+y")
    foot_index = [node.name for node in bvh.nodes].index("LeftFoot")
    foot_vectors = np.diff(bvh.node_positions()[:, foot_index : foot_index + 2], axis=1)[:, 0]
    assert foot_vectors == pytest.approx(np.tile((toes - ankles)[0], (3, 1)), abs=2e-3)


def make_side_view_with_feet():
    """A figure 4 m from a level camera, facing right. Its toes are hidden in the second of three frames."""
    figure = np.zeros((17, 3))
    for side, depth in (("left", 0.1), ("right", -0.1)):
        heights = {"hip": 0, "knee": 0.4, "ankle": 0.8, "shoulder": -0.5, "elbow": -0.25, "wrist": -0.05}
        for name, y in heights.items():
            figure[BODY.names.index(f"{side}_{name}")] = 0, y, depth
    figure[7:11, 1] = -0.25, -0.5, -0.6, -0.7
    root = np.array([0, 0, 4.0])
    points = np.zeros((23, 3))
    points[COCO_WITH_FEET.match(BODY)[0]] = figure[COCO_WITH_FEET.match(BODY)[1]]
    points[17:] = (points[15:17, None] + [(0.16, 0.06, 0), (0.14, 0.06, 0), (-0.05, 0.06, 0)]).reshape(6, 3)
    keypoints = 850 * points[:, :2] / (points + root)[:, 2:] + 500
    for index in range(3):
        scores = np.where((np.arange(23) < 17) | (index != 1), 0.9, 0)
        box, arrays = np.array([400.0, 300, 600, 700]), (figure[None], root[None])
        poses = poise.Poses(
            keypoints[None], scores[None], box[None], np.ones(1), np.array([1]), COCO_WITH_FEET, *arrays
        )
        yield poise.Frame(index, index / 25, poses, (1000, 1000), "clip.mp4", up=np.array([0.0, -1, 0]))


def test_a_table_refuses_to_mix_2d_and_3d(tmp_path, world):
    output = FrameOutput(tmp_path / "a.csv")
    output.write(make_tracked_frames()[0])
    with pytest.raises(poise.PoiseError, match="3D"):
        output.write(next(poise.read(write_figure(tmp_path / "a.jsonl", world))))


def test_the_command_lifts_videos_images_and_saved_results(run_cli, video_frames):
    write_clip(Path("clip.mp4"), video_frames[:16])
    assert "add --3d" in run_cli("predict", "clip.mp4", "--out", "a.trc")[2]
    assert "need --3d" in run_cli("predict", "clip.mp4", "--stature", 1.8)[2]
    output_arguments = "--out", "a.mp4", "--out", "3d.jsonl", "--out", "a.bvh"
    assert run_cli("predict", "clip.mp4", "--3d", "--stature", 1.8, "--person", 1, *output_arguments)[0] == 0
    last_image = decode_frames("a.mp4")[-1].to_ndarray(format="rgb24")
    assert (last_image.shape, last_image[:, 640:].max() > 200) == ((360, 910, 3), True)

    run_cli("predict", "clip.mp4", "--feet", "--person", 1, "--out", "2d.jsonl")
    assert run_cli("predict", "2d.jsonl", "--3d", "--stature", 1.8, "--out", "later.jsonl")[0] == 0
    for direct, later in zip(poise.read("3d.jsonl"), poise.read("later.jsonl"), strict=True):
        assert later.poses.keypoints_3d == pytest.approx(direct.poses.keypoints_3d, abs=2e-3)

    Image.fromarray(video_frames[0]).save("a.png")
    assert run_cli("predict", "a.png", "--3d", "--out", "a.csv")[0] == 0
    person = pd.read_csv("a.csv").iloc[0]
    assert 1.3 < person.head_z_m - person.left_ankle_z_m < 1.7


def test_replacing_a_file_says_who_was_chosen_without_naming_the_partial_file(tmp_path, world, caplog):
    for _ in range(2):
        write_figure(tmp_path / "a.trc", world)
    assert caplog.messages == ["TRC: person 5 of 2; --person picks another"] * 2
