"""The pipeline of `poise occupancy`: frame sampling, and waiting for cameras that are down."""

import logging
from typing import Self, cast

from poise.analysis.occupancy.sampling import DetectionGate, MotionSampler
from poise.batch.options import DEFAULT_SCENE, InputOptions, ModelOptions, SceneOptions
from poise.batch.pipeline import Pipeline
from poise.core.errors import PoiseError
from poise.inference.model import Model
from poise.media.inputs import Input
from poise.media.network import AuthenticationError
from poise.media.sources import VideoSource
from poise.tracking.detection_scheduler import DetectionScheduler
from poise.video.tracker import Tracker

_RETRY_INTERVAL_S = 5.0
_logger = logging.getLogger("poise")


class OccupancyPipeline(Pipeline):
    """Analyzes only the frames that a `MotionSampler` selects, unless `every_frame` is set."""

    waits_for_cameras = False  # retry a source that cannot be opened, and accept only live ones
    sampler: MotionSampler | None = None  # of the source that was opened last
    _peeked_video: VideoSource | None = None

    @classmethod
    def from_options(
        cls, model: ModelOptions, scene: SceneOptions, min_score: float | None, input_options: InputOptions
    ) -> Self:
        """Return a pipeline with 3D, which keeps saved 3D unless the options would change it."""
        keep_3d = scene == DEFAULT_SCENE and model.lifter is None
        # At five frames a second, smoothing would damp real movement and lower the rates.
        smooth, lift = input_options.every_frame, scene.to_lifting()
        return cls(
            model, input_options=input_options, min_score=min_score, smooth=smooth, lift=lift, keep_3d=keep_3d
        )

    def probe_live(self, item: Input) -> bool:
        """Open a camera or URL to learn whether it is live. The next `open_video` returns that connection."""
        self.load_model_for([item])  # first, so that a live source is not left waiting
        self._peeked_video = self.open_video(item)
        return self._peeked_video.live

    def open_video(self, item: Input) -> VideoSource:
        if video := self._peeked_video:
            self._peeked_video = None
            return video
        video = self._wait_for_camera(item) if self.waits_for_cameras else super().open_video(item)
        if not self.input_options.every_frame:
            video.frame_filter = self.sampler = MotionSampler(video.options)
        return video

    def _create_tracker(self, video: VideoSource, model: Model) -> Tracker:
        tracker = super()._create_tracker(video, model)
        if isinstance(video.frame_filter, MotionSampler) and model.top_down:
            gate = DetectionGate(tracker.scheduler, video.frame_filter)
            tracker.scheduler = cast("DetectionScheduler", gate)
        return tracker

    def _wait_for_camera(self, item: Input) -> VideoSource:
        last_message = ""
        while True:
            try:
                video = super().open_video(item)
                break
            except AuthenticationError:
                raise
            except PoiseError as error:
                if str(error) != last_message:
                    _logger.warning("%s; retrying", last_message := str(error))
            if self._is_stopping.wait(_RETRY_INTERVAL_S):
                raise KeyboardInterrupt
        if not video.live:
            video.close()
            raise PoiseError(f"{video.name}: is a recording; a building's file takes only live sources")
        return video
