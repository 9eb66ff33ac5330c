"""The lifter's loss: Eq. 14's MPJPE in decimeters, and the errors of the up vector, feet and flexion."""

import torch
from torch import Tensor, nn

from poise.core.body import BODY, LIMB_CHAINS
from poise.core.skeleton import Skeleton
from poise.models.tshdc.network import Tshdc


class LiftLoss(nn.Module):
    """One radian of error in the up vector costs as much as 5 cm of MPJPE."""

    def __init__(self, model: Tshdc, _skeleton: Skeleton) -> None:
        super().__init__()
        self._angle_weight = model.config.angle_weight

    def forward(self, vectors: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        errors = (vectors - batch["vectors"]).norm(dim=-1)
        losses = {
            "joints": 10 * errors[..., 1 : len(BODY)].sum(-1).mean() / len(BODY),
            "up": 0.5 * errors[..., 0].mean(),
        }
        if errors.shape[-1] > len(BODY):
            losses["feet"] = 2.5 * errors[..., len(BODY) :].mean()
        if self._angle_weight:  # MPJPE alone straightens a limb whose direction of flexion is uncertain
            differences = _compute_flexion(vectors) - _compute_flexion(batch["vectors"])
            losses["angles"] = self._angle_weight * differences.abs().mean()
        return losses


def _compute_flexion(joints: Tensor) -> Tensor:
    """(..., J, 3) -> (..., 4) radians at the knees and elbows, with finite gradients at 0."""
    inner, outer = joints[..., LIMB_CHAINS, :].diff(dim=-2).unbind(-2)
    return torch.atan2(torch.linalg.cross(inner, outer).norm(dim=-1), (inner * outer).sum(-1) + 1e-9)
