from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import graphs
import poise
from poise.export import onnx_conversion as convert
from poise.export.calibration_images import read_calibration_images
from poise.runtime.telemetry import import_without_telemetry
from support import write_clip


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for number in range(6):
        Image.fromarray(
            graphs.draw_spots((640, 384), (100 + 30 * number, 150), (500, 100 + 30 * number))
        ).save(directory / f"{number}.png")
    return directory


@pytest.mark.parametrize(
    ("options", "precision"),
    [(["--int8"], "int8"), (["--int8", "--symmetric"], "int8"), (["--fp16"], "float16")],
)
def test_converted_third_party_file_gives_the_same_poses(run_cli, image_directory, options, precision):
    source = graphs.build_yolo(Path("a.onnx"), True, True)
    status, out, _ = run_cli("export", source, *options, "--data", image_directory, "--out", "b.onnx")
    assert (status, "agreement" in out) == (0, True)
    before, after = poise.load(source), poise.load("b.onnx")
    assert after.detector.engine.info.precision == precision
    assert after(graphs.draw_spots()).keypoints == pytest.approx(before(graphs.draw_spots()).keypoints, abs=1)

    graph = onnx.load("b.onnx").graph
    offsets = [onnx.numpy_helper.to_array(t) for t in graph.initializer if "zero_point" in t.name]
    assert bool(offsets) == (precision == "int8")
    assert "--symmetric" not in options or all(zero.dtype == np.int8 and not zero.any() for zero in offsets)


def test_conversion_that_detects_nothing_is_rejected(run_cli, image_directory, monkeypatch):
    to_int8 = convert.to_int8
    monkeypatch.setattr(
        convert, "to_int8", lambda graph, feeds, _: to_int8(graph, [{"input": feeds[0]["input"] / 2}], False)
    )
    status, _, err = run_cli(
        "export",
        graphs.build_yolo(Path("a.onnx"), True, True),
        "--int8",
        "--data",
        image_directory,
        "--out",
        "b.onnx",
    )
    assert (status, "strays too far" in err, Path("b.onnx").exists()) == (1, True, False)


def test_unusable_calibration_images_are_rejected(run_cli, image_directory):
    arguments = (
        "export",
        graphs.build_yolo(Path("a.onnx"), True, True),
        "--int8",
        "--data",
        image_directory,
        "--out",
        "b.onnx",
    )
    for path in image_directory.iterdir():
        Image.new("RGB", (64, 64)).save(path)
    assert "finds no one" in run_cli(*arguments)[2]
    for path in sorted(image_directory.iterdir())[2:]:
        path.unlink()
    assert "has 2 images" in run_cli(*arguments)[2]


def test_openvino_computes_a_quantized_split_and_concat():
    """YOLO's blocks are of this kind."""
    rng, ov = np.random.default_rng(0), import_without_telemetry("openvino")
    graph = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        block (float[1,16,8,8] input) => (float[1,16,8,8] output) {
            [a] a = Conv(input, wa)  [b] b = Sigmoid(a)  [c] c = Mul(a, b)
            [split] left, right = Split<axis=1>(c)
            [d] d = Conv(right, wd)  [e] e = Sigmoid(d)  [f] f = Mul(d, e)  [g] g = Add(right, f)
            [join] all = Concat<axis=1>(left, right, g)
            [out] output = Conv(all, wo)
        }""")
    for name, shape in {"wa": (16, 16), "wd": (8, 8), "wo": (16, 24)}.items():
        weights = rng.normal(0, 0.4, (*shape, 1, 1)).astype(np.float32)
        graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    feeds = [{"input": rng.normal(size=(1, 16, 8, 8)).astype(np.float32)} for _ in range(4)]
    (exact,) = (
        import_without_telemetry("onnxruntime")
        .InferenceSession(graph.SerializeToString())
        .run(None, feeds[0])
    )
    core, quantized = ov.Core(), convert.to_int8(graph, feeds, False).SerializeToString()
    compiled = core.compile_model(core.read_model(quantized), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert np.abs(compiled(feeds[0])[0] - exact).mean() < 0.05 * np.abs(exact).mean()


def test_video_calibrates_on_evenly_spaced_frames(run_cli, tmp_path):
    frames = [graphs.draw_spots((160, 96), (20 + index // 3, 40), (130, 60), 4) for index in range(300)]
    clip = write_clip(tmp_path / "a.mp4", frames)
    positions = [image.to_rgb()[40, :, 0].argmax() for image in read_calibration_images(clip)]
    assert positions == pytest.approx([20 + index // 3 for index in range(0, 300, 4)], abs=2)
    short_clip = write_clip(tmp_path / "b.mp4", frames[::30])
    source = graphs.build_yolo(Path("a.onnx"), True, True)
    assert run_cli("export", source, "--int8", "--data", short_clip, "--out", "b.onnx")[0] == 0
