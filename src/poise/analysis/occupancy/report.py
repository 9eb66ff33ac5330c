"""The HTML report and the summary line of `poise occupancy`."""

import math
from datetime import datetime
from pathlib import Path

from markupsafe import Markup

from poise.analysis.occupancy.activity import ACTIVITIES, Activity
from poise.analysis.occupancy.heat import WATTS_PER_MET
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.table import to_local_time
from poise.draw.charts import BLUE, GRAY, GREEN, ORANGE, PINK, RED, render_time_chart
from poise.draw.html import format_number, format_timestamp, write_html

_ACTIVITY_COLORS = dict(zip(ACTIVITIES, (PINK, BLUE, GREEN, ORANGE, RED, GRAY), strict=True))
_MEAN_COLUMNS = {  # heading and decimals
    "people": ("people", 2),
    "met": ("met", 2),
    "sensible_w": ("sensible W", 0),
    "latent_w": ("latent W", 0),
    "co2_l_s": ("CO2 L/s", 4),
    "outdoor_air_l_s": ("outdoor air L/s", 1),
}
_COMFORT_COLUMNS = {"pmv": ("PMV", 2), "ppd": ("PPD %", 0)}


def format_summary(history: History) -> str:
    """Return one line with the run's duration and means."""
    means = {key: float(values[0]) for key, values in history.compute_means().items()}
    if math.isnan(means["people"]):
        result = "occupancy unknown"
    elif not means["people"]:
        result = "no one seen"
    else:
        fractions = sorted(((means[a] / means["people"], a) for a in ACTIVITIES), reverse=True)
        activities = ", ".join(f"{fraction:.0%} {name}" for fraction, name in fractions if fraction >= 0.005)
        result = (
            f"on average {means['people']:.1f} people ({activities}), "
            f"an estimated {means['met']:.2f} met and {means['total_w']:.0f} W"
        )
    if (unobserved_s := history.duration - history.observed_s) >= 0.5:
        result += f"; feed lost, black, covered or frozen for {format_timestamp(unobserved_s)}"
    return f"{format_timestamp(history.duration)}, {result}"


def write_report(
    path: Path, history: History, source_name: str, window: float, origin: datetime | None
) -> None:
    """Write the report. `origin` is the wall-clock time of a live source's time 0."""
    room, means, start = history.room, history.compute_means(), history.compute_steps()[0][0]

    def format_time(seconds: float) -> str:
        if math.isnan(seconds):
            return format_number(seconds)
        return (
            f"{to_local_time(origin, seconds):%b %d, %H:%M:%S}"
            if origin
            else format_timestamp(seconds, int(window < 1))
        )

    peak_rows = [
        [
            region.name,
            format_number(people, 1),
            format_time(people_at),
            format_number(watts),
            format_time(watts_at),
        ]
        for region, (people, watts), (people_at, watts_at) in zip(
            room.regions, history.peaks, history.peak_times, strict=True
        )
    ]
    columns = _MEAN_COLUMNS | (_COMFORT_COLUMNS if room.thermal_conditions else {})
    mean_rows = [
        [region.name, *(format_number(means[key][index], decimals) for key, (_, decimals) in columns.items())]
        for index, region in enumerate(room.regions)
    ]
    since = f" from {to_local_time(origin, start):%Y-%m-%d %H:%M:%S %Z}" if origin else ""
    _, peak_people, peak_people_time, _, peak_watts_time = peak_rows[0]
    write_html(
        path,
        "occupancy.html",
        title=f"Occupancy: {room.name}",
        subtitle=f"{source_name}, {format_timestamp(history.duration)}{since}, in windows of {window:g} s",
        warnings=[f"{message[0].upper()}{message[1:]}." for message in room.list_warnings()],
        cards={
            "people on average": format_number(means["people"][0], 1),
            f"people at the peak, {peak_people_time}": peak_people,
            "heat on average": format_number(means["total_w"][0], 0, " W"),
            f"heat at the peak, {peak_watts_time}": format_number(history.peaks[0, 1], 0, " W"),
            "met, estimated": format_number(means["met"][0], 2),
            "of the time observed": format_number(100 * history.observed_s / history.duration, 0, "%"),
        },
        charts=_render_charts(history, origin),
        peak_rows=peak_rows,
        mean_header=["", *(heading for heading, _ in columns.values())],
        mean_rows=mean_rows,
        room=room,
        window=window,
        bin_s=window * history.windows_per_bin,
        watts_per_met=WATTS_PER_MET,
    )


def _render_charts(history: History, origin: datetime | None) -> list[Markup]:
    room, run_means, (times, means, maxima) = history.room, history.compute_means(), history.compute_steps()
    is_binned = history.windows_per_bin > 1

    def render_stack(
        title: str, series: dict[str, str], colors: list[str], total_key: str, decimals: int
    ) -> Markup:
        """In a binned run, a pale band extends from each bin's mean to its highest window."""
        values = {label: means[key][0] for label, key in series.items()}
        if is_binned:
            values["peak, above the mean"] = maxima[total_key][0] - means[total_key][0]
        return render_time_chart(
            title,
            times,
            values,
            colors=[*colors, f"{GRAY}66"],
            stacked=True,
            decimals=decimals,
            origin=origin,
        )

    def render_lines(title: str, key: str, decimals: int, show_peaks: bool = False) -> Markup:
        rows = (maxima if show_peaks else means)[key]
        series = {region.name: row for region, row in zip(room.regions, rows, strict=True)}
        colors = (GRAY, BLUE, ORANGE, GREEN, PINK, RED)[not room.zones :]
        title += ", highest window" * (show_peaks and is_binned)
        return render_time_chart(title, times, series, colors=colors, decimals=decimals, origin=origin)

    activities = [activity for activity in ACTIVITIES if run_means[activity][0] > 0] or [Activity.UNKNOWN]
    colors = [_ACTIVITY_COLORS[activity] for activity in activities]
    charts = [render_stack("People", {str(a): a for a in activities}, colors, "people", 1)]
    if room.zones:
        charts.append(render_lines("People by zone", "people", 1, show_peaks=True))
    charts.append(
        render_stack("Heat, W", {"sensible": "sensible_w", "latent": "latent_w"}, [RED, BLUE], "total_w", 0)
    )
    charts.append(render_lines("Metabolic rate, met", "met", 2))
    if not all(map(math.isnan, run_means["outdoor_air_l_s"])):
        charts.append(render_lines("Outdoor air needed, L/s", "outdoor_air_l_s", 1, show_peaks=True))
    if room.thermal_conditions:
        charts.append(render_lines("Predicted mean vote, from -3 (cold) to +3 (hot)", "pmv", 2))
    return charts
