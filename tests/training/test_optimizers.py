import pytest
import torch
from timm.optim.muon import zeropower_via_newtonschulz

from poise.training import optimizers
from poise.training.recipe import Recipe


@pytest.mark.parametrize("native", [None, torch.bfloat16])
def test_muon_uses_bfloat16_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(optimizers, "get_half_dtype", lambda _device: native)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.Linear(8, 1))
    model(torch.randn(16, 8)).square().sum().backward()
    initial, dtypes, addmm = model[0].weight.clone(), set(), torch.addmm

    def record_dtype(*matrices, **options):
        dtypes.add(matrices[1].dtype)
        return addmm(*matrices, **options)

    monkeypatch.setattr(torch, "addmm", record_dtype)
    optimizers.build_optimizers(model, Recipe())[1].step()
    assert dtypes == {native or torch.float32}
    assert not torch.equal(model[0].weight, initial)


@pytest.mark.parametrize("shape", [(32, 288), (96, 16), (8, 8)])
@pytest.mark.parametrize("rank", [0, 1, 8, 32])
def test_orthogonalization_equals_the_iteration_of_timm(shape, rank):
    torch.manual_seed(0)
    matrix = torch.randn(shape[0], rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, shape[1])
    coefficients = [(4.0848, -6.8946, 2.927), (3.9505, -6.3029, 2.6377), (3.4445, -4.775, 2.0315)]
    expected = zeropower_via_newtonschulz(matrix.double(), 5, coefficients, dtype=torch.float64)
    actual = optimizers.orthogonalize_matrix(matrix, 5, coefficients, 1e-7)
    assert (actual - expected).norm() <= 0.01 * expected.norm()
