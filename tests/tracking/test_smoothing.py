from dataclasses import replace

import numpy as np
import pytest

from poise.tracking.smoothing import OneEuroFilter
from support import make_standing_poses


@pytest.mark.parametrize("fps", [15, 30, 60])
@pytest.mark.parametrize("height", [100, 800])
def test_jitter_is_at_least_halved_at_any_rate_and_size(fps, height):
    rng, smoother, static = (
        np.random.default_rng(0),
        OneEuroFilter(),
        make_standing_poses([(0, 0)], height, ids=[1]),
    )
    noise = rng.normal(0, 0.004 * height, (3 * fps, 1, 17, 2))
    smooth = [
        smoother(replace(static, keypoints=static.keypoints + n), i / fps).keypoints
        for i, n in enumerate(noise)
    ]
    assert np.abs(np.diff(smooth, axis=0)).mean() < 0.5 * np.abs(np.diff(noise, axis=0)).mean()


@pytest.mark.parametrize("fps", [15, 30, 60])
def test_lag_of_a_walker_is_under_50_ms(fps):
    smoother = OneEuroFilter()
    positions = [
        smoother(make_standing_poses([(60 * i / fps, 0)], ids=[1]), i / fps).keypoints[0, 0, 0]
        for i in range(fps + 1)
    ]
    assert 0 < (60 - positions[-1]) / 60 < 0.05


def test_tracks_are_filtered_independently():
    smoother = OneEuroFilter()
    smoother(make_standing_poses([(0, 0), (500, 0)], ids=[1, 2]), 0)
    swapped = make_standing_poses([(500, 0), (3, 0)], ids=[2, 3])
    assert smoother(swapped, 0.04).keypoints == pytest.approx(swapped.keypoints)
