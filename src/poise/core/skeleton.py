"""Named keypoints and the limbs between them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poise.core.errors import PoiseError

_DEFAULT_SIGMA = 0.07
_SIDES = (("left", "right"), ("Left", "Right"), ("LEFT", "RIGHT"), ("l", "r"), ("L", "R"))
_OPPOSITE_SIDE = {one: other for pair in _SIDES for one, other in (pair, pair[::-1])}
# A whole word, or a letter as in l_wrist, wrist.L and LWrist
_SIDE = re.compile(
    r"left|right|Left|Right|LEFT|RIGHT|(?<![A-Za-z])[lrLR](?![A-Za-z])|(?<![A-Z])[LR](?=[A-Z][a-z]|$)"
)


@dataclass(frozen=True)
class Skeleton:
    """Keypoint names, limbs as (inner, outer) keypoint indices, and each keypoint's OKS sigma."""

    names: tuple[str, ...]
    limbs: tuple[tuple[int, int], ...]
    sigmas: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(set(self.names)) != len(self.names) or len(self.sigmas) != len(self.names):
            raise PoiseError(f"a skeleton needs distinct keypoint names and one sigma each, got {self.names}")
        if any(not 0 <= keypoint < len(self) for limb in self.limbs for keypoint in limb):
            raise PoiseError(f"limbs must hold keypoint indices below {len(self)}, got {self.limbs}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Skeleton:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        limbs = tuple((inner, outer) for inner, outer in fields["limbs"])
        return cls(tuple(fields["names"]), limbs, tuple(fields["sigmas"]))

    @classmethod
    def named(cls, names: Sequence[str], limbs: Sequence[tuple[int, int]] = ()) -> Skeleton:
        """Return a skeleton in which standard names get their sigmas and, without `limbs`, their limbs."""
        if tuple(names) == COCO.names:
            return COCO
        standard = COCO_WITH_FEET
        sigmas = dict(zip(standard.names, standard.sigmas, strict=True))
        index = {name: i for i, name in enumerate(names)}
        standard_limbs = [(standard.names[a], standard.names[b]) for a, b in standard.limbs]
        limbs = limbs or [(index[a], index[b]) for a, b in standard_limbs if a in index and b in index]
        return cls(tuple(names), tuple(limbs), tuple(sigmas.get(name, _DEFAULT_SIGMA) for name in names))

    def __len__(self) -> int:
        return len(self.names)

    def find(self, *parts: str) -> list[int]:
        """Return the indices of the keypoints whose name contains any of `parts`."""
        return list(_find_names(self.names, parts))

    def match(self, other: Skeleton) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the indices here and in `other` of the keypoints that have the same name in both."""
        common_names = [name for name in self.names if name in other.names]
        own_indices, other_indices = (
            np.array([*map(side.names.index, common_names)], np.intp) for side in (self, other)
        )
        return own_indices, other_indices

    @cached_property
    def has_feet(self) -> bool:
        """Whether it has all six foot keypoints."""
        return set(FOOT_NAMES) <= set(self.names)

    @cached_property
    def sigma_array(self) -> NDArray[np.float32]:
        """(K,) `sigmas`."""
        return np.array(self.sigmas, np.float32)

    @cached_property
    def flip_pairs(self) -> NDArray[np.intp]:
        """(K,) each keypoint's counterpart on the other side, or itself if it has none."""
        index = {name: i for i, name in enumerate(self.names)}
        return np.array([index.get(_flip_name(name), i) for name, i in index.items()], np.intp)

    @cached_property
    def flip(self) -> NDArray[np.intp]:
        """(K,) the keypoint that each one becomes in a horizontal flip. Every side must have its pair."""
        if unpaired := [name for name in self.names if _flip_name(name) not in self.names]:
            raise PoiseError(f"the keypoint {unpaired[0]!r} has no flip pair in the skeleton")
        return self.flip_pairs


@lru_cache(256)
def _find_names(names: tuple[str, ...], parts: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(index for index, name in enumerate(names) if any(part in name for part in parts))


def _flip_name(name: str) -> str:
    return _SIDE.sub(lambda side: _OPPOSITE_SIDE[side[0]], name)


COCO = Skeleton(
    names=(
        "nose",
        *(
            f"{side}_{keypoint}"
            for keypoint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
            for side in ("left", "right")
        ),
    ),
    limbs=(
        *((5, 7), (7, 9), (6, 8), (8, 10)),  # arms
        *((11, 13), (13, 15), (12, 14), (14, 16)),  # legs
        *((5, 6), (5, 11), (6, 12), (11, 12)),  # torso
        *((0, 1), (0, 2), (1, 3), (2, 4)),  # face
    ),
    sigmas=(0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2).tolist()),
)

FOOT_NAMES = tuple(
    f"{side}_{part}" for side in ("left", "right") for part in ("big_toe", "small_toe", "heel")
)
COCO_WITH_FEET = Skeleton(
    names=COCO.names + FOOT_NAMES,
    limbs=COCO.limbs + tuple((15 + index // 3, 17 + index) for index in range(6)),  # from each ankle
    sigmas=COCO.sigmas + (0.068, 0.066, 0.066) * 2,  # COCO-WholeBody's
)
