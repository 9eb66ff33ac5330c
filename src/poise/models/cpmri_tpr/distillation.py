"""Distillation of a top-down model from a teacher that sees the same augmented crops."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.skeleton import Skeleton
from poise.datasets.keypoint_names import match_keypoints
from poise.inference.codecs import SIDE_MULTIPLE
from poise.models.cpmri_tpr.network import CpmriTpr, TopDownOutputs
from poise.models.layers.reduction import masked_mean


class DistillationLoss(nn.Module):
    """`loss`, with unknown keypoints filled in by the teacher, plus a soft-target heatmap term.

    The soft targets take `fraction` of the heatmap loss. Keypoints are matched by name, and those of the
    student's `skeleton` that the teacher lacks learn from the annotations only.
    """

    teacher_indices: Tensor  # (K,) of each student keypoint
    is_shared: Tensor  # (K,) whether the teacher has it

    def __init__(
        self,
        loss: nn.Module,
        teacher: CpmriTpr,
        skeleton: Skeleton,
        fraction: float,
        half_dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.loss, self.fraction, self.half_dtype = loss, fraction, half_dtype
        self.teacher = teacher.eval().requires_grad_(False)
        indices = dict(zip(*match_keypoints(skeleton, teacher.skeleton), strict=True))
        self.register_buffer(
            "teacher_indices", torch.tensor([indices.get(k, 0) for k in range(len(skeleton))])
        )
        self.register_buffer("is_shared", torch.tensor([k in indices for k in range(len(skeleton))]))

    def forward(self, out: TopDownOutputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        targets = self.run_teacher(batch["image"], out.heatmaps.shape[2:])
        completed = fill_unknown_keypoints(batch, targets, self.is_shared)
        losses: dict[str, Tensor] = self.loss(out, completed)
        first = out.tiers[0].flatten(2).log_softmax(-1)
        final = out.heatmaps.flatten(2).clamp(min=1e-20).log()
        nll = -(targets.heatmaps.flatten(2) * (0.3 * first + 0.7 * final)).sum(-1)
        # Even a keypoint that is out of view has a likely position, which carries pose information.
        weights = (0.1 + 0.9 * completed["labeled"]) * batch["person"][:, None] * self.is_shared
        losses["heatmaps"] = (1 - self.fraction) * losses["heatmaps"]
        return losses | {"teacher": self.fraction * masked_mean(nll, weights)}

    @torch.no_grad()
    def run_teacher(self, crops: Tensor, heatmap_shape: torch.Size) -> TopDownOutputs:
        """Run the teacher at its own height, and return the student's keypoints in the student's pixels."""
        (height, width), teacher_height = crops.shape[1:3], self.teacher.config.size[1]
        teacher_width = SIDE_MULTIPLE * max(2, round(width * teacher_height / height / SIDE_MULTIPLE))
        if (teacher_height, teacher_width) != (height, width):
            crops = F.interpolate(
                crops.permute(0, 3, 1, 2).float(), (teacher_height, teacher_width), mode="bilinear"
            )
            crops = crops.permute(0, 2, 3, 1)
        with torch.autocast(crops.device.type, self.half_dtype, enabled=self.half_dtype is not None):
            out: TopDownOutputs = self.teacher(crops)
        heatmaps = F.interpolate(out.heatmaps[:, self.teacher_indices], heatmap_shape, mode="bilinear")
        x, y = out.keypoints[:, self.teacher_indices].unbind(-1)
        return out._replace(
            heatmaps=heatmaps / heatmaps.sum((2, 3), keepdim=True).clamp(min=1e-12),
            keypoints=torch.stack([x * (width / teacher_width), y * (height / teacher_height)], -1),
            presence=out.presence[:, self.teacher_indices],
            precision=out.precision[:, self.teacher_indices],
        )


def fill_unknown_keypoints(
    batch: dict[str, Tensor], targets: TopDownOutputs, is_shared: Tensor
) -> dict[str, Tensor]:
    """Return `batch` with the teacher's `targets` for the unknown keypoints among the (K,) `is_shared`.

    `labeled` becomes the probability that a keypoint is in view, and `confidence` its expected similarity.
    """
    filled = batch["unknown"] & batch["person"][:, None] & is_shared
    return batch | {
        "keypoints": torch.where(filled[..., None], targets.keypoints, batch["keypoints"]),
        "labeled": torch.where(filled, targets.presence.sigmoid(), batch["labeled"]),
        "confidence": torch.where(filled, targets.precision.sigmoid(), 1.0),
        "unknown": batch["unknown"] & ~filled,
    }
