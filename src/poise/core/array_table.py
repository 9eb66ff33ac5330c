"""Parallel arrays that belong together."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poise.core.poses import Poses


@dataclass
class ArrayTable:
    """A dataclass whose fields, arrays, tables or `Poses`, share their rows. It slices and joins as one."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(_concatenate(*pair) for pair in pairs))


def _concatenate(first: Any, second: Any) -> Any:
    if isinstance(first, ArrayTable):
        return first + second
    return Poses.join([first, second]) if isinstance(first, Poses) else np.concatenate([first, second])
