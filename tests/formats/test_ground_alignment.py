from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from trc import TRCData

import poise
from poise.core.body import compute_upright_axes
from poise.formats.write import write
from support import make_standing_poses


def make_walk(source, camera_height):
    """A walker on level ground before a level camera, whose estimated tilt drifts by 8 degrees."""
    axes = compute_upright_axes(np.array([0.0, -1, 0]))
    joints = np.linspace((0, 0, 0), (0, 0, -1), 17)[None] @ axes
    for index, tilt in enumerate(np.radians(np.linspace(-4, 4, 30))):
        root = np.array([[index / 20, 6, 1.07 - camera_height]]) @ axes
        poses = replace(make_standing_poses([(90, 9)], ids=[1]), keypoints_3d=joints, root=root)
        up = -np.array([0, np.cos(tilt), np.sin(tilt)])
        yield poise.Frame(index, index / 25, poses, (320, 240), source, up=up)


@pytest.mark.parametrize(("name", "reader"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_each_clip_of_a_table_stands_on_its_own_ground(tmp_path, name, reader):
    write([*make_walk("a.mp4", 1.5), *make_walk("b.mp4", 3)], tmp_path / name)
    assert reader(tmp_path / name).pelvis_z_m.tolist() == pytest.approx([1.07] * 60, abs=2e-3)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_interleaved_sources_each_have_one_plane(tmp_path):
    pairs = zip(make_walk("camera 0", 1.5), make_walk("camera 1", 3), strict=True)
    write([frame for pair in pairs for frame in pair], tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").groupby("source").up_z.nunique().tolist() == [1, 1]


def test_a_table_and_a_trc_file_have_the_same_heights(tmp_path):
    write(make_walk("a.mp4", 1.5), tmp_path / "a.csv", tmp_path / "a.trc")
    (trc := TRCData()).load(tmp_path / "a.trc")
    assert np.array(trc["MidHip"])[:, 1] == pytest.approx(
        pd.read_csv(tmp_path / "a.csv").pelvis_z_m, abs=1e-3
    )
