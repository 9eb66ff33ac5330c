"""`poise.track`: a video source in, tracked frames out."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Literal, TypedDict, Unpack, overload

from poise.core.frame import Frame, LiftedFrame, TrackedFrame
from poise.inference.model import MIN_SCORE, Model, ModelName, check_min_score, load
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter
from poise.lifting.sequence import Lifting
from poise.media.addresses import Source
from poise.media.background import iterate_batches, prefetch
from poise.media.camera_motion import CameraMotionMonitor
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_buffer import ImageBuffer
from poise.media.region import extract_region, restore_coordinates
from poise.media.signal_monitor import SignalMonitor
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource
from poise.tracking.box_propagation import PropagatedFrame
from poise.tracking.detection_scheduler import ScheduledFrame
from poise.video.second_decoding import attach_images
from poise.video.tracker import Tracker, enable_lifter_keypoints

_DETECTION_QUEUE_DEPTH, _POSE_QUEUE_DEPTH, _LIFT_BATCH_SIZE = 12, 4, 8
_MAX_QUEUED_PIXELS = 50_000_000  # per queue; shortens them for 4K and larger frames


class _TrackOptions(TypedDict, total=False):
    min_score: float
    smooth: bool
    every_frame: bool
    images: bool
    start: float | None
    end: float | None
    region: tuple[int, int, int, int] | None
    mirrored: bool
    capture_fps: float | None
    fps: float | None
    camera_size: tuple[int, int] | None


@overload
def track(
    source: Source,
    model: Model | ModelName | None = None,
    *,
    lift: Literal[True] | Lifting,
    **options: Unpack[_TrackOptions],
) -> Generator[LiftedFrame]: ...
@overload
def track(
    source: Source,
    model: Model | ModelName | None = None,
    *,
    lift: bool | Lifting = False,
    **options: Unpack[_TrackOptions],
) -> Generator[TrackedFrame]: ...
def track(
    source: Source,
    model: Model | ModelName | None = None,
    *,
    min_score: float = MIN_SCORE,
    smooth: bool = True,
    every_frame: bool = False,
    lift: bool | Lifting = False,
    images: bool = False,
    start: float | None = None,
    end: float | None = None,
    region: tuple[int, int, int, int] | None = None,
    mirrored: bool = False,
    capture_fps: float | None = None,
    fps: float | None = None,
    camera_size: tuple[int, int] | None = None,
) -> Generator[Frame]:
    """Track the people in a video.

    A recording yields every frame; a damaged one yields its intact frames, then raises `PoiseError`. A live
    source yields its newest frame each time, and is reopened when lost, until the generator is closed.

    Args:
        source: A video file, a directory or pattern of numbered images, a camera index or a URL.
        model: A loaded model, a name or a path.
        min_score: The lowest score at which a person is reported.
        smooth: Whether to filter the keypoints over time.
        every_frame: Whether to run the network on every person in every frame.
        lift: True, or a `Lifting`, adds 3D. A live source uses the causal lifter.
        images: Whether each frame carries its RGB image.
        start: Seconds at which to start, as a video player shows them.
        end: Seconds at which to stop, exclusive.
        region: (x1, y1, x2, y2) pixels to process. Results stay in the whole frame's coordinates.
        mirrored: Whether the source is flipped horizontally, as a front camera saves it.
        capture_fps: The rate at which slow motion was captured; `frame.time` is then real time.
        fps: The frame rate of numbered images or of a raw stream, or the rate to request from a camera.
        camera_size: (width, height) to request from a camera.

    Returns:
        A generator of `Frame`.

    Example:
        >>> for frame in poise.track("clip.mp4", start=40, end=55):  # doctest: +SKIP
        ...     print(frame.time, frame.poses.ids)
    """
    options = SourceOptions(
        start=start,
        end=end,
        region=region,
        mirrored=mirrored,
        capture_fps=capture_fps,
        fps=fps,
        camera_size=camera_size,
    )
    model = model if isinstance(model, Model) else load(model or "default")
    create_tracker = partial(
        Tracker, min_score=check_min_score(min_score), smooth=smooth, every_frame=every_frame
    )
    return track_source(VideoSource(source, options), model, create_tracker, lift, images)


def track_source(
    source: VideoSource,
    model: Model,
    create_tracker: Callable[[Model], Tracker],
    lift: bool | Lifting,
    images: bool,
) -> Generator[Frame]:
    """Track an open `source` with a 2D tracker from `create_tracker`. See `track` for the other arguments."""
    if images and lift and (image_source := source.reopen()):
        yield from attach_images(track_source(source, model, create_tracker, lift, False), image_source)
        return
    pending_images: deque[ImageBuffer] | None = deque() if images else None  # smaller than their RGB
    max_queue_length = max(1, _MAX_QUEUED_PIXELS // max(source.pixel_count, 1))
    lifter = open_lifter(model.lifter, source.live) if lift else None
    tracker = create_tracker(enable_lifter_keypoints(model, lifter))
    with ExitStack() as stack:

        def start_stage[Item](items: Generator[Item], depth: int) -> Generator[Item]:
            """A recording's stages run on their own threads. For a live source that would add latency."""
            stack.enter_context(closing(items))
            if source.live:
                return items
            return stack.enter_context(closing(prefetch(items, min(depth, max_queue_length))))

        decoded_frames = stack.enter_context(closing(source.iterate_frames()))
        scheduled = start_stage(_schedule_frames(decoded_frames, source, tracker), _DETECTION_QUEUE_DEPTH)
        propagated = start_stage(
            ((decoded, tracker.propagate(frame, source.live)) for decoded, frame in scheduled),
            _POSE_QUEUE_DEPTH,
        )
        frames = _track_frames(propagated, source, tracker, pending_images)
        if lifter:
            batch_size = 1 if source.live else min(_LIFT_BATCH_SIZE, max_queue_length)
            frames = lift_frames(frames, lifter, Lifting.from_argument(lift), batch_size, source.is_played)
            frames = (replace(f, poses=f.poses.select_skeleton(model.skeleton)) for f in frames)
        for frame in frames:
            yield replace(frame, image=pending_images.popleft().to_rgb()) if pending_images else frame


