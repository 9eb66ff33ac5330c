"""The HTML report of a motion analysis."""

import math
from pathlib import Path

import numpy as np
from markupsafe import Markup

from poise.analysis.motion.angles import SIDES
from poise.analysis.motion.contact_sheet import snapshot_preview
from poise.analysis.motion.kinematics import AngleRange, Motion
from poise.analysis.motion.report import (
    compute_event_mean,
    format_angle_name,
    format_symmetry_rows,
    format_tempo,
    group_sets,
)
from poise.analysis.track_video import encode_data_url, render_thumbnails, take_snapshot
from poise.core.geometry import Floats
from poise.draw.charts import GRAY, GREEN, PINK, render_time_chart
from poise.draw.html import format_interval, format_number, format_timestamp, write_html
from poise.formats.person_track import MAX_PREVIEWS_PER_PERSON

_MAX_TABLE_ROW_COUNT = 200  # the JSON summary lists every event
_MAX_THUMBNAIL_COUNT = 24  # in each gallery
_MIN_PICTURED_RANGE_DEG = 25


def write_report(path: Path, motion: Motion) -> None:
    """Write the whole page."""
    track, repetitions = motion.track, motion.repetitions
    galleries = {
        "people": [
            (
                snapshot_preview(p),
                f"ID {p.track_id}",
                format_interval(p.start_s, p.end_s),
            )
            for p in track.previews[:12]
        ],
        "repetitions": [
            (
                take_snapshot(track, r.peak_s),
                f"{number}: {format_number(r.peak_deg, 0, '°')}",
                format_timestamp(r.peak_s, 1),
            )
            for number, r in enumerate(repetitions[:_MAX_THUMBNAIL_COUNT], 1)
        ],
        "jumps": [
            (
                take_snapshot(track, (j.start_s + j.end_s) / 2),
                f"{100 * j.height_m:.0f} cm",
                format_timestamp(j.start_s, 1),
            )
            for j in motion.jumps[:_MAX_THUMBNAIL_COUNT]
        ],
        "extremes": [
            (
                take_snapshot(track, time),
                f"{label} {format_number(value, 0, '°')}",
                f"{format_angle_name(name)}, {format_timestamp(time, 1)}",
            )
            for name, r in _sort_ranges(motion)
            if r.range_deg >= _MIN_PICTURED_RANGE_DEG
            for label, time, value in (("min", r.min_s, r.min_deg), ("max", r.max_s, r.max_deg))
        ],
    }
    thumbnails = iter(render_thumbnails(track, [item[0] for items in galleries.values() for item in items]))
    write_html(
        path,
        "motion.html",
        title=f"Motion: {motion.name}",
        subtitle=f"person {', '.join(map(str, track.ids[:8]))}, {format_interval(*motion.times[[0, -1]])}",
        warnings=motion.warnings,
        motion=motion,
        cards=_build_cards(motion),
        galleries={
            name: [(encode_data_url(next(thumbnails)), *item[1:]) for item in items]
            for name, items in galleries.items()
        },
        measured_count=min(len(track.ids), MAX_PREVIEWS_PER_PERSON),
        max_row_count=_MAX_TABLE_ROW_COUNT,
        sets=group_sets(motion),
        ranges=_sort_ranges(motion),
        gait_rows=_format_gait_rows(motion),
        symmetry_rows=format_symmetry_rows(motion),
        tempo=format_tempo(motion),
        format_angle_name=format_angle_name,
        charts=_render_charts(motion),
    )


def _sort_ranges(motion: Motion) -> list[tuple[str, AngleRange]]:
    """Return the ranges with each left angle next to its right one."""
    keys = [name.removeprefix("left_").removeprefix("right_") for name in motion.ranges]
    return [
        item
        for _, item in sorted(
            zip(keys, motion.ranges.items(), strict=True), key=lambda pair: keys.index(pair[0])
        )
    ]


def _build_cards(motion: Motion) -> dict[str, str]:
    cards = {"duration": format_timestamp(motion.times[-1] - motion.times[0], 1)}
    if motion.repetitions:
        cards["repetitions"] = str(len(motion.repetitions))
    if not math.isnan(motion.cycles_per_minute):
        cards["cycles a minute"] = format_number(motion.cycles_per_minute)
    if not math.isnan(motion.cadence):
        cards["steps a minute"] = format_number(motion.cadence)
    if motion.foot_strikes:
        cards["step length"] = format_number(
            compute_event_mean(motion.foot_strikes, "step_length_m"), 2, " m"
        )
    if motion.jumps:
        cards["highest jump"] = format_number(100 * max(jump.height_m for jump in motion.jumps), 0, " cm")
    return cards


def _format_gait_rows(motion: Motion) -> list[list[str]]:
    rows = []
    for side in SIDES:
        strikes = [strike for strike in motion.foot_strikes if strike.side == side]
        means = (
            compute_event_mean(strikes, name) for name in ("step_length_m", "step_time_s", "contact_time_s")
        )
        rows.append([side.capitalize(), str(len(strikes)), *(format_number(mean, 2) for mean in means)])
    return rows


def _render_charts(motion: Motion) -> dict[str, list[Markup]]:
    """Return each section's charts by heading, without those that have no values."""
    spans = [(event.start_s, event.end_s) for event in motion.repetitions[:_MAX_TABLE_ROW_COUNT]]

    def render_pairs(series: dict[str, Floats], decimals: int = 0) -> list[Markup]:
        names = [name.removeprefix("left_") for name in series if name.startswith("left_")]
        pairs = {name: {side: series[f"{side}_{name}"] for side in SIDES} for name in names}
        return [
            render_time_chart(
                format_angle_name(name), motion.times, pair, highlights=spans, decimals=decimals
            )
            for name, pair in pairs.items()
            if np.isfinite(list(pair.values())).any()
        ]

    def render_single(
        title: str, times: Floats, series: dict[str, Floats], decimals: int = 0
    ) -> list[Markup]:
        if not np.isfinite(list(series.values())).any():
            return []
        return [render_time_chart(title, times, series, colors=(GREEN, PINK, GRAY), decimals=decimals)]

    trunk = {name.removeprefix("trunk_"): values for name, values in motion.angles.items() if "trunk" in name}
    pelvis_speed = {"pelvis": motion.speeds["pelvis"]}
    charts = {
        "Angles, in degrees": render_pairs(motion.angles) + render_single("Trunk", motion.times, trunk),
        "Angles in the image plane, in degrees": render_pairs(motion.angles_2d),
        "Speeds, in meters a second": render_pairs(motion.speeds, 2)
        + render_single("Pelvis, over the floor", motion.times, pelvis_speed, 2),
    }
    if len(motion.tempo.times) > 1 and not math.isnan(motion.tempo.median):
        series = {"tempo": motion.tempo.cycles_per_minute}
        charts["Tempo"] = render_single("Cycles a minute", motion.tempo.times, series)
    return {heading: section for heading, section in charts.items() if section}
