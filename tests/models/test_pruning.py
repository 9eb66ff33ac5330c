import pytest
import timm
import torch

from poise.models.layers.pruning import prune_blocks


@torch.no_grad()
def test_unused_and_dead_channels_are_pruned_first():
    model, images = timm.create_model("resnet18", zero_init_last=False).eval(), torch.randn(1, 3, 64, 64)
    for block in model.layer1:
        block.conv2.weight[:, 0::4], block.bn1.bias[1::4] = 0, -100
    before = model(images)
    prune_blocks(model, (0.5, 1, 1, 1))
    assert [block.conv1.out_channels for block in (*model.layer1, *model.layer2)] == [32, 32, 128, 128]
    assert torch.allclose(model.eval()(images), before, atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "fractions"), [("resnet18", (0.5, 1)), ("mobilenetv3_small_050", (0.5,) * 4)]
)
def test_fractions_must_match_the_resnet_stages(backbone, fractions):
    with pytest.raises(ValueError, match="for each stage of a ResNet"):
        prune_blocks(timm.create_model(backbone), fractions)
