"""The code that `--device cuda` adds, run on the CPU: the image bank and the compiled step."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from poise.training import loop
from poise.training.data.crop_rendering import ImageBank
from poise.training.data.image_cache import ImageCache
from poise.training.distributed import DistributedContext, get_spare_bytes
from poise.training.runs import prepare_run
from poise.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture
def prepare(dataset_directory, tiny_checkpoint, tmp_path):
    def prepare_tiny_run(name="run", data=(dataset_directory,), teacher=None, **settings):
        options = {"init": tiny_checkpoint, "teacher": teacher, "settings": {"batch": 4} | settings}
        return prepare_run("cpmri-tpr", data, tmp_path / name, epochs=0.6, **options)

    return prepare_tiny_run


@pytest.fixture
def use_bank(monkeypatch):
    monkeypatch.setattr(loop, "get_spare_bytes", lambda _: 10**8)


def build_bank_and_stream(run):
    stream = run.build_stream(run.recipe, ImageCache(0))
    return loop._move_rendering_to_device(run, stream, CPU), stream


@pytest.mark.parametrize("settings", [{"augment": "off"}, {"hardship": 4}])
def test_bank_renders_the_crops_that_opencv_does(prepare, dataset_directory, use_bank, settings):
    run = prepare(data=[dataset_directory] * 2, batch=48, size="96x160", **settings)
    run.datasets[1] = replace(run.datasets[1], images=run.datasets[1].images[:4:-1])  # other source indices
    expected = run.build_stream(run.recipe, ImageCache(1e8))[1]
    bank, stream = build_bank_and_stream(run)
    batch = stream[1]
    assert batch["image"].size == 0
    assert all(np.array_equal(batch[name], expected[name]) for name in batch.keys() - {"image", "source"})
    actual = bank.render_crops(default_convert(batch), *batch["image"].shape[1:3]).numpy()
    errors = np.abs(actual.astype(int) - expected["image"]).mean((1, 2, 3))
    assert (errors - 100 * batch.get("noise", 0)).max() < 0.6


def test_bank_is_not_used_on_a_cpu_or_beyond_its_capacity(prepare, monkeypatch):
    run = prepare()
    assert (get_spare_bytes(CPU), build_bank_and_stream(run)[0]) == (0, None)
    monkeypatch.setattr(loop, "get_spare_bytes", lambda _: 10**5)
    bank, stream = build_bank_and_stream(run)
    assert (bank, stream[0]["image"].shape) == (None, (4, 96, 64, 3))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_training_from_the_bank_in_a_worker_has_the_same_losses(prepare, request):
    expected = [step.losses for step in loop.train(prepare("opencv", size="96x160", rate=1e-6))]
    request.getfixturevalue("use_bank")
    actual = [step.losses for step in loop.train(prepare("bank", size="96x160", rate=1e-6), workers=1)]
    assert len(actual) > 1
    assert actual == [pytest.approx(losses, rel=0.02, abs=0.01) for losses in expected]


def test_step_has_static_shapes_and_reads_no_value_from_the_device(
    prepare, tiny_checkpoint, use_bank, monkeypatch
):
    """A CUDA graph needs both. The meta device has no values, and rejects tensors of other devices."""
    run, meta = prepare(teacher=tiny_checkpoint, hardship=1), torch.device("meta")
    bank, stream = build_bank_and_stream(run)
    signatures = [{name: (v.shape, v.dtype) for name, v in stream[index].items()} for index in range(20)]
    assert all(signature == signatures[0] for signature in signatures)
    trainer = Trainer(run, DistributedContext(meta), ImageBank(bank.pixels.to(meta), bank.layouts.to(meta)))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which rejects the meta device
    trainer._compute_gradients(default_convert(stream[0]), 0, *trainer._eager_functions)
    assert run.model.corners.weight.grad.is_meta


@pytest.mark.parametrize("failing_step", [0, 1])
def test_compiler_failure_in_the_backward_pass_changes_no_weight(
    prepare, use_bank, monkeypatch, failing_step
):
    list(loop.train(eager_run := prepare("eager")))
    run, calls = prepare("compiled"), []

    def raise_capture_error(_gradient):
        if len(calls) == 2 * (failing_step + 1) and calls.append(None) is None:
            raise RuntimeError("capture failed")

    run.model.fusion.mix[0][0].weight.register_hook(raise_capture_error)  # later layers have their gradients
    monkeypatch.setattr(torch, "compile", lambda f, **_: lambda *a: calls.append(f) or f(*a))
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: None)  # imports the compiler
    monkeypatch.setattr(loop, "_should_compile", lambda *_: True)
    with pytest.warns(UserWarning, match="compilation failed.*capture failed"):
        list(loop.train(run))
    assert len(calls) == 2 * (failing_step + 1) + 1
    assert all(map(torch.equal, run.model.parameters(), eager_run.model.parameters(), strict=True))


@pytest.mark.parametrize(
    ("minutes", "epochs", "world_size", "expected"),
    [(30, None, 1, True), (None, 120, 1, True), (5, 120, 1, False), (30, 1, 1, False), (30, None, 2, False)],
)
def test_only_long_runs_on_one_gpu_are_compiled(prepare, minutes, epochs, world_size, expected):
    run = prepare()
    run.metadata.stages[-1].minutes, run.metadata.stages[-1].epochs = minutes, epochs
    assert (
        loop._should_compile(run, DistributedContext(torch.device("cuda"), 0, world_size), 150_000)
        == expected
    )
    assert not loop._should_compile(run, DistributedContext(CPU), 150_000)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:compilation failed")
def test_compiled_step_is_one_graph_and_has_the_eager_gradients(prepare, use_bank, monkeypatch):
    compile_function = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_function(f, fullgraph=True, **options))
    results = []
    for use_compiler in (False, True):
        bank, stream = build_bank_and_stream(run := prepare(rate=1e-3))
        trainer = Trainer(run, DistributedContext(CPU), bank, use_compiler)
        losses = [trainer.step(default_convert(stream[index]), index, 0, 0) for index in range(2)]
        results.append((losses[1], run.model.tpr.first.weight.grad))
    assert trainer.compilation_seconds == 0
    assert results[1][0] == pytest.approx(results[0][0], rel=1e-2)
    assert torch.cosine_similarity(results[0][1].flatten(), results[1][1].flatten(), 0) > 0.999
