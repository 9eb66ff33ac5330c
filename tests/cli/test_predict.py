import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import poise
from poise.formats.annotated import AnnotatedVideoWriter
from poise.formats.write import write
from support import decode_frames, make_standing_poses, make_tracked_frames, write_clip

pytestmark = pytest.mark.usefixtures("reuse_model")


@pytest.fixture
def album(image, tmp_path):
    directory = tmp_path / "album [1]"
    (directory / "deeper").mkdir(parents=True)
    for name in ("a.png", "a.JPG", "deeper/b10.png", "deeper/b2.png"):
        Image.fromarray(image).save(directory / name, compress_level=1)
    (directory / "notes.txt").write_text("not an image")
    (directory / "._a.png").write_text("left by macOS")
    return directory


def test_without_outputs_it_prints_a_summary(run_cli, album, model, image):
    status, stdout, stderr = run_cli("predict", album / "a.png")
    assert (status, stderr) == (0, "")
    assert stdout.startswith(f"{album / 'a.png'}: {len(model(image))} pe")


def test_an_image_to_an_annotated_image_and_results(run_cli, album, model, image):
    assert run_cli("predict", album / "a.png", "--out", "new/a.png", "--out", "a.jsonl")[0] == 0
    assert np.array_equal(Image.open("new/a.png"), model(image).draw(image))
    assert next(poise.read("a.jsonl")).poses.keypoints == pytest.approx(model(image).keypoints, abs=0.01)


def test_a_directory_tree_is_reproduced_and_duplicate_names_are_numbered(run_cli, album):
    assert run_cli("predict", album, "--out", "out/", "--out", "all.jsonl")[0] == 0
    written_names = {path.relative_to("out").as_posix() for path in Path("out").rglob("*.*")}
    assert written_names == {"a.jpg", "a-2.jpg", "deeper/b2.jpg", "deeper/b10.jpg"}
    assert [Path(frame.source).name for frame in poise.read("all.jsonl")] == [
        "a.JPG",
        "a.png",
        "b2.png",
        "b10.png",
    ]


def test_a_glob(run_cli, album):
    assert run_cli("predict", "**/b*.png", "--out", "a.jsonl")[0] == 0
    assert len(list(poise.read("a.jsonl"))) == 2


def test_bad_files_get_a_line_each_and_the_rest_is_done(run_cli, album):
    (album / "0 cut.png").write_bytes((album / "a.png").read_bytes()[:9000])
    (album / "0 empty\n.jpg").touch()
    (album / "0 text.mp4").write_text("hello")
    status, _, stderr = run_cli("predict", album, "gone.jpg", album / "notes.txt", "--out", "all.jsonl")
    names = ["gone.jpg", "0 cut.png", "0 empty\\n.jpg", "0 text.mp4", "notes.txt"]
    assert status == 1
    assert all(name in line for name, line in zip(names, stderr.splitlines(), strict=True))
    assert len(list(poise.read("all.jsonl"))) == 4


def test_an_input_is_never_overwritten(run_cli, album):
    before = (album / "a.png").read_bytes()
    Path("soft.png").symlink_to(album / "a.png")
    os.link(album / "a.png", "hard.png")
    for output in (
        album / "a.png",
        album / "deeper" / ".." / "a.png",
        "soft.png",
        "hard.png",
        album / "{name}.png",
        album / "absent" / ".." / "a.png",
    ):
        status, _, stderr = run_cli("predict", album / "a.png", "--out", output, "--overwrite")
        assert (status, "is an input" in stderr) == (1, True)
    assert (album / "a.png").read_bytes() == before


def test_a_failed_run_keeps_the_earlier_output_and_a_successful_one_replaces_it(run_cli, album):
    assert run_cli("predict", album / "deeper", "--out", "a.jsonl")[0] == 0
    earlier = Path("a.jsonl").read_text()
    Path("a.jsonl").chmod(0o600)
    assert run_cli("predict", "gone.jpg", "--out", "a.jsonl")[0] == 1
    for partial in ("a.partial.jsonl", "a.partial2.jsonl"):
        status, stdout, _ = run_cli("predict", album / "a.png", "gone.jpg", "--out", "a.jsonl")
        assert (status, f"wrote {partial}" in stdout, len(list(poise.read(partial)))) == (1, True, 1)
    assert Path("a.jsonl").read_text() == earlier
    assert run_cli("predict", album / "a.png", "--out", "a.jsonl")[0] == 0
    assert (len(list(poise.read("a.jsonl"))), Path("a.jsonl").stat().st_mode & 0o777) == (1, 0o600)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "a.xyz"], "end an output with one of"),
        (["--out", "a.jpg"], "{name}.jpg"),
        (["--out", "a.mp4"], "cannot be made from still images"),
        (["--out", "pipe.jsonl"], "not an ordinary file"),
        (["--min-score", "30"], "between 0 and 1"),
        (["--model", "cpmri-tpr"], "train and export"),
    ],
)
def test_an_invalid_request_is_refused_before_any_work(run_cli, album, options, message):
    os.mkfifo("pipe.jsonl")
    status, stdout, stderr = run_cli("predict", album, *options)
    assert (status, stdout, message in stderr, stderr.count("\n")) == (1, "", True, 1)


