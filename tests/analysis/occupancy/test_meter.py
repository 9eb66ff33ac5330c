import gc
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import poise
from bodies import (
    FORWARD,
    LEFT,
    get_sitting_pose,
    get_standing_pose,
    get_walking_pose,
    make_figure,
    make_frame,
    make_frames,
)
from poise.analysis.occupancy import occupancy
from poise.analysis.occupancy.activity import Activity
from poise.analysis.occupancy.heat import CO2_PER_MET, compute_comfort, compute_sensible_heat
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.meter import OccupancyMeter, merge_windows
from poise.analysis.occupancy.room import Room, ThermalConditions, Zone

SEATED = make_frame(0, 0, {1: get_sitting_pose(0)})
EMPTY = make_frame(0, 0, {})
PAIR = make_frame(0, 0, {1: make_figure() - FORWARD, 2: make_figure() + FORWARD})
RIGHT_HALF = ((320, 0), (640, 0), (640, 480), (320, 480))
CONDITIONS = ThermalConditions(25, 50, 25, 0.1, 0.5)


def repeat_frame(times, frame=SEATED):
    return [replace(frame, time=float(time)) for time in times]


def list_counts(frames, room=None, window=10):
    return [result.loads[0].people for result in occupancy(frames, room, window)]


@pytest.mark.parametrize(("total", "sensible"), [(115, 70), (130, 75), (250, 90), (295, 110), (525, 210)])
def test_sensible_heat_matches_the_ashrae_table(total, sensible):
    assert compute_sensible_heat(total, 24) == pytest.approx(sensible, abs=6)


def test_the_sensible_fraction_is_constant_above_the_table():
    assert compute_sensible_heat(1575, 24) == pytest.approx(3 * compute_sensible_heat(525, 24))


def test_loads_match_a_manual_calculation_and_the_last_window_is_partial():
    room = Room(use="classroom", floor_area=50, air_per_person=5, air_per_area=0.6)
    pair = make_frame(0, 0, {1: get_sitting_pose(0), 2: make_figure() + FORWARD})
    windows = list(occupancy(repeat_frame(np.arange(50) / 10, pair), room, 2))
    assert [(w.time, round(w.duration, 6)) for w in windows] == [(0, 2), (2, 2), (4, 1)]
    assert pytest.approx(0.0043, abs=5e-5) == CO2_PER_MET
    for (load,) in (window.loads for window in windows):
        assert (load.people, load.met, load.outdoor_air_l_s) == pytest.approx((2, 1.1, 40))
        assert (load.total_w, load.co2_l_s) == pytest.approx((230.3, 0.00944), rel=1e-3)


@pytest.mark.parametrize(
    ("room", "expected"), [(Room(), math.nan), (Room(floor_area=100), 32.5), (Room(air_per_area=0), 2.5)]
)
def test_outdoor_air_is_unknown_without_the_floor_area(room, expected):
    assert next(occupancy([SEATED], room)).loads[0].outdoor_air_l_s == pytest.approx(expected, nan_ok=True)
    assert bool(room.list_warnings()) == math.isnan(expected)


@pytest.mark.parametrize("times", [[0], [0, 0]])
def test_a_single_timestamp_gives_a_window(times):
    assert list_counts(repeat_frame(times)) == pytest.approx([1])


def test_an_unknown_activity_has_the_default_rate():
    (window,) = occupancy(make_frames(get_standing_pose, 2, hidden=["shoulder"]), Room(default_met=1.5))
    assert (window.loads[0].people, window.loads[0].met) == pytest.approx((1, 1.5))


@pytest.mark.parametrize(("resume_time", "gap"), [(6, 4.1), (8, 0)])
def test_a_lost_feed_is_unknown_and_an_empty_room_is_zero(resume_time, gap):
    resumed = repeat_frame(resume_time + np.arange(20) / 10, EMPTY)
    frames = [*repeat_frame(np.arange(20) / 10), replace(resumed[0], gap=gap), *resumed[1:]]
    first, *lost, last = (window.loads[0] for window in occupancy(frames, Room(floor_area=10), 2))
    assert first.people == pytest.approx(1) and (last.people, last.sensible_w, last.co2_l_s) == (0, 0, 0)
    assert len(lost) == resume_time / 2 - 1
    for load in lost:
        assert np.isnan([load.people, load.met, load.sensible_w, load.latent_w, load.outdoor_air_l_s]).all()


