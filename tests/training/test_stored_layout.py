"""What stored checkpoints depend on, and a refactoring could change unnoticed."""

import json
import zlib
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from poise import PoiseError
from poise.core.skeleton import COCO
from poise.training.checkpoint import load_checkpoint
from poise.training.registry import NETWORKS

# CRC-32 of the parameter names in order. Optimizer state is stored by parameter index.
PARAMETER_ORDER_CHECKSUMS = {
    "efficient-rtmo": 620117087,
    "fsem-pose": 2619267701,
    "cpmri-tpr": 3494731128,
    "tshdc": 1916759170,
}


@pytest.mark.parametrize(("name", "expected"), PARAMETER_ORDER_CHECKSUMS.items())
def test_parameter_order_matches_released_checkpoints(name, expected):
    model = NETWORKS[name].build_model(COCO, NETWORKS[name].config, False)
    assert zlib.crc32(" ".join(dict(model.named_parameters())).encode()) == expected


def test_checkpoint_with_unknown_setting_is_rejected(tmp_path):
    source, path = (
        Path(__file__).with_name("format_2") / "tshdc/weights.safetensors",
        tmp_path / "weights.safetensors",
    )
    with safe_open(source, "pt") as file:
        metadata = json.loads(file.metadata()["poise"])
    metadata["config"]["channel_count"] = metadata["config"].pop("width")
    save_file(load_file(source), path, {"poise": json.dumps(metadata)})
    with pytest.raises(PoiseError, match="unknown setting 'channel_count'"):
        load_checkpoint(path)
