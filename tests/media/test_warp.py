import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poise.core.geometry import build_crop_transforms, transform_points
from poise.media.warp import FILL, warp_crops


@given(st.floats(40, 1100), st.floats(-3.1, 3.1), st.integers(-6, 6))
def test_crop_coordinates_map_back_to_the_image(side, angle, shift):
    image, radius = np.zeros((1201, 1303), np.uint8), int(side / 10)
    image[600 - radius : 600 + radius, 650 - radius : 650 + radius] = 255
    box = np.array([[650, 600, 650, 600]]) + shift + side * np.array([-0.3, -0.5, 0.3, 0.5])
    transform = build_crop_transforms(box, (64, 96), angle)
    crop = warp_crops(image, transform, (64, 96), (0,))[0]
    center = (np.indices(crop.shape) + 0.5).reshape(2, -1)[::-1] @ crop.ravel() / crop.sum()
    assert transform_points(transform[0], center[None])[0] == pytest.approx((650, 600), abs=0.25 * side / 80)


def test_fine_stripes_blur_rather_than_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (2000, 1000))
    crop = warp_crops(
        stripes, build_crop_transforms(np.array([[500, 500, 1400, 1500.0]]), (64, 96)), (64, 96)
    )
    assert np.abs(crop - 127.5).max() < 3


def test_crop_outside_the_image_is_the_fill_color(image):
    crops = warp_crops(image, build_crop_transforms(np.array([[-900, 0, -800, 100.0]]), (64, 96)), (64, 96))
    assert (crops == FILL).all()
