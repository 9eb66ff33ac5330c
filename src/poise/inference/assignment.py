"""One-to-one matching at the minimum total cost."""

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import Floats


def solve_assignment(costs: Floats, max_cost: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and columns of the best pairs in (M, N) `costs`; no match costs `max_cost`."""
    columns = np.flatnonzero((costs < max_cost).any(0))
    rows = costs[:, columns].argmin(0) if len(columns) else columns
    if len(set(rows.tolist())) == len(rows):  # no row is chosen twice, so this is already the optimum
        return rows, columns
    from scipy.optimize import linear_sum_assignment  # a third of a second to import, and often not needed

    rows, columns = linear_sum_assignment(np.minimum(costs, max_cost))
    matched = costs[rows, columns] < max_cost
    return rows[matched], columns[matched]
