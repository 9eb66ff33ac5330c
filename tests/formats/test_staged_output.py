import errno
from pathlib import Path

import pytest

import poise
from poise.formats.frame_output import FrameOutput
from poise.formats.staged_output import StagedOutputs, stage_output
from poise.formats.write import write
from support import make_tracked_frames


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_names():
    return sorted(path.name for path in Path().iterdir())


def test_a_partial_file_never_takes_the_path_of_another_output():
    Path("m.csv").write_text("earlier")
    outputs = StagedOutputs(overwrite=True).add(["m.csv", "m.partial.csv"], [".csv"])
    for output in outputs:
        output.working_path.write_text(output.path.name)
    for output in outputs:
        output.finish(complete=True)
    assert {name: Path(name).read_text() for name in list_names()} == {
        n: n for n in ("m.csv", "m.partial.csv")
    }


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_run_on_one_output_is_refused_while_the_first_is_writing(exists):
    if exists:
        write(make_tracked_frames("earlier.mp4"), "a.jsonl")
    first = FrameOutput(Path("a.jsonl"))
    first.write(make_tracked_frames("first.mp4")[0])
    with pytest.raises(poise.PoiseError, match="another run"):
        write(make_tracked_frames("second.mp4"), "a.jsonl")
    first.finish(complete=True)
    assert ([frame.source for frame in poise.read("a.jsonl")], list_names()) == (["first.mp4"], ["a.jsonl"])


def test_a_path_through_an_absent_directory_is_checked_where_it_leads():
    Path("a.csv").write_text("original")
    for options, message in (
        ({}, "--overwrite"),
        ({"overwrite": True, "inputs": [Path("a.csv")]}, "an input"),
    ):
        with pytest.raises(poise.PoiseError, match=message), stage_output("absent/../a.csv", **options):
            pytest.fail("the path was accepted")
    assert list_names() == ["a.csv"]


def test_a_file_that_appears_after_the_check_is_not_replaced():
    (output,) = StagedOutputs().add(["a.csv"], [".csv"])
    Path("a.csv").write_text("saved meanwhile")
    with pytest.raises(poise.PoiseError, match="--overwrite"):
        output.open()


def test_a_failure_before_any_data_leaves_no_file():
    with pytest.raises(ZeroDivisionError), stage_output("a.csv"):
        raise ZeroDivisionError
    assert list_names() == []


def test_a_file_that_cannot_be_replaced_keeps_both_versions_and_fails_no_other_output(monkeypatch):
    write(make_tracked_frames("earlier.mp4"), "a.csv", "a.jsonl")
    replace = Path.replace

    def replace_unless_csv(path, target):  # as on Windows, while Excel has the file open
        if target.suffix == ".csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_csv)
    with pytest.raises(poise.PoiseError, match=r"a\.csv: cannot be replaced: access is denied"):
        write(make_tracked_frames("new.mp4"), "a.csv", "a.jsonl")
    assert [name for name in list_names() if "new.mp4" in Path(name).read_text()] == [
        "a.jsonl",
        "a.partial.csv",
    ]
    assert "earlier.mp4" in Path("a.csv").read_text()
