from importlib.util import find_spec

import numpy as np
import pytest

import graphs
import poise
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.media.image_buffer import RgbBuffer
from support import write_clip

ENGINES = [name for name in ("openvino", "onnxruntime") if find_spec(name)]
IMAGE, POSITIONS = graphs.draw_spots(), np.array([(300, 200), (640, 330)])
EMPTY = np.full_like(IMAGE, 114)
ULTRALYTICS_METADATA = {
    "task": "pose",
    "kpt_shape": "[17, 3]",
    "names": "{0: 'person'}",
    "imgsz": "[384, 640]",
}


@pytest.fixture
def rtmlib():
    return pytest.importorskip("rtmlib", reason="needs `pip install --no-deps rtmlib`")


@pytest.mark.parametrize("engine", ENGINES)
def test_rtmo_matches_rtmlib_except_on_an_empty_image(engine, rtmlib, tmp_path):
    path = graphs.build_rtmo(tmp_path / "a.onnx")
    model, reference = poise.load(path, engine=engine), rtmlib.RTMO(str(path), score_thr=0.4)
    keypoints, scores = reference(IMAGE[..., ::-1])
    assert model(IMAGE).keypoints == pytest.approx(keypoints, abs=0.4)
    assert model(IMAGE).keypoint_scores == pytest.approx(scores)
    assert model(IMAGE).scores == pytest.approx(graphs.SCORES, abs=0.02)
    assert (len(reference(EMPTY)[0]), model(EMPTY).keypoints.shape) == (1, (0, 17, 2))


@pytest.mark.parametrize("engine", ENGINES)
def test_yolox_matches_rtmlib(engine, rtmlib, tmp_path):
    path = graphs.build_yolox(tmp_path / "a.onnx")
    reference = rtmlib.YOLOX(str(path), model_input_size=(416, 416))(IMAGE[..., ::-1])
    detector = poise.load(finder=path, engine=engine).detector
    assert detector(RgbBuffer(IMAGE), 0.4).boxes == pytest.approx(reference, abs=0.4)


@pytest.mark.parametrize("engine", ENGINES)
def test_rtmpose_matches_rtmlib_given_rgb(engine, rtmlib, tmp_path):
    path, boxes = graphs.build_rtmpose(tmp_path / "a.onnx"), [[280, 150, 660, 380], [250, 100, 680, 400]]
    keypoints, scores = rtmlib.RTMPose(str(path))(IMAGE, boxes)
    poses = poise.load(path, engine=engine)(IMAGE, boxes=boxes)
    assert poses.keypoints[:, :2] == pytest.approx(np.array([POSITIONS] * 2) - 0.5, abs=0.8)
    assert poses.keypoints == pytest.approx(keypoints, abs=1.5)  # one bin
    assert poses.keypoint_scores == pytest.approx(
        scores * 0.8 / 0.9, abs=0.01
    )  # the lower peak, not the mean


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("by_anchor", [True, False])
@pytest.mark.parametrize(("metadata", "batch"), [(None, 1), (ULTRALYTICS_METADATA, 3)])
def test_yolo_pose_in_both_layouts(engine, by_anchor, metadata, batch, tmp_path):
    model = poise.load(
        graphs.build_yolo(tmp_path / "a.onnx", by_anchor, True, metadata, batch), engine=engine
    )
    poses, step = model(IMAGE), 832 / 640
    assert poses.keypoints == pytest.approx(POSITIONS[:, None] + step * graphs.KEYPOINTS, abs=0.3)
    assert poses.boxes == pytest.approx(
        np.hstack([POSITIONS - step * graphs.HALF_BOX, POSITIONS + step * graphs.HALF_BOX]), abs=0.3
    )
    assert len(model(EMPTY)) == 0


