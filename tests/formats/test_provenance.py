import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import poise
from poise.formats.provenance import check_overwrite, is_poise_output
from poise.formats.write import write
from poise.runtime.download import resolve_model_path
from support import make_tracked_frames, write_clip

RELEASED_DIRECTORY = Path(__file__).with_name("released")  # written by 0.1.0; the longer files are truncated
THIRD_PARTY_FILES = {
    "labels.json": json.dumps({"images": [], "annotations": [{"image_id": 1}]}),
    "results.json": json.dumps([{"image_id": 1, "category_id": 1, "keypoints": [1, 2, 1], "score": 0.5}]),
    "events.jsonl": '{"format": 1, "source": "sensor"}\n',
    "budget.csv": "time,people,cost\n1,2,3\n",
    "tracker.txt": "1,1,33.00,11.00,36.00,100.00,0.9000,-1,-1,-1\n",
    "markers.trc": "PathFileType\t4\t(X/Y/Z)\twalk.trc\n",
    "walk.bvh": "HIERARCHY\nROOT Hips\n{\n\tOFFSET 0 0 0\n",
    "index.html": "<!doctype html>\n<title>poise</title>",
    "broken.parquet": "PAR1",
    "model.onnx": "poise",
}


@pytest.mark.parametrize("path", sorted(RELEASED_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_released_files_are_recognized(path):
    assert is_poise_output(path)


def test_a_model_file_is_recognized():
    assert is_poise_output(resolve_model_path("lifter"))


@pytest.mark.parametrize("name", THIRD_PARTY_FILES)
def test_a_foreign_file_needs_overwrite(tmp_path, name):
    (path := tmp_path / name).write_text(THIRD_PARTY_FILES[name])
    with pytest.raises(poise.PoiseError, match="--overwrite"):
        check_overwrite(path)
    check_overwrite(path, overwrite=True)


def test_foreign_media_and_a_table_saved_again_by_pandas_are_not_recognized(tmp_path, image):
    for suffix in ("jpg", "png", "bmp"):
        Image.fromarray(image).save(tmp_path / f"a.{suffix}")
    write_clip(tmp_path / "a.mp4", [image])
    pd.read_parquet(RELEASED_DIRECTORY / "predict.parquet").to_parquet(tmp_path / "a.parquet")
    pd.read_csv(RELEASED_DIRECTORY / "predict.csv").copy().assign(note="x").to_csv(
        tmp_path / "a.csv", index=False
    )
    assert [path.name for path in tmp_path.iterdir() if is_poise_output(path)] == []


def test_an_openpose_directory_is_replaced_only_if_all_of_it_is_poises(tmp_path):
    directory = shutil.copytree(RELEASED_DIRECTORY / "predict.openpose", tmp_path / "a.openpose")
    write(make_tracked_frames()[2:], directory)
    assert [file.name for file in directory.iterdir()] == ["clip_000000000002_keypoints.json"]
    (directory / "b_keypoints.json").write_text('{"version":1.3,"people":[]}')
    with pytest.raises(poise.PoiseError, match="--overwrite"):
        write(make_tracked_frames(), directory)
    (directory / "notes.txt").touch()
    with pytest.raises(poise.PoiseError, match="other things"):
        write(make_tracked_frames(), directory, overwrite=True)