def test_a_video_to_a_video_and_saved_results_to_other_formats(run_cli, video_frames, tmp_path):
    times = np.cumsum(np.random.default_rng(0).integers(20, 70, 30)) / 1000
    write_clip(tmp_path / "in.mp4", video_frames, times)
    status, stdout, _ = run_cli("predict", "in.mp4", "--out", "out.mp4", "--out", "a.jsonl", "--out", "a.csv")
    assert (status, stdout.startswith("in.mp4: 30 frames")) == (0, True)
    assert [frame.time for frame in decode_frames("out.mp4")] == pytest.approx(times - times[0], abs=1e-3)
    assert run_cli("predict", "a.jsonl", "--out", "again.csv")[0] == 0
    assert Path("again.csv").read_text() == Path("a.csv").read_text()


def test_a_truncated_video_keeps_its_decodable_frames(run_cli, clip):
    Path("cut.mp4").write_bytes(clip.read_bytes()[:400_000])
    status, _, stderr = run_cli("predict", "cut.mp4", "--out", "a.jsonl", "--out", "a.mp4")
    assert (status, "cut.mp4: truncated" in stderr) == (1, True)
    assert len(decode_frames("a.mp4")) == len(list(poise.read("a.jsonl"))) > 5


READERS = {
    "jsonl": lambda path: list(poise.read(path)),
    "json": lambda path: json.loads(path.read_text()),
    "csv": lambda path: pd.read_csv(path).astype({"right_ankle_score": float}).dropna(),
    "parquet": pd.read_parquet,
    "mp4": decode_frames,
}


@pytest.mark.parametrize(
    ("suffix", "size_limit"),
    [*((s, 30_000) for s in ("jsonl", "json", "csv")), ("parquet", 100_000), ("mp4", 400_000)],
)
def test_a_full_disk_leaves_a_file_that_can_be_read(spawn_cli, video_frames, tmp_path, suffix, size_limit):
    resource = pytest.importorskip("resource")
    path = write_clip(tmp_path / "in.mp4", (video_frames + video_frames[::-1]) * 4)
    list(
        zip(poise.track(path), range(3), strict=False)
    )  # compiled models are cached before the limit applies
    process = spawn_cli(
        "predict",
        path,
        "--out",
        f"a.{suffix}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )
    stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, stderr) == (1, f"poise: error: a.{suffix}: file too large\n")
    assert len(READERS[suffix](tmp_path / f"a.{suffix}")) > 10


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "poise", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in run.stdout
    assert not {"numpy", "cv2", "av", "openvino", "torch"} & set(run.stderr.split())


@pytest.mark.parametrize("name", ["a.jpg", "labels.json"])
def test_an_unrelated_file_is_replaced_only_with_overwrite(run_cli, album, name):
    Path("other").mkdir()
    (original := Path("other", name)).write_text("original")
    arguments = "predict", album / "a.png", "--out", "a.csv", "--out", "other/" + name.replace("a.jpg", "")
    status, stdout, stderr = run_cli(*arguments)
    assert (status, stdout, "--overwrite" in stderr) == (1, "", True)
    assert (original.read_text(), Path("a.csv").exists()) == ("original", False)
    assert run_cli(*arguments, "--overwrite")[0] == run_cli(*arguments)[0] == 0
    assert original.read_bytes() != b"original"


@pytest.mark.parametrize("output", ["annotated/", "{name}_poses.png"])
def test_a_command_that_writes_into_its_source_directory_can_be_repeated(run_cli, album, output):
    listings = []
    for _ in range(2):
        status, stdout, _ = run_cli("predict", album / "deeper", "--out", f"{album}/deeper/{output}")
        assert (status, "in 2 sources" in stdout) == (0, True)
        listings.append(sorted(album.rglob("*")))
    assert listings[0] == listings[1]


