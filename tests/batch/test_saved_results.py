import pytest

from bodies import make_frame, write_frames
from poise.batch.saved_results import read_by_source
from poise.formats.jsonl import has_one_source


@pytest.mark.parametrize("names", [("a", "a"), ("a", "ab"), ('a",', 'a",b')])
def test_interleaved_sources_are_read_one_after_another(tmp_path, names):
    frames = [make_frame(index, index, {}, source=name) for index in range(3) for name in names]
    path = write_frames(tmp_path / "results.jsonl", frames)
    assert has_one_source(path) == (names[0] == names[1])
    assert [frame.source for frame in read_by_source(path)] == [names[0]] * 3 + [names[1]] * 3
