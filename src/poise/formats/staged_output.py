"""The protocol by which every output reaches the disk without replacing data that would be lost."""

import os
import shutil
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from poise.core.errors import PoiseError, format_error
from poise.formats.leftovers import (
    find_partial_files,
    find_recovery_logs,
    format_recovery_command,
    iterate_partial_paths,
)
from poise.formats.provenance import OPENPOSE_DIRECTORY_SUFFIX, check_overwrite, is_poise_output
from poise.media.files import get_file_id, lock_file


class StagedOutput:
    """One output: checked when it is created, locked while it is written, and committed by `finish`.

    A new file is written in place. If the path exists, writing goes to NAME.partial.EXT, which replaces the
    earlier file only when it is complete. Either way, a run that stops early keeps what it wrote.

    Args:
        path: The output as the user named it.
        overwrite: Also replace a file that poise did not write.
    """

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.suffix, self.target = path, path.suffix.lower(), path.resolve()
        self.overwrite = overwrite
        self.reserved_paths: Container[Path] = ()  # the run's other targets, never used as a working path
        self.result_path: Path | None = None  # set by `finish`
        self.committed = False
        self._working_path: Path | None = None
        self._locks = ExitStack()

    def check(self) -> None:
        """Raise `PoiseError` if the path may not be replaced, or its directory cannot be written."""
        check_overwrite(self.path, self.overwrite)
        directory = next(parent for parent in self.target.parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise PoiseError(f"{self.path}: cannot write into {directory}")

    @property
    def is_open(self) -> bool:
        """Whether `open` has been called, and `finish` has not."""
        return self._working_path is not None

    @property
    def working_path(self) -> Path:
        """Where to write. The first access calls `open`."""
        return self._working_path or self.open()

    def open(self) -> Path:
        """Lock the output against other runs, and create the working path, empty."""
        if self._working_path is None:
            try:
                self._working_path = self._create_working_path()
            except BaseException as error:
                self._locks.close()
                if isinstance(error, OSError):
                    raise PoiseError(f"{self.path}: {format_error(error)}") from error
                raise
        return self._working_path

    def finish(self, complete: bool) -> Path | None:
        """Release the output, and move it into place if it is `complete`.

        Returns:
            The path that holds what was written, or None if nothing was.
        """
        working_path, self._working_path = self._working_path, None
        if working_path is None:
            return self.result_path
        with self._locks:
            if not self._has_content(working_path):
                remove_path(working_path)
                return None
            self.result_path = self.get_display_path(working_path)
            if complete and working_path != self.target:
                try:
                    _replace(self.target, working_path)
                except OSError as error:  # on Windows, also when another program has the file open
                    raise PoiseError(f"{self.path}: cannot be replaced: {format_error(error)}") from error
                self.result_path = self.get_display_path(self.target)
            self.committed = complete
        return self.result_path

    def describe_result(self) -> str | None:
        """Return a line that says where a finished output is, or None if nothing was written."""
        if self.result_path is None:
            return None
        if self.result_path.resolve() != self.target:
            return f"wrote {self.result_path}; {self.path} is unchanged, and does not hold this run's results"
        return f"wrote {self.result_path}" + ("" if self.committed else ", up to where the run stopped")

    def describe_leftovers(self, inputs: Container[tuple[int, int] | None] = ()) -> list[str]:
        """Return a line for each file that an unfinished run left, unless its file ID is in `inputs`."""
        logs = find_recovery_logs(self.target)
        partial_files = (
            p for p in find_partial_files(self.target) if is_poise_output(p) and p.stat().st_size
        )
        lines = []
        for path in map(self.get_display_path, logs or partial_files):
            if get_file_id(path) not in inputs and path.resolve() not in self.reserved_paths:
                command = f"; convert them with: {format_recovery_command(path, self.path)}" if logs else ""
                lines.append(f"{path} holds the results of a run that did not finish{command}")
        return lines

    def get_display_path(self, path: Path) -> Path:
        """Return `path`, which is in the target's directory, spelled as the user spelled that directory."""
        spelled = self.path if path == self.target else self.path.with_name(path.name)
        return spelled if spelled.parent.exists() and spelled.resolve() == path else path

    def _create_working_path(self) -> Path:
        self.target.parent.mkdir(parents=True, exist_ok=True)
        is_new = self._create_exclusively(self.target)
        self._locks.enter_context(lock_file(self.target))
        if is_new:
            return self.target
        check_overwrite(self.path, self.overwrite)  # it may have changed since `check`
        path = next(
            path
            for path in iterate_partial_paths(self.target)
            if path not in self.reserved_paths and self._create_exclusively(path)
        )
        self._locks.enter_context(lock_file(path))
        if not self.target.stat().st_mode & stat.S_IROTH:  # the partial file of a private file is private
            path.chmod(path.stat().st_mode & stat.S_IRWXU)
        return path

    def _create_exclusively(self, path: Path) -> bool:
        try:
            if self.suffix == OPENPOSE_DIRECTORY_SUFFIX:
                path.mkdir()
            else:
                path.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _has_content(self, working_path: Path) -> bool:
        return working_path.exists() and working_path.stat().st_size > 0


def _replace(target: Path, replacement: Path) -> None:
    if target.exists():
        shutil.copymode(target, replacement)
    if target.is_dir():
        shutil.rmtree(target)
    replacement.replace(target)


def remove_path(path: Path) -> None:
    """Delete a file, or a directory with its contents."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class StagedOutputs:
    """The outputs of one run. No two have the same target, and none is an input."""

    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self.input_ids: set[tuple[int, int] | None] = set()
        self._by_target: dict[Path, StagedOutput] = {}
        self._by_file_id: dict[tuple[int, int], StagedOutput] = {}

    def __iter__(self) -> Iterator[StagedOutput]:
        return iter(self._by_target.values())

    def add(self, paths: Iterable[str | os.PathLike[str]], suffixes: Sequence[str]) -> list[StagedOutput]:
        """Check and add outputs that must end in one of `suffixes`."""
        outputs = [StagedOutput(Path(path).expanduser(), self.overwrite) for path in paths]
        for output in outputs:
            if output.suffix not in suffixes:
                raise PoiseError(f"{output.path}: end this output with {' or '.join(suffixes)}")
            self.register(output)
        return outputs

    def register(self, output: StagedOutput) -> None:
        """Check and add one output."""
        if output.target in self._by_target:
            raise PoiseError(f"{output.path} is named as an output twice")
        if file_id := get_file_id(output.target):
            self._by_file_id[file_id] = output
            self._check_not_input(file_id)
        output.check()
        self._by_target[output.target], output.reserved_paths = output, self._by_target

    def protect_input(self, source: Path | str) -> None:
        """Raise `PoiseError` if `source` is one of the outputs, now or when such an output is added."""
        if isinstance(source, Path) and (file_id := get_file_id(source)):
            self.input_ids.add(file_id)
            self._check_not_input(file_id)

    def _check_not_input(self, file_id: tuple[int, int]) -> None:
        if file_id in self.input_ids and (output := self._by_file_id.get(file_id)):
            raise PoiseError(f"{output.path} is an input, and would be overwritten; choose another --out")


@contextmanager
def stage_output(
    path: str | os.PathLike[str], *, overwrite: bool = False, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield the working path of one output, and commit it if the block succeeds.

    Args:
        path: The output.
        overwrite: Also replace a file that poise did not write.
        inputs: Files that `path` must not be, whatever `overwrite` is.
    """
    outputs, output = StagedOutputs(), StagedOutput(Path(path).expanduser(), overwrite)
    for source in inputs:
        outputs.protect_input(source)
    outputs.register(output)
    complete = False
    try:
        yield output.open()
        complete = True
    finally:
        output.finish(complete)
