import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from poise.formats.jsonl import format_line
from poise.formats.write import write
from support import make_standing_poses, make_tracked_frames

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX signals and pipes")

FRAME_COUNT = 40
SUFFIXES = ("parquet", "trc", "bvh", "csv", "json", "txt", "jsonl")


def make_lifted_frames():
    joints = np.random.default_rng(0).normal(0, 0.3, (FRAME_COUNT, 1, 17, 3)).round(3).astype(np.float32)
    poses = replace(make_standing_poses([(50, 10)], ids=[1]), root=np.float32([[0, 0, 4]]))
    first = replace(make_tracked_frames()[0], up=np.float32([0, -1, 0]))
    return [
        replace(first, index=index, time=index / 25, poses=replace(poses, keypoints_3d=joints[index]))
        for index in range(FRAME_COUNT)
    ]


def assert_same_content(path, expected_path):
    if path.suffix == ".parquet":
        pd.testing.assert_frame_equal(pd.read_parquet(path), pd.read_parquet(expected_path))
    else:
        assert path.read_text() == expected_path.read_text()


@pytest.fixture
def expected_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    write(make_lifted_frames(), *(directory / f"a.{suffix}" for suffix in SUFFIXES))
    return directory


@pytest.fixture
def stalled_run(spawn_cli, tmp_path):
    """A process that has written every frame to each format, and is blocked reading more."""
    os.mkfifo(tmp_path / "in.jsonl")
    process = spawn_cli("predict", "in.jsonl", *(f"--out=a.{suffix}" for suffix in SUFFIXES))
    with (tmp_path / "in.jsonl").open("w") as pipe:
        pipe.writelines(map(format_line, make_lifted_frames()))
        pipe.flush()
        while (tmp_path / "a.jsonl").read_text().count("\n") < FRAME_COUNT and process.poll() is None:
            time.sleep(0.02)
        (tmp_path / "in.jsonl").unlink()
        yield process


def test_sighup_and_further_interrupts_close_every_format(stalled_run, expected_directory, tmp_path):
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGINT):
        stalled_run.send_signal(number)
        time.sleep(0.005)
    stalled_run.communicate(timeout=120)
    assert {path.name for path in tmp_path.iterdir()} == {f"a.{suffix}" for suffix in SUFFIXES}
    for path in tmp_path.iterdir():
        assert_same_content(path, expected_directory / path.name)


def test_after_a_kill_a_rerun_says_how_to_recover_every_format(stalled_run, expected_directory, run_cli):
    stalled_run.kill()
    stalled_run.wait()
    assert not list(Path().glob(".*"))
    killed, expected = (pd.read_csv(directory / "a.csv") for directory in (Path(), expected_directory))
    pd.testing.assert_frame_equal(
        *(t.filter(regex="(?<!_z_m)$") for t in (killed, expected))
    )  # z is provisional
    for suffix in SUFFIXES[4:]:
        assert_same_content(Path(f"a.{suffix}"), expected_directory / f"a.{suffix}")

    write(make_lifted_frames()[:5], "in.jsonl")
    status, _, stderr = run_cli("predict", "in.jsonl", *(f"--out=a.{suffix}" for suffix in SUFFIXES))
    assert (status, len(pd.read_parquet("a.parquet"))) == (0, 5)
    for suffix, note in zip(SUFFIXES[:3], stderr.splitlines(), strict=True):
        assert run_cli(*shlex.split(note.partition("with: poise ")[2]))[0] == 0
        assert_same_content(Path(f"a.recovered.{suffix}"), expected_directory / f"a.{suffix}")


def test_a_full_disk_at_close_keeps_the_frames_and_says_how_to_convert_them(
    run_cli, expected_directory, monkeypatch
):
    def raise_no_space(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savetxt", raise_no_space)
        status, stdout, stderr = run_cli("predict", expected_directory / "a.jsonl", "--out", "a.trc")
    assert (status, "wrote" in stdout, stderr) == (1, False, "poise: error: a.trc: no space left on device\n")
    assert run_cli(*shlex.split(stdout.partition("with: poise ")[2]))[0] == 0
    assert_same_content(Path("a.recovered.trc"), expected_directory / "a.trc")


SIGNAL_SCRIPT = """
import signal, pytest
from poise.batch.interrupts import InterruptGuard

guard, steps = InterruptGuard(), []
with guard.install():
    with pytest.raises(KeyboardInterrupt), guard.defer():
        signal.raise_signal(signal.SIGINT)
        steps.append("closed")
    signal.raise_signal(signal.SIGINT)
    guard.reset()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
assert (steps, signal.getsignal(signal.SIGINT)) == (["closed"], signal.default_int_handler)
"""


def test_only_the_first_signal_interrupts_and_not_within_a_deferred_block():
    """In its own process, since an xdist worker does not run tests on the thread that gets signals."""
    subprocess.run([sys.executable, "-c", SIGNAL_SCRIPT], check=True)
