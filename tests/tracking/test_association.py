import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poise.core.skeleton import COCO
from poise.inference.assignment import solve_assignment
from poise.media.image_buffer import RgbBuffer
from poise.tracking.association import TrackAssociator
from support import make_standing_poses

GRAY, RED, BLUE = (90, 90, 90), (200, 30, 30), (30, 30, 200)


def assign_track_ids(frames, fps=25):
    """The ids for each frame of (x, color) people."""
    associator, results = TrackAssociator(COCO), []
    for index, people in enumerate(frames):
        image = np.zeros((140, 700, 3), np.uint8)
        for x, color in people:
            image[:, int(x) - 20 : int(x) + 20] = color
        poses = make_standing_poses([(x, 20) for x, _ in people])
        results.append(associator.assign_ids(poses, RgbBuffer(image), index / fps).ids.tolist())
    return results


@pytest.mark.parametrize("fps", [10, 25, 60])
def test_similar_people_keep_their_ids_through_an_occlusion(fps):
    positions = [(200 + 80 * step / fps, 440 - 80 * step / fps) for step in range(3 * fps)]
    ids = assign_track_ids(
        [[(a, GRAY), *([(b, GRAY)] if abs(a - b) > 45 else [])] for a, b in positions], fps
    )
    assert {frame[0] for frame in ids} == {1}
    assert ids[-1] == [1, 2]


def test_color_separates_people_who_meet_and_reverse():
    gaps = [abs(step) * 3 for step in range(-25, 25)]
    ids = assign_track_ids([[(300 - gap, RED), (300 + gap, BLUE)] if gap > 20 else [] for gap in gaps])
    assert ids[-1] == [1, 2]


def test_ids_are_independent_of_row_order_and_never_reused():
    both, second = [(100, RED), (400, BLUE)], [(400, BLUE)]
    ids = assign_track_ids([both, both[::-1], *[second] * 60, both])
    assert (ids[1], ids[2], ids[-1]) == ([2, 1], [2], [3, 2])


def test_different_colors_at_the_same_position_start_a_new_track():
    assert assign_track_ids([[(100, RED)]] * 10 + [[]] * 10 + [[(100, BLUE)]])[-1] == [2]


@given(st.integers(0, 9999), st.integers(0, 4), st.integers(0, 4))
def test_assignment_has_minimum_cost(seed, rows, columns):
    costs = np.random.default_rng(seed).uniform(0, 2, (rows, columns))
    gains = np.pad(np.minimum(costs - 1, 0), [(0, 4 - rows), (0, 4 - columns)])
    best = min(gains[range(4), order].sum() for order in itertools.permutations(range(4)))
    assert (costs[solve_assignment(costs, 1)] - 1).sum() == pytest.approx(best)


def test_person_entering_where_another_left_starts_a_new_track():
    leaving = [[(600 + 4 * step, GRAY)] for step in range(22)]
    assert assign_track_ids([*leaving, *[[]] * 5, [(684, GRAY)]])[-1] == [2]
