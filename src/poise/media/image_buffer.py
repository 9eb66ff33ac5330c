"""What a model needs of a image: its size, and crops of it."""

from typing import Protocol

from poise.core.geometry import Floats, Pixels, Size
from poise.media.images import ColorOrder, ImageLike, read_image
from poise.media.warp import sample_pixels, warp_crops


class ImageBuffer(Protocol):
    """An upright image, in whatever form it was decoded."""

    size: Size

    def warp_crops(self, transforms: Floats, size: Size) -> Pixels:
        """(N, H, W, 3) RGB crops, given (N, 2, 3) affine maps from crop to image coordinates."""
        ...

    def sample_colors(self, points: Floats) -> Pixels:
        """(..., 3) RGB at (..., 2) points; a point outside takes the nearest edge's."""
        ...

    def sample_luma(self, points: Floats) -> Pixels:
        """(...,) brightness at (..., 2) points, on any scale: a cheaper `sample_colors`."""
        ...

    def to_rgb(self) -> Pixels:
        """The whole image, (H, W, 3)."""
        ...


class RgbBuffer:
    """A still image, or a frame that the caller holds."""

    def __init__(self, image: ImageLike, color_order: ColorOrder = "rgb") -> None:
        self._pixels = read_image(image, color_order)
        self.size = (self._pixels.shape[1], self._pixels.shape[0])

    def warp_crops(self, transforms: Floats, size: Size) -> Pixels:
        return warp_crops(self._pixels, transforms, size)

    def sample_colors(self, points: Floats) -> Pixels:
        return sample_pixels(self._pixels, points)

    def sample_luma(self, points: Floats) -> Pixels:
        return sample_pixels(self._pixels[..., 1], points)

    def to_rgb(self) -> Pixels:
        return self._pixels
