"""The text, CSV, JSON and HTML outputs of a comparison."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from poise.analysis.comparison.deviations import Deviation
from poise.analysis.comparison.features import LIMBS, PARTS
from poise.analysis.comparison.result import Comparison
from poise.analysis.person_sources import build_json_summary
from poise.analysis.track_video import encode_data_url, render_thumbnails, take_snapshot
from poise.core.geometry import Floats
from poise.draw.charts import GREEN, render_time_chart
from poise.draw.html import format_interval, format_number, write_html
from poise.formats.csv_text import write_columns

_NO_DEVIATION = "No single passage stands out."


def compute_moment_scores(result: Comparison) -> tuple[Floats, Floats]:
    """Return the (L,) scores of the aligned pairs, and (L, 5) those of their parts; NaN where not visible."""
    match = result.match
    overall = np.where(match.visible.any(1), match.compute_score(match.credit, axis=1), np.nan)
    return overall, np.where(match.visible, 100 * match.credit, np.nan)


def write_table(path: Path, result: Comparison) -> None:
    """Write a CSV row for each aligned pair of samples."""
    match, (overall, part_scores) = result.match, compute_moment_scores(result)
    columns = {
        "student_time": (match.student_times, 3),
        "teacher_time": (match.teacher_times, 3),
        "score": (overall, 1),
    }
    for values, unit in ((part_scores, "score"), (match.errors_deg, "deg")):
        columns |= {
            f"{part.replace(' ', '_')}_{unit}": (v, 1) for part, v in zip(PARTS, values.T, strict=True)
        }
    write_columns(path, columns | {"lag_s": (match.lags, 3)})


def build_summary(result: Comparison) -> dict[str, Any]:
    """Return the JSON summary."""
    names = (
        "score",
        "pose_score",
        "timing_score",
        "range_score",
        "coverage",
        "tempo_ratio",
        "mirrored",
        "mirror_detected",
    )
    roles = zip(
        ("student", "teacher"),
        result.names,
        (result.student, result.teacher),
        (result.match.student_times, result.match.teacher_times),
        strict=True,
    )
    return build_json_summary(
        {name: getattr(result, name) for name in (*names, "warnings", "part_scores")}
        | {
            role: {
                "source": name,
                "person_ids": track.ids,
                "start_s": float(times[0]),
                "end_s": float(times[-1]),
            }
            for role, name, track, times in roles
        }
        | {"deviations": [asdict(deviation) for deviation in result.deviations]}
    )


def format_summary(result: Comparison) -> str:
    """Return a few lines for the terminal."""
    scores = {"pose": result.pose_score, "timing": result.timing_score, "range": result.range_score}
    headline = (
        "no score" if result.score is None else f"score {result.score:.0f} of 100: {_format_scores(scores)}"
    )
    lines = [
        f"{headline}; coverage {result.coverage:.0%}",
        _format_scores(result.part_scores),
        _describe_match(result),
    ]
    if result.deviations:
        lines.append("worst moments:")
        lines += [
            f"  {format_interval(d.start_s, d.end_s)} {d.part_label}: {d.hint} "
            f"(teacher {format_interval(d.teacher_start_s, d.teacher_end_s)})"
            for d in result.deviations
        ]
    elif result.score is not None:
        lines.append(_NO_DEVIATION)
    return "\n".join(lines)


def list_highlighted_limbs(deviation: Deviation) -> list[tuple[str, ...]]:
    """Return the keypoint names of each limb to draw in red."""
    return [LIMBS[part] for part in deviation.parts if part in LIMBS and deviation.kind != "timing"]


def write_report(path: Path, result: Comparison) -> None:
    """Write the HTML page."""
    match, deviations = result.match, result.deviations
    middle = len(match.path) // 2
    student_snapshots = [take_snapshot(result.student, match.student_times[middle])]
    student_snapshots += [
        take_snapshot(result.student, d.worst_s, list_highlighted_limbs(d)) for d in deviations
    ]
    # For a timing error, the aligned poses are equal, so the teacher is shown where the student should be.
    lags = np.interp([d.worst_s for d in deviations], match.student_times, match.lags) * match.tempo_ratio
    teacher_times = [
        d.teacher_worst_s + lag * (d.kind == "timing") for d, lag in zip(deviations, lags, strict=True)
    ]
    teacher_snapshots = [
        take_snapshot(result.teacher, t) for t in (match.teacher_times[middle], *teacher_times)
    ]
    pairs = zip(
        render_thumbnails(result.student, student_snapshots),
        render_thumbnails(result.teacher, teacher_snapshots),
        strict=True,
    )
    images = [
        encode_data_url(np.hstack([left, right[:, :: -1 if result.mirrored else 1]])) for left, right in pairs
    ]

    overall, part_scores = compute_moment_scores(result)
    charts = [
        render_time_chart(
            name.capitalize(),
            match.student_times,
            {"score": values},
            colors=(GREEN,),
            min_y_range=(0, 100),
            highlights=[(d.start_s, d.end_s) for d in deviations if name in (*d.parts, "whole body")],
        )
        for name, values in zip(("whole body", *PARTS), (overall, *part_scores.T), strict=True)
    ]
    lag_chart = render_time_chart(
        "Seconds behind the teacher",
        match.student_times,
        {"lag": match.lags},
        colors=(GREEN,),
        min_y_range=(-0.5, 0.5),
        decimals=2,
    )
    write_html(
        path,
        "comparison.html",
        title=f"Comparison: {result.names[0]}",
        subtitle=f"with {result.names[1]}; {_describe_match(result)}",
        warnings=result.warnings,
        result=result,
        cards={
            "score, of 100": _format_score(result.score),
            "pose": _format_score(result.pose_score),
            "timing": _format_score(result.timing_score),
            "range of movement": _format_score(result.range_score),
            "coverage": f"{result.coverage:.0%}",
        },
        images=images,
        no_deviation=_NO_DEVIATION,
        part_rows=[
            (part.capitalize(), _format_score(result.part_scores[part]), *map(format_number, values))
            for part, *values in zip(
                PARTS,
                *(match.compute_score(c, axis=0) for c in (match.pose_credit, match.range_credit, 1)),
                strict=True,
            )
        ],
        charts=[*charts, lag_chart],
    )


def _format_score(score: float | None) -> str:
    return format_number(math.nan if score is None else score)


def _format_scores(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {_format_score(score)}" for name, score in scores.items())


def _describe_match(result: Comparison) -> str:
    student, teacher = (
        format_interval(*t[[0, -1]]) for t in (result.match.student_times, result.match.teacher_times)
    )
    mirror = (
        f"{'' if result.mirrored else 'not '}mirrored ({'best fit' if result.mirror_detected else 'as told'})"
    )
    tempo = f"at {result.tempo_ratio:.2f} times the tempo"
    return f"student {student} matched to teacher {teacher}, {tempo}, {mirror}"
