"""FSEM-Pose's loss: Eq. 18 for each of its two heads, and the terms for its heatmaps."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import complete_box_iou_loss

from poise.core.skeleton import Skeleton
from poise.models.fsem_pose.network import PEAK_STRIDE, FsemOutputs
from poise.models.layers.blocks import compute_cell_centers, compute_grid_centers
from poise.models.layers.dense import DenseOutputs
from poise.models.layers.dense_loss import DenseLoss
from poise.models.layers.label_assignment import assign_aligned, is_inside_boxes, match_cells
from poise.models.layers.reduction import masked_mean

_ONE_TO_MANY_TOP_K = 10
_bce = partial(F.binary_cross_entropy_with_logits, reduction="none")


def compute_distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Return the (...,) cross-entropy of (..., bins) logits against the two bins around each distance."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    weights = F.relu(1 - (bins - distances.clamp(0, len(bins) - 1)[..., None]).abs())
    return -(weights * logits.log_softmax(-1)).sum(-1)


def build_keypoint_heatmaps(keypoints: Tensor, labeled: Tensor, like: Tensor) -> Tensor:
    """Return (B, K, H, W) maps shaped as `like`, with a one-cell Gaussian at (B, M, K, 2) keypoints."""
    x_maps, y_maps = (
        torch.exp(
            -0.5 * (compute_cell_centers(count, 1, like) - coordinates.mT[..., None] / PEAK_STRIDE) ** 2
        )
        for count, coordinates in zip((like.shape[3], like.shape[2]), keypoints.unbind(-1), strict=True)
    )
    return ((y_maps * labeled.mT[..., None]).mT @ x_maps).clamp(max=1)


class FsemLoss(DenseLoss):
    """Each term sums the one-to-one and one-to-many heads. Validation counts the first twice."""

    def __init__(self, _model: nn.Module, skeleton: Skeleton) -> None:
        super().__init__(skeleton)

    def forward(self, out: FsemOutputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        one_to_one = self._compute_head_losses(out.one_to_one, batch, 1)
        one_to_many = (
            one_to_one
            if out.one_to_many is None
            else self._compute_head_losses(out.one_to_many, batch, _ONE_TO_MANY_TOP_K)
        )
        losses = {name: one_to_one[name] + one_to_many[name] for name in one_to_one}
        if out.heatmaps is not None and out.peaks is not None:
            losses["heatmaps"] = self._compute_heatmap_loss(out.heatmaps, batch)
            losses["peaks"] = self._compute_peak_loss(out.peaks, out.heatmaps, batch)
        return losses

    def _compute_head_losses(
        self, out: DenseOutputs, batch: dict[str, Tensor], top_k: int
    ) -> dict[str, Tensor]:
        assert out.sides is not None
        matches = match_cells(out, batch, partial(assign_aligned, top_k=top_k))
        targets, total = batch["boxes"][matches.people], matches.quality.sum().clamp(min=1)
        centers, strides = out.centers[matches.cells[1]], out.strides[matches.cells[1], None]
        distances = torch.cat([centers - targets[:, :2], targets[:, 2:] - centers], 1) / strides
        boxes = 4 * complete_box_iou_loss(out.boxes[matches.cells], targets)
        boxes = boxes + 0.75 * compute_distribution_focal_loss(out.sides[matches.cells], distances).mean(1)
        return {
            "score": 0.5 * self.compute_score_loss(out, batch, matches, _bce) / total,
            "box": (boxes * matches.quality).sum() / total,
            "joints": 2 * self.compute_keypoint_loss(out, batch, matches),
            "visibility": 0.5 * self.compute_visibility_loss(out, batch, matches),
        }

    def _compute_heatmap_loss(self, logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Return a focal loss. A keypoint has no negatives in the box of a person for whom it is unknown."""
        targets = build_keypoint_heatmaps(batch["keypoints"], batch["labeled"], logits)
        unknown = batch["unknown"] | ~batch["labeled"].any(2, keepdim=True)  # the padding has empty boxes
        inside = is_inside_boxes(compute_grid_centers(logits, PEAK_STRIDE), batch["boxes"])
        counted = (unknown.mT.float() @ inside.float() == 0).view_as(logits) | (targets > 0.1)
        errors = (logits.sigmoid() - targets).square() * _bce(logits, targets) * counted
        return errors.sum() / batch["labeled"].sum().clamp(min=1)

    def _compute_peak_loss(self, peaks: Tensor, heatmaps: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Return the mean error, in cells, of the positions that the 3x3 cells around a keypoint predict."""
        height, width = heatmaps.shape[2:]
        targets, neighbors = batch["keypoints"].transpose(1, 2), torch.arange(-1, 2, device=peaks.device)
        x, y = (targets / PEAK_STRIDE).long().unbind(-1)
        rows, columns = (
            (y[..., None] + neighbors).clamp(0, height - 1),
            (x[..., None] + neighbors).clamp(0, width - 1),
        )
        cells = (rows[..., None] * width + columns[..., None, :]).flatten(2)
        predictions = peaks.gather(2, cells[..., None].expand(-1, -1, -1, 2)).unflatten(2, (-1, 9))
        return (
            masked_mean((predictions - targets[:, :, :, None]).abs().mean((3, 4)), batch["labeled"].mT)
            / PEAK_STRIDE
        )
