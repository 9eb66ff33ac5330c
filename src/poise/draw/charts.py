"""Time-series charts as inline SVG and HTML, with tooltips that need no script."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from poise.core.geometry import Floats
from poise.core.run_length import find_runs
from poise.draw.html import format_number, format_timestamp, render_template

# A palette that is safe for color-blind readers. Left is orange and right is blue, as in annotated video.
ORANGE, BLUE, GREEN, PINK, RED, GRAY = "#e69f00", "#3d9bd9", "#009e73", "#cc79a7", "#d55e00", "#9099a3"
_VIEWBOX_EXTENT = 1000
_PATH_COLUMN_COUNT, _TOOLTIP_COLUMN_COUNT = 900, 120
_MAX_TIME_TICKS = 5  # the labels that fit on a phone
_TIME_STEPS_S = (0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400)


def render_time_chart(
    title: str,
    times: Floats,
    series: Mapping[str, Floats],
    *,
    colors: Sequence[str] = (ORANGE, BLUE, GREEN, PINK, RED, GRAY),
    stacked: bool = False,
    min_y_range: tuple[float, float] = (0, 0),
    highlights: Sequence[tuple[float, float]] = (),
    decimals: int = 0,
    origin: datetime | None = None,
) -> Markup:
    """Render a line or stacked-area chart. Long series are decimated to minima and maxima, so peaks remain.

    Args:
        title: The caption.
        times: (T,) ascending seconds, T >= 1. Repeat a time to draw a step.
        series: Named (T,) values. NaN leaves a gap.
        colors: One CSS color for each series, repeated if there are too few.
        stacked: Fill the series, each on top of the previous one.
        min_y_range: The y axis covers at least this range.
        highlights: (start, end) seconds of intervals to shade.
        decimals: The precision of the values in tooltips.
        origin: The time zone-aware moment of `times == 0`. If given, labels show the local time of day.

    Returns:
        A `<figure>` element, for a page that extends `base.html`.
    """
    values = np.array(list(series.values()), np.float64).reshape(len(series), len(times))
    heights = values.cumsum(0) if stacked else values
    finite = heights[np.isfinite(heights)]
    y_ticks = _choose_y_ticks(finite.min(initial=min_y_range[0]), finite.max(initial=min_y_range[1]))
    start, end = float(times[0]), max(float(times[-1]), float(times[0]) + 1e-3)

    def to_x_percent(time: float) -> float:
        return round(float(np.interp(time, (start, end), (0, 100))), 2)

    xs = (times - start) * (_VIEWBOX_EXTENT / (end - start))
    ys = (y_ticks[-1] - heights) * (_VIEWBOX_EXTENT / np.ptp(y_ticks))
    baseline = float(np.interp(0, y_ticks[[0, -1]], (_VIEWBOX_EXTENT, 0))) if stacked else None
    outlines = ["".join(_format_subpaths(*_decimate(xs, row), baseline)) for row in ys]
    tick_percents = np.linspace(100, 0, len(y_ticks)).round(2)
    markup = render_template(
        "chart.html",
        title=title,
        stacked=stacked,
        extent=_VIEWBOX_EXTENT,
        legend=list(zip(series, cycle(colors))) if len(series) > 1 or stacked else [],
        y_ticks=[(percent, f"{tick + 0:,g}") for percent, tick in zip(tick_percents, y_ticks, strict=True)],
        x_ticks=[(to_x_percent(time), label) for time, label in _choose_time_ticks(start, end, origin)],
        highlights=[(to_x_percent(a), round(to_x_percent(b) - to_x_percent(a), 2)) for a, b in highlights],
        paths=list(zip(outlines, cycle(colors)))[:: -1 if stacked else 1],
        tooltips=_build_tooltips(times, xs, list(series), values, decimals, origin),
    )
    return Markup(markup)


def _choose_y_ticks(low: float, high: float) -> Floats:
    """Return up to seven round values that enclose `low` and `high`."""
    high = high if high > low else low + 1
    min_step = (high - low) / 5
    power = 10 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step * 0.999)
    return step * np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1.0)


def _choose_time_ticks(start: float, end: float, origin: datetime | None) -> list[tuple[float, str]]:
    min_step = (end - start) / _MAX_TIME_TICKS
    step = next((step for step in _TIME_STEPS_S if step >= min_step), 86_400 * math.ceil(min_step / 86_400))
    phase = 0.0  # seconds from local midnight to `origin`
    if origin:
        local = origin.astimezone()
        step = max(step, 1)
        phase = (local - local.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()
    indices = range(math.ceil((start + phase) / step), math.floor((end + phase) / step) + 1)
    ticks = [index * step - phase for index in indices]
    if not origin:
        return [(tick, format_timestamp(tick, int(step < 1))) for tick in ticks]
    pattern = "%H:%M:%S" if step < 60 else "%H:%M"
    return [
        (tick, _format_local_time(origin, tick + 1e-3, pattern if index * step % 86_400 else "%b %d"))
        for index, tick in zip(indices, ticks, strict=True)
    ]


def _format_local_time(origin: datetime, seconds: float, pattern: str) -> str:
    return (origin + timedelta(seconds=seconds)).astimezone().strftime(pattern)


def _find_column_starts(xs: Floats, column_count: int) -> NDArray[np.intp]:
    """Return the index of the first sample in each non-empty column of the plot."""
    columns = np.minimum(xs * (column_count / _VIEWBOX_EXTENT), column_count - 1).astype(int)
    return np.flatnonzero(np.diff(columns, prepend=-1))


def _decimate(xs: Floats, ys: Floats) -> tuple[Floats, Floats]:
    """Reduce a long series to each column's minimum and maximum."""
    if len(xs) <= 2 * _PATH_COLUMN_COUNT:
        return xs, ys
    starts = _find_column_starts(xs, _PATH_COLUMN_COUNT)
    extremes = np.column_stack([np.fmin.reduceat(ys, starts), np.fmax.reduceat(ys, starts)])
    return xs[starts].repeat(2), extremes.ravel()


