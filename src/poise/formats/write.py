"""`poise.write`: frames to files, in every format of `poise predict`."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from poise.core.draw_style import DrawStyle
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.formats.annotated import AnnotationOptions
from poise.formats.frame_output import FrameOutput, write_to_sinks
from poise.formats.source_images import SourceImageReader
from poise.formats.staged_output import StagedOutputs

_logger = logging.getLogger("poise")


def write(
    frames: Iterable[Frame] | Frame,
    *paths: str | os.PathLike[str],
    overwrite: bool = False,
    audio: bool = True,
    **draw_options: Any,
) -> None:
    """Write frames to one or more files, in one pass. The extension of each path selects its format.

    As with `poise predict --out`, an existing file is replaced only if poise wrote it, and only once the new
    one is complete. If `frames` raises, the frames before the error are kept.

    Args:
        frames: The frames of `poise.track`, `poise.read` or `poise.lift`, or one frame. For an annotated
            image or video, a frame without an `image` gets it from its source file.
        paths: `.jsonl`, `.csv`, `.parquet`, `.json`, `.txt`, `.openpose`, `.trc`, `.bvh`, `.mp4` or images.
        overwrite: Also replace files that poise did not write. A frame's source is never replaced.
        audio: Whether an MP4 gets its source's audio.
        draw_options: The options of `Poses.draw`, such as `boxes` and `blur_faces`.

    Raises:
        PoiseError: A path is refused, before any frame is read; or an output failed, after the others
            have been written.

    Example:
        >>> poise.write(poise.track("clip.mp4"), "poses.mp4", "poses.csv")  # doctest: +SKIP
    """
    if not paths:
        raise PoiseError('write needs at least one output path, as in write(frames, "poses.csv")')
    annotation = AnnotationOptions(DrawStyle(**draw_options), audio)
    outputs, staged = (
        [FrameOutput(Path(p).expanduser(), overwrite, annotation) for p in paths],
        StagedOutputs(),
    )
    for output in outputs:
        staged.register(output)
    errors: list[PoiseError] = []
    complete = False

    def finish_output(output: FrameOutput) -> None:
        try:
            output.finish(complete)
        except PoiseError as error:
            errors.append(error)
        if not output.committed and (result := output.describe_result()):
            _logger.warning("%s", result)

    with ExitStack() as stack:
        for output in outputs:
            stack.callback(finish_output, output)
            leftovers = output.describe_leftovers()
            output.open()
            for line in leftovers:
                _logger.warning("%s", line)
        images, source = stack.enter_context(closing(SourceImageReader())), None
        for frame in [frames] if isinstance(frames, Frame) else frames:
            if not isinstance(frame, Frame):
                raise PoiseError(f"frames must hold poise.Frame objects, got {type(frame).__name__}")
            if frame.source != source:
                staged.protect_input(Path(source := frame.source))
            write_to_sinks(frame, outputs, errors.append, images.attach_image)
            if all(output.failed for output in outputs):
                break
        if source is None:
            raise PoiseError("frames is empty, so nothing was written; a generator can be read only once")
        complete = True
    if errors:
        raise PoiseError("; ".join(map(str, errors))) from errors[0]
