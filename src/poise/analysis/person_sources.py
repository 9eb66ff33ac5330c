"""What `analyze_motion` and `compare_motion` share: reading one person's track, and saving a result."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from poise.analysis.facing_repair import repair_facing
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.formats.jsonl import read
from poise.formats.person_track import PersonTrack, TrackCollector, list_track_warnings
from poise.formats.provenance import GENERATOR
from poise.formats.staged_output import stage_output
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter
from poise.lifting.sequence import Lifting
from poise.media.addresses import Source, is_url
from poise.tracking.person_selection import PersonSelector
from poise.video.track import track

type FrameSource = Source | Iterable[Frame]
_LIFT_BATCH_SIZE = 64
_MIN_OTHER_PERSON_S = 0.5  # a shorter track is usually a false detection, and gets no warning
_logger = logging.getLogger("poise")


def read_person_track(
    source: FrameSource, selector: PersonSelector, option: str, lift: Lifting | None, **track_options: Any
) -> PersonTrack:
    """Track a video, or read saved results or frames, and return one person. `option` names the selector."""
    is_results_file = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".jsonl"
    if isinstance(source, str | int | os.PathLike) and not is_results_file:
        frames: Iterable[Frame] = track(source, lift=lift or True, **track_options)
    elif track_options:
        raise PoiseError(f"{', '.join(track_options)} applies to a video, not to frames or saved results")
    else:
        frames = _add_missing_3d(read(source) if is_results_file else source, lift)  # type: ignore[arg-type]
    return select_track(TrackCollector(frames), selector, option)


def select_track(
    collector: TrackCollector, selector: PersonSelector, option: str, name: str | None = None
) -> PersonTrack:
    """Return the selected person's track, and log its warnings, prefixed with the source's `name`."""
    try:
        person = repair_facing(collector.build_track(selector))
    except PoiseError as error:
        raise PoiseError(f"{name}: {error}" if name else str(error)) from None
    min_duration_s = min(_MIN_OTHER_PERSON_S, float(np.ptp(person.times)) / 2)
    has_choice = selector.is_default and any(
        p.track_id not in person.ids and p.end_s - p.start_s >= min_duration_s for p in person.previews
    )
    for warning in list_track_warnings(person, option if has_choice else None):
        _logger.warning("%s: %s", name or get_source_name(person), warning)
    return person


def get_source_name(person: PersonTrack) -> str:
    """Return the source's name without its directories, since reports are shared."""
    return person.source if is_url(person.source) else Path(person.source).name or "frames"


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that collects each distinct warning that poise logs, without suppressing any."""
    messages: list[str] = []

    def record_message(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and (message := record.getMessage()) not in messages:
            messages.append(message)
        return True

    _logger.addFilter(record_message)
    try:
        yield messages
    finally:
        _logger.removeFilter(record_message)


def save_result[Result](
    result: Result,
    writers: Mapping[str, Callable[[Path, Result], None]],
    path: str | os.PathLike[str],
    overwrite: bool,
    tracks: Iterable[PersonTrack],
) -> None:
    """Write `result` with the writer for the suffix of `path`, never over a track's source."""
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise PoiseError(f"path must end with {' or '.join(writers)}, got {os.fspath(path)!r}")
    with stage_output(path, overwrite=overwrite, inputs=[Path(t.source) for t in tracks]) as working_path:
        writers[suffix](working_path, result)


def build_json_summary(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` marked as poise's, with floats rounded to three decimals and NaN as None."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert_value(item) for item in value]
        if isinstance(value, float):
            return round(float(value), 3) if math.isfinite(value) else None
        return value

    return dict(GENERATOR | convert_value(fields))


def write_json_summary(path: Path, result: Any) -> None:
    """Write `result.to_dict()`."""
    path.write_text(json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n", "utf-8")


def _add_missing_3d(frames: Iterable[Frame], lift: Lifting | None) -> Iterator[Frame]:
    """Lift the frames that have no 3D, or all of them if `lift` is given."""
    for has_3d, group in groupby(map(_check_frame, frames), lambda frame: frame.up is not None and not lift):
        if has_3d:
            yield from group
        else:
            yield from lift_frames(group, open_lifter(None, False), lift or Lifting(), _LIFT_BATCH_SIZE)


def _check_frame(frame: Frame) -> Frame:
    if not isinstance(frame, Frame) or frame.poses.ids is None:
        actual = "a frame without track IDs" if isinstance(frame, Frame) else type(frame).__name__
        raise PoiseError(f"source must be a video or the frames of poise.track or poise.read, got {actual}")
    return frame
