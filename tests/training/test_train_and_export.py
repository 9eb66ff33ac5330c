import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import poise
from poise.export import checkpoint_export
from poise.export.quantization import ATTENTION_ROLE, get_role
from poise.export.tracing import trace_model
from poise.runtime.engine import get_default_engine, open_engine
from poise.runtime.hardware import Hardware
from poise.runtime.registry import FAMILIES, MODELS
from poise.training.checkpoint import load_checkpoint, save_weights
from poise.training.data.image_cache import ImageCache
from poise.training.distributed import DistributedContext
from poise.training.registry import NETWORKS
from poise.training.runs import prepare_run
from poise.training.trainer import Trainer
from support import ROOT

DETECTOR, TOP_DOWN = MODELS["finder"].checkpoint, MODELS["default"].checkpoint
QUICK_PRESETS = {"efficient-rtmo": "small", "fsem-pose": "paper", "cpmri-tpr": "small"}
VARIANTS = [
    pytest.param(network, preset, marks=[] if preset == quick_preset else pytest.mark.slow)
    for network, quick_preset in QUICK_PRESETS.items()
    for preset in NETWORKS[network].presets
]


@pytest.fixture
def traced_graphs(monkeypatch):
    """Records the first graph that export traces, and reuses it."""
    graphs = []

    def trace_once(*arguments):
        graphs[:] = graphs or [trace_model(*arguments)]
        return graphs[0]

    monkeypatch.setattr(checkpoint_export, "trace_model", trace_once)
    return graphs


def test_runtime_registry_describes_every_trainable_network():
    assert {name for name, family in FAMILIES.items() if family.description} == NETWORKS.keys()


@pytest.mark.parametrize(("network", "preset"), VARIANTS)
def test_preset_trains_exports_and_matches_pytorch(
    run_cli, dataset_directory, video_frames, traced_graphs, network, preset
):
    options = ["--preset", preset, "--set", "batch=2", "--set", "pretrained=off", "--out", "run"]
    options += ["--set=neck_matching=on"] * ((network, preset) == ("cpmri-tpr", "small"))
    assert run_cli("train", network, "--data", dataset_directory, "--epochs", 0.01, *options)[0] == 0
    metadata, tensors = load_checkpoint(Path("run"))
    assert (metadata.stages[-1].data, metadata.stages[-1].samples) == ([dataset_directory.name], 2)

    # After one step, batch norm's initial statistics would still flatten every output.
    height, width = metadata.config.size[::-1] if network == "cpmri-tpr" else (224, 352)
    images = np.stack([frame[100 : 100 + height, 200 : 200 + width] for frame in video_frames[::15]])
    torch.optim.swa_utils.update_bn([torch.tensor(images)], model := metadata.build_model(tensors))
    save_weights(Path("run/weights.safetensors"), metadata, model)
    path = Path(f"{network}_{preset}.onnx")
    assert run_cli("export", "run", "--out", path)[0] == 0
    assert str(ROOT).encode() not in path.read_bytes()

    if (network, preset) == ("efficient-rtmo", "small"):  # quantization keeps its attention in float
        nodes = traced_graphs[0].graph.node
        attention_nodes = [node for node in nodes if node.op_type in ("Softmax", "GridSample")]
        # The classifier's two softmaxes come last, in the decoding.
        assert {get_role(node) for node in attention_nodes[:-2]} == {ATTENTION_ROLE}
        assert get_role(next(node for node in nodes if node.op_type == "Conv")) == ""

    with torch.no_grad():
        expected_outputs = (
            metadata.build_model(load_checkpoint(Path("run"))[1]).eval().predict(torch.tensor(images))
        )
    for name in {get_default_engine(), "onnxruntime"}:
        outputs = zip(*open_engine(path, Hardware(name)).run(images), strict=True)
        for actual, expected in zip(map(np.concatenate, outputs), expected_outputs, strict=True):
            # Untrained heatmaps are nearly flat, so rounding may select another of two equal peaks.
            assert np.isclose(actual, expected, atol=1e-3 * expected.abs().max().item()).mean() > 0.995


