import json
from pathlib import Path

import pytest
import torch

from poise.core.skeleton import COCO
from poise.training import loop
from poise.training.checkpoint import load_checkpoint
from poise.training.runs import prepare_run
from poise.training.validation import BestCheckpointTracker


def test_harmful_fine_tuning_reports_ap_and_keeps_the_initial_weights(run_cli, copy_dataset):
    options = ["--init", "default", "--epochs", 0.01, "--set=batch=2", "--set=rate=0.3", "--set=warmup=0"]
    status, out, _ = run_cli(
        "train", "cpmri-tpr", "--data", copy_dataset("a", with_validation=True), *options, "--out", "run"
    )
    report = json.loads(Path("run/validation.json").read_bytes())
    first, last = report["history"]
    assert report["initial"]["AP"] > 60 > 20 > last["AP"]  # the default model labelled these frames
    assert (status, f"{report['initial']['AP']:.1f} before, {first['AP']:.1f} after" in out) == (0, True)
    assert f"kept the initial weights, since the final ones score {last['AP']:.1f}" in out
    saved, initial = (load_checkpoint(Path(name))[1]["corners.weight"] for name in ("run", "default"))
    assert torch.equal(saved, initial)


def test_new_keypoints_get_a_higher_rate_and_their_own_ap(copy_dataset, tiny_checkpoint, tmp_path):
    dataset = copy_dataset(
        "a", [*COCO.names, "crown"], lambda values: values + values[:3], with_validation=True
    )
    run = prepare_run(
        "cpmri-tpr", [dataset], tmp_path, epochs=0.01, init=tiny_checkpoint, settings={"batch": 2}
    )
    assert (run.recipe.rate, run.recipe.head_rate) == (pytest.approx(1e-4), 30)
    statistics = {name: buffer.clone() for name, buffer in run.model.named_buffers()}
    (step,) = loop.train(run)
    assert all(torch.equal(buffer, statistics[name]) for name, buffer in run.model.named_buffers())
    report = json.loads((tmp_path / "validation.json").read_bytes())
    assert (report["new_keypoints"], list(report["initial"])) == (["crown"], ["AP shared"])
    assert [list(entry) for entry in report["history"]] == [["samples", "AP", "AP shared", "AP new"]]
    assert f"the new keypoints: {report['best']['AP new']:.1f} after" in step.summary


def test_init_holds_out_validation_images_unless_told_otherwise(data, tmp_path, tiny_checkpoint):
    document = json.loads((data / "coco-train/labels.json").read_bytes())
    images = [
        i | {"file_name": str(data / "coco-train/images" / i["file_name"])} for i in document["images"][:150]
    ]
    ids = {image["id"] for image in images}
    people = [person for person in document["annotations"] if person["image_id"] in ids]
    (tmp_path / "labels.json").write_text(json.dumps(document | {"images": images, "annotations": people}))
    options = {}, {"init": tiny_checkpoint}, {"init": tiny_checkpoint, "split": "all"}
    runs = [prepare_run("cpmri-tpr", [tmp_path], None, **keywords) for keywords in options]
    assert [BestCheckpointTracker.applies_to(run) for run in runs] == [False, True, False]
    assert len(runs[1].datasets[0].images) + len(runs[1].validation_datasets[0].images) == 150


def test_best_weights_survive_resuming(copy_dataset, tiny_checkpoint, tmp_path, monkeypatch):
    scores = iter([10, 20, 40, 30, 35])  # at the start and after each quarter
    monkeypatch.setattr(BestCheckpointTracker, "_compute_scores", lambda *_: {"AP": next(scores)})
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    dataset, options = (
        copy_dataset("a", with_validation=True),
        {"init": tiny_checkpoint, "settings": {"batch": 2}},
    )

    def start_training():
        return loop.train(prepare_run("cpmri-tpr", [dataset], tmp_path, epochs=2, **options))

    next(step for step in start_training() if step.progress >= 0.5)
    best_metadata, best_weights = load_checkpoint(tmp_path)
    assert "10.0 before, 40.0 after" in list(start_training())[-1].summary
    metadata, weights = load_checkpoint(tmp_path)
    assert metadata == best_metadata
    assert all(torch.equal(weights[name], best_weights[name]) for name in weights)