def _schedule_frames(
    frames: Iterable[DecodedFrame], source: VideoSource, tracker: Tracker
) -> Generator[tuple[DecodedFrame, ScheduledFrame]]:
    """Pair each frame with the detection scheduler's result for its region."""
    tracker.scheduler.low_latency = source.live
    for batch in iterate_batches(frames, 1 if source.live else tracker.scheduler.batch):
        regions = [extract_region(frame.image, source.options) for frame in batch]
        yield from zip(batch, tracker.scheduler(regions, [frame.time for frame in batch]), strict=True)


def _track_frames(
    pairs: Iterable[tuple[DecodedFrame, PropagatedFrame]],
    source: VideoSource,
    tracker: Tracker,
    pending_images: deque[ImageBuffer] | None,
) -> Iterator[Frame]:
    """Yield 2D results in source coordinates, and append each one's image to `pending_images`."""
    lookahead: deque[tuple[DecodedFrame, PropagatedFrame]] = deque()  # the tracker reads a few frames ahead
    signal_monitor, motion_monitor = SignalMonitor(), CameraMotionMonitor()

    def record_pairs() -> Iterator[PropagatedFrame]:
        for pair in pairs:
            lookahead.append(pair)
            yield pair[1]

    for poses in tracker.track_frames(record_pairs(), source.live):
        decoded, propagated = lookahead.popleft()
        if pending_images is not None:
            pending_images.append(decoded.image)
        yield Frame(
            decoded.index,
            decoded.time,
            restore_coordinates(poses, decoded.image.size, source.options),
            decoded.image.size,
            source.name,
            decoded.dropped,
            decoded.gap,
            mirrored=source.options.mirrored,
            slow_motion_factor=source.slow_motion_factor,
            no_signal=signal_monitor.update(propagated.source.image, decoded.time, has_people=len(poses) > 0),
            source_options=source.options,
            camera_moving=motion_monitor.update(propagated.source.image, decoded.time, poses.boxes),
        )
