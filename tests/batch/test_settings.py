from dataclasses import fields, replace

import pytest

from poise.batch.options import DrawOptions, InputOptions, ModelOptions, SceneOptions
from poise.batch.settings import PredictionSettings

OPTIONS_WITHOUT_EFFECT = {"threads", "models_dir", "camera_size"}  # --ray takes no camera


@pytest.fixture
def weights_directory(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"first")
    return tmp_path


def test_the_fingerprint_is_pinned(weights_directory):
    settings = PredictionSettings(
        ModelOptions(model="accurate", feet=True), InputOptions(start="40"), scene=SceneOptions(stature=1.8)
    )
    assert (
        settings.compute_fingerprint(weights_directory, "0.2.0")
        == "413a205ae7240cadaa515139d2f6db6bf8a70a2df54dc3e90091327d64d6899b"
    )


def test_every_option_that_affects_results_changes_the_fingerprint(weights_directory):
    base = PredictionSettings(scene=SceneOptions())
    variants = {
        name: replace(base, **{name: value})
        for name, value in (("scene", None), ("min_score", 0.0), ("smooth", False), ("person", 0))
    }
    groups = {
        "model": ModelOptions,
        "input_options": InputOptions,
        "draw": DrawOptions,
        "scene": SceneOptions,
    }
    for group, options in groups.items():
        for field in fields(options):
            variants[field.name] = replace(base, **{group: options(**{field.name: "changed"})})
    fingerprint = base.compute_fingerprint(weights_directory)
    unchanged = {
        name for name, v in variants.items() if v.compute_fingerprint(weights_directory) == fingerprint
    }
    assert unchanged == OPTIONS_WITHOUT_EFFECT


def test_the_fingerprint_follows_the_content_of_model_files(weights_directory, tmp_path_factory):
    (own_model := tmp_path_factory.mktemp("own") / "own.onnx").write_bytes(b"first")
    settings = PredictionSettings(ModelOptions(finder=str(own_model)))
    fingerprints = [settings.compute_fingerprint(weights_directory)]
    for path in (weights_directory / "model.onnx", own_model):
        path.write_bytes(b"other")
        fingerprints.append(settings.compute_fingerprint(weights_directory))
    (weights_directory / "model.onnx").rename(weights_directory / "renamed.onnx")
    assert (len(set(fingerprints)), settings.compute_fingerprint(weights_directory)) == (3, fingerprints[-1])
