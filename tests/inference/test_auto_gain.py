import numpy as np
import pytest

from poise.inference.auto_gain import crop_with_auto_gain
from poise.media.image_buffer import RgbBuffer

SHIFTED = np.array([[[1, 0, -40], [0, 1, 0]]], np.float32)


def test_dark_crop_is_amplified_except_its_padding(image):
    dark = image // 8
    crop = crop_with_auto_gain(RgbBuffer(dark), SHIFTED, (680, 360))[0]
    assert (crop[:, :40] == 114).all()
    assert crop[:, 42:].mean() / dark[:, 2:].mean() == pytest.approx(160 / 31, rel=0.03)


def test_small_highlight_in_a_dark_scene_prevents_gain(image):
    scene = image // 16
    scene[200:230, 300:310] = 200, 150, 120
    buffer = RgbBuffer(scene)
    assert np.array_equal(
        crop_with_auto_gain(buffer, SHIFTED, (680, 360)), buffer.warp_crops(SHIFTED, (680, 360))
    )


def test_crop_outside_the_image_stays_padding(image):
    assert (crop_with_auto_gain(RgbBuffer(image // 8), SHIFTED, (32, 32)) == 114).all()
