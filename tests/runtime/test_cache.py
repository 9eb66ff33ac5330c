import os

import numpy as np
import pytest

import graphs
import poise
from poise.runtime import cache
from poise.runtime.hardware import Hardware


def test_damaged_compiled_model_is_recompiled(tmp_path, monkeypatch):
    pytest.importorskip("openvino")
    monkeypatch.setenv("POISE_CACHE", str(tmp_path / "cache"))
    path = graphs.build_rtmo(tmp_path / "a.onnx")
    expected = poise.load(path, engine="openvino")(graphs.draw_spots())
    entries = list((tmp_path / "cache" / "openvino").iterdir())
    assert len(entries) == 2  # the signature and one compiled shape
    for entry in entries:
        data = bytearray(entry.read_bytes())
        data[len(data) // 2 : len(data) // 2 + 64] = b"\x7f" * 64
        entry.write_bytes(data)
        assert cache.read_cache_entry(entry) is None
    assert np.array_equal(
        poise.load(path, engine="openvino")(graphs.draw_spots()).keypoints, expected.keypoints
    )
    assert all(map(cache.read_cache_entry, entries))


def test_bundled_models_are_shared_and_other_files_are_read_again(tmp_path):
    assert poise.load().top_down.engine is poise.load(feet=True).top_down.engine
    path = graphs.build_rtmo(tmp_path / "a.onnx")
    poise.load(path)
    path.write_bytes(b"replaced")
    with pytest.raises(poise.PoiseError, match="not an ONNX model"):
        poise.load(path)


def test_least_recently_used_entries_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2500)
    for age, name in enumerate("ab"):
        cache.write_cache_entry(tmp_path / name, bytes(1000))
        os.utime(tmp_path / name, (age, age))
    assert cache.read_cache_entry(tmp_path / "a") == bytes(1000)
    cache.write_cache_entry(tmp_path / "c", bytes(1000))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_core_count_follows_cpu_affinity():
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert Hardware().core_count == 1
    finally:
        os.sched_setaffinity(0, cores)
