"""Numbered image files as one video."""

import glob
import math
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from poise.core.errors import PoiseError
from poise.media.decoded_frame import TIME_TOLERANCE_S, DecodedFrame
from poise.media.image_buffer import RgbBuffer
from poise.media.image_size import read_image_size
from poise.media.images import IMAGE_SUFFIXES
from poise.media.source_options import SourceOptions

_NUMBER_FIELD = re.compile(r"%\d*d")


def get_natural_sort_key(path: str | os.PathLike[str]) -> list[str]:
    """Return a sort key that orders frame2 before frame10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", os.fspath(path))]


def is_image_name(name: str) -> bool:
    """Return whether a file name has an image extension and is not hidden."""
    return not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIXES)


def has_number_field(pattern: str | os.PathLike[str]) -> bool:
    """Return whether `pattern` is like `frames/%04d.jpg`, and is not itself a file."""
    return _NUMBER_FIELD.search(Path(pattern).name) is not None and not os.path.lexists(pattern)


def list_sequence_files(source: str | os.PathLike[str]) -> list[Path]:
    """Return the images of a directory, a glob or a `%d` pattern in natural order. A file gives none."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if path.is_dir():
        files = list(path.glob("*"))
    elif has_number_field(path):
        name_pattern = r"\d+".join(map(re.escape, _NUMBER_FIELD.split(path.name)))
        files = [file for file in path.parent.glob("*") if re.fullmatch(name_pattern, file.name)]
    else:
        files = [] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    return sorted((file for file in files if is_image_name(file.name)), key=get_natural_sort_key)


class ImageSequenceReader:
    """One pass over `files` at `options.fps`. Unreadable files are skipped, and reported at the end."""

    live = False

    def __init__(self, name: str, files: list[Path], options: SourceOptions) -> None:
        if options.fps is None:
            raise PoiseError(f"{name}: {len(files)} images have no frame rate; set fps (--fps)")
        self.fps = options.fps
        indices = _get_frame_indices(files)
        self.duration = (indices[-1] + 1) / self.fps
        start, end = options.start or 0, options.end or math.inf
        self._frames = [
            (index, file)
            for index, file in zip(indices, files, strict=True)
            if start <= index / self.fps + TIME_TOLERANCE_S < end
        ]
        if not self._frames:
            raise PoiseError(
                f"{name}: has no frame from start={start:g} to end={end:g} in {self.duration:g} s"
            )
        try:
            self.pixel_count = math.prod(read_image_size(self._frames[0][1]))
        except PoiseError:
            self.pixel_count = 0

    def __iter__(self) -> Iterator[DecodedFrame]:
        first_message, error_count = "", 0
        for index, file in self._frames:
            try:
                image = RgbBuffer(file)
            except PoiseError as error:
                first_message, error_count = first_message or str(error), error_count + 1
            else:
                yield DecodedFrame(image, index / self.fps, index=index)
        if error_count:
            raise PoiseError(f"{first_message}; {error_count} of {len(self._frames)} frames were skipped")

    def close(self) -> None:
        """Do nothing: no file stays open."""


def _get_frame_indices(files: list[Path]) -> list[int]:
    """Return each file's frame index. If names mostly count up by 1, a missing number is a dropped frame."""
    numbers = [int(match[1]) for file in files if (match := re.search(r"(\d+)\D*$", file.stem))]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if len(numbers) == len(files) and steps and min(steps) > 0 and sum(steps) <= 1.5 * len(steps):
        return [number - numbers[0] for number in numbers]
    return list(range(len(files)))
