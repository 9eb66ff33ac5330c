"""Runs of true values in a series."""

import numpy as np
from numpy.typing import NDArray


def find_runs(mask: NDArray[np.bool_]) -> list[list[int]]:
    """Return the start and the exclusive end of each run of true values in (T,) `mask`."""
    edges: list[list[int]] = (
        np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return edges
