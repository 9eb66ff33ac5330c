"""Images for frames that were delayed by seconds. Decoding them again takes less memory than holding them."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.media.sources import VideoSource


def attach_images(frames: Generator[Frame], source: VideoSource) -> Generator[Frame]:
    """Yield `frames`, each with the RGB image of the same index in `source`."""
    with closing(frames), closing(source), closing(source.iterate_frames()) as decoded_frames:
        for frame in frames:
            decoded = next((other for other in decoded_frames if other.index == frame.index), None)
            if decoded is None:
                raise PoiseError(f"{source.name}: changed while it was read; frame {frame.index} is missing")
            yield replace(frame, image=decoded.image.to_rgb())
