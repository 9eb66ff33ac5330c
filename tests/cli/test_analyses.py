"""`poise motion` and `poise compare`, from their arguments to their files."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bodies import (
    FORWARD,
    get_jumping_jack_pose,
    get_sitting_pose,
    get_standing_pose,
    get_walking_pose,
    make_dance,
    make_frame,
    make_frames,
    write_frames,
)
from poise.core.body import BODY
from support import compute_mean_difference, decode_frames, write_clip

SPECIAL_NAME = "=<img src=x onerror=alert(1)> & {{é}}"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.urls = "", set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                self.urls.append(value)
            else:
                self.text += f" {value} "

    def handle_data(self, data):
        self.text += data


def read_page(path):
    """Return the page's text, having checked that it has charts and thumbnails, and loads nothing."""
    page = ParsedPage(path)
    assert {"path", "img"} <= page.tags and "script" not in page.tags and "nan" not in page.text
    assert all(url.startswith("data:image/jpeg;base64,") for url in page.urls)
    return page.text


def list_output_arguments(*names):
    return [word for name in names for word in ("-o", name)]


@pytest.fixture
def seated(tmp_path):
    return write_frames(tmp_path / "seated.jsonl", make_frames(get_sitting_pose, 5, fps=10))


def test_names_stay_text_in_reports(run_cli, seated, tmp_path):
    source = seated.rename(tmp_path / f"{SPECIAL_NAME}.jsonl")
    assert run_cli("motion", source, "-o", "m.html")[0] == 0
    assert run_cli("compare", source, source, "-o", "c.html")[0] == 0
    assert source.name in read_page("m.html") and source.name in read_page("c.html")


def test_no_person_writes_no_file(run_cli, tmp_path):
    write_frames(tmp_path / "empty.jsonl", [make_frame(index, index / 10, {}) for index in range(5)])
    status, _, stderr = run_cli("motion", "empty.jsonl", "-o", "m.csv")
    assert status == 1 and "no one was found" in stderr and not Path("m.csv").exists()


def test_a_truncated_source_keeps_the_earlier_file_and_is_reported(run_cli, seated):
    assert run_cli("motion", seated, "-o", "out.csv")[0] == 0
    earlier = Path("out.csv").read_text()
    seated.write_text(seated.read_text()[:-100])
    status, _, stderr = run_cli("motion", seated, "-o", "out.csv", "-o", "out.html")
    assert status == 1 and "line 50" in stderr and Path("out.csv").read_text() == earlier
    assert len(pd.read_csv("out.partial.csv")) == 49
    assert "the source broke off at 0:04.8: seated.jsonl, line 50" in read_page("out.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("motion none.mp4", "no such file"),
        ("motion *.jsonl", "give one video"),
        ("motion twice.jsonl", "another video starts"),
        ("motion seated.jsonl -o m.txt", "end this output with"),
        ("motion seated.jsonl --person 4", "no one has the id 4"),
        ("motion seated.jsonl --person-at 5", "X,Y"),
        ("motion seated.jsonl -o clip.mp4", "--overwrite"),
        ("motion seated.jsonl -o clip.mp4 --overwrite", "would be overwritten"),
        ("compare seated.jsonl seated.jsonl -o clip.mp4 --overwrite", "would be overwritten"),
    ],
)
def test_bad_input_is_one_line(run_cli, seated, arguments, message):
    Path("twice.jsonl").write_text(2 * seated.read_text())
    Path("clip.mp4").write_text("the video that the results name")
    status, _, stderr = run_cli(*arguments.split())
    assert status == 1 and message in stderr.splitlines()[-1]
    assert Path("clip.mp4").read_text() == "the video that the results name"


def test_motion_writes_a_row_for_each_frame(run_cli, tmp_path):
    write_frames(tmp_path / "walk.jsonl", make_frames(get_walking_pose, 4, hidden=["wrist"]))
    status, stdout, _ = run_cli("motion", "walk.jsonl", "-o", "m.csv", "-o", "m.html")
    rows = pd.read_csv("m.csv")
    assert status == 0 and "109 steps" in stdout and "109 steps" in read_page("m.html")
    expected = 25 * np.sin(2 * np.pi * rows.time / 1.1)
    assert rows.left_hip_flexion_deg.to_numpy() == pytest.approx(expected, abs=0.2)
    assert len(rows) == 120 and rows.left_elbow_flexion_deg.isna().all()
    assert "<b>Knee flexion" in (page := Path("m.html").read_text()) and "<b>Elbow flexion" not in page


