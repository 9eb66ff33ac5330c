from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from poise.core.skeleton import COCO
from poise.training.checkpoint import CheckpointMetadata, load_checkpoint
from poise.training.model_info import build_model_info
from poise.training.optimizers import build_optimizers
from poise.training.recipe import Recipe, override_settings, select_fields
from poise.training.registry import NETWORKS
from poise.training.settings import resolve_settings


def count_parameters(network, preset):
    spec = NETWORKS[network]
    config = override_settings(spec.config, select_fields(spec.config, spec.presets[preset]))
    metadata = CheckpointMetadata(network, config, COCO, [])
    with torch.device("meta"):
        return build_model_info(metadata, metadata.build_model()).weights


@pytest.mark.parametrize("network", NETWORKS)
def test_presets_use_only_known_settings(network):
    known = asdict(NETWORKS[network].config) | asdict(NETWORKS[network].recipe)
    assert "paper" in NETWORKS[network].presets
    assert all(
        resolve_settings(network, name, {})[0].keys() <= known.keys() for name in NETWORKS[network].presets
    )


@pytest.mark.parametrize("name", ["default", "finder"])
def test_bundled_model_has_a_preset_with_its_architecture(name):
    metadata = load_checkpoint(Path(name))[0]
    spec = NETWORKS[metadata.network]
    assert override_settings(spec.config, select_fields(spec.config, spec.presets[name])) == metadata.config


def test_paper_presets_have_the_published_parameter_counts():
    assert count_parameters("efficient-rtmo", "paper") == pytest.approx(12.4e6, rel=0.1)
    assert count_parameters("efficient-rtmo", "baseline") == pytest.approx(9.9e6, rel=0.02)
    assert count_parameters("cpmri-tpr", "baseline") == pytest.approx(28.5e6, rel=0.01)


def test_fsem_pose_saves_the_documented_fraction_of_parameters():
    # The paper's 28.4% is for FS-Conv and the shared head without FSEM, which is `psa`.
    savings = [
        1 - count_parameters("fsem-pose", name) / count_parameters("fsem-pose", "baseline")
        for name in ("psa", "paper")
    ]
    assert savings == pytest.approx([0.242, 0.277], abs=0.005)


def test_tshdc_ablations_have_their_receptive_fields():
    spec = NETWORKS["tshdc"]
    frames = {
        name: override_settings(spec.config, select_fields(spec.config, p)).frames
        for name, p in spec.presets.items()
    }
    assert frames == {
        "paper": 27,
        "baseline": 27,
        "fixed-dilation": 13,
        "frames-9": 9,
        "frames-81": 81,
        "frames-243": 243,
    }


@pytest.mark.parametrize(
    ("network", "optimizer", "rates"),
    [
        ("efficient-rtmo", "AdamW", {5: 4e-3, 142.5: 2.1e-3, 279.9: 2e-4, 280.1: 5e-4, 580: 2e-4, 600: 2e-4}),
        ("fsem-pose", "Lion", {10: 4e-4, 119: 4e-4, 121: 4e-5, 179: 4e-5, 181: 2e-5, 240: 2e-5}),
        ("cpmri-tpr", "Adam", {0: 1e-3, 100: 1e-3, 115: 1e-4, 130: 1e-5, 210: 1e-5}),
        ("tshdc", "Adam", {0.9: 1e-3, 1: 9.5e-4, 59: 1e-3 * 0.95**59}),
    ],
)
def test_paper_recipe_has_its_optimizer_and_schedule(network, optimizer, rates):
    settings, epochs = resolve_settings(network, "paper", {})
    recipe = override_settings(NETWORKS[network].recipe, select_fields(Recipe, settings))
    actual = {epoch: recipe.rate * recipe.get_rate_factor(epoch / epochs, int(epoch)) for epoch in rates}
    assert actual == pytest.approx(rates, rel=1e-3)
    assert [type(built).__name__ for built in build_optimizers(torch.nn.Linear(2, 2), recipe)] == [optimizer]


def test_rate_warms_up_holds_and_decays_to_zero():
    factors = [Recipe(warmup=0.1, decay=0.5).get_rate_factor(progress) for progress in (0, 0.3, 0.75, 1)]
    assert factors == pytest.approx([0.02, 1, 0.5, 0])
