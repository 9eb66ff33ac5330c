"""Student and teacher side by side, on the student's clock, with deviating limbs in red."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from poise.analysis.comparison.features import SAMPLE_RATE
from poise.analysis.comparison.report import compute_moment_scores, list_highlighted_limbs
from poise.analysis.comparison.result import Comparison
from poise.analysis.track_video import (
    BACKGROUND_COLOR,
    TrackVideo,
    draw_label,
    fit_frame_size,
    write_track_video,
)
from poise.core.geometry import Pixels
from poise.draw.html import format_timestamp

_HEIGHT_RANGE, _CAPTION_HEIGHT = (360, 720), 40


def write_video(path: Path, result: Comparison) -> None:
    """Write an MP4 with the student's audio. The teacher is retimed to match, and flipped if mirrored."""
    write_track_video(path, result.student, _render_frames(result))


def _render_frames(result: Comparison) -> Iterator[Pixels]:
    student, teacher, match = result.student, result.teacher, result.match
    height = float(np.clip(min(student.size[1], teacher.size[1]), *_HEIGHT_RANGE))
    student_size, teacher_size = fit_frame_size(student, height), fit_frame_size(teacher, height)
    teacher_times = np.interp(student.times, match.student_times, match.teacher_times)
    scores = np.interp(student.times, match.student_times, compute_moment_scores(result)[0])
    is_matched = np.abs(student.times.clip(*match.student_times[[0, -1]]) - student.times) <= 1 / SAMPLE_RATE
    has_score = is_matched & np.isfinite(scores) & (result.score is not None)
    with closing(TrackVideo(student)) as student_video, closing(TrackVideo(teacher)) as teacher_video:
        for index, (time, teacher_time) in enumerate(
            zip(student.times.tolist(), teacher_times.tolist(), strict=True)
        ):
            deviations = [d for d in result.deviations if d.start_s <= time <= d.end_s]
            left = student_video.render_frame(
                time, student_size, [n for d in deviations for n in list_highlighted_limbs(d)]
            )
            right = teacher_video.render_frame(teacher_time, teacher_size)[:, :: -1 if result.mirrored else 1]
            canvas = np.full(
                (len(left) + _CAPTION_HEIGHT, student_size[0] + teacher_size[0], 3),
                BACKGROUND_COLOR,
                np.uint8,
            )
            canvas[: len(left)] = np.hstack([left, right])
            scale = min(0.7, student_size[0] / 480)
            score = f"  score {scores[index]:.0f}" if has_score[index] else ""
            draw_label(canvas, f"student {format_timestamp(time, 1)}{score}", (4, len(left) + 4), scale)
            draw_label(
                canvas,
                f"teacher {format_timestamp(teacher_time, 1)}",
                (student_size[0], len(left) + 4),
                scale,
            )
            if deviations:
                draw_label(canvas, f"{deviations[0].part_label}: {deviations[0].hint}", (8, 8), scale)
            yield canvas
