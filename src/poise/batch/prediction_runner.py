"""Runs `poise predict`: many sources to their outputs, continuing past those that fail."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from poise.batch.console import create_progress_bar, escape_control_characters
from poise.batch.pipeline import Pipeline, ProgressCallback
from poise.batch.routing import STANDARD_OUTPUT, Routes, build_output_filter, check_layouts, route_outputs
from poise.batch.runner import MAX_LISTED, Runner
from poise.batch.summary import RunSummary
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.formats.annotated import AnnotationOptions
from poise.formats.frame_output import FrameOutput, write_to_sinks
from poise.formats.staged_output import StagedOutput
from poise.formats.stored_sources import may_hold_sources
from poise.media.addresses import get_public_name
from poise.media.background import AsyncWriter
from poise.media.inputs import Input, find_inputs

_WRITE_QUEUE_PIXELS = 10_000_000  # four 1080p frames, or one 4K frame
_MAX_WRITE_QUEUE_DEPTH = 4


class PredictionRunner(Runner):
    """Files and other recordings are processed in order, and each live source on a thread of its own."""

    def __init__(self, pipeline: Pipeline, **options: Any) -> None:
        super().__init__(pipeline, **options)
        self._routes, self._is_listing = Routes({}), False
        self._summaries: list[RunSummary] = []
        self._total_line: str | None = None
        self._unreadable_images: list[Path] = []
        self._has_lost_source = False  # one is missing, or a video failed

    def plan(self, sources: Sequence[str], patterns: Sequence[str], annotation: AnnotationOptions) -> Routes:
        """Find the inputs that `sources` name, and check their outputs, which `patterns` name."""
        self._is_stdout_reserved = STANDARD_OUTPUT in patterns
        options = self.pipeline.source_options
        inputs = find_inputs(
            sources,
            self._report_source_error,
            sequences=options.fps is not None,
            exclude=build_output_filter(sources, patterns),
        )
        has_range = options.start is not None or options.end is not None
        if has_range and inputs and all(_is_image(item) for item in inputs):
            raise PoiseError("--start and --end need a video; --fps reads numbered images as one")
        return route_outputs(inputs, patterns, self.outputs, annotation, self.pipeline.lift is not None)

    def run(self, routes: Routes, quiet: bool = False) -> RunSummary:
        """Process every input. Unless `quiet`, print a line for each of a few, and a total for several."""
        inputs = list(routes.sinks)
        self.pipeline.load_model_for(inputs)
        check_layouts(routes, self.pipeline)
        self._routes, self._is_listing = routes, not quiet and len(inputs) <= MAX_LISTED
        self.open_outputs(self.outputs if len(inputs) == 1 else routes.shared)
        # Only opening a URL or camera shows whether it is live. Each future is True for a recording.
        probes = {item: Future[bool]() for item in inputs if not isinstance(item.source, Path)}
        try:
            if probes and len(inputs) > 1:
                tasks = [partial(self._process_if_live, item, probe) for item, probe in probes.items()]
                self._run_concurrently([*tasks, partial(self._process_in_order, inputs, probes)])
            else:
                self._process_in_order(inputs, {})
        finally:
            total = sum(self._summaries, RunSummary())
            self._total_line = total.format_total() if len(inputs) > 1 and not quiet else None
        return total

    def _process_if_live(self, item: Input, is_recording: Future[bool]) -> None:
        video = None
        try:
            video = self.pipeline.open_video(item)
        except PoiseError as error:
            self._report_source_error(error)
        finally:
            is_recording.set_result(video is not None and not video.live)
        if video is not None and video.live:
            self._process_source(item, partial(self.pipeline.iterate_frames, prepared=video))
        elif video is not None:
            video.close()  # its connection could time out before its turn

    def _process_in_order(self, inputs: list[Input], probes: dict[Input, Future[bool]]) -> None:
        estimates = self.pipeline.estimate_images(item for item in inputs if _is_image(item))
        all_sinks = {sink for sinks in self._routes.sinks.values() for sink in sinks}
        with create_progress_bar(not self._is_stdout_reserved) as bar, closing(estimates):
            task = bar.add_task("", total=len(inputs))
            on_progress: ProgressCallback = partial(bar.advance, task)
            for index, item in enumerate(inputs):
                if item in probes and not probes[item].result():
                    continue
                bar.update(task, completed=index, description=escape_control_characters(item.name))
                prepared = next(estimates) if _is_image(item) else None
                self._process_source(
                    item, partial(self.pipeline.iterate_frames, on_progress=on_progress, prepared=prepared)
                )
                if all_sinks and all(sink.failed for sink in all_sinks):
                    return

    def _process_source(self, item: Input, iterate_frames: Callable[[Input, bool], Generator[Frame]]) -> None:
        """Write one source's frames, and finish the outputs that are its own."""
        sinks, summary = self._routes.sinks[item], RunSummary()
        write = partial(write_to_sinks, sinks=sinks, on_error=self.report_error)
        is_complete, start_time = False, time.perf_counter()
        try:
            with ExitStack() as stack:
                frames = iterate_frames(item, any(sink.format.is_annotated for sink in sinks))
                writer: AsyncWriter[Frame] | None = None
                for frame in stack.enter_context(closing(frames)):
                    summary.add_frame(frame)
                    writer = writer or stack.enter_context(closing(AsyncWriter(write, _get_depth(frame))))
                    writer.put(frame)
                    if sinks and all(sink.failed for sink in sinks):
                        break
            is_complete = True
        except PoiseError as error:
            self._report_source_error(error, item)
        finally:
            self._summaries.append(summary + RunSummary())  # without its track IDs
            own_outputs = [s for s in sinks if isinstance(s, FrameOutput) and s not in self._routes.shared]
            self._finish_outputs(own_outputs, lambda _: is_complete)
            if self._is_listing and summary.frame_count:
                elapsed_s = time.perf_counter() - start_time
                self._print(summary.format_source(get_public_name(item.source), elapsed_s))

    def _report_source_error(self, error: PoiseError, item: Input | None = None) -> None:
        if item and _is_image(item):
            self._unreadable_images.append(Path(item.source))
        else:
            self._has_lost_source = True
        self.report_error(error)

    def _is_complete(self, output: StagedOutput) -> bool:
        """An unreadable image keeps the earlier file only if that has results for it, which would be lost."""
        if output not in self._routes.shared or self._has_lost_source:
            return False
        is_replacing = output.is_open and output.working_path != output.target
        return not (is_replacing and may_hold_sources(output.path, self._unreadable_images))

    def _print_results(self) -> None:
        if self._total_line:
            self._print(self._total_line)
        super()._print_results()


def _is_image(item: Input) -> bool:
    return item.kind not in ("video", "results")


def _get_depth(frame: Frame) -> int:
    pixel_count = 1 if frame.image is None else frame.size[0] * frame.size[1]
    return min(max(_WRITE_QUEUE_PIXELS // pixel_count, 1), _MAX_WRITE_QUEUE_DEPTH)
