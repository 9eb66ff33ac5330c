"""The Python and shell examples of the manual, and those of the last release."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import poise
from poise.cli import app
from support import ROOT, write_clip

RELEASED_EXAMPLES = Path(__file__).with_name("released_examples.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), RELEASED_EXAMPLES]
# A command that needs a camera, the network, a GPU, a cluster or a dataset is only parsed.
RUNNABLE_COMMAND = re.compile(r"poise (predict|occupancy|motion|compare) (?!.*(://|--model|--ray))")


def find_code_blocks(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [code for name, code in blocks if name == language]


def find_commands(page):
    lines = "".join(find_code_blocks(page, "")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("poise ")]


def split_command(command):
    """Return the arguments, without the optional ones in brackets."""
    return shlex.split(re.sub(r" \[--.*?\]", "", command), comments=True)[1:]


@pytest.fixture
def example_files(tmp_path, monkeypatch, dancer_frames):
    monkeypatch.chdir(tmp_path)
    for name in ("holiday", "clips"):
        Path(name).mkdir()
    for name in ("team.jpg", "holiday/beach.jpg"):
        Image.fromarray(dancer_frames[0]).save(name)
    write_clip(Path("clip.mp4"), dancer_frames[::3], times=np.arange(10) / 10)
    write_clip(Path("student.mp4"), [*dancer_frames[::3], *dancer_frames[::-3]] * 2, times=np.arange(40) / 10)
    for name in ("walk", "room", "dance", "clips/a"):
        shutil.copy("clip.mp4", f"{name}.mp4")
    shutil.copy("student.mp4", "teacher.mp4")
    Path("room.toml").write_text(find_code_blocks(RELEASED_EXAMPLES, "toml")[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_parse(page):
    for command in find_commands(page):
        function, *_ = app.parse_args(split_command(command), exit_on_error=False, print_error=False)
        assert function.__module__.startswith("poise.cli"), command
    for code in find_code_blocks(page, "python"):
        compile(code, page.name, "exec")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "docs" / "python.md", RELEASED_EXAMPLES], ids=lambda page: page.name
)
def test_python_examples_run(page, example_files, model, dancer_frames, monkeypatch):
    monkeypatch.setattr("poise.video.tracker.load", lambda _: model)
    keypoints = model(dancer_frames[0]).keypoints[:1].repeat(5, 0)
    namespace = {"poise": poise, "image": dancer_frames[0], "time": 0.0}
    namespace |= {"keypoints": keypoints, "keypoint_scores": np.ones((5, 17))}
    for code in find_code_blocks(page, "python"):
        exec(code, namespace)
    assert len(namespace["poses"]) == 1


def test_released_commands_run(example_files, run_cli, model, monkeypatch):
    monkeypatch.setattr("poise.batch.options.ModelOptions.load", lambda _: model)
    assert run_cli("predict", "clip.mp4", "--out", "clip.jsonl")[0] == 0
    commands = [command for command in find_commands(RELEASED_EXAMPLES) if RUNNABLE_COMMAND.match(command)]
    assert len(commands) > 10
    for command in commands:
        arguments = split_command(command)
        status, _, errors = run_cli(*arguments)
        assert status == 0, f"{command}: {errors}"
        outputs = [arguments[index + 1] for index, word in enumerate(arguments) if word == "--out"]
        assert all(Path(output.format(name="a")).exists() for output in outputs), command