@pytest.mark.parametrize(("network", "init"), [("efficient-rtmo", "finder"), ("cpmri-tpr", "default")])
def test_bundled_checkpoint_fine_tunes_and_the_run_writes_plots(
    run_cli, dataset_directory, with_plots, network, init
):
    options = ["--init", init, "--set", "batch=2", "--set", "size=128x128", "--out", "run"]
    assert run_cli("train", network, "--data", dataset_directory, "--epochs", 0.4, *options)[0] == 0
    rows = [json.loads(line) for line in Path("run/log.jsonl").read_bytes().splitlines()]
    assert [row["samples"] for row in rows[:2]] == [2, 4]
    assert len(load_checkpoint(Path("run"))[0].stages) > 1
    assert all(np.ptp(Image.open(f"run/{name}")) > 200 for name in ("curves.png", "samples.jpg"))


def test_preview_writes_only_the_image_and_replaces_only_its_own(run_cli, dataset_directory, with_plots):
    command = "train", "fsem-pose", "--data", dataset_directory, "--preview", "samples.png"
    Image.new("RGB", (8, 8)).save("samples.png")
    assert "--overwrite" in run_cli(*command)[2]
    assert run_cli(*command, "--overwrite")[0] == 0
    assert [(path.name, Image.open(path).size) for path in Path().iterdir()] == [
        ("samples.png", (1620, 1296))
    ]


def build_trainer_and_batch(network, dataset, directory, init, **settings):
    run = prepare_run(
        network, [dataset], directory, epochs=1, init=init, settings={"size": "64x96", "batch": 4} | settings
    )
    batch = torch.utils.data.default_convert(run.build_stream(run.recipe, ImageCache(0))[0])
    return Trainer(run, DistributedContext(torch.device("cpu"))), batch


def test_second_phase_changes_the_rtmo_losses(dataset_directory, tmp_path):
    settings = {"classifier": "on", "size": "192x192"}
    trainer, batch = build_trainer_and_batch(
        "efficient-rtmo", dataset_directory, tmp_path, DETECTOR, **settings
    )
    trainer.model.classifier.register_forward_hook(
        lambda _, __, out: out._replace(keypoints=out.keypoints + 1e4)
    )
    first, second = (trainer.step(batch, 0, progress, rate_factor=0) for progress in (0.46, 0.47))
    assert list(first) == ["score", "box", "proxy", "visibility", "bins"]
    assert (second["bins"], second["box"]) == pytest.approx((5 * first["bins"], first["box"]))
    # Only in the second phase is the proxy's target the classifier's output, which the hook moved far away.
    assert (10 < first["proxy"] < 29, second["proxy"]) == (True, pytest.approx(10))


@pytest.mark.parametrize(
    ("network", "settings"), [("efficient-rtmo", {"classifier": "on"}), ("fsem-pose", {})]
)
def test_batch_without_people_lowers_the_scores(dataset_directory, tmp_path, network, settings):
    settings = settings | {"backbone": "test_efficientnet", "pretrained": "off"}
    trainer, batch = build_trainer_and_batch(network, dataset_directory, tmp_path, None, **settings)
    batch["person"][:] = batch["ignored"][:] = batch["labeled"][:] = False
    first, second = (trainer.step(batch, index, 0, rate_factor=0.1) for index in (0, 1))
    assert (first["box"], second["score"] < first["score"]) == (0, True)


