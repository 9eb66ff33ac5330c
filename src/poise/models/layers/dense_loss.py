"""Loss terms that the one-stage models share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.geometry import compute_oks_exponents
from poise.core.skeleton import Skeleton
from poise.models.layers.dense import DenseOutputs
from poise.models.layers.label_assignment import Matches, find_cells_in_boxes
from poise.models.layers.reduction import masked_mean


class DenseLoss(nn.Module):
    """Each term is a mean over the positive cells."""

    sigmas: Tensor

    def __init__(self, skeleton: Skeleton) -> None:
        super().__init__()
        self.register_buffer("sigmas", torch.tensor(skeleton.sigmas))

    def compute_score_loss(
        self, out: DenseOutputs, batch: dict[str, Tensor], matches: Matches, loss: Callable[..., Tensor]
    ) -> Tensor:
        """Return the sum of `loss(logits, quality)` over all cells but the negatives in ignored boxes."""
        quality = torch.zeros_like(out.scores).index_put(matches.cells, matches.quality)
        ignored = find_cells_in_boxes(out.centers, batch["boxes"], batch["ignored"])
        return (loss(out.scores, quality) * (~ignored | (quality > 0))).sum()

    def compute_exponents(self, keypoints: Tensor, batch: dict[str, Tensor], matches: Matches) -> Tensor:
        """Return the (P, K) negative log similarity of (P, K, 2) keypoints to their ground truth."""
        targets, areas = batch["keypoints"][matches.people], batch["areas"][matches.people]
        return compute_oks_exponents(keypoints, targets, areas, self.sigmas)

    def compute_keypoint_loss(self, out: DenseOutputs, batch: dict[str, Tensor], matches: Matches) -> Tensor:
        """Return the mean log(1 - log(similarity)). Unlike 1 - OKS, its gradient survives a large error."""
        exponents = self.compute_exponents(out.keypoints[matches.cells], batch, matches)
        return masked_mean(exponents.log1p(), batch["labeled"][matches.people])

    def compute_visibility_loss(
        self, out: DenseOutputs, batch: dict[str, Tensor], matches: Matches
    ) -> Tensor:
        """Return the cross-entropy of whether each keypoint is labeled, except for unknown keypoints."""
        labeled, logits = batch["labeled"][matches.people], out.visibility[matches.cells]
        losses = F.binary_cross_entropy_with_logits(logits, labeled.float(), reduction="none")
        return masked_mean(losses, labeled.any(1, keepdim=True) & ~batch["unknown"][matches.people])
