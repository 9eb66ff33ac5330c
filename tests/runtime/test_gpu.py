"""No GPU is used here: a stub session records what is asked of ONNX Runtime and computes on the CPU."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import graphs
import poise
from poise.export.quantization import to_int8
from poise.runtime.onnxruntime_engine import ort
from support import write_clip

CUDA, TENSORRT, CPU = (f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "CPU"))


@pytest.fixture
def gpu(monkeypatch):
    class Session(ort.InferenceSession):
        requested, batches, is_available = [], [], True

        def __init__(self, graph, options, providers, **rest):
            super().__init__(graph, options, providers=[CPU], **rest)
            self.provider_names = [entry[0] for entry in providers if entry != CPU]
            self.requested.extend(entry for entry in providers if entry != CPU)

        def get_providers(self):
            return [*(self.provider_names if self.is_available else []), CPU]

        def run(self, names, feeds):
            self.batches.append(len(next(iter(feeds.values()))))
            return super().run(names, feeds)

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="10.13.0"))
    return Session


@pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="this build has the GPU providers")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_missing_device_names_the_packages_to_install(run_cli, clip, device):
    status, _, err = run_cli("predict", clip, "--device", device)
    assert (status, "pip install" in err, "onnxruntime-gpu" in err) == (1, True, True)


def test_silent_cpu_fallback_is_an_error(gpu):
    gpu.is_available = False
    with pytest.raises(poise.PoiseError, match="cuda cannot be used; install an NVIDIA driver"):
        poise.load(device="cuda")


def test_frames_and_crops_go_to_a_gpu_in_batches(gpu, model, image, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [graphs.draw_spots((320, 180), (100, 90), (200, 90), 6)] * 11)
    frames = list(poise.track(clip, poise.load(graphs.build_rtmo(tmp_path / "a.onnx"), device="cuda:1")))
    assert ([len(frame.poses) for frame in frames], gpu.batches[1:]) == ([2] * 11, [8, 3])
    assert [(name, options["device_id"]) for name, options in gpu.requested] == [(CUDA, 1)]

    boxes = model(image).boxes[:1].repeat(5, 0)
    poses = poise.load(device="cuda")(image, boxes=boxes)
    assert gpu.batches[-1] == 5
    assert np.median(np.abs(poses.keypoints - model(image, boxes=boxes).keypoints)) < 1


def test_tensorrt_gets_its_precision_batch_range_and_a_cache_for_each_file(gpu, tmp_path):
    path = graphs.build_rtmo(tmp_path / "a.onnx")
    for precision in ("fp32", "fp16"):
        poise.load(path, device="tensorrt", precision=precision)
    graph, feeds = onnx.load(path), [{"input": np.full((1, 3, 640, 640), 200, np.float32)}]
    for index, node in enumerate(graph.graph.node):
        node.name = str(index)
    onnx.save(to_int8(graph, feeds, symmetric=True), tmp_path / "b.onnx")
    poise.load(tmp_path / "b.onnx", device="tensorrt", precision="int8")
    requested = [options for name, options in gpu.requested if name == TENSORRT]
    flags = [(options["trt_fp16_enable"], options["trt_int8_enable"]) for options in requested]
    assert flags == [(False, False), (True, False), (True, True)]
    assert requested[0]["trt_profile_max_shapes"] == "input:32x3x640x640"
    assert len({options["trt_engine_cache_path"] for options in requested}) == 3
    with pytest.raises(poise.PoiseError, match="not quantized"):
        poise.load(path, device="tensorrt", precision="int8")


def test_asymmetric_int8_never_reaches_tensorrt(gpu, caplog):
    with pytest.raises(poise.PoiseError, match="--symmetric"):
        poise.load(device="tensorrt", precision="int8")
    poise.load(device="tensorrt")
    assert {name for name, _ in gpu.requested} == {CUDA}
    assert "runs on CUDA" in caplog.text


@pytest.mark.parametrize("module", [None, SimpleNamespace(__version__="11.0.1")])
def test_a_missing_or_incompatible_tensorrt_names_the_version_to_install(gpu, monkeypatch, module):
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    with pytest.raises(poise.PoiseError, match=r"tensorrt==10\.\*"):
        poise.load(device="tensorrt")


@pytest.mark.parametrize(
    "options",
    [{"device": "gpu"}, {"device": "cuda", "engine": "openvino"}, {"precision": "fp16"}, {"threads": -1}],
)
def test_invalid_hardware_settings_are_rejected(options):
    with pytest.raises(poise.PoiseError):
        poise.load(**options)
