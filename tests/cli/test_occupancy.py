"""`poise occupancy`, from its arguments to its files."""

import io
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bodies import get_sitting_pose, make_frame, make_frames, write_frames
from loopback_services import Broker, TcpProxy, find_free_port, format_broker_url, wait_until
from poise.analysis.occupancy import presence
from poise.inference.one_stage import OneStageEstimator
from streams import CameraServer
from support import ROOT, write_clip

COLUMNS = ["time", "people", "met", "sensible_w", "latent_w", "co2_l_s", "outdoor_air_l_s"]
MARKUP_NAME = "=<img src=x onerror=alert(1)> & {{é}}"
UNIT_PATH = ROOT / "docs" / "poise-occupancy.service"


class ReportParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.text, self.names = "", set()

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def read_report(path):
    """Return the report's text, after checking that it has charts and neither runs nor loads anything."""
    parser, source = ReportParser(), Path(path).read_text("utf-8")
    parser.feed(source)
    assert (
        "path" in parser.names and not parser.names & {"img", "script", "src", "href"} and "nan" not in source
    )
    return parser.text


def read_log(path):
    return pd.read_csv(path) if path.exists() and path.stat().st_size else pd.DataFrame(columns=COLUMNS)


@pytest.fixture
def seated(tmp_path):
    return write_frames(tmp_path / "seated.jsonl", make_frames(get_sitting_pose, 5, fps=10))


def test_rows_are_printed_without_an_output(run_cli, seated):
    status, out, err = run_cli("occupancy", seated, "--window", 2)
    rows = pd.read_csv(io.StringIO(out))
    assert (status, list(rows.columns), rows.time.tolist()) == (0, COLUMNS, [0, 2, 4])
    assert (rows.people == 1).all() and (rows.met == 1).all() and "100% sitting" in err
    assert rows.outdoor_air_l_s.isna().all() and "set floor_area" in err


def test_names_stay_text_in_every_output_and_a_rerun_replaces_them(run_cli, seated, tmp_path):
    source = seated.rename(tmp_path / f"{MARKUP_NAME}.jsonl")
    Path("room.toml").write_text(f"[zones]\n'{MARKUP_NAME}!' = [[0, 0], [1, 0], [1, 1], [0, 1]]", "utf-8")
    outputs = "--out", "new/o.csv", "--out", "o.html", "--people", "p.csv"
    assert [run_cli("occupancy", source, "--room", "room.toml", *outputs)[0] for _ in range(2)] == [0, 0]
    assert pd.read_csv("new/o.csv").zone.tolist() == [f"'{MARKUP_NAME}", f"'{MARKUP_NAME}!"]
    people = pd.read_csv("p.csv")
    assert people[["activity", "zones"]].to_numpy().tolist() == [["sitting", f"'{MARKUP_NAME}!"]] * 5
    assert f"{MARKUP_NAME}!" in read_report("o.html") and "not measured" in read_report("o.html")


def test_the_report_gives_its_window_and_its_peaks(run_cli, tmp_path):
    write_frames(
        tmp_path / "visit.jsonl",
        [make_frame(i, i / 5, {1: get_sitting_pose(0)} if 30 <= i < 40 else {}) for i in range(60)],
    )
    assert run_cli("occupancy", "visit.jsonl", "--window", 2, "-o", "o.html")[0] == 0
    text = read_report("o.html")
    assert (
        "in windows of 2 s" in text
        and "1.0people at the peak, 0:06" in text
        and "105 Wheat at the peak, 0:06" in text
    )


def test_an_empty_room_is_zero(run_cli, tmp_path):
    write_frames(tmp_path / "empty.jsonl", [make_frame(i, i / 10, {}) for i in range(5)])
    assert "no one seen" in run_cli("occupancy", "empty.jsonl", "-o", "o.html", "-o", "o.csv")[1]
    assert Path("o.csv").read_text().splitlines()[1] == "0.0,0.0,,0.0,0.0,0.0," and read_report("o.html")


def test_black_and_frozen_video_is_unknown(run_cli, image, tmp_path):
    write_clip(tmp_path / "clip.mp4", [np.zeros_like(image)] * 10 + [image] * 60, np.arange(70) / 5)
    assert (
        "black, covered or frozen"
        in run_cli("occupancy", "clip.mp4", "--window", 2, "-o", "o.csv", "-o", "o.html")[1]
    )
    people = pd.read_csv("o.csv").people
    assert len(people) == 7 and people[1] > 0.5 and people[[0, 5, 6]].isna().all() and read_report("o.html")


