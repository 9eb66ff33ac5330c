"""CPMRI + TPR's tiered loss, and the terms for the box and the scores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.geometry import compute_oks_exponents
from poise.core.skeleton import Skeleton
from poise.models.cpmri_tpr.network import HEATMAP_STRIDE, CpmriTpr, TopDownOutputs
from poise.models.layers.blocks import compute_cell_centers, compute_grid_centers
from poise.models.layers.reduction import masked_mean

_HEATMAP_SIGMA = 0.019  # standard deviation of a target heatmap, as a fraction of the crop height
_LIMB_RADIUS = 0.04  # half the width of a limb's affinity field, likewise


def compute_heatmap_divergence(logits: Tensor, keypoints: Tensor) -> Tensor:
    """Return the (B, K) cross-entropy of (B, K, H, W) logits against Gaussians at (B, K, 2) keypoints."""
    height, width = logits.shape[-2:]
    sigma = _HEATMAP_SIGMA * height * HEATMAP_STRIDE
    x_targets, y_targets = (
        (
            -0.5
            * ((compute_cell_centers(count, HEATMAP_STRIDE, logits) - coordinates[..., None]) / sigma) ** 2
        ).softmax(-1)
        for count, coordinates in zip((width, height), keypoints.unbind(-1), strict=True)
    )
    expected = (y_targets[..., None, :] @ logits @ x_targets[..., None])[..., 0, 0]
    return logits.flatten(2).logsumexp(-1) - expected


def build_affinity_fields(starts: Tensor, ends: Tensor, cells: Tensor, radius: float) -> Tensor:
    """Return (B, L, 2, P) each limb's unit vector at the (P, 2) `cells` within `radius` of it, else 0."""
    lengths = (ends - starts).norm(dim=-1, keepdim=True)
    directions = (ends - starts) / lengths.clamp(min=1e-3)
    offsets = cells.T - starts[..., None]
    along = (offsets * directions[..., None]).sum(2)
    perpendicular = offsets[:, :, 0] * directions[..., 1:] - offsets[:, :, 1] * directions[..., :1]
    inside = (along > -radius) & (along < lengths + radius) & (perpendicular.abs() < radius)
    return directions[..., None] * inside[:, :, None]


class TieredLoss(nn.Module):
    """Eq. 6, with each tier's heatmaps compared as distributions. `labeled` may hold fractional weights."""

    sigmas: Tensor
    limbs: Tensor
    later_indices: Tensor  # the keypoints of the second tier, which ends with the neck, then the third's
    shoulders: Tensor

    def __init__(self, model: CpmriTpr, skeleton: Skeleton) -> None:
        super().__init__()
        self.stride, self.equal_tiers = model.stride, model.config.equal_tiers
        # Buffers, because indexing with a list synchronizes the GPU.
        self.register_buffer(
            "later_indices", torch.tensor([*model.tpr.torso, len(skeleton), *model.tpr.extremities])
        )
        self.register_buffer("shoulders", torch.tensor(skeleton.find("shoulder") or model.tpr.torso))
        self.register_buffer("sigmas", torch.tensor(skeleton.sigmas))
        self.register_buffer("limbs", torch.tensor(model.tpr.graph.limbs))

    def forward(self, out: TopDownOutputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        keypoints, labeled = batch["keypoints"], batch["labeled"].float()
        height, width = batch["image"].shape[1:3]
        exponents = compute_oks_exponents(out.keypoints, keypoints, batch["area"], self.sigmas)
        similarity = torch.exp(-exponents)
        box = batch["box"].clamp(min=0)
        box[:, ::2].clamp_(max=width)
        box[:, 1::2].clamp_(max=height)
        bce = F.binary_cross_entropy_with_logits
        presence_known = ~batch["unknown"] & batch["person"][:, None]
        precision = similarity.detach() * batch.get("confidence", 1)
        # The neck is keypoint K, midway between the shoulders.
        points = torch.cat([keypoints, keypoints[:, self.shoulders].mean(1, keepdim=True)], 1)
        weights = torch.cat([labeled, labeled[:, self.shoulders].amin(1, keepdim=True)], 1)
        losses = {
            "heatmaps": self._compute_tier_loss(out.tiers, points, weights),
            "oks": masked_mean(1 - similarity, labeled),
            "box": 4 * masked_mean((out.boxes - box).abs().mean(1) / height, batch["box_known"]),
            "presence": 0.5 * masked_mean(bce(out.presence, labeled, reduction="none"), presence_known),
            "precision": 0.5 * masked_mean(bce(out.precision, precision, reduction="none"), labeled),
            "person": 0.5 * bce(out.person, batch["person"].float()),
        }
        if out.affinities is not None:
            starts, ends = points[:, self.limbs].unbind(2)
            cells = compute_grid_centers(out.affinities, self.stride)
            fields = build_affinity_fields(starts, ends, cells, _LIMB_RADIUS * height)
            errors = (out.affinities.float().reshape(fields.shape) - fields).square().mean((2, 3))
            losses["affinity"] = 10 * masked_mean(errors, weights[:, self.limbs].amin(-1))
        return losses

    def _compute_tier_loss(self, tiers: list[Tensor], keypoints: Tensor, labeled: Tensor) -> Tensor:
        """Return the tiers' mean divergences, summed with `equal_tiers` and otherwise weighted 0.3 to 0.7."""
        first = masked_mean(compute_heatmap_divergence(tiers[0], keypoints[:, :-1]), labeled[:, :-1])
        if len(tiers) == 1:
            return first
        later = compute_heatmap_divergence(torch.cat(tiers[1:], 1), keypoints[:, self.later_indices])
        weights, torso_count = labeled[:, self.later_indices], tiers[1].shape[1]
        if not self.equal_tiers:
            return 0.3 * first + 0.7 * masked_mean(later, weights)
        torso = masked_mean(later[:, :torso_count], weights[:, :torso_count])
        return first + torso + masked_mean(later[:, torso_count:], weights[:, torso_count:])