@pytest.mark.parametrize("frame", [EMPTY, SEATED])
def test_frames_without_a_signal_are_unknown(frame):
    frames = [
        replace(frame, time=i / 10, no_signal=True) if 20 <= i < 40 else replace(SEATED, time=i / 10)
        for i in range(60)
    ]
    assert list_counts(frames, window=2) == pytest.approx([1, math.nan, 1], nan_ok=True)


@pytest.mark.parametrize("window", [1, 10, 60])
def test_a_slow_source_is_counted_and_its_gaps_are_unknown(window):
    counts = np.array(list_counts(repeat_frame([*range(0, 120, 10), *range(240, 360, 10)]), window=window))
    expected = np.repeat([1, math.nan, 1], 120 // window)
    assert counts == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("window", [0.2, 1, 10])
@pytest.mark.parametrize(("absent_frames", "expected"), [(range(33, 48), 1), (range(30, 80), 0.5)])
def test_a_short_occlusion_counts_at_any_window_but_a_long_absence_does_not(window, absent_frames, expected):
    frames = [replace(EMPTY if i in absent_frames else SEATED, time=i / 10) for i in range(100)]
    assert np.mean(list_counts(frames, window=window)) == pytest.approx(expected)


@given(st.lists(st.booleans(), min_size=2, max_size=25), st.floats(0.1, 20))
def test_mean_loads_do_not_depend_on_the_window(is_present, window):
    frames = [replace(SEATED if present else EMPTY, time=i * 0.4) for i, present in enumerate(is_present)]

    def compute_means(length):
        meter, history = OccupancyMeter(Room(), length), History(Room())
        for result in [
            *(w for frame in frames for w in meter.add_frame(frame)),
            *meter.finish(0.4 * len(frames)),
        ]:
            history.add_window(result)
        return [history.compute_means()[key][0] for key in ("people", "total_w")]

    assert compute_means(window) == pytest.approx(compute_means(100), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("frame_count", "expected"), [(5, 0), (30, 0.3)])
def test_a_low_scoring_track_counts_only_if_it_persists(frame_count, expected):
    weak = replace(SEATED, poses=replace(SEATED.poses, scores=np.array([0.45], np.float32)))
    frames = [replace(weak if i < frame_count else EMPTY, time=i / 10) for i in range(100)]
    assert list_counts(frames) == pytest.approx([expected])


@given(st.lists(st.floats(0.01, 7), min_size=1, max_size=30), st.floats(0.3, 20), st.floats(0, 100))
def test_windows_are_contiguous_at_any_frame_rate(intervals, length, start):
    times = start + np.cumsum(intervals)
    windows = list(occupancy(repeat_frame(times), window=length))
    ends = [window.time + window.duration for window in windows]
    assert [window.time for window in windows] == pytest.approx([times[0], *ends[:-1]])
    assert ends[-1] >= times[-1] - 1e-3
    assert all(math.isnan(w.loads[0].people) or w.loads[0].people == pytest.approx(1) for w in windows)


def test_zones_use_the_feet_and_survive_a_change_of_resolution():
    zones = Zone("right", RIGHT_HALF, 10), Zone("top", ((0, 0), (1, 0), (1, 0.55), (0, 0.55)))
    larger = replace(PAIR, size=(1280, 960), poses=replace(PAIR.poses, boxes=2 * PAIR.poses.boxes))
    frames = repeat_frame(np.arange(10) / 10, PAIR) + repeat_frame(1 + np.arange(10) / 10, larger)
    windows = list(occupancy(frames, Room(zones=zones), 1))
    assert len(windows) == 2
    for window in windows:
        assert [load.people for load in window.loads] == pytest.approx([2, 1, 0])
        assert window.loads[1].outdoor_air_l_s == pytest.approx(2.5 + 3)
        assert [person.zones for person in window.people] == [(), ("right",)]
    with pytest.raises(poise.PoiseError, match="'far' lies outside the 640x480"):
        list(occupancy([PAIR], Room(zones=(Zone("far", ((900, 0), (990, 0), (990, 90))),))))


def test_a_mask_excludes_a_person_inside_it_but_not_one_in_front_of_it():
    upper_left = ((0, 0), (320, 0), (320, 260), (0, 260))
    (window,) = occupancy([PAIR], Room(masks=(RIGHT_HALF, upper_left)))
    assert [person.id for person in window.people] == [1] and window.loads[0].people == pytest.approx(1)


def test_occupied_holds_after_the_last_person_and_ignores_a_single_detection():
    frames = [replace(SEATED if 20 <= i < 40 or i == 5 else EMPTY, time=i / 5) for i in range(100)]
    frames += [replace(EMPTY, time=20 + i / 5, no_signal=True) for i in range(10)]
    loads = [window.loads[0] for window in occupancy(frames, Room(hold_time=5), 2)]
    assert [load.count for load in loads] == [0, 0, 1, 1, 0, 0, 0, 0, 0, 0, None]
    assert [load.occupied for load in loads] == [False] * 2 + [True] * 4 + [False] * 4 + [None]


def test_cameras_add_up_and_one_without_a_signal_makes_the_room_unknown():
    room = Room(floor_area=10)
    seated, pair, black = (
        next(occupancy(repeat_frame([0, 1], frame), room))
        for frame in (SEATED, PAIR, replace(EMPTY, no_signal=True))
    )
    merged = merge_windows(room, [seated, pair])
    assert (merged.loads[0].people, merged.loads[0].outdoor_air_l_s) == pytest.approx((3, 7.5 + 3))
    assert merged.loads[0].total_w == pytest.approx(seated.loads[0].total_w + pair.loads[0].total_w)
    assert len({person.id for person in merged.people}) == 3
    (load,) = merge_windows(room, [seated, black]).loads
    assert (load.count, load.occupied) == (None, True)


def test_comfort_follows_ashrae_55_for_each_person():
    pytest.importorskip("pythermalcomfort")
    assert compute_comfort(CONDITIONS, 1.0) == pytest.approx((-0.4, 8.4), abs=0.15)
    assert np.isnan(compute_comfort(CONDITIONS, 4.5)).all()
    frames = [
        make_frame(i, i / 10, {1: get_sitting_pose(0) + LEFT, 2: get_walking_pose(i / 10)}) for i in range(30)
    ]
    (window,) = occupancy(frames, Room(thermal_conditions=CONDITIONS))
    expected = np.mean([compute_comfort(CONDITIONS, met) for met in (1.0, 2.6)], 0)
    assert (window.loads[0].pmv, window.loads[0].ppd) == pytest.approx(expected, rel=0.02)
    assert window.loads[0].ppd > 1.25 * compute_comfort(CONDITIONS, 1.8)[1]  # that of the mean rate


def test_memory_is_flat_and_the_history_keeps_means_and_peaks():
    meter, history, block_counts = OccupancyMeter(Room(), 1), History(Room()), []
    for second in range(2400):
        poses = replace(SEATED.poses, ids=np.array([10 + second // 4])) if second % 4 == 0 else EMPTY.poses
        for window in meter.add_frame(
            replace(SEATED, time=float(second), poses=PAIR.poses if second == 1001 else poses)
        ):
            history.add_window(window)
        if second in (400, 2399):
            gc.collect()
            block_counts.append(sys.getallocatedblocks())
    assert block_counts[1] - block_counts[0] < 300
    for window in meter.finish():
        history.add_window(window)
    assert history.compute_means()["people"][0] == pytest.approx(602 / 2400)
    times, means, maxima = history.compute_steps()
    assert (times[0], times[-1], len(times)) == (0, 2400, 1200)
    assert means["people"].max() == pytest.approx(0.75) and maxima["people"].max() == pytest.approx(2)
    assert (history.peaks[0, 0], history.peak_times[0, 0]) == pytest.approx((2, 1001))


def test_the_classroom_is_four_people_sitting(data, model):
    (window,) = occupancy(poise.track(data / "videos" / "classroom_seated.mp4", model, lift=True, end=1.2))
    load = window.loads[0]
    assert load.count == 4 and 380 <= load.total_w <= 520
    assert round(dict(zip(Activity, load.activities, strict=True))[Activity.SITTING]) == 4