def test_a_truncated_source_keeps_the_earlier_file_and_the_new_rows(run_cli, seated):
    Path("out.csv").write_text("earlier")
    complete = seated.read_text()
    seated.write_text(complete[:-100])
    status, _, err = run_cli("occupancy", seated, "-o", "out.csv", "--overwrite")
    assert status == 1 and "line 50" in err and Path("out.csv").read_text() == "earlier"
    assert len(pd.read_csv("out.partial.csv")) == 1
    seated.write_text(complete)
    assert run_cli("occupancy", seated, "-o", "out.csv", "--overwrite")[0] == 0
    assert Path("out.csv").read_text().startswith("time,")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("seated.jsonl -o o.png", ".csv or .html"),
        ("seated.jsonl -o o.csv --people o.csv", "twice"),
        ("seated.jsonl -o seated.jsonl/o.csv", "cannot write"),
        ("seated.jsonl -o foreign.csv", "--overwrite"),
        ("seated.jsonl -o {date}.csv", "is a recording"),
        ("seated.jsonl --window 0", "from 0.1"),
        ("seated.jsonl --room none.toml", "no such file"),
        ("twice.jsonl", "another video starts"),
        ("jump.jsonl", "time jumps"),
        ("building.toml", "only live sources"),
        ("building.toml -o all.csv", "needs {name}"),
    ],
)
def test_bad_input_is_one_line(run_cli, seated, arguments, cause):
    Path("twice.jsonl").write_text(2 * seated.read_text())
    frames = make_frames(get_sitting_pose, 0.2)
    write_frames(Path("jump.jsonl"), [*frames, replace(frames[0], time=1e12)])
    Path("foreign.csv").write_text("budget")
    Path("building.toml").write_text("[rooms.a]\nsource = 'seated.jsonl'\n[rooms.b]\nsource = 'twice.jsonl'")
    status, _, err = run_cli("occupancy", *arguments.split())
    assert status == 1 and cause in err.splitlines()[-1] and Path("foreign.csv").read_text() == "budget"


def test_the_preview_shows_zones_and_masks_on_the_first_frame(run_cli, image, tmp_path):
    write_clip(tmp_path / "clip.mp4", [image])
    Path("room.toml").write_text(
        "masks = [[[0.7, 0], [1, 0], [1, 0.3]]]\nzones.door = [[0, 0], [200, 0], [0, 200]]"
    )
    assert run_cli("occupancy", "clip.mp4", "--room", "room.toml", "--preview", "zones.png")[0] == 0
    difference = np.asarray(Image.open("zones.png").convert("RGB").resize((640, 360)), int) - image
    zone, mask, outside = (
        difference[y : y + 10, x : x + 10].mean((0, 1)) for x, y in ((80, 15), (610, 15), (340, 50))
    )
    assert zone[0] - zone[2] > 20 and mask.max() < -10 and np.abs(outside).max() < 5


def test_the_classroom_is_four_people_sitting_in_the_low_cost_mode(run_cli, data):
    assert run_cli("occupancy", data / "videos" / "classroom_seated.mp4", "--people", "p.csv")[0] == 0
    people = pd.read_csv("p.csv")
    assert (len(people), people.id.nunique(), set(people.activity)) == (12, 4, {"sitting"})


def test_the_low_cost_mode_rarely_detects_while_only_known_people_move(run_cli, data, monkeypatch):
    image_counts, detect_batch = [], OneStageEstimator.detect_batch

    def count_images(estimator, images, *arguments):
        image_counts.append(len(images))
        return detect_batch(estimator, images, *arguments)

    monkeypatch.setattr(OneStageEstimator, "detect_batch", count_images)
    assert run_cli("occupancy", data / "lab" / "squat.mp4", "--start", 2, "--end", 8)[0] == 0
    assert 3 <= sum(image_counts) <= 12  # 15 without the detection gate


