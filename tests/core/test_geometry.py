import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.cocoeval import COCOeval

from poise.core import geometry as g
from poise.core.matching import apply_nms
from poise.core.skeleton import COCO

boxes = st.tuples(st.floats(-500, 500), st.floats(-500, 500), st.floats(4, 900), st.floats(4, 900)).map(
    lambda v: np.array([[v[0], v[1], v[0] + v[2], v[1] + v[3]]])
)
seeds = st.integers(0, 10_000).map(np.random.default_rng)


@given(boxes)
def test_crop_contains_its_padded_box_at_equal_scales(box):
    to_crop = g.invert_transforms(g.build_crop_transforms(box, (128, 192)))
    inside = g.enclose_points(g.transform_points(to_crop, g.compute_box_corners(box)))
    assert g.compute_box_centers(inside)[0] == pytest.approx((64, 96), abs=0.05)
    assert (g.compute_box_sizes(inside) / (128, 192)).max() == pytest.approx(1 / g.CROP_PADDING, abs=1e-3)
    assert to_crop[0, 0, 0] == pytest.approx(to_crop[0, 1, 1])


@given(boxes, st.floats(-3.14, 3.14))
def test_rotated_crop_keeps_its_center_and_follows_the_angle(box, angle):
    center, top = g.transform_points(
        g.build_crop_transforms(box, (128, 192), angle)[0], np.array([[64, 96], [64, 0]])
    )
    assert center == pytest.approx(g.compute_box_centers(box)[0], abs=0.01)
    assert (top - center) / np.linalg.norm(top - center) == pytest.approx(
        (np.sin(angle), -np.cos(angle)), abs=1e-3
    )


def test_iou_of_known_boxes():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6.0]])
    assert g.compute_iou(others[:1], others)[0] == pytest.approx([1, 1 / 3, 0])


@given(seeds)
def test_oks_equals_pycocotools(rng):
    ground_truth = rng.uniform(0, 100, (17, 2))
    prediction = ground_truth + rng.normal(0, 6, (17, 2))
    flat = [np.column_stack([points, np.ones(17)]).ravel() for points in (ground_truth, prediction)]
    reference = COCOeval(iouType="keypoints")
    reference._gts[1, 1] = [{"keypoints": flat[0], "bbox": [0, 0, 100, 100], "area": 5000}]
    reference._dts[1, 1] = [{"keypoints": flat[1], "score": 1}]
    actual = np.exp(
        -g.compute_oks_exponents(prediction, ground_truth, np.array(5000), np.array(COCO.sigmas))
    ).mean()
    assert actual == pytest.approx(reference.computeOks(1, 1)[0, 0])


@given(seeds, st.integers(0, 25))
def test_nms_equals_the_greedy_loop(rng, count):
    is_duplicate = rng.random((count, count)) < 0.1
    is_duplicate, scores, kept = is_duplicate | is_duplicate.T, rng.random(count), []
    for index in np.argsort(-scores):
        if not is_duplicate[index, kept].any():
            kept.append(index)
    assert apply_nms(is_duplicate, scores).tolist() == kept
