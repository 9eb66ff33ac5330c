"""Loss reduction over the entries that have ground truth."""

from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor, dim: int | None = None) -> Tensor:
    """Return the mean of `values` weighted by `mask`, over `dim` or all axes; 0 where `mask` is empty."""
    return (values * mask).sum(dim) / mask.sum(dim).clamp(min=1)
