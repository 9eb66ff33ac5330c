"""Saved results as a source: what they hold, and the source options applied to them."""

from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import compute_box_centers
from poise.formats.jsonl import has_one_source, read, read_records
from poise.formats.registry import FrameLayout
from poise.media.source_options import SourceOptions

_TIME_TOLERANCE_S = 1e-5  # saved times are rounded to 1e-6


def list_layouts(path: Path) -> list[FrameLayout]:
    """Return the distinct layouts in a file, up to any damaged line, which reading it will report."""
    layouts: dict[FrameLayout, None] = {}
    with suppress(PoiseError):
        for layout in read_records(path, FrameLayout.from_record) if path.is_file() else ():
            layouts[layout] = None
    return list(layouts)


def read_by_source(path: Path) -> Generator[Frame]:
    """Yield a file's frames. Those of live sources that ran at once are yielded one source after another."""
    interleaved = _find_interleaved_sources(path) if path.is_file() and not has_one_source(path) else {}
    with closing(read(path)) as frames:
        yield from (frame for frame in frames if frame.source not in interleaved)
    for source in interleaved:
        with closing(read(path)) as frames:
            yield from (frame for frame in frames if frame.source == source)


def _find_interleaved_sources(path: Path) -> dict[str, None]:
    """Return, as an ordered set, the videos that continue after a line of another source."""
    interleaved: dict[str, None] = {}
    last_indices: dict[str, int] = {}
    previous = None
    keys = read_records(path, lambda record: (str(record["source"]), int(record["index"])))
    with suppress(PoiseError):
        for source, index in keys:
            if source != previous and index > last_indices.get(source, index):
                interleaved[source] = None
            previous, last_indices[source] = source, index
    return interleaved


def apply_source_options(frames: Iterable[Frame], options: SourceOptions, name: str) -> Generator[Frame]:
    """Yield the frames in the time range, with the people whose box center is in the region."""
    if options.capture_fps is not None:
        raise PoiseError(f"{name}: --capture-fps {options.capture_fps:g} needs the video, not saved results")
    start, end = (options.start or 0) - _TIME_TOLERANCE_S, (options.end or float("inf")) - _TIME_TOLERANCE_S
    has_range, is_empty = options.start is not None or options.end is not None, True
    for frame in frames:
        if has_range and frame.poses.ids is not None and not start <= frame.playback_time < end:
            continue
        is_empty = False
        if options.region:
            frame = _select_region(frame, options.region)
        yield _swap_sides(frame) if options.mirrored and not frame.mirrored else frame
    if has_range and is_empty:
        raise PoiseError(f"{name}: has no frames in the range start={options.start or 0}, end={options.end}")


def _select_region(frame: Frame, region: tuple[int, int, int, int]) -> Frame:
    width, height = frame.size
    if region[2] > width or region[3] > height:
        raise PoiseError(f"{frame.source}: region {region} extends outside the {width}x{height} frame")
    centers = compute_box_centers(frame.poses.boxes)
    return replace(frame, poses=frame.poses[((centers >= region[:2]) & (centers < region[2:])).all(1)])


def _swap_sides(frame: Frame) -> Frame:
    """Exchange left and right keypoints. Any 3D was estimated for the mirror image, and is dropped."""
    poses, order = frame.poses, frame.poses.skeleton.flip_pairs
    keypoints, scores = poses.keypoints[:, order], poses.keypoint_scores[:, order]
    poses = replace(poses, keypoints=keypoints, keypoint_scores=scores)
    poses = replace(poses, keypoints_3d=None, root=None, feet_3d=None)
    return replace(frame, poses=poses, up=None, mirrored=True)
