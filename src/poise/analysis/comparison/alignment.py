"""Dynamic time warping, coarse to fine, so that time and memory are linear in the clips' length."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import Floats

WarpPath = NDArray[np.intp]  # (L, 2) pairs of sample indices, ascending in both columns

# A pair costs 1 minus the inner product of its descriptors, so unrelated or motionless samples cost 1.
# Only a diagonal move earns that reward: a clip's last sample gains nothing by lingering on similar poses.
STRETCH_COST = 1.2  # for each sample that advances in one clip only
_SKIP_COST = 1.02  # for each sample before the match starts or after it ends
_COARSE_LENGTH, _MAX_COARSE_LENGTH = 1500, 5000
_MAX_PRECISE_STEP = 4  # in samples; a larger step is used only to stay within the maximum length
_BAND_RADIUS = 8  # in coarse samples, around the coarse path
_MAX_END_STRETCH, _MAX_TRIMMED_COUNT = 2.5, 15
_BLOCK_ROW_COUNT = 64
_DIAGONAL, _VERTICAL, _HORIZONTAL, _START = range(4)


@dataclass(frozen=True, eq=False)
class CoarseAlignment:
    """The cheapest path through every `step`-th of two clips' descriptors."""

    a: Floats  # (N, D)
    b: Floats  # (M, D)
    step: int
    path: WarpPath

    @property
    def similarity(self) -> float:
        """The sum of the matched descriptors' inner products, per sample of the shorter clip."""
        i, j = self.path[np.diff(self.path, axis=0, prepend=-1).all(1)].T * self.step
        return float(np.vdot(self.a[i], self.b[j])) * self.step / min(len(self.a), len(self.b))


def align_coarsely(a: Floats, b: Floats) -> CoarseAlignment:
    """Align (N, D) and (M, D) descriptors of norm at most 1.

    Either clip may start earlier and either may end later, so an excerpt is matched to its own passage.
    """
    length = math.sqrt(len(a) * len(b))
    step = math.ceil(max(min(length / _COARSE_LENGTH, _MAX_PRECISE_STEP), length / _MAX_COARSE_LENGTH))
    coarse_a, coarse_b = a[::step], b[::step]
    lows, highs = np.zeros(len(coarse_a), np.intp), np.full(len(coarse_a), len(coarse_b))
    return CoarseAlignment(a, b, step, _find_path(coarse_a, coarse_b, lows, highs, _SKIP_COST))


def refine_alignment(coarse: CoarseAlignment) -> WarpPath:
    """Return the cheapest path through all samples, within a band around the coarse path."""
    a, b, step, path = coarse.a, coarse.b, coarse.step, coarse.path
    rows = np.arange(len(a)) // step
    first = path[np.searchsorted(path[:, 0], rows - _BAND_RADIUS).clip(max=len(path) - 1), 1]
    last = path[(np.searchsorted(path[:, 0], rows + _BAND_RADIUS, "right") - 1).clip(0), 1]
    lows, highs = ((first - _BAND_RADIUS) * step).clip(0), ((last + _BAND_RADIUS + 1) * step).clip(max=len(b))
    # With the overlap settled, skipping costs as much as stretching, so the ends keep the true tempo.
    return _trim_ends(_find_path(a, b, lows, highs, STRETCH_COST - 0.01))


def _trim_ends(path: WarpPath) -> WarpPath:
    """Drop the chance matches at either end that the path reaches only by holding one clip."""
    for _ in range(2):
        progress = np.abs(path - path[0])
        excess = (progress - _MAX_END_STRETCH * progress[:, ::-1]).max(1)
        path = path[excess[progress.min(1) <= _MAX_TRIMMED_COUNT].argmax() :][::-1]
    return path


def _find_path(
    a: Floats, b: Floats, lows: NDArray[np.intp], highs: NDArray[np.intp], skip_cost: float
) -> WarpPath:
    """Row i may use the columns in `range(lows[i], highs[i])`. Each sample's cost is counted once."""
    skip_totals = np.append(0, np.arange(1, max(len(a), len(b))) * skip_cost)
    stretch_totals = STRETCH_COST * np.arange(len(b))
    totals = np.full(len(b) + 1, np.inf)  # of the previous row, shifted right by one
    moves: list[NDArray[np.uint8]] = []
    best_total, end = math.inf, (0, 0)
    for row, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
        if not row % _BLOCK_ROW_COUNT:
            block, block_low = slice(row, row + _BLOCK_ROW_COUNT), low
            block_costs = 1 - (a[block] @ b[low : highs[block][-1]].T).astype(np.float64)
        costs = block_costs[row % _BLOCK_ROW_COUNT, low - block_low : high - block_low]
        diagonal, vertical = totals[low:high] + 2 * costs, totals[low + 1 : high + 1] + STRETCH_COST
        entries, move = np.minimum(diagonal, vertical), (vertical < diagonal).view(np.uint8)
        if not row:
            entries, move[:] = skip_totals[low:high] + 2 * costs, _START
        elif not low and skip_totals[row] + 2 * costs[0] < entries[0]:
            entries[0], move[0] = skip_totals[row] + 2 * costs[0], _START
        # Horizontal moves depend on each other, but reduce to a running minimum.
        cumulative = stretch_totals[: high - low]
        entries -= cumulative
        minima = np.minimum.accumulate(entries)
        move[minima < entries] = _HORIZONTAL
        totals[low], totals[low + 1 : high + 1] = np.inf, minima + cumulative
        moves.append(move)
        if high == len(b) and (total := totals[-1] + skip_totals[len(a) - 1 - row]) < best_total:
            best_total, end = total, (row, high - 1)
    last_row = totals[low + 1 : high + 1] + skip_totals[len(b) - 1 - np.arange(low, high)]
    if last_row.min() < best_total:
        end = len(a) - 1, low + int(last_row.argmin())
    return _backtrack(moves, lows.tolist(), *end)


def _backtrack(moves: list[NDArray[np.uint8]], lows: list[int], row: int, column: int) -> WarpPath:
    path = [(row, column)]
    while (move := int(moves[row][column - lows[row]])) != _START:
        row, column = row - (move != _HORIZONTAL), column - (move != _VERTICAL)
        path.append((row, column))
    return np.array(path[::-1])