def test_micro_batches_sum_to_the_batch_gradient_and_ema_follows(
    dataset_directory, tiny_checkpoint, tmp_path
):
    arguments = "cpmri-tpr", dataset_directory, tmp_path, tiny_checkpoint
    settings = {"mixed_precision": "off", "ema": "0.9", "rate": "2e-3"}
    whole, batch = build_trainer_and_batch(*arguments, **settings)
    accumulating, _ = build_trainer_and_batch(*arguments, micro_batch="4", **settings)
    initial = whole.model.corners.weight.clone()
    whole.step(batch, 1000, 0, 1)
    accumulating.step({name: torch.cat([value, value]) for name, value in batch.items()}, 1000, 0, 1)
    assert torch.allclose(
        whole.model.tpr.first.weight.grad, accumulating.model.tpr.first.weight.grad, atol=1e-6
    )
    assert torch.allclose(whole.final_model.corners.weight, 0.9 * initial + 0.1 * whole.model.corners.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--minutes or --epochs"),
        (["--epochs", 1, "--set", "bach=3"], "no setting 'bach'"),
        (["--epochs", 1, "--set", "batch=many"], "invalid value 'many' for batch"),
        (["--epochs", 1, "--set", "mixup=15"], "mixup must be from 0 to 1"),
        (["--epochs", 1, "--set", "size=100x100"], "multiples of 32"),
        (["--epochs", 1, "--set", "backbone=nonesuch"], "nonesuch"),
        (["--preset", "large"], "choose from paper, baseline"),
        (["--preset", "paper", "--set", "tiers=off"], "matching=off"),
        (["--epochs", 1, "--init", DETECTOR], "holds efficient-rtmo"),
        (["--epochs", 1, "--init", TOP_DOWN, "--set", "width=8"], "no longer fits"),
        (["--epochs", 1, "--init", __file__], "not a checkpoint"),
    ],
)
def test_invalid_arguments_are_reported_and_write_nothing(run_cli, dataset_directory, options, message):
    status, _, err = run_cli("train", "cpmri-tpr", "--data", dataset_directory, "--out", "run", *options)
    assert (status, message in err, Path("run").exists()) == (1, True, False)


def test_failed_backbone_download_is_an_error(run_cli, dataset_directory, monkeypatch):
    def raise_forbidden(*_, **__):
        raise OSError("403 Forbidden")

    monkeypatch.setattr("timm.models._builder.load_pretrained", raise_forbidden)
    status, _, err = run_cli("train", "cpmri-tpr", "--data", dataset_directory, "--epochs", 1, "--out", "run")
    assert (status, "--set pretrained=off: 403 Forbidden" in err) == (1, True)


def test_checkpoints_are_never_unpickled(run_cli, dataset_directory):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save(Payload(), "weights.pt")
    options = ["--data", dataset_directory, "--epochs=1", "--out=run", "--init=weights.pt"]
    assert "not a checkpoint" in run_cli("train", "cpmri-tpr", *options)[2]
    assert not Path("executed").exists()


def test_int8_agrees_with_float_and_a_corrupt_one_is_rejected(
    dataset_directory, model, image, tmp_path, monkeypatch, traced_graphs
):
    out, to_int8, quantized = tmp_path / "a.onnx", checkpoint_export.to_int8, []
    monkeypatch.setattr(
        checkpoint_export, "to_int8", lambda *a: quantized.append(to_int8(*a)) or quantized[0]
    )
    info = checkpoint_export.export_checkpoint(TOP_DOWN, out, precision="int8", data=dataset_directory)
    assert info.precision == "int8"
    assert np.median(np.abs(poise.load(out)(image).keypoints[0, :17] - model(image).keypoints[0])) < 1.5

    initializers = quantized[0].graph.initializer
    weight_type = max(initializers, key=lambda tensor: len(tensor.raw_data)).data_type
    for tensor in initializers:
        if tensor.data_type == weight_type and len(tensor.dims) == 4:
            tensor.raw_data = tensor.raw_data[::-1]
    shutil.copy(out, tmp_path / "before")
    monkeypatch.setattr(checkpoint_export, "to_int8", lambda *_: quantized[0])
    with pytest.raises(poise.PoiseError, match="agreement"):
        checkpoint_export.export_checkpoint(TOP_DOWN, out, precision="int8", data=dataset_directory)
    assert out.read_bytes() == (tmp_path / "before").read_bytes()
