import io
import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import poise

FORKING_SERVER = """
import os, sys, numpy, poise
image, model = numpy.load(sys.argv[1]), poise.load(engine=sys.argv[2])
expected = model(image).keypoints
model.predict_batch([image])
for uses_model in (True, False):
    if (pid := os.fork()) == 0:
        if uses_model:
            assert numpy.array_equal(model(image).keypoints, expected)
            assert numpy.array_equal(model.predict_batch([image])[0].keypoints, expected)
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0
assert len(expected) and numpy.array_equal(model(image).keypoints, expected)
"""
SIGNAL_AFTER_RELEASE = """
import gc, shutil, signal, sys, poise
from poise.runtime.registry import MODELS
paths = [shutil.copy(MODELS["finder"].source, f"{sys.argv[1]}/{index}.onnx") for index in range(2)]
models = [poise.load(path, engine="openvino") for path in paths]
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: sys.exit(7))
signal.raise_signal(signal.SIGINT)
"""


def test_predict_batch_equals_single_calls_in_order(model, video_frames, tmp_path):
    Image.fromarray(video_frames[9]).save(path := tmp_path / "a.png")
    images = [
        video_frames[0],
        np.zeros((360, 640, 3), np.uint8),
        path,
        path.read_bytes(),
        *video_frames[20:26],
    ]
    for image, poses in zip(images, model.predict_batch(iter(images)), strict=True):
        assert poses.keypoints == pytest.approx(model(image).keypoints, abs=1e-3)
    assert model.predict_batch([]) == []


def test_predict_batch_names_the_bad_input(model, image):
    with pytest.raises(poise.PoiseError, match=r"images\[1\]: missing\.jpg"):
        model.predict_batch([image, "missing.jpg"])
    for single in ("a.jpg", image):
        with pytest.raises(poise.PoiseError, match="list of images"):
            model.predict_batch(single)


def test_bgr_and_open_files_give_the_rgb_result(model, image):
    expected, bgr = model(image).keypoints, image[..., ::-1]
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    file.seek(0)
    results = model(file), model(bgr, color_order="bgr"), model.predict_batch([bgr], color_order="bgr")[0]
    for poses in (*results, poise.Tracker(model, color_order="bgr").update(bgr, 0)):
        assert poses.keypoints == pytest.approx(expected, abs=1e-3)


def test_pickled_model_gives_the_same_poses(model, image):
    assert np.array_equal(pickle.loads(pickle.dumps(model))(image).keypoints, model(image).keypoints)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("engine", [name for name in ("openvino", "onnxruntime") if find_spec(name)])
def test_used_model_works_in_a_forked_child_that_exits_cleanly(engine, image, tmp_path):
    np.save(tmp_path / "image.npy", image)
    subprocess.run(
        [sys.executable, "-c", FORKING_SERVER, tmp_path / "image.npy", engine], check=True, timeout=120
    )


@pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")
def test_signals_are_handled_after_models_are_released_in_loading_order(tmp_path):
    assert subprocess.run([sys.executable, "-c", SIGNAL_AFTER_RELEASE, tmp_path], timeout=120).returncode == 7