DETECTORS = {
    "rtmo": graphs.build_rtmo,
    "yolox": graphs.build_yolox,
    "yolo by cell": lambda path: graphs.build_yolo(path, True, False),
    "yolo by detection": lambda path: graphs.build_yolo(path, False, False),
    "function": lambda _: (
        lambda image: [[260, 130, 340, 270], [600, 260, 680, 400]] if image.max() > 200 else []
    ),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_any_detector_pairs_with_a_top_down_model(name, tmp_path):
    model = poise.load(
        graphs.build_rtmpose(tmp_path / "crops.onnx"), finder=DETECTORS[name](tmp_path / "boxes.onnx")
    )
    poses = model(IMAGE)
    assert len(poses) == 2
    for spot, position in enumerate(POSITIONS):
        assert np.abs(poses.keypoints[:, spot] - position).max(1).min() < 1.5
    assert len(model(EMPTY)) == 0


def test_pose_is_stable_when_its_own_box_is_given(model, dancer_frames):
    detected = model(dancer_frames[0])
    poses = model(dancer_frames[0], boxes=detected.boxes)
    assert np.median(np.abs(poses.keypoints[0] - detected.keypoints[0])) < 2


def test_given_boxes_yield_one_pose_each_in_order(model, dancer_frames):
    detected = model(frame := dancer_frames[0])
    poses = model(frame, boxes=[[30, 320, 90, 355], detected.boxes[0]])
    assert poses.scores[0] < 0.3 < poses.scores[1]
    assert np.array_equal(poses.keypoints[1], model(frame, boxes=detected.boxes).keypoints[0])
    assert len(model(frame, boxes=[])) == 0
    for invalid, message in (
        ([[50, 50, 20, 90]], "corners"),
        ([[1, 2, 3]], r"\(N, 4\)"),
        ([[1, 2, np.nan, 4]], "numbers"),
    ):
        with pytest.raises(poise.PoiseError, match=message):
            model(frame, boxes=invalid)


@pytest.mark.parametrize("engine", ENGINES)
def test_batched_frames_keep_their_order_and_are_lifted(engine, tmp_path):
    positions = [(100 + 9 * index, 120) for index in range(19)]
    clip = write_clip(
        tmp_path / "a.mp4", [graphs.draw_spots((640, 384), red, (500, 280)) for red in positions]
    )
    model = poise.load(graphs.build_yolo(tmp_path / "a.onnx", True, True), engine=engine)
    frames = list(poise.track(clip, model, smooth=False, lift=True))
    assert [frame.poses.ids.tolist() for frame in frames] == [[1, 2]] * 19
    assert [frame.poses.keypoints[0, 0] for frame in frames] == pytest.approx(
        positions + graphs.KEYPOINTS[0], abs=1
    )
    assert frames[-1].poses.keypoints_3d.shape == (2, 17, 3)


def test_model_in_the_wrong_role_or_of_an_unknown_kind_is_rejected(tmp_path):
    with pytest.raises(poise.PoiseError, match="gives only boxes"):
        poise.load(graphs.build_yolox(tmp_path / "a.onnx"))
    with pytest.raises(poise.PoiseError, match="cannot detect people"):
        poise.load(finder=graphs.build_rtmpose(tmp_path / "b.onnx"))
    with pytest.raises(poise.PoiseError, match="not a kind of model"):
        poise.load(graphs.build_yolo(tmp_path / "c.onnx", True, True, {"task": "obb"}))


@pytest.mark.parametrize("max_detections", [20, 56, 57])
@pytest.mark.parametrize("metadata", [None, ULTRALYTICS_METADATA | {"end2end": "True"}])
def test_yolo_rows_are_read_at_any_max_det(max_detections, metadata, tmp_path):
    path = graphs.build_yolo(tmp_path / "a.onnx", False, True, metadata, max_detections=max_detections)
    keypoints = poise.load(path, engine="onnxruntime")(IMAGE).keypoints
    assert keypoints == pytest.approx(POSITIONS[:, None] + 832 / 640 * graphs.KEYPOINTS, abs=0.3)


def test_yolo_keypoint_names_are_used_unless_they_are_indices(tmp_path):
    paws, indices = [f"paw_{i}" for i in range(17)], [str(i) for i in range(17)]
    for names, expected in ((paws, tuple(paws)), (indices, COCO.names)):
        metadata = ULTRALYTICS_METADATA | {"kpt_names": str({0: names})}
        path = graphs.build_yolo(tmp_path / "a.onnx", True, True, metadata)
        assert poise.load(path, engine="onnxruntime").skeleton.names == expected


def test_halpe_file_gives_coco_keypoints_and_optionally_feet(tmp_path):
    path, boxes = graphs.build_rtmpose(tmp_path / "a.onnx", 26), [[280, 150, 660, 380]]
    assert poise.load(path)(IMAGE, boxes=boxes).skeleton == COCO
    poses = poise.load(path, feet=True)(IMAGE, boxes=boxes)
    assert poses.skeleton == COCO_WITH_FEET
    # Halpe alternates left and right, so the stub puts the left foot on one spot and the right on the other.
    assert poses.keypoints[0, 17:] == pytest.approx(POSITIONS.repeat(3, 0), abs=2)
    with pytest.raises(poise.PoiseError, match="no foot keypoints"):
        poise.load(graphs.build_rtmpose(tmp_path / "b.onnx"), feet=True)
    with pytest.raises(poise.PoiseError, match="has 21 keypoints"):
        poise.load(graphs.build_rtmpose(tmp_path / "c.onnx", 21))
