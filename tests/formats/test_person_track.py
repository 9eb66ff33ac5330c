import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from bodies import FORWARD, get_standing_pose, make_figure, make_frame, make_frames
from poise import PoiseError
from poise.formats.person_track import TrackCollector, list_track_warnings
from poise.tracking.person_selection import PersonSelector

UP = np.array([0, 0, 1.0])


def collect_tracks(get_people, frame_count=90):
    return TrackCollector(
        make_frame(index, index / 30, get_people(index / 30)) for index in range(frame_count)
    )


@pytest.fixture(scope="module")
def collector():
    """A person whose ID changes from 1 to 2 across a gap, and a passer-by with ID 7."""

    def get_people(time):
        passer_by = {7: make_figure() + 2.5 * FORWARD} if 0.5 < time < 2 else {}
        return ({1: make_figure()} if time < 1 else {2: make_figure()} if time > 1.5 else {}) | passer_by

    return collect_tracks(get_people)


def test_tracklets_are_linked_and_the_gap_is_not_visible(collector):
    track = collector.build_track()
    assert (track.ids, track.person_count, len(track.times)) == ((1, 2), 2, 90)
    assert np.flatnonzero(~track.visible.any(1)).tolist() == list(range(30, 46))


@pytest.mark.parametrize(
    ("ids", "point", "expected"),
    [
        (7, None, (7,)),
        ("2", None, (1, 2)),
        ("7, 1", None, (1, 7)),
        (np.array([2, 7]), None, (7, 2)),
        (None, (320, 240), (1, 2)),
        (None, "546,240,1", (7,)),
    ],
)
def test_selection_by_ids_or_point(collector, ids, point, expected):
    assert collector.build_track(PersonSelector.parse(ids, point)).ids == expected


@pytest.mark.parametrize(
    ("ids", "point", "message"),
    [
        (4, None, "no one has the id 4; there are 1, 2, 7"),
        ("left", None, "got 'left'"),
        (1.5, None, "got 1.5"),
        (None, "320", "X,Y"),
        (None, "nan,3", "X,Y"),
        (None, "546,240,2.9", "no one's box"),
        (1, "320,240", "not both"),
    ],
)
def test_an_invalid_selection_names_its_cause(collector, ids, point, message):
    with pytest.raises(PoiseError, match=message):
        collector.build_track(PersonSelector.parse(ids, point))


def test_a_fast_person_is_linked_across_gaps():
    def get_people(time):
        track_id = 1 + int(time)
        return {track_id: make_figure() + (time - 1.5) * (FORWARD - UP) * 1.2} if time % 1 < 0.5 else {}

    assert collect_tracks(get_people).build_track().ids == (1, 2, 3)


def test_someone_who_enters_at_a_side_is_another_person():
    collector = collect_tracks(lambda time: {1 + int(time > 1.5): make_figure() + 3.4 * FORWARD})
    assert len(collector.list_people()) == 2


def test_time_is_linear_in_the_id_count():
    frames = [make_frame(0, 0, {1: make_figure()})] * 10

    def measure_cpu_time(id_count):
        collector = TrackCollector()
        for track_id in range(id_count):
            poses = replace(frames[0].poses, ids=np.array([track_id]))
            for index, frame in enumerate(frames, 10 * track_id):
                collector.add(replace(frame, time=index / 30, poses=poses))
        start = time.process_time()
        assert len(collector.build_track().ids) == id_count
        return time.process_time() - start

    assert measure_cpu_time(3000) < 30 * measure_cpu_time(300)  # quadratic growth gives 100


@pytest.mark.parametrize("gap_s", [22 * 3600, 1e12])
def test_a_long_gap_takes_no_memory_and_keeps_the_timestamps(gap_s):
    frames = make_frames(get_standing_pose, 1)
    collector = TrackCollector([*frames, *(replace(frame, time=frame.time + gap_s) for frame in frames)])
    tracemalloc.start()
    track = collector.build_track()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = np.append(np.arange(30) / 30, gap_s + np.arange(30) / 30)
    assert track.times[track.visible.any(1)] == pytest.approx(expected, abs=0.01)
    assert peak_bytes < 1e6 and "absent" in list_track_warnings(track, None)[0]
