"""CSV that a spreadsheet opens safely: text stays text, and an unknown number is an empty cell."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from poise.core.geometry import Floats
from poise.formats.rounding import round_values
from poise.media.files import atomic_write

Cell = str | float | None
_ROWS_PER_BLOCK = 4096
_FORMULA_STARTS = ("=", "+", "-", "@")


def format_csv_rows(rows: Iterable[Sequence[Cell]], text_prefix: str = "'", newline: str = "\n") -> str:
    """Return `rows` as CSV.

    Args:
        rows: Cells; None is written as an empty one.
        text_prefix: Goes before any text that a spreadsheet would evaluate as a formula.
        newline: The row terminator.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows(
        [_escape_formula(cell, text_prefix) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def round_or_none(value: float | None, decimals: int) -> float | None:
    """Return `value` rounded, or None for None and NaN."""
    return None if value is None or math.isnan(value) else round(value, decimals) + 0.0


def write_columns(path: Path, columns: Mapping[str, tuple[Floats, int]]) -> None:
    """Write a CSV table from a mapping of column names to ((T,) values, decimal count)."""
    row_format = ",".join(f"%.{decimals}f" for _, decimals in columns.values()) + "\n"
    table = np.column_stack([round_values(values, decimals) + 0.0 for values, decimals in columns.values()])
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        file.write(format_csv_rows([list(columns)]))
        for block in np.split(table, range(_ROWS_PER_BLOCK, len(table), _ROWS_PER_BLOCK)):
            file.write((row_format * len(block) % tuple(block.ravel().tolist())).replace("nan", ""))


def _escape_formula(text: str, prefix: str) -> str:
    return prefix + text if text.lstrip().startswith(_FORMULA_STARTS) else text
