"""A run's `log.jsonl`, and the curves plotted from it."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from poise.media.files import atomic_write

LOG_FILE = "log.jsonl"
CURVES_FILE = "curves.png"
_NON_LOSS_FIELDS = ("seconds", "samples", "rate", "waiting", "validation")
_COLUMN_COUNT = 3


class MetricsLogger:
    """Averages steps into log rows. On resuming, it drops the rows after `samples`."""

    def __init__(self, directory: Path, samples: int) -> None:
        self._directory, self._steps = directory, defaultdict[str, list[float]](list)
        self._rows: list[dict[str, float]] = []
        with suppress(FileNotFoundError, ValueError):  # a new run, or a truncated line
            for line in (directory / LOG_FILE).read_bytes().splitlines():
                if (row := json.loads(line))["samples"] <= samples:
                    self._rows.append(row)

    def record(self, values: dict[str, float]) -> None:
        """Add one step's metrics to the current row."""
        for name, value in values.items():
            self._steps[name].append(value)

    def end_row(self, seconds: float, samples: int) -> None:
        """Average the steps since the last row."""
        means = {name: float(f"{fmean(values):.5g}") for name, values in self._steps.items()}
        self._rows.append({"seconds": round(seconds), "samples": samples} | means)
        self._steps.clear()

    def write(self) -> None:
        """Write all rows to the log file."""
        with atomic_write(self._directory / LOG_FILE) as temporary_path:
            temporary_path.write_text("".join(json.dumps(row) + "\n" for row in self._rows), encoding="utf-8")

    def plot_curves(self) -> None:
        """Plot the total training and validation loss, each loss term and the learning rate."""
        from matplotlib.figure import Figure

        terms = [name for name in self._rows[-1] if name not in _NON_LOSS_FIELDS]
        rows = [row | {"loss": sum(row.get(name, 0) for name in terms)} for row in self._rows]
        panels = [["loss", "validation"], *([name] for name in terms), ["rate"]]
        row_count = math.ceil(len(panels) / _COLUMN_COUNT)
        figure = Figure(figsize=(4 * _COLUMN_COUNT, 2.8 * row_count))
        figure.subplots_adjust(0.07, 0.09, 0.98, 0.94, 0.28, 0.45)
        for index, names in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, _COLUMN_COUNT, index, title=names[0], xlabel="samples")
            axes.grid(alpha=0.3)
            for name in names:
                if points := [(row["samples"], row[name]) for row in rows if name in row]:
                    axes.plot(*zip(*points, strict=True), ".-", label=name.replace("loss", "training"))
            if len(axes.lines) > 1:
                axes.legend()
        with atomic_write(self._directory / CURVES_FILE) as temporary_path:
            figure.savefig(temporary_path, dpi=80)
