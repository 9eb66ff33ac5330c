"""The files of a live run, which outlast restarts and roll over by day."""

import itertools
import logging
import os
import re
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import BinaryIO

from poise.core.errors import PoiseError, format_error
from poise.formats.provenance import is_poise_output
from poise.formats.staged_output import StagedOutput
from poise.media.files import get_file_id, lock_file

DATE_PLACEHOLDER, NAME_PLACEHOLDER = "{date}", "{name}"
_logger = logging.getLogger("poise")


def substitute_name(pattern: str, name: str) -> str:
    """Replace `{name}` in `pattern` by `name`, reduced to characters that are safe in a file name."""
    return pattern.replace(NAME_PLACEHOLDER, re.sub(r"[^\w-]+", "_", name))


def substitute_date(pattern: str, day: date) -> Path:
    """Return the path of `pattern` on `day`."""
    return Path(pattern.replace(DATE_PLACEHOLDER, day.isoformat())).expanduser()


def archive_file(path: Path) -> Path:
    """Rename `path` to the first unused NAME.1.EXT, NAME.2.EXT and so on."""
    candidates = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    return path.rename(next(candidate for candidate in candidates if not os.path.lexists(candidate)))


class CsvLog:
    """A CSV file that is only appended to, with no buffering, so a killed process loses no written row.

    Args:
        pattern: The path. With `{date}`, each day has its own file.
        header: The header line. An earlier log with other columns is archived.
        overwrite: Replace a file that poise did not write, instead of refusing it.
    """

    def __init__(self, pattern: str, header: str, overwrite: bool = False) -> None:
        self._pattern, self._header, self._overwrite = pattern, header.encode(), overwrite
        self._resources = ExitStack()
        self.path, self._file = self._open(substitute_date(pattern, date.today()))

    def append(self, text: str, day: date) -> None:
        """Append whole rows. If the disk is full, none of them is left in the file."""
        path, status = substitute_date(self._pattern, day), os.fstat(self._file.fileno())
        if get_file_id(path) != (status.st_dev, status.st_ino):  # a new day, or the file was moved away
            self.close()
            self.path, self._file = self._open(path)
        size = self._file.seek(0, os.SEEK_END)
        remaining = (b"" if size else self._header) + text.encode(errors="backslashreplace")
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            self._file.truncate(size)
            raise PoiseError(f"{path}: {format_error(error)}") from error

    def close(self) -> None:
        """Close and unlock the file."""
        self._resources.close()

    def _open(self, path: Path) -> tuple[Path, BinaryIO]:
        StagedOutput(path, self._overwrite).check()
        try:
            with ExitStack() as resources:
                path.resolve().parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                with lock_file(path):
                    self._prepare_for_appending(path.resolve())
                file = resources.enter_context(path.open("ab", buffering=0))
                resources.enter_context(lock_file(path))
                self._resources = resources.pop_all()
        except OSError as error:
            raise PoiseError(f"{path}: {format_error(error)}") from error
        return path, file

    def _prepare_for_appending(self, path: Path) -> None:
        with path.open("r+b") as file:
            if not is_poise_output(path):
                file.truncate(0)
            header = file.readline()
            if header.rstrip() == self._header.rstrip():
                file.seek(-1, os.SEEK_END)
                file.write(b"" if file.read(1) == b"\n" else b"\n")  # a power cut can leave a partial row
                return
        if header:
            _logger.warning("%s has other columns; moved it to %s", path, archive_file(path).name)
