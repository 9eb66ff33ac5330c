"""Efficient-RTMO's losses: five terms with the coordinate classifier, and a detector's four without it."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou_loss

from poise.core.geometry import compute_oks_exponents
from poise.core.skeleton import Skeleton
from poise.models.efficient_rtmo.coordinate_classifier import ClassifierOutputs
from poise.models.efficient_rtmo.network import EfficientRtmo
from poise.models.layers.dense import DenseOutputs
from poise.models.layers.dense_loss import DenseLoss
from poise.models.layers.label_assignment import Matches, assign_rtmo, assign_sim_ota, match_cells
from poise.models.layers.reduction import masked_mean

_MIN_SIGMA = 1e-3
_LIKELIHOOD_FLOOR = 1e-4  # RTMO adds it before the logarithm
_PHASE_WEIGHTS = ({"proxy": 30, "bins": 1}, {"proxy": 10, "bins": 5})


def compute_varifocal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Return cross-entropy weighted toward good positives and confident negatives, whose `quality` is 0."""
    weights = torch.where(quality > 0, quality, 0.75 * logits.detach().sigmoid() ** 2)
    return weights * F.binary_cross_entropy_with_logits(logits, quality, reduction="none")


def compute_rtmo_varifocal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Return RTMO's variant, in which the negatives' weight has a gradient and logits are clamped."""
    weights = quality + 0.75 * logits.sigmoid() ** 2 * (quality <= 1e-4)
    return weights * F.binary_cross_entropy_with_logits(logits.clamp(-10, 10), quality, reduction="none")


def compute_bin_nll(classified: ClassifierOutputs, keypoints: Tensor, areas: Tensor) -> Tensor:
    """Return the (N, K) negative log-likelihood of (N, K, 2) keypoints under a Laplace kernel at each bin."""
    sigmas = classified.sigmas.clamp(min=_MIN_SIGMA)
    scales = 2 * sigmas * areas.sqrt().clamp(min=1)[:, None]
    nll = 2 * sigmas.log()
    for logits, bins, targets in zip(classified.logits, classified.bins, keypoints.unbind(-1), strict=True):
        distances = (bins[:, None] - targets[..., None]).abs() / scales[..., None]
        nll = nll - (logits.log_softmax(-1) - distances).logsumexp(-1)
    return nll


class RtmoLoss(DenseLoss):
    """A detector's score learns its box's IoU. With the classifier, the score learns the pose's OKS."""

    def __init__(self, model: EfficientRtmo, skeleton: Skeleton) -> None:
        super().__init__(skeleton)
        self.classifier, self.is_exact = model.classifier, model.config.rtmo_exact

    def forward(self, out: DenseOutputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.is_exact:  # RTMO assigns no cell to a person without keypoints
            box_only = batch["person"] & ~batch["labeled"].any(2)
            batch = batch | {"person": batch["person"] & ~box_only, "ignored": batch["ignored"] | box_only}
        matches = match_cells(
            out, batch, partial(assign_rtmo if self.is_exact else assign_sim_ota, sigmas=self.sigmas)
        )
        if self.classifier is not None:
            return self._compute_pose_losses(out, batch, matches)
        boxes, targets = out.boxes[matches.cells], batch["boxes"][matches.people]
        count = max(len(boxes), 1)
        return {
            "score": 2 * self.compute_score_loss(out, batch, matches, compute_varifocal_loss) / count,
            "box": 5 * generalized_box_iou_loss(boxes, targets, "sum") / count,
            "joints": self.compute_keypoint_loss(out, batch, matches),
            "visibility": self.compute_visibility_loss(out, batch, matches),
        }

    def _compute_pose_losses(
        self, out: DenseOutputs, batch: dict[str, Tensor], matches: Matches
    ) -> dict[str, Tensor]:
        """In the second phase, the proxy keypoints learn from the classifier's."""
        assert self.classifier is not None and out.vectors is not None
        boxes, proxies, count = (
            out.boxes[matches.cells],
            out.keypoints[matches.cells],
            max(len(matches.quality), 1),
        )
        targets, labeled, areas = (batch[name][matches.people] for name in ("keypoints", "labeled", "areas"))
        bin_boxes = boxes if self.is_exact else boxes.detach()
        classified = self.classifier(out.vectors[matches.cells], bin_boxes, out.centers[matches.cells[1]])
        refined, is_second_phase = classified.keypoints.detach(), bool(batch["second_phase"])
        refined_exponents = self.compute_exponents(refined, batch, matches)
        refined_oks = masked_mean(torch.exp(-refined_exponents), labeled, 1)
        similarity = torch.exp(
            -compute_oks_exponents(proxies, refined if is_second_phase else targets, areas, self.sigmas)
        )
        nll = compute_bin_nll(classified, targets, areas)

        if self.is_exact:  # means are over all K keypoints, labeled or not
            mask = labeled
            if is_second_phase:
                mask = labeled & (refined_exponents < self.compute_exponents(proxies, batch, matches))
            quality = (refined_oks if is_second_phase else matches.quality).sqrt()
            proxy_loss = (1 - (similarity * mask).mean(1)).sum() / count
            floored_nll = -torch.logaddexp(-nll, nll.new_tensor(math.log(_LIKELIHOOD_FLOOR)))
            bin_loss, score_loss = (floored_nll * labeled).mean(1).sum() / count, compute_rtmo_varifocal_loss
        else:
            quality = torch.where(labeled.any(1), refined_oks.sqrt(), matches.quality / 2)
            proxy_loss = masked_mean(1 - similarity, labeled)
            bin_loss, score_loss = masked_mean(nll, labeled), compute_varifocal_loss
        ious, weights = (
            box_iou(boxes, batch["boxes"][matches.people]).diagonal(),
            _PHASE_WEIGHTS[is_second_phase],
        )
        return {
            "score": self.compute_score_loss(out, batch, matches._replace(quality=quality), score_loss)
            / count,
            "box": 5 * (1 - ious.square()).sum() / count,
            "proxy": weights["proxy"] * proxy_loss,
            "visibility": self.compute_visibility_loss(out, batch, matches),
            "bins": weights["bins"] * bin_loss,
        }
