"""The source video with the person's skeleton, joint angles and running counts."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from poise.analysis.motion.angles import SIDES
from poise.analysis.motion.kinematics import Motion
from poise.analysis.track_video import TrackVideo, draw_label, fit_frame_size, write_track_video
from poise.core.geometry import Pixels
from poise.draw.html import format_number

_MAX_SHORT_SIDE = 1080
_LABELED_ANGLES = {"elbow": "flexion", "hip": "flexion", "knee": "flexion", "ankle": "dorsiflexion"}
_LABEL_HEIGHT = 46  # pixels, at a font scale of 1
_LABEL_COLORS = {"left": (255, 180, 70), "right": (120, 205, 255)}


def write_video(path: Path, motion: Motion) -> None:
    """Write an MP4 of the time in which the person is present, with the source's audio."""
    write_track_video(path, motion.track, _render_frames(motion))


def _render_frames(motion: Motion) -> Iterator[Pixels]:
    track = motion.track
    size = fit_frame_size(track, track.size[1] * min(_MAX_SHORT_SIDE / min(track.size), 1))
    zoom, font_scale = size[1] / track.size[1], max(min(size) / 1100, 0.4)
    with closing(TrackVideo(track)) as video:
        for index, time in enumerate(track.times.tolist()):
            canvas = video.render_frame(time, size)
            _draw_angles(canvas, motion, index, zoom, font_scale)
            for row, text in enumerate(_format_counts(motion, time)):
                draw_label(canvas, text, (16 * font_scale, (16 + 80 * row) * font_scale), 1.5 * font_scale)
            yield canvas


def _draw_angles(canvas: Pixels, motion: Motion, index: int, zoom: float, font_scale: float) -> None:
    """Label each joint on the outer side of the body, moved down where labels would overlap."""
    columns: tuple[list[tuple[float, float, str, str]], ...] = ([], [])  # image left and right
    for joint, movement in _LABELED_ANGLES.items():
        keypoint_indices = motion.track.find_keypoints(*(f"{side}_{joint}" for side in SIDES))
        points = zoom * motion.track.keypoints[index, keypoint_indices, :2]
        for side_index, (side, (x, y)) in enumerate(zip(SIDES, points.tolist(), strict=True)):
            angles = motion.angles.get(f"{side}_{joint}_{movement}")
            if angles is not None and np.isfinite(angles[index]):
                text = format_number(angles[index], 0, "°")
                columns[int(points[:, 0].argmax() == side_index)].append((y, x, text, side))
    for labels, x_offset in zip(columns, (-90, 18), strict=True):
        min_top = -np.inf
        for y, x, text, side in sorted(labels):
            top = max(y - _LABEL_HEIGHT * font_scale / 2, min_top)
            draw_label(canvas, text, (x + x_offset * font_scale, top), font_scale, _LABEL_COLORS[side])
            min_top = top + _LABEL_HEIGHT * font_scale


def _format_counts(motion: Motion, time: float) -> Iterator[str]:
    """Yield a line for each kind of event in the clip, counted up to `time`."""
    if motion.repetitions:
        count = bisect_right(motion.repetitions, time, key=lambda repetition: repetition.peak_s)
        yield f"repetitions {count}/{len(motion.repetitions)}"
    if motion.foot_strikes:
        yield f"steps {bisect_right(motion.foot_strikes, time, key=lambda strike: strike.time_s)}"
    if motion.jumps:
        count = bisect_right(motion.jumps, time, key=lambda jump: jump.start_s)
        yield f"jumps {count}" + (f": {100 * motion.jumps[count - 1].height_m:.0f} cm" if count else "")
