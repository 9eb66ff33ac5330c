"""Images and videos with the skeletons drawn on, and any 3D figures beside them."""

from dataclasses import dataclass
from pathlib import Path

from poise.core.draw_style import DEFAULT_DRAW_STYLE, DrawStyle
from poise.core.frame import Frame
from poise.draw.figures_3d import render_frame
from poise.media.images import write_image
from poise.media.video_writer import VideoWriter


@dataclass(frozen=True)
class AnnotationOptions:
    """How images and videos are written."""

    style: DrawStyle = DEFAULT_DRAW_STYLE
    audio: bool = True


class AnnotatedImageWriter:
    """One still image."""

    def __init__(self, path: Path, options: AnnotationOptions) -> None:
        self._path, self._options = path, options

    def write(self, frame: Frame) -> None:
        """Save the image."""
        write_image(self._path, render_frame(frame, self._options.style))

    def close(self) -> None:
        """Do nothing: no file stays open."""


class AnnotatedVideoWriter:
    """One video, with the audio of its source if that is a file."""

    def __init__(self, path: Path, options: AnnotationOptions) -> None:
        self._path, self._options = path, options
        self._video: VideoWriter | None = None

    def write(self, frame: Frame) -> None:
        """Add a frame."""
        if self._video is None:
            source = Path(frame.source)
            self._video = VideoWriter(
                self._path, source if self._options.audio and source.is_file() else None
            )
        self._video.write(render_frame(frame, self._options.style), frame.playback_time)

    def close(self) -> None:
        """Finish the file."""
        if self._video is not None:
            self._video.close()
