"""What every command that turns sources into files shares: staging, interrupts, threads and reporting."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from poise.batch.console import escape_control_characters, print_error, print_note
from poise.batch.interrupts import InterruptGuard
from poise.batch.pipeline import Pipeline
from poise.core.errors import PoiseError
from poise.formats.staged_output import StagedOutput, StagedOutputs

MAX_LISTED = 20  # with more sources or outputs than this, totals are printed
_POLL_INTERVAL_S = 0.2  # an untimed wait cannot be interrupted on Windows
_STOP_TIMEOUT_S = 5.0


class Runner:
    """One run, as a context manager. Leaving it finishes every output, and says where each is.

    Args:
        pipeline: Produces the frames.
        overwrite: Also replace files that poise did not write.
        on_error: Receives each error after which the run continues.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        overwrite: bool = False,
        on_error: Callable[[PoiseError], None] = print_error,
    ) -> None:
        self.pipeline, self.outputs = pipeline, StagedOutputs(overwrite)
        self.error_count = 0
        self._on_error = on_error
        self._interrupts, self._exit_stack = InterruptGuard(), ExitStack()
        self._is_stdout_reserved = False
        self._noted_outputs: set[StagedOutput] = set()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self._interrupts.install())
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with self._exit_stack:
            try:
                self._finish_outputs(self.outputs, lambda output: error is None and self._is_complete(output))
            finally:
                self._print_results()

    def _is_complete(self, output: StagedOutput) -> bool:
        """Return whether `output` may replace an earlier file, given that the run was not aborted."""
        raise NotImplementedError

    def open_outputs(self, outputs: Iterable[StagedOutput]) -> None:
        """Lock `outputs` before any work, and say how to use what an unfinished run left of any output."""
        unnoted = [output for output in self.outputs if output not in self._noted_outputs]
        self._noted_outputs.update(unnoted)
        lines = [line for output in unnoted for line in output.describe_leftovers(self.outputs.input_ids)]
        for output in outputs:
            output.open()
        self._print_leftovers(lines)

    def _finish_outputs(
        self, outputs: Iterable[StagedOutput], is_complete: Callable[[StagedOutput], bool]
    ) -> None:
        errors = []
        with self._interrupts.defer():
            for output in outputs:
                try:
                    output.finish(is_complete(output))
                except PoiseError as error:
                    errors.append(error)
            for failure in errors:  # only now, since printing fails once the terminal has closed
                self.report_error(failure)

    def _run_concurrently(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run each task on a thread. An exception in one, or an interrupt, stops the sources of all."""
        errors: list[BaseException] = []

        def run_task(task: Callable[[], None]) -> None:
            try:
                task()
            except BaseException as error:
                errors.append(error)

        # Daemon threads: a source that is still connecting must not keep the process alive.
        threads = [threading.Thread(None, run_task, "poise-source", [task], daemon=True) for task in tasks]
        try:
            for thread in threads:
                thread.start()
            while not errors and (running := [thread for thread in threads if thread.is_alive()]):
                running[0].join(_POLL_INTERVAL_S)
            if errors:
                raise errors[0]
        except BaseException:
            self.pipeline.stop()
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))
            raise

    def report_error(self, error: PoiseError) -> None:
        """Count and report an error after which the run continues."""
        self.error_count += 1
        self._on_error(error)

    def _print(self, line: str) -> None:
        stream = sys.stderr if self._is_stdout_reserved else sys.stdout
        stream.write(escape_control_characters(line) + "\n")

    def _print_leftovers(self, lines: Sequence[str]) -> None:
        for line in lines:
            print_note(line)

    def _print_results(self) -> None:
        """Print a line for each output. Many complete ones are counted; any other is always named."""
        committed_count = sum(output.committed for output in self.outputs)
        if is_counted := committed_count > MAX_LISTED:
            self._print(f"wrote {committed_count:,} files")
        for output in self.outputs:
            if not (is_counted and output.committed) and (line := output.describe_result()):
                self._print(line)