def test_motion_selects_a_person_and_can_rerun_over_every_output(run_cli, tmp_path, caplog):
    frames = [
        make_frame(i, i / 15, {1: get_jumping_jack_pose(i / 15), 2: get_standing_pose(0) + 2 * FORWARD})
        for i in range(49)
    ]
    write_frames(tmp_path / "two.jsonl", frames)
    outputs = list_output_arguments("m.json", "m.html", "m.csv", "m.png", "m.mp4")
    assert run_cli("motion", "two.jsonl", *outputs)[0] == 0
    summary = json.loads(Path("m.json").read_text())
    assert [r["peak_s"] for r in summary["repetitions"]] == pytest.approx([0.4, 1.2, 2, 2.8], abs=0.07)
    assert summary["warnings"] == caplog.messages and caplog.messages[0] in read_page("m.html")
    assert len(decode_frames("m.mp4")) == 49 and Image.open("m.png").size == (432, 286)
    assert run_cli("motion", "two.jsonl", "--person-at", "500,240", "--end", 2, *outputs)[0] == 0
    summary = json.loads(Path("m.json").read_text())
    assert (summary["person_ids"], summary["repetitions"], summary["warnings"]) == ([2], [], [])
    assert summary["end_s"] == pytest.approx(2 - 1 / 15, abs=1e-3)


def test_compare_detects_the_mirror_and_draws_without_videos(run_cli, tmp_path):
    dance = make_dance(3)
    write_frames(tmp_path / "teacher.jsonl", make_frames(dance, 3))
    write_frames(
        tmp_path / "student.jsonl", make_frames(lambda time: dance(time)[BODY.flip] * (1, -1, 1), 3, fps=15)
    )
    arguments = (
        "compare",
        "student.jsonl",
        "teacher.jsonl",
        *list_output_arguments("c.csv", "c.json", "c.html"),
    )
    assert "not mirrored (as told)" in run_cli(*arguments, "--no-mirror")[1]
    status, stdout, _ = run_cli(*arguments, "-o", "c.mp4")
    assert status == 0 and ", mirrored (best fit)" in stdout and pd.read_csv("c.csv").score.min() > 90
    summary = json.loads(Path("c.json").read_text())
    assert (
        min(summary[key] for key in ("score", "pose_score", "timing_score")) > 95
        and summary["coverage"] > 0.95
    )
    frames = decode_frames("c.mp4")
    assert (len(frames), frames[0].width) == (45, 1280) and frames[9].to_ndarray(format="rgb24").max() > 200


def test_no_score_is_explained_in_every_output(run_cli, tmp_path, caplog):
    write_frames(tmp_path / "teacher.jsonl", make_frames(make_dance(1), 3))
    write_frames(tmp_path / "student.jsonl", make_frames(make_dance(1), 3, hidden=["ankle", "wrist"]))
    status, stdout, _ = run_cli("compare", "student.jsonl", "teacher.jsonl", "-o", "c.json", "-o", "c.html")
    assert (
        status == 0
        and stdout.startswith("no score")
        and json.loads(Path("c.json").read_text())["score"] is None
    )
    assert "shows only" in caplog.messages[0] and caplog.messages[0] in read_page("c.html")


def test_a_real_clip_beside_its_slowed_copy(run_cli, dancer_frames, tmp_path):
    write_clip(tmp_path / "teacher.mp4", dancer_frames)
    write_clip(tmp_path / "student.mp4", dancer_frames, times=np.arange(30) / 15)
    assert run_cli("compare", "student.mp4", "teacher.mp4", "-o", "c.json", "-o", "c.mp4")[0] == 0
    assert json.loads(Path("c.json").read_text())["pose_score"] > 80
    both = decode_frames("c.mp4")[20].to_ndarray(format="rgb24")[:360]
    assert compute_mean_difference(both[:, :640], dancer_frames[20]) < 6
    assert compute_mean_difference(both[:, 640:], dancer_frames[20]) < 8
