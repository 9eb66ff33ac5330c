"""The frames of one input of any kind: an image, a video, a live source or saved results."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

from poise.batch.options import DEFAULT_INPUT, InputOptions, ModelOptions
from poise.batch.saved_results import apply_source_options, read_by_source
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.poses import Poses
from poise.formats.jsonl import read
from poise.inference.model import MIN_SCORE, Model, check_min_score
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import Lifter, open_lifter
from poise.lifting.sequence import Lifting
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_buffer import ImageBuffer, RgbBuffer
from poise.media.inputs import Input
from poise.media.region import extract_region, restore_coordinates
from poise.media.sources import VideoSource
from poise.runtime.download import resolve_model_path
from poise.video.track import track_source
from poise.video.tracker import Tracker

_SAVED_RESULTS_BATCH_SIZE = 64

type ImageEstimate = tuple[ImageBuffer, Poses] | PoiseError
type ProgressCallback = Callable[[float], None]


class _BufferedVideoSource(VideoSource):
    """Queues each image buffer until its tracked frame is yielded."""

    buffers: deque[ImageBuffer]
    is_played = True

    def iterate_frames(self) -> Generator[DecodedFrame]:
        with closing(super().iterate_frames()) as decoded_frames:
            for decoded in decoded_frames:
                self.buffers.append(decoded.image)
                yield decoded


class Pipeline:
    """Turns inputs into frames. Several threads may each process a source; they share one model.

    Args:
        options: The model, which is loaded on first use.
        input_options: The part of each source to process.
        min_score: The lowest person score to report; None for the default.
        smooth: Whether to smooth keypoints in video.
        lift: The scene's parameters, to add 3D; None for 2D only.
        person: The only track ID to report; None for all.
        keep_3d: Whether saved results that already hold 3D keep it instead of being lifted again.
    """

    def __init__(
        self,
        options: ModelOptions,
        *,
        input_options: InputOptions = DEFAULT_INPUT,
        min_score: float | None = None,
        smooth: bool = True,
        lift: Lifting | None = None,
        person: int | None = None,
        keep_3d: bool = False,
    ) -> None:
        self.options, self.input_options = options, input_options
        self.source_options = input_options.to_source_options()
        self.min_score = MIN_SCORE if min_score is None else check_min_score(min_score)
        self.smooth, self.lift, self.person, self.keep_3d = smooth, lift, person, keep_3d
        self._live_sources: dict[Input, VideoSource] = {}
        self._is_stopping = threading.Event()

    @cached_property
    def model(self) -> Model:
        """The 2D model."""
        return self.options.load()

    def load_model_for(self, inputs: Iterable[Input]) -> None:
        """Load the model now if `inputs` need it, so that a failure is one error, not one for each."""
        if any(item.kind != "results" for item in inputs):
            _ = self.model

    def is_live(self, item: Input) -> bool:
        """Return whether `item` has been opened and is a live source."""
        return item in self._live_sources

    def stop(self) -> None:
        """From any thread, make every iteration of frames raise `KeyboardInterrupt`."""
        self._is_stopping.set()
        for video in list(self._live_sources.values()):
            video.stop()

    def open_video(self, item: Input) -> VideoSource:
        """Open a video or a live source, to be passed to `iterate_frames` or closed."""
        return self._open_video(item, VideoSource)

    def estimate_images(self, items: Iterable[Input]) -> Generator[ImageEstimate]:
        """Yield each still image's buffer and poses, or its error, in order."""
        sources, options = (item.source for item in items), self.source_options
        model = self.model.enable_feet() if self.lift else self.model  # `_lift_frames` drops the 2D feet
        if options.region is None and not options.mirrored:
            yield from model.estimate_stream(sources, self.min_score)
            return
        for source in sources:
            try:
                buffer = RgbBuffer(source)
                poses = model.estimate(extract_region(buffer, options), self.min_score)
                yield buffer, restore_coordinates(poses, buffer.size, options)
            except PoiseError as error:
                yield error

    def iterate_frames(
        self,
        item: Input,
        images: bool = False,
        on_progress: ProgressCallback | None = None,
        prepared: VideoSource | ImageEstimate | None = None,
    ) -> Generator[Frame]:
        """Yield the frames of `item`.

        Args:
            item: The input.
            images: Whether each frame carries its RGB image.
            on_progress: Receives the fraction of a recording that each frame adds.
            prepared: The result of `open_video` or `estimate_images` for `item`, if there is one already.
        """
        if isinstance(prepared, VideoSource):
            frames = self._track_video(prepared, images, on_progress)
        elif item.kind == "video":
            frames = self._track_video(self.open_video(item), images, on_progress)
        else:
            frames = (
                self._read_results(item)
                if item.kind == "results"
                else self._read_image(item, images, prepared)
            )
            if self.lift:
                frames = self._lift_frames(frames, item, self.lift)
        with closing(frames):
            for frame in frames:
                if self._is_stopping.is_set():
                    break
                ids = None if self.person is None else frame.poses.ids
                yield frame if ids is None else replace(frame, poses=frame.poses[ids == self.person])
        if self._is_stopping.is_set():
            raise KeyboardInterrupt

    def iterate_frames_with_buffers(self, item: Input) -> Generator[tuple[Frame, ImageBuffer | None]]:
        """Yield each frame with a video's decoded image, which is converted to RGB only on request."""
        buffers: deque[ImageBuffer] = deque()
        video = self._open_video(item, _BufferedVideoSource) if item.kind == "video" else None
        if video is not None:
            video.buffers = buffers
        with closing(self.iterate_frames(item, prepared=video)) as frames:
            for frame in frames:
                yield frame, buffers.popleft() if buffers else None

    def _open_video[Video: VideoSource](self, item: Input, source_type: type[Video]) -> Video:
        video = source_type(item.source, self.source_options)
        if video.live:
            self._live_sources[item] = video
        return video

    def _read_results(self, item: Input) -> Generator[Frame]:
        path = Path(item.source)
        with closing(read_by_source(path) if self.lift else read(path)) as frames:
            yield from apply_source_options(frames, self.source_options, str(path))

    def _read_image(self, item: Input, images: bool, estimate: ImageEstimate | None) -> Generator[Frame]:
        if estimate is None:
            (estimate,) = self.estimate_images([item])
        if isinstance(estimate, PoiseError):
            raise estimate
        buffer, poses = estimate
        image, mirrored = buffer.to_rgb() if images else None, self.source_options.mirrored
        yield Frame(0, 0.0, poses, buffer.size, str(item.source), image=image, mirrored=mirrored)

    def _create_tracker(self, video: VideoSource, model: Model) -> Tracker:
        every_frame = self.input_options.every_frame
        return Tracker(model, min_score=self.min_score, smooth=self.smooth, every_frame=every_frame)

    def _track_video(
        self, video: VideoSource, images: bool, on_progress: ProgressCallback | None
    ) -> Generator[Frame]:
        create_tracker, progress = partial(self._create_tracker, video), 0.0
        with closing(track_source(video, self.model, create_tracker, self.lift or False, images)) as frames:
            for frame in frames:
                if on_progress and frame.time - video.start_time < video.duration:
                    previous, progress = progress, (frame.time - video.start_time) / video.duration
                    on_progress(progress - previous)
                yield frame

    def _lift_frames(self, frames: Generator[Frame], item: Input, scene: Lifting) -> Generator[Frame]:
        with closing(frames):
            for is_kept, group in groupby(frames, lambda frame: self.keep_3d and frame.up is not None):
                if is_kept:
                    yield from group
                    continue
                for frame in lift_frames(group, self._open_lifter(item), scene, _SAVED_RESULTS_BATCH_SIZE):
                    skeleton = frame.poses.skeleton if item.kind == "results" else self.model.skeleton
                    yield replace(frame, poses=frame.poses.select_skeleton(skeleton))

    def _open_lifter(self, item: Input) -> Lifter:
        if item.kind == "results" and self.options.model == "default":  # the 2D model is not needed
            path = resolve_model_path(self.options.lifter) if self.options.lifter else None
            return open_lifter(path, causal=False)
        return open_lifter(self.model.lifter, causal=False)
