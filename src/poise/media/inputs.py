"""Expanding command-line arguments (files, directories, globs, cameras, URLs) into a list of inputs."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from poise.core.errors import PoiseError, format_error
from poise.media.addresses import get_public_name, is_url, parse_camera_index
from poise.media.containers import VIDEO_SUFFIXES
from poise.media.image_sequence import get_natural_sort_key, has_number_field, list_sequence_files
from poise.media.images import IMAGE_SUFFIXES, is_still_image
from poise.media.video_reader import VideoReader

Kind = Literal["image", "video", "results"]
ErrorHandler = Callable[[PoiseError], None]

_RESULTS_SUFFIX = ".jsonl"


@dataclass(frozen=True)
class Input:
    """One source to process."""

    source: Path | str  # a file or numbered images, or else a camera index or URL
    kind: Kind
    name: str  # the value of `{name}` in an output path; unique in a run


def _raise_error(error: PoiseError) -> None:
    raise error


def find_inputs(
    patterns: Sequence[str],
    on_error: ErrorHandler = _raise_error,
    sequences: bool = False,
    exclude: Callable[[Path], bool] = lambda path: False,
) -> list[Input]:
    """Return each source that `patterns` match, once and in order.

    Args:
        patterns: Files, directories, globs, `%d` patterns, camera indices and URLs.
        on_error: Called for each pattern that matches nothing, and each unreadable directory.
        sequences: Whether the images of each directory are the frames of one video.
        exclude: Skips a file that was found in a directory or by a glob. A named file is never skipped.
    """
    inputs: dict[str, Input] = {}
    for pattern in patterns:
        matches = list(_expand_pattern(pattern, on_error, exclude))
        if not matches:
            cause = "holds no image or video" if Path(pattern).is_dir() else "no such file or directory"
            on_error(PoiseError(f"{pattern}: {cause}"))
        for item in _merge_sequences(matches, pattern) if sequences else matches:
            key = item.source.absolute() if isinstance(item.source, Path) else item.source
            inputs.setdefault(str(key), item)
    unique_inputs = list(inputs.values())
    # A shell may have expanded a glob into single files.
    return _deduplicate_names(_merge_sequences(unique_inputs, None) if sequences else unique_inputs)


def _expand_pattern(pattern: str, on_error: ErrorHandler, exclude: Callable[[Path], bool]) -> Iterator[Input]:
    if is_url(pattern) or parse_camera_index(pattern) is not None:
        yield Input(pattern, "video", re.sub(r"\W+", "_", get_public_name(pattern)).strip("_"))
        return
    if has_number_field(pattern) and list_sequence_files(pattern):
        yield Input(Path(pattern), "video", _get_directory_name(Path(pattern).parent))
        return
    is_literal = os.path.lexists(pattern)  # an existing path is never a glob, even if it contains brackets
    matches = [pattern] if is_literal else glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
    for path in map(Path, sorted(matches, key=get_natural_sort_key)):
        if path.is_dir():
            files = (file for file in _walk_directory(path, on_error) if not exclude(file))
            yield from (_make_file_input(file, file.relative_to(path)) for file in files)
        elif is_literal or (
            (_is_media_name(path.name) or pattern.endswith(_RESULTS_SUFFIX)) and not exclude(path)
        ):
            yield _make_file_input(path, Path(path.name))


def _merge_sequences(inputs: list[Input], pattern: str | None) -> list[Input]:
    """Replace the images of each directory, if there are several, with one video input."""
    groups: defaultdict[tuple[Path | str, bool], list[Input]] = defaultdict(list)
    for item in inputs:
        is_image = item.kind == "image"
        groups[Path(item.source).parent if is_image else item.source, is_image].append(item)
    merged = []
    for (directory, _), items in groups.items():
        if len(items) == 1:
            merged += items
            continue
        files = {item.source for item in items}
        candidates = [Path(directory), *([Path(directory, Path(pattern).name)] if pattern else [])]
        source = next((path for path in candidates if set(list_sequence_files(path)) == files), None)
        if source is None:
            raise PoiseError(
                f"fps needs a directory or a quoted glob, got {len(files)} of the images in {directory}"
            )
        subdirectory = Path(items[0].name).parent
        name = str(subdirectory) if subdirectory.name else _get_directory_name(Path(directory))
        merged.append(Input(source, "video", name))
    return merged


def _get_directory_name(directory: Path) -> str:
    return directory.resolve().name or "frames"


def _walk_directory(directory: Path, on_error: ErrorHandler) -> Iterator[Path]:
    """Yield the images and videos in and below `directory`, except hidden ones."""
    for parent, subdirectories, names in os.walk(
        directory, onerror=lambda error: on_error(PoiseError(f"{error.filename}: {format_error(error)}"))
    ):
        visible = (name for name in subdirectories if not name.startswith("."))
        subdirectories[:] = sorted(visible, key=get_natural_sort_key)
        yield from (Path(parent, n) for n in sorted(names, key=get_natural_sort_key) if _is_media_name(n))


def _is_media_name(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def _detect_kind(path: Path) -> Kind:
    """Classify a file by its extension, or by its content if that is .gif or unknown."""
    suffix = path.suffix.lower()
    if suffix == _RESULTS_SUFFIX:
        return "results"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    if (suffix == ".gif" or suffix not in IMAGE_SUFFIXES) and path.is_file() and not is_still_image(path):
        with suppress(PoiseError), closing(VideoReader(path)):
            return "video"
    return "image"


def _make_file_input(path: Path, relative_path: Path) -> Input:
    return Input(path, _detect_kind(path), str(relative_path.with_suffix("")))


def _deduplicate_names(inputs: list[Input]) -> list[Input]:
    """Append a number to each repeated name, as for a.jpg and a.png."""
    used_names, counts = {item.name.casefold() for item in inputs}, Counter[str]()
    renamed = []
    for item in inputs:
        key, name = item.name.casefold(), item.name
        counts[key] += 1
        if counts[key] > 1:
            while (name := f"{item.name}-{counts[key]}").casefold() in used_names:
                counts[key] += 1
            used_names.add(name.casefold())
        renamed.append(replace(item, name=name))
    return renamed
