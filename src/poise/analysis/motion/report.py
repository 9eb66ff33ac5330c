"""The text, CSV and JSON outputs of a motion analysis."""

import math
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from poise.analysis.motion.angles import SIDES
from poise.analysis.motion.kinematics import Motion
from poise.analysis.motion.repetitions import Repetition
from poise.analysis.person_sources import build_json_summary
from poise.analysis.signals import compute_nan_mean
from poise.draw.html import format_interval, format_number
from poise.formats.csv_text import write_columns


def write_table(path: Path, motion: Motion) -> None:
    """Write a CSV row for each sample."""
    columns = {"time": (motion.times, 4)}
    for series, unit, decimals in (
        (motion.angles, "deg", 1),
        (motion.angular_speeds, "deg_s", 1),
        (motion.speeds, "m_s", 3),
        (motion.angles_2d, "2d_deg", 1),
    ):
        columns |= {f"{name}_{unit}": (values, decimals) for name, values in series.items()}
    write_columns(path, columns)


def build_summary(motion: Motion) -> dict[str, Any]:
    """Return the JSON summary."""
    events = {name: getattr(motion, name) for name in ("repetitions", "foot_strikes", "jumps")}
    return build_json_summary(
        {
            "source": motion.name,
            "person_ids": motion.track.ids,
            "start_s": float(motion.times[0]),
            "end_s": float(motion.times[-1]),
            "warnings": motion.warnings,
            "cycles_per_minute": motion.cycles_per_minute,
            "cadence_steps_per_minute": motion.cadence,
            **{name: [vars(event) for event in items] for name, items in events.items()},
            "ranges": {name: asdict(statistics) for name, statistics in motion.ranges.items()},
            "symmetry": {name: asdict(symmetry) for name, symmetry in motion.symmetry.items()},
        }
    )


def format_summary(motion: Motion) -> str:
    """Return a few lines for the terminal."""
    lines = [f"{format_interval(motion.times[0], motion.times[-1])}; tempo: {format_tempo(motion)}"]
    for repetitions in group_sets(motion)[:10]:
        interval = format_interval(repetitions[0].start_s, repetitions[-1].end_s)
        peak, span = (compute_event_mean(repetitions, name) for name in ("peak_deg", "range_deg"))
        lines.append(
            f"{len(repetitions)} repetitions, {interval}: "
            f"{format_angle_name(repetitions[0].angle).lower()} to {format_number(peak, 0, '°')}, "
            f"over {format_number(span, 0, '°')}"
        )
    if strikes := motion.foot_strikes:
        length, contact = (compute_event_mean(strikes, name) for name in ("step_length_m", "contact_time_s"))
        lines.append(
            f"{len(strikes)} foot strikes: step {length:.2f} m, contact {format_number(contact, 2, ' s')}"
        )
    if motion.jumps:
        lines.append(
            f"jumps: {len(motion.jumps)}, up to {100 * max(jump.height_m for jump in motion.jumps):.0f} cm"
        )
    rows = [("typical range", *SIDES, "symmetry"), *format_symmetry_rows(motion)]
    return "\n".join(lines + ["{:<20}{:>7}{:>7}  {}".format(*row) for row in rows])


def group_sets(motion: Motion) -> list[list[Repetition]]:
    """Return the repetitions of each set."""
    ordered = sorted(motion.repetitions, key=lambda repetition: repetition.set_index)
    return [list(group) for _, group in groupby(ordered, lambda repetition: repetition.set_index)]


def compute_event_mean(events: list[Any], field_name: str) -> float:
    """Return the mean of one field of `events`, ignoring NaN."""
    return float(compute_nan_mean(np.array([getattr(event, field_name) for event in events], float)))


def format_symmetry_rows(motion: Motion) -> list[tuple[str, ...]]:
    """Return each pair's name, left and right range, and its index or the reason for none."""
    return [
        (
            format_angle_name(name),
            format_number(symmetry.left_range_deg, 0, "°"),
            format_number(symmetry.right_range_deg, 0, "°"),
            f"none: {symmetry.reason}"
            if symmetry.reason
            else f"{format_number(symmetry.index_percent)} ± {symmetry.margin_percent:.0f}%",
        )
        for name, symmetry in motion.symmetry.items()
    ]


def format_angle_name(name: str) -> str:
    """Turn `left_knee_flexion` into "Left knee flexion"."""
    return name.replace("_", " ").capitalize()


def format_tempo(motion: Motion) -> str:
    """Describe the cycles per minute, with the steps if the legs alternate."""
    if math.isnan(cycles := motion.cycles_per_minute):
        return "no steady repetition"
    has_steps = not motion.repetitions and (bool(motion.foot_strikes) or motion.tempo.alternates)
    return f"{cycles:.0f} cycles a minute" + f", or {2 * cycles:.0f} steps left and right" * has_steps
