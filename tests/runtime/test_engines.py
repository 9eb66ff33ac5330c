import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import graphs
import poise
from poise.runtime.engine import Hardware, open_engine
from poise.runtime.registry import MODELS

ENGINES = [name for name in ("openvino", "onnxruntime") if find_spec(name)]

# Fails if the reporting package loads, a socket is used or another process starts.
AUDITED_RUN = """
import os, sys
import numpy, platform
platform.processor()
seen = []
risky = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork", "urllib.Request")
def watch(event, arguments):
    if event in risky:
        seen.append(event)
    if event == "import" and arguments[0].startswith("onnxruntime."):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(watch)
import poise
poise.load(engine=sys.argv[1])(numpy.zeros((90, 90, 3), "uint8"))
if sys.argv[2] == "quantizer":
    from poise.runtime.telemetry import import_without_telemetry
    import_without_telemetry("nncf")
assert sys.argv[1] in sys.modules
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
assert not seen, seen
assert sys.argv[2] == "quantizer" or "torch" not in sys.modules
"""


@pytest.mark.parametrize(("engine", "also"), [*((name, "") for name in ENGINES), (ENGINES[0], "quantizer")])
def test_no_telemetry_is_sent_and_no_setting_is_written(engine, also, tmp_path):
    # Both libraries stay quiet by themselves when they see CI, so the run must not.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "POISE_CACHE": os.environ["POISE_CACHE"],
    }
    subprocess.run([sys.executable, "-c", AUDITED_RUN, engine, also], env=environment, check=True)
    assert not list(tmp_path.rglob("*"))


def test_the_engines_agree(model, image):
    actual, expected = model(image), poise.load(engine="onnxruntime")(image)
    assert len(actual) == len(expected) > 0
    assert np.median(np.abs(actual.keypoints[0] - expected.keypoints[0])) < 1.5


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_equals_its_crops_one_by_one(engine, image):
    top_down = open_engine(MODELS["default"].source, Hardware(engine))
    width, height = top_down.info.input_sizes[0]
    crops = np.stack([image[100 : 100 + height, left : left + width] for left in range(0, 440, 40)])
    single = np.concatenate([top_down.run(crop[None])[0][3] for crop in crops])
    assert np.concatenate([run[3] for run in top_down.run(crops)]) == pytest.approx(single, abs=0.01)


def test_threads_can_share_a_model(model, video_frames):
    with ThreadPoolExecutor(4) as pool:
        for image, poses in zip(video_frames[:8], pool.map(model, video_frames[:8]), strict=True):
            assert np.array_equal(poses.keypoints, model(image).keypoints)


@pytest.mark.parametrize("engine", ENGINES)
def test_damaged_model_error_names_the_file(engine, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(MODELS["default"].source.read_bytes()[:5000])
    with pytest.raises(poise.PoiseError, match=r"cut\.onnx: not an ONNX model"):
        poise.load(tmp_path / "cut.onnx", engine=engine)


def test_a_model_loads_from_any_path_and_without_a_cache(model, image, tmp_path, monkeypatch):
    (path := tmp_path / "модель 模型.onnx").write_bytes(MODELS["default"].source.read_bytes())
    monkeypatch.setenv("POISE_CACHE", str(path / "cannot be a directory"))
    assert poise.load(path)(image).keypoints == pytest.approx(model(image).keypoints, abs=0.01)


def test_bundled_files_have_metadata_and_bounded_size(model):
    for stage, max_parameters in ((model.detector, 5e6), (model.top_down, 12e6)):
        info = stage.engine.info
        assert (info.precision, info.weights < max_parameters) == ("int8", True)
        assert {name for stage in info.training for name in stage["data"]} <= {
            "coco-train",
            "lspet",
            "sharp",
            "soft",
        }


def test_unwritable_cache_does_not_change_results(tmp_path, monkeypatch):
    path = graphs.build_rtmo(tmp_path / "a.onnx")
    expected = poise.load(path)(graphs.draw_spots())
    monkeypatch.setenv("POISE_CACHE", str(cache := tmp_path / "cache"))
    loaded = poise.load(path)
    shutil.rmtree(cache, ignore_errors=True)
    cache.touch()
    assert np.array_equal(loaded(graphs.draw_spots()).keypoints, expected.keypoints)


CONCURRENT_FIRST_USE = """
import sys, numpy, poise
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
engine, images = poise.load().detector.engine, numpy.zeros((1, 64, 64, 3), "uint8")
assert len(list(ThreadPoolExecutor(16).map(engine.run, [images] * 16))) == 16
"""


def test_threads_that_first_use_a_model_at_once_do_not_deadlock():
    subprocess.run([sys.executable, "-c", CONCURRENT_FIRST_USE], check=True, timeout=60)
