"""Label assignment: choosing the cells of a one-stage model that predict each person."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from poise.core.geometry import compute_oks_exponents
from poise.models.layers.dense import DenseOutputs
from poise.models.layers.reduction import masked_mean

_CENTER_RADIUS = 2.5  # strides from a person's center within which SimOTA prefers cells
_MAX_DYNAMIC_K = 10
_INELIGIBLE_COST = 1e3
_EPSILON = 1e-7


class Matches(NamedTuple):
    """The P positive cells of a batch."""

    cells: tuple[Tensor, Tensor]  # (P,) image and cell, which index the predictions
    people: tuple[Tensor, Tensor]  # (P,) image and person, which index the ground truth
    quality: Tensor  # (P,) the target of the cell's score


# Takes, for each of a batch's M people, their image's scores and boxes and their ground truth, whose `image`
# is the index in the batch. Returns the positive cells, their ground-truth indices and their quality.
Assigner = Callable[[DenseOutputs, dict[str, Tensor]], tuple[Tensor, Tensor, Tensor]]


@torch.no_grad()
def match_cells(out: DenseOutputs, batch: dict[str, Tensor], assign: Assigner) -> Matches:
    """Apply `assign` to all people in the batch at once."""
    images, people = batch["person"].nonzero().unbind(1)
    targets = {name: batch[name][images, people] for name in ("boxes", "keypoints", "labeled", "areas")}
    predictions = out._replace(scores=out.scores[images], boxes=out.boxes[images])
    cells, gt_indices, quality = assign(predictions, targets | {"image": images})
    return Matches((images[gt_indices], cells), (images[gt_indices], people[gt_indices]), quality)


def is_inside_boxes(centers: Tensor, boxes: Tensor) -> Tensor:
    """Return (..., M, A) whether each of (A, 2) centers lies in each of (..., M, 4) boxes."""
    return ((centers > boxes[..., None, :2]) & (centers < boxes[..., None, 2:])).all(-1)


def find_cells_in_boxes(centers: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
    """Return (B, A) whether each center lies in any of the (B, M, 4) boxes that (B, M) `mask` selects."""
    return (is_inside_boxes(centers, boxes) & mask[..., None]).any(1)


def select_dynamic_k(costs: Tensor, qualities: Tensor) -> tuple[Tensor, Tensor]:
    """Give each of M people its k lowest-cost cells, where k is the sum of its 10 highest qualities.

    `costs` and `qualities` are (M, A). Returns the person and the cell of each claim.
    """
    max_k = min(_MAX_DYNAMIC_K, costs.shape[1])
    k = qualities.topk(max_k).values.sum(1, keepdim=True).floor().clamp(min=1)
    gt_indices, ranks = (torch.arange(max_k, device=costs.device) < k).nonzero().unbind(1)
    return gt_indices, costs.topk(max_k, largest=False).indices[gt_indices, ranks]


def resolve_conflicts(
    costs: Tensor, gt_indices: Tensor, cells: Tensor, images: Tensor
) -> tuple[Tensor, Tensor]:
    """Keep the lowest-cost claim on each cell of the (M,) `images`. Returns the cells and their people."""
    by_cost = costs[gt_indices, cells].argsort(stable=True)
    keys, by_key = (images[gt_indices] * costs.shape[1] + cells)[by_cost].sort(stable=True)
    kept = by_cost[by_key[keys.diff(prepend=keys[:1] - 1) > 0]]
    return cells[kept], gt_indices[kept]


def assign_sim_ota(
    out: DenseOutputs, targets: dict[str, Tensor], sigmas: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """SimOTA for a detector: centered on the box, with IoU as the quality and a bounded pose cost."""
    ious, eligible = _compute_eligible_ious(out, targets["boxes"], _CENTER_RADIUS)
    pose_costs = -torch.log(_compute_oks(out, targets, sigmas) + 0.1) * targets["labeled"].any(
        1, keepdim=True
    )
    costs = -F.logsigmoid(out.scores) - 3 * torch.log(ious + _EPSILON) + 3 * pose_costs
    costs = costs + _INELIGIBLE_COST * ~eligible
    cells, gt_indices = resolve_conflicts(costs, *select_dynamic_k(costs, ious), targets["image"])
    return cells, gt_indices, ious[gt_indices, cells]


def assign_rtmo(
    out: DenseOutputs, targets: dict[str, Tensor], sigmas: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """RTMO's SimOTA: centered on the labeled keypoints, with the proxy keypoints' OKS as the quality."""
    centers = masked_mean(targets["keypoints"], targets["labeled"][..., None], 1)
    is_near = (out.centers - centers[:, None]).abs().amax(-1) < _CENTER_RADIUS * out.strides
    is_inside = is_inside_boxes(out.centers, targets["boxes"])
    same_image = targets["image"][:, None] == targets["image"]
    is_candidate = same_image.float() @ (is_near | is_inside).float() > 0  # for any person in the image
    oks, ious = _compute_oks(out, targets, sigmas), box_iou(targets["boxes"][:, None], out.boxes)[:, 0]
    costs = -0.5 * F.logsigmoid(out.scores) - 3 * torch.log(ious + _EPSILON) - 3 * torch.log(oks + _EPSILON)
    costs = (costs + _INELIGIBLE_COST * ~(is_near & is_inside)).masked_fill(~is_candidate, torch.inf)
    gt_indices, cells = select_dynamic_k(costs, oks * is_candidate)
    # Every person in the image competes for a cell with several claims, even one who did not claim it.
    claims = torch.zeros_like(costs).index_put((gt_indices, cells), costs.new_ones(()))
    gt_indices, cells = ((claims > 0) | (same_image.float() @ claims > 1)).nonzero().unbind(1)
    cells, gt_indices = resolve_conflicts(costs, gt_indices, cells, targets["image"])
    return cells, gt_indices, oks[gt_indices, cells]


def assign_aligned(
    out: DenseOutputs, targets: dict[str, Tensor], top_k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """YOLOv10's task-aligned assignment: each person's `top_k` cells by score^0.5 x IoU^6.

    Both heads use this metric, so the one-to-one head's cell is the other head's best. That cell's quality is
    the person's best IoU, and the other cells' is lower in proportion to the metric.
    """
    ious, eligible = _compute_eligible_ious(out, targets["boxes"], torch.inf)
    costs = -0.5 * F.logsigmoid(out.scores) - 6 * torch.log(ious + _EPSILON) + _INELIGIBLE_COST * ~eligible
    top_costs, top_cells = costs.topk(top_k, largest=False)
    gt_indices, ranks = eligible.gather(1, top_cells).nonzero().unbind(1)
    cells, gt_indices = resolve_conflicts(costs, gt_indices, top_cells[gt_indices, ranks], targets["image"])
    best_ious = ious.gather(1, top_cells).amax(1)
    return (
        cells,
        gt_indices,
        best_ious[gt_indices] * torch.exp(top_costs[gt_indices, 0] - costs[gt_indices, cells]),
    )


def _compute_oks(out: DenseOutputs, targets: dict[str, Tensor], sigmas: Tensor) -> Tensor:
    """Return the (M, A) OKS of each cell's keypoints with each person of its image."""
    predictions, keypoints = out.keypoints[targets["image"]], targets["keypoints"][:, None]
    exponents = compute_oks_exponents(predictions, keypoints, targets["areas"][:, None], sigmas)
    return masked_mean(torch.exp(-exponents), targets["labeled"][:, None], -1)


def _compute_eligible_ious(out: DenseOutputs, boxes: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Return (M, A) IoUs and the mask of cells in each box within `radius` strides of its center."""
    distances = (out.centers - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2).abs().amax(-1) / out.strides
    # The nearest cells are always eligible, so that a person narrower than a cell is still learned.
    eligible = (is_inside_boxes(out.centers, boxes) & (distances < radius)) | (distances <= 0.5)
    return box_iou(boxes[:, None], out.boxes)[:, 0] * eligible, eligible