def _format_subpaths(xs: Floats, ys: Floats, baseline: float | None) -> Iterator[str]:
    """Yield SVG path data for each run of finite points, closed down to `baseline` if it is given."""
    coordinates = np.column_stack([xs, ys]).ravel().tolist()
    for start, end in find_runs(np.isfinite(ys)):
        points = ("%.1f,%.0f " * (end - start)) % tuple(coordinates[2 * start : 2 * end])
        yield f"M{points}h0" if baseline is None else f"M{points}V{baseline:.0f}H{xs[start]:.1f}Z"


def _build_tooltips(
    times: Floats, xs: Floats, names: list[str], values: Floats, decimals: int, origin: datetime | None
) -> list[tuple[float, str, bool]]:
    """Return each hover column's width, its text, and whether it is in the right half of the plot."""
    starts = _find_column_starts(xs, _TOOLTIP_COLUMN_COUNT)
    edges = np.concatenate([[0], (xs[starts[1:] - 1] + xs[starts[1:]]) / 2, [_VIEWBOX_EXTENT]]).tolist()
    minima, maxima = (function.reduceat(values, starts, axis=1).T.tolist() for function in (np.fmin, np.fmax))
    time_decimals = int(times[-1] - times[0] < 2 * _TOOLTIP_COLUMN_COUNT)
    tooltips = []
    for index, time in enumerate(times[starts].tolist()):
        lines = [
            _format_local_time(origin, time, "%b %d %H:%M:%S")
            if origin
            else format_timestamp(time, time_decimals)
        ]
        for name, *extremes in zip(names, minima[index], maxima[index], strict=True):
            labels = dict.fromkeys(format_number(value, decimals) for value in extremes)
            lines.append(f"{name}: {' to '.join(labels)}")
        left, right = edges[index : index + 2]
        tooltips.append((round(right - left, 1), "\n".join(lines), left + right > _VIEWBOX_EXTENT))
    return tooltips
