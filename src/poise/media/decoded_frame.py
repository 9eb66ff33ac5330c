"""What every video source yields."""

from dataclasses import dataclass

from poise.media.image_buffer import ImageBuffer

TIME_TOLERANCE_S = 1e-6  # rounding error allowed when a timestamp is compared with `start` or `end`


@dataclass(frozen=True)
class DecodedFrame:
    """An image and its timestamp. The other fields are those of `Frame`."""

    image: ImageBuffer
    time: float
    dropped: int = 0
    gap: float = 0.0
    index: int = 0
