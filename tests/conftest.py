import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import settings

import poise
from poise.datasets.mocap import read_mocap
from support import DATA, ROOT, decode_frames

os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's threads crawl when a core is busy with other work
os.environ.setdefault("NUMBA_OPT", "0")  # pythermalcomfort compiles for longer than the tests use it
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in a background job
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()  # parallel workers share its parent
    os.environ["POISE_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the data directory ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def clip():
    """A real clip of one to three people."""
    for path in (DATA / "videos" / "outdoor_sports2d.mp4", ROOT / "samples" / "demo.mp4"):
        if path.exists():
            return path
    pytest.skip("needs the sample clip, which `python start.py test` fetches")


@pytest.fixture(scope="session")
def video_frames(clip):
    """The clip's first 30 frames at 640x360."""
    frames = [f.to_ndarray(format="rgb24", width=640, height=360) for f in decode_frames(clip, 30)]
    for frame in frames:
        frame.flags.writeable = False
    return frames


@pytest.fixture(scope="session")
def dancer_frames(data):
    """Someone whose face is plain to see, unlike the sample clip's figure against the sun, at 640x360."""
    frames = decode_frames(data / "videos" / "dancer.avi", 280)[250:]
    sides = [(0, 0), (132, 132), (0, 0)]
    return [np.pad(f.to_ndarray(format="rgb24", width=376, height=360), sides, "edge") for f in frames]


@pytest.fixture(scope="session")
def image(video_frames):
    image = np.ascontiguousarray(video_frames[0])
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def model(cache_directory):
    return poise.load()


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capfd):
    """Runs `poise ...` in this process, in a scratch directory: (exit status, stdout, stderr)."""
    from poise.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["poise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def spawn_cli(tmp_path):
    """Starts `poise ...` as a process of its own, in a scratch directory."""
    started = []

    def start(*arguments, **options):
        words = [sys.executable, "-m", "poise", *map(str, arguments)]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(words, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def mocap(data):
    """The validation performers, whom the bundled centerd lifter never saw."""
    return read_mocap(data / "mocap").split("validation")