def test_images_that_poise_wrote_elsewhere_are_inputs(run_cli, album):
    assert run_cli("predict", album / "deeper", "--out", "first/")[0] == 0
    assert "in 2 sources" in run_cli("predict", "first", "--out", "./")[1]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_an_unreadable_image_keeps_the_earlier_file_only_if_that_has_its_results(
    run_cli, album, suffix, monkeypatch
):
    monkeypatch.setattr("poise.batch.runner.MAX_LISTED", 0)
    directory, output = album / "deeper", Path(f"all.{suffix}")
    assert run_cli("predict", directory / "b2.png", "--out", output)[0] == 0
    earlier = output.read_bytes()
    (directory / "bad.jpg").write_text("not an image")
    assert run_cli("predict", directory, "--out", output)[0] == 1
    assert (latest := output.read_bytes()) != earlier
    (directory / "b2.png").write_text("damaged since")
    status, stdout, _ = run_cli("predict", directory, "--out", output, "--out", "annotated/")
    assert (status, output.read_bytes()) == (1, latest)
    assert f"wrote 1 files\nwrote all.partial.{suffix}; {output} is unchanged" in stdout


@pytest.mark.parametrize(
    ("sources", "output", "message"),
    [
        ("two.jsonl", "a.txt", "cannot hold both one.mp4 and two.mp4"),
        ("one.jsonl", "a.trc", "add --3d"),
        ("image.jsonl", "a.txt", "a.jpg, an image"),
        ("image.jsonl one.jsonl", "a.json", "cannot hold both"),
    ],
)
def test_an_output_that_cannot_hold_saved_results_is_refused_before_any_work(
    run_cli, sources, output, message
):
    write(make_tracked_frames("one.mp4"), "one.jsonl")
    write(make_tracked_frames("one.mp4") + make_tracked_frames("two.mp4"), "two.jsonl")
    write(poise.Frame(0, 0, make_standing_poses([(5, 5)]), (99, 199), "a.jpg"), "image.jsonl")
    status, stdout, stderr = run_cli("predict", *sources.split(), "--out", "a.csv", "--out", output)
    assert (status, stdout, message in stderr, list(Path().glob("a.*"))) == (1, "", True, [])


def test_a_failing_output_is_not_reported_as_written_and_stops_no_other(run_cli, video_frames, monkeypatch):
    def write_or_fail(writer, frame):
        if frame.index == 2:
            raise ValueError("encoder failed")
        write_frame(writer, frame)

    write_frame = AnnotatedVideoWriter.write
    monkeypatch.setattr(AnnotatedVideoWriter, "write", write_or_fail)
    write_clip(Path("in.mp4"), video_frames[:10])
    status, stdout, stderr = run_cli("predict", "in.mp4", "--out", "a.mp4", "--out", "a.jsonl")
    assert (status, stderr) == (1, "poise: error: a.mp4: encoder failed\n")
    assert stdout.splitlines()[1:] == ["kept the frames before the error in a.mp4", "wrote a.jsonl"]
    assert (len(decode_frames("a.mp4")), len(list(poise.read("a.jsonl")))) == (2, 10)


def test_standard_output_holds_only_json_lines(run_cli):
    write(make_tracked_frames(), "in.jsonl")
    status, stdout, stderr = run_cli("predict", "in.jsonl", "--out", "-", "-o", "a.csv")
    assert (status, stdout) == (0, Path("in.jsonl").read_text())
    assert re.fullmatch(r"in.jsonl: 3 frames, .* 2 tracks; processed in .* frames/s\)\nwrote a.csv\n", stderr)


def test_a_reader_that_closes_the_pipe_ends_only_that_output(spawn_cli, tmp_path):
    write(make_tracked_frames() * 200, tmp_path / "in.jsonl")
    process = spawn_cli("predict", "in.jsonl", "--out", "-", "--out", "a.jsonl")
    assert json.loads(process.stdout.readline())["index"] == 0
    process.stdout.close()
    assert (process.wait(120), process.stderr.read().splitlines()[1:]) == (0, ["wrote a.jsonl"])
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "in.jsonl").read_text()
    process.stdout = None  # for the fixture's `communicate`


def test_a_missing_extra_names_its_packages(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert re.search(r'pip install "pyarrow>=', run_cli("predict", "a.jsonl", "--out", "a.parquet")[2])


def test_a_gif_or_a_file_without_an_extension_is_classified_by_content(run_cli, video_frames, tmp_path):
    first, *rest = map(Image.fromarray, video_frames[:3])
    first.save("still", "AVIF", speed=10)
    first.save("still.gif")
    first.save("moving.gif", save_all=True, append_images=rest, duration=40)
    write_clip(tmp_path / "a.mp4", video_frames[:4]).rename("clip")
    assert run_cli("predict", "still", "still.gif", "moving.gif", "clip", "--out", "a.jsonl")[0] == 0
    assert [frame.index for frame in poise.read("a.jsonl")] == [0, 0, 0, 1, 2, 0, 1, 2, 3]
