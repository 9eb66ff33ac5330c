"""TPR's last step, Eq. 3 to 5: bipartite matching joins extremity candidates to the torso."""

from itertools import permutations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.skeleton import Skeleton
from poise.models.layers.blocks import compute_cell_centers
from poise.models.layers.peaks import locate_candidates

NECK_NAME = "mid-shoulders"
_CANDIDATE_COUNT = 3
_LINE_SAMPLE_COUNT = 8  # along a limb
_FIELD_WEIGHT = 2.0  # an affinity of 1 multiplies a pair's score by e^2


def add_neck(skeleton: Skeleton) -> Skeleton:
    """Return `skeleton` with TPR's neck as its last keypoint, and a limb from there to the nose."""
    limbs = ((len(skeleton), skeleton.names.index("nose")),) if "nose" in skeleton.names else ()
    return Skeleton((*skeleton.names, NECK_NAME), skeleton.limbs + limbs, (*skeleton.sigmas, 0.079))


def compute_line_affinities(fields: Tensor, starts: Tensor, ends: Tensor, extent: Tensor) -> Tensor:
    """Eq. 5: return the (N, C, C) mean field component along the line from each start to each end.

    Args:
        fields: (N, 2, h, w) part affinity fields.
        starts: (N, C, 2) positions.
        ends: (N, C, 2) positions.
        extent: (2,) width and height that the fields cover, in the units of the positions.
    """
    lines = (ends[:, None] - starts[:, :, None]).flatten(1, 2)
    origins = starts.repeat_interleave(ends.shape[1], 1)
    positions = (
        origins[:, :, None]
        + compute_cell_centers(_LINE_SAMPLE_COUNT, 1 / _LINE_SAMPLE_COUNT, fields)[:, None]
        * lines[:, :, None]
    )
    means = F.grid_sample(fields, 2 * positions / extent - 1, align_corners=False).mean(-1).transpose(1, 2)
    affinities_along = (means * lines).sum(-1) / (lines.square().sum(-1) + 1e-6).sqrt()
    return affinities_along.unflatten(1, (starts.shape[1], -1))


def solve_matching(pair_scores: Tensor) -> Tensor:
    """Return the (..., C) column of each row in the maximum-sum assignment of (..., C, C) `pair_scores`.

    Enumerating the permutations is exact, and cheap enough for a few candidates to run in the ONNX graph.
    """
    permutation_list = list(permutations(range(pair_scores.shape[-1])))
    masks = pair_scores.new_tensor(
        [[column == c for column in order for c in permutation_list[0]] for order in permutation_list]
    )
    return torch.tensor(permutation_list, device=pair_scores.device)[
        (pair_scores.flatten(-2) @ masks.T).argmax(-1)
    ]


class LimbMatching(nn.Module):
    """From the torso outward, selects for each keypoint the candidate that is matched to its parent's."""

    def __init__(self, skeleton: Skeleton, torso: list[int]) -> None:
        super().__init__()
        self.inner_indices, self.outer_indices = ([limb[end] for limb in skeleton.limbs] for end in (0, 1))
        self.steps: list[tuple[int, int, int]] = []  # limb, parent, child
        visited = list(torso)
        for parent in visited:
            for limb_index, limb in enumerate(skeleton.limbs):
                if parent in limb and (child := sum(limb) - parent) not in visited:
                    visited.append(child)
                    self.steps.append((limb_index, parent, child))

    def forward(self, heatmaps: Tensor, affinities: Tensor) -> Tensor:
        """Return (B, K, 2) keypoints in cells, from (B, K, H, W) heatmaps and (B, 2 * limbs, h, w) fields."""
        positions, masses = locate_candidates(heatmaps, _CANDIDATE_COUNT)
        extent = torch.stack(
            [compute_cell_centers(heatmaps.shape[axis], 1, heatmaps)[-1] + 0.5 for axis in (3, 2)]
        )
        starts, ends = (
            positions[:, indices].flatten(0, 1) for indices in (self.inner_indices, self.outer_indices)
        )
        fields = affinities.unflatten(1, (-1, 2)).flatten(0, 1)
        affinities_along = compute_line_affinities(fields, starts, ends, extent).unflatten(
            0, (-1, len(self.inner_indices))
        )
        pair_scores = (
            masses[:, self.inner_indices, :, None]
            * masses[:, self.outer_indices, None]
            * (_FIELD_WEIGHT * affinities_along).exp()
        )
        outward_matches, inward_matches = (
            solve_matching(pair_scores),
            solve_matching(pair_scores.transpose(2, 3)),
        )
        selected = [torch.zeros_like(outward_matches[:, 0, :1])] * heatmaps.shape[1]
        for limb, parent, child in self.steps:
            matches = outward_matches if parent == self.inner_indices[limb] else inward_matches
            selected[child] = matches[:, limb].gather(1, selected[parent])
        return positions.gather(2, torch.stack(selected, 1)[..., None].expand(-1, -1, 1, 2))[:, :, 0]
