"""Outputs that take frames: a file in any format, or standard output."""

import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from poise.core.errors import PoiseError, format_error
from poise.core.frame import Frame
from poise.formats.annotated import AnnotationOptions
from poise.formats.jsonl import format_line
from poise.formats.leftovers import format_recovery_command
from poise.formats.recovery_log import RecoveryLog
from poise.formats.registry import FORMATS, FrameLayout, Writer, get_format
from poise.formats.staged_output import StagedOutput

_DEFAULT_ANNOTATION = AnnotationOptions()

type ImageAttacher = Callable[[Frame], Frame]


class FrameOutput(StagedOutput):
    """A staged file in the format that its extension names. Several threads may write to one."""

    def __init__(
        self, path: Path, overwrite: bool = False, annotation: AnnotationOptions = _DEFAULT_ANNOTATION
    ) -> None:
        super().__init__(path, overwrite)
        self.format, self._annotation = get_format(path), annotation
        self.failed = False
        self._frame_count = 0
        self._first_layout: FrameLayout | None = None
        self._writer: Writer | None = None
        self._writer_failed = self._finished = False
        self._log: RecoveryLog | None = None
        self._mutex = threading.Lock()

    def write(self, frame: Frame, attach_image: ImageAttacher | None = None) -> None:
        """Add a frame. The first failure raises `PoiseError`, and later frames are ignored."""
        with self._mutex:
            if self.failed or self._finished:
                return
            try:
                self._write(frame, attach_image)
            except Exception as error:  # encoders raise many types
                self.failed = True
                if isinstance(error, PoiseError) and not self.is_open:  # `open` names the path itself
                    raise
                raise PoiseError(f"{self.path}: {format_error(error)}") from error

    def finish(self, complete: bool) -> Path | None:
        """Close the writer, and commit the file if it is `complete` and no write has failed."""
        with self._mutex:
            writer, self._writer, self._finished = self._writer, None, True
            try:
                if writer is not None:
                    self._close(writer)
            finally:
                path = super().finish(complete and not self.failed)
            return path

    def describe_result(self) -> str | None:
        """Return a line that says where the frames are. A failed output is not reported as written."""
        if self._log:
            path = self.get_display_path(self._log.path)
            command = format_recovery_command(path, self.path)
            return f"kept {self._log.frame_count:,} frames in {path}; convert them with: {command}"
        if self.failed and self.result_path:
            return f"kept the frames before the error in {self.result_path}"
        return super().describe_result()

    def _write(self, frame: Frame, attach_image: ImageAttacher | None) -> None:
        self.open()
        layout = FrameLayout.from_frame(frame)
        self._first_layout = self._first_layout or layout
        self.format.check_layout(layout, self._first_layout)
        if attach_image and self.format.is_annotated:
            frame = attach_image(frame)
        if self._writer is None:
            options = [self._annotation] if self.format.is_annotated else []
            self._writer = self.format.writer(self.working_path, *options)
            self._log = RecoveryLog(self.target) if self.format.is_written_on_close else None
        if self._log:
            self._log.write(frame)
        self._writer_failed = True
        self._writer.write(frame)
        self._writer_failed = False
        self._frame_count += 1

    def _close(self, writer: Writer) -> None:
        was_intact, self._writer_failed = not self._writer_failed, True
        try:
            writer.close()
            self._writer_failed = not was_intact
        except Exception as error:
            if not self.failed:  # otherwise the first cause has been reported
                self.failed = True
                raise PoiseError(f"{self.path}: {format_error(error)}") from error
        finally:
            if self._log and not self._log.close(keep=self._writer_failed):
                self._log = None

    def _has_content(self, working_path: Path) -> bool:
        # MOT text with no people is empty and valid.
        return self._frame_count > 0 and (not self.failed or super()._has_content(working_path))


class StandardOutput:
    """JSON Lines on standard output, flushed after every frame."""

    path, format = Path("-"), FORMATS[".jsonl"]

    def __init__(self) -> None:
        self.failed = False
        self._mutex = threading.Lock()

    def write(self, frame: Frame, attach_image: ImageAttacher | None = None) -> None:
        """Add a line. A reader that closes the pipe, as `head` does, ends the output without an error."""
        with self._mutex:
            if self.failed:
                return
            try:
                sys.stdout.write(format_line(frame))
                sys.stdout.flush()
            except OSError as error:
                self.failed = True
                if not isinstance(error, BrokenPipeError):
                    raise PoiseError(f"standard output: {format_error(error)}") from error


type FrameSink = FrameOutput | StandardOutput


def write_to_sinks(
    frame: Frame,
    sinks: Iterable[FrameSink],
    on_error: Callable[[PoiseError], None],
    attach_image: ImageAttacher | None = None,
) -> None:
    """Write `frame` to every sink. One that fails is reported to `on_error`, and does not affect the rest."""
    for sink in sinks:
        try:
            sink.write(frame, attach_image)
        except PoiseError as error:
            on_error(error)
