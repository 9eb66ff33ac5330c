import resource
import signal
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta

import pytest

from bodies import get_sitting_pose, make_frame
from poise import PoiseError
from poise.analysis.occupancy import live_meter, occupancy
from poise.analysis.occupancy.building_config import CameraConfig, RoomConfig
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.log_files import CsvLog
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.room_writer import LiveReport, RoomWriter

HEADER = "time,people,met,sensible_w,clock\n"
SEATED = make_frame(0, 0, {1: get_sitting_pose(0)})


def append_rows(path, text, header=HEADER, overwrite=False):
    with closing(CsvLog(str(path), header, overwrite)) as log:
        log.append(text, date.today())


def test_a_restart_appends_even_after_a_partial_row(tmp_path):
    for text in ("1\n", "2", "3\n"):
        append_rows(tmp_path / "log.csv", text)
    assert [path.read_text() for path in tmp_path.iterdir()] == [HEADER + "1\n2\n3\n"]


def test_a_log_with_other_columns_is_archived(tmp_path):
    new_header = HEADER.replace("clock", "zone,clock")
    append_rows(tmp_path / "log.csv", "1\n")
    append_rows(tmp_path / "log.csv", "2\n", new_header)
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"log.1.csv": HEADER + "1\n", "log.csv": new_header + "2\n"}


def test_a_foreign_file_needs_overwrite(tmp_path):
    (path := tmp_path / "log.csv").write_text("budget\n")
    with pytest.raises(PoiseError, match="--overwrite"):
        append_rows(path, "1\n")
    assert path.read_text() == "budget\n"
    append_rows(path, "1\n", overwrite=True)
    assert path.read_text() == HEADER + "1\n"


def test_a_second_writer_is_refused_and_a_moved_log_is_recreated(tmp_path):
    with closing(CsvLog(str(path := tmp_path / "log.csv"), HEADER)) as log:
        log.append("1\n", date.today())
        with pytest.raises(PoiseError, match="another run"):
            append_rows(path, "x\n")
        path.rename(tmp_path / "moved.csv")
        log.append("2\n", date.today())
    assert (path.read_text(), (tmp_path / "moved.csv").read_text()) == (HEADER + "2\n", HEADER + "1\n")


def test_a_full_disk_leaves_only_whole_rows(tmp_path):
    append_rows(path := tmp_path / "log.csv", "1\n")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(HEADER) + 5, limits[1]))
    try:
        with pytest.raises(PoiseError, match="too large"):
            append_rows(path, "2,2,2,2,2\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_text() == HEADER + "1\n"


def test_logs_and_reports_roll_over_at_local_midnight(tmp_path):
    today = date.today()
    origin = (datetime.combine(today, datetime.max.time()) - timedelta(seconds=19.999999)).astimezone()
    for _ in range(2):  # a restart
        report = LiveReport(str(tmp_path / "{date}.html"), Room(), "camera 0", 10)
        with closing(CsvLog(str(tmp_path / "{date}.csv"), HEADER)) as log:
            writer = RoomWriter(History(Room()), [log.append], live_reports=[report])
            for window in occupancy([replace(SEATED, time=float(second)) for second in range(30)]):
                writer.write_window(window, origin)
        report.flush()
    tomorrow = today + timedelta(1)
    for day, times in ((today, ["23:59:40", "23:59:50"]), (tomorrow, ["00:00:00"])):
        rows = (tmp_path / f"{day}.csv").read_text().splitlines()[1:]
        assert [row.rpartition(",")[2][:19] for row in rows] == 2 * [f"{day}T{time}" for time in times]
        for name in (f"{day}.html", f"{day}.1.html"):
            assert f"people at the peak, {day:%b %d}, {times[0]}" in (tmp_path / name).read_text("utf-8")


def test_rows_follow_the_wall_clock_when_a_camera_clock_drifts(monkeypatch):
    elapsed, start, starts = 0.0, datetime.now().timestamp(), []
    clock = type("Clock", (), {"monotonic": lambda: elapsed, "time": lambda: start + elapsed})
    monkeypatch.setattr(live_meter, "time", clock)
    config = RoomConfig(Room(), (CameraConfig("0", Room()),))
    meter = live_meter.LiveMeter(
        config, 60, lambda window, origin: starts.append((origin.timestamp() + window.time, window))
    )
    for elapsed in range(600):
        meter.add_frame(0, replace(SEATED, time=1.05 * elapsed))
    meter.close()
    assert sum(window.duration for _, window in starts) == pytest.approx(599, abs=2.5)
    assert all(round(timestamp, 2) % 60 == 0 for timestamp, _ in starts[1:])
    assert [window.loads[0].people for _, window in starts[1:-1]] == pytest.approx([1] * (len(starts) - 2))