def test_a_lost_camera_is_logged_as_unknown_while_it_is_lost(
    run_cli, model, video_frames, tmp_path, monkeypatch
):
    monkeypatch.setattr(presence, "MAX_FRAME_INTERVAL_S", 2.0)
    model(video_frames[0])  # compiles it
    path, had_unknown_rows = tmp_path / "o.csv", threading.Event()

    def interrupt_after_unknown_rows():
        try:
            wait_until(lambda: read_log(path).people[1:].isna().sum() >= 2)
            had_unknown_rows.set()
        finally:
            signal.raise_signal(signal.SIGINT)

    with CameraServer(video_frames * 4) as camera:
        threading.Thread(target=interrupt_after_unknown_rows, daemon=True).start()
        url = camera.get_url("http", "mjpeg")
        status, *streams = run_cli("occupancy", url, "--window", 1, "-o", "o.csv", "-o", "o.html")
    rows, printed = read_log(path), "".join(streams)
    assert status == 0 and had_unknown_rows.is_set() and "feed lost" in printed
    assert rows.people.dropna().iloc[0] > 0.5 and not (rows.people == 0).any()
    assert abs(pd.Timestamp(rows.clock[0]).timestamp() - time.time()) < 120
    assert "hunter2" not in printed + read_report(tmp_path / "o.html")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["o.csv", "o.html"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    (unit := tmp_path / UNIT_PATH.name).write_text(
        UNIT_PATH.read_text().replace("/opt/poise/bin/poise", sys.executable)
    )
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr


def test_the_service_survives_a_network_drop_a_broker_restart_and_its_own(spawn_cli, video_frames, tmp_path):
    """Runs the systemd unit's command line, with its directories moved, and stops it as systemd does."""
    command = next(line for line in UNIT_PATH.read_text().splitlines() if line.startswith("ExecStart="))
    arguments = shlex.split(command.replace("/etc/poise/", "").replace("/var/lib/poise/", ""))[1:]

    def read_rows(room):
        return pd.concat(
            [read_log(path) for path in sorted((tmp_path / room).glob("*.csv"))]
            or [read_log(tmp_path / "none")]
        )

    def wait_for_recovery():
        count = read_rows("lab").people.count()
        with broker.subscribe() as messages:
            wait_until(
                lambda: "poise/lab/state" in dict(messages) and read_rows("lab").people.count() > count
            )
        wait_until(lambda: broker.read_retained().get("poise/lab/status") == "online")

    frames = [frame[::2, ::2].copy() for frame in video_frames] * 200
    with (
        CameraServer(*[frames] * 4) as camera,
        closing(Broker(tmp_path)) as broker,
        closing(TcpProxy(broker.port)) as proxy,
    ):
        (tmp_path / "building.toml").write_text(
            f"window = 1\nmqtt = '{format_broker_url(proxy.port)}'\n"
            f"[[rooms]]\nname = 'lab'\nsource = '{camera.get_url('http', 'mjpeg')}'\n"
            f"[[rooms]]\nname = 'hall'\nsource = 'rtsp://127.0.0.1:{find_free_port()}/down'\n"
        )
        process = spawn_cli(*arguments)
        wait_for_recovery()
        proxy.close_sockets(proxy.client_sockets)
        wait_until(lambda: len(proxy.server_sockets) == 4)
        proxy.close_sockets(proxy.server_sockets[:2])
        wait_for_recovery()
        broker.close()
        broker.start()
        wait_for_recovery()
        process.kill()
        process.wait()
        first_run = read_rows("lab")
        process = spawn_cli(*arguments)
        wait_for_recovery()
        process.terminate()
        printed = "".join(process.communicate(timeout=60))
        assert process.returncode == 0 and broker.read_retained()["poise/lab/status"] == "offline"
    rows = read_rows("lab")
    assert rows[: len(first_run)].equals(first_run) and rows.people.max() > 0.5
    for run in (first_run, rows[len(first_run) :]):
        assert (np.diff([pd.Timestamp(clock).timestamp() for clock in run.clock]) == 1).all()
    assert len(read_rows("hall")) >= len(rows) - 1 and read_rows("hall").people.isna().all()
    assert "retrying" in printed and "hunter2" not in printed and "p%40ss" not in printed
    assert "people at the peak" in read_report(max((tmp_path / "lab").glob("*.html")))
    assert not list(tmp_path.rglob("*.partial*"))
