"""Runs the commands that analyze whole videos: `motion`, `compare` and `occupancy`."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from poise.batch.console import create_progress_bar, escape_control_characters
from poise.batch.options import DEFAULT_INPUT, DEFAULT_SCENE, InputOptions, ModelOptions, SceneOptions
from poise.batch.pipeline import Pipeline, ProgressCallback
from poise.batch.runner import Runner
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.formats.staged_output import StagedOutput
from poise.media.addresses import get_public_name
from poise.media.inputs import Input, find_inputs

type FrameCallback = Callable[[Frame], None]


def resolve_single_source(pattern: str, input_options: InputOptions = DEFAULT_INPUT) -> Input:
    """Return the one video, live source or saved results file that `pattern` names."""
    inputs = find_inputs([pattern], sequences=input_options.fps is not None)
    if len(inputs) > 1:
        raise PoiseError(f"{pattern} is {len(inputs)} files; give one video, or --fps for numbered images")
    if inputs[0].kind not in ("video", "results"):
        raise PoiseError(f"{inputs[0].source}: not a video, a camera number, a URL or saved .jsonl results")
    return inputs[0]


def get_short_name(item: Input) -> str:
    """Return the source's name for a report. Reports are shared, so it omits the directories."""
    return item.source.name if isinstance(item.source, Path) else get_public_name(item.source)


def build_lifting_pipeline(
    model: ModelOptions,
    scene: SceneOptions,
    min_score: float | None,
    input_options: InputOptions = DEFAULT_INPUT,
) -> Pipeline:
    """Return a pipeline with 3D. Saved 3D is kept unless `scene` or `model.lifter` would change it."""
    keep_3d = scene == DEFAULT_SCENE and model.lifter is None
    return Pipeline(
        model, input_options=input_options, min_score=min_score, lift=scene.to_lifting(), keep_3d=keep_3d
    )


class AnalysisRunner(Runner):
    """If a source fails or is interrupted, the analysis of its frames so far is written as incomplete.

    The source's error is raised on leaving the context, after the outputs are finished.
    """

    source_error: BaseException | None = None
    _is_partial = False

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(error_type, error, traceback)
        if self.source_error and (error is None or isinstance(error, PoiseError)):
            raise self.source_error  # the first cause
        if self.error_count and error is None:
            raise SystemExit(1)

    def process(self, item: Input, on_frame: FrameCallback, allow_partial: bool = True) -> None:
        """Pass each frame of `item` to `on_frame`.

        Ctrl-C ends a live source normally. With `allow_partial`, a recording that fails or is interrupted
        after its first frame also returns, so that its frames can be analyzed.
        """
        self._prepare([item])
        frame_counts = {item: 0}
        try:
            with create_progress_bar() as bar:
                task = bar.add_task(escape_control_characters(item.name), total=1)
                self._consume_frames(item, on_frame, frame_counts, partial(bar.advance, task))
        except (PoiseError, KeyboardInterrupt) as error:
            is_normal_end = isinstance(error, KeyboardInterrupt) and self.pipeline.is_live(item)
            if not frame_counts[item] or not (is_normal_end or allow_partial):
                raise
            self._is_partial, self.source_error = True, None if is_normal_end else error

    def process_concurrently(self, callbacks: Mapping[Input, FrameCallback]) -> None:
        """Process several sources at once, calling each one's callback on its own thread.

        A source that fails is reported at once, and the others continue. The exit status is then 1.
        """
        self._prepare(list(callbacks))
        frame_counts = dict.fromkeys(callbacks, 0)

        def process_source(item: Input) -> None:
            try:
                self._consume_frames(item, callbacks[item], frame_counts)
            except PoiseError as error:
                self._is_partial = True
                self.report_error(error)

        try:
            self._run_concurrently([partial(process_source, item) for item in callbacks])
        except KeyboardInterrupt as interrupt:
            is_normal_end = any(map(self.pipeline.is_live, callbacks))
            self._is_partial, self.source_error = True, None if is_normal_end else interrupt

    def _prepare(self, inputs: list[Input]) -> None:
        for item in inputs:
            self.outputs.protect_input(item.source)
        self.open_outputs(self.outputs)
        self.pipeline.load_model_for(inputs)
        self._interrupts.reset()

    def _consume_frames(
        self,
        item: Input,
        on_frame: FrameCallback,
        frame_counts: dict[Input, int],
        on_progress: ProgressCallback | None = None,
    ) -> None:
        previous: Frame | None = None
        with closing(self.pipeline.iterate_frames(item, on_progress=on_progress)) as frames:
            for frame in frames:
                check_frame_order(item, previous, frame)
                on_frame(frame)
                previous = frame
                frame_counts[item] += 1
        if previous is None:
            raise PoiseError(f"{get_public_name(item.source)}: holds no frames")

    def _is_complete(self, output: StagedOutput) -> bool:
        return not self._is_partial


def check_frame_order(item: Input, previous: Frame | None, frame: Frame) -> None:
    """Raise `PoiseError` for saved results that are not those of one video."""
    if frame.poses.ids is None:
        raise PoiseError(f"{item.source}: holds the results of still images, not of a video")
    if previous and (frame.source != previous.source or frame.time < previous.time):
        raise PoiseError(
            f"{get_public_name(item.source)}: after {previous.time:g} s of {previous.source}, another video "
            'starts; save one each with --out "{name}.jsonl"'
        )
