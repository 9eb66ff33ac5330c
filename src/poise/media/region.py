"""The `region` and `mirrored` options: the model's view of an image, and the mapping back to the source."""

from dataclasses import replace

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels, Size, transform_points
from poise.core.poses import Poses
from poise.media.image_buffer import ImageBuffer, RgbBuffer
from poise.media.source_options import SourceOptions


class _FlippedBuffer:
    """A horizontally flipped view of an image. It flips coordinates, so no pixel is copied."""

    def __init__(self, image: ImageBuffer) -> None:
        self._image, self.size = image, image.size

    def warp_crops(self, transforms: Floats, size: Size) -> Pixels:
        flipped = transforms * np.array([[-1], [1]])
        flipped[:, 0, 2] += self.size[0]
        return self._image.warp_crops(flipped, size)

    def sample_colors(self, points: Floats) -> Pixels:
        return self._image.sample_colors(self._flip_points(points))

    def sample_luma(self, points: Floats) -> Pixels:
        return self._image.sample_luma(self._flip_points(points))

    def to_rgb(self) -> Pixels:
        return np.ascontiguousarray(self._image.to_rgb()[:, ::-1])

    def _flip_points(self, points: Floats) -> Floats:
        # The offset keeps a point on a pixel's left edge inside that pixel.
        return points * (-1, 1) + (self.size[0] - 1e-3, 0)


def extract_region(image: ImageBuffer, options: SourceOptions) -> ImageBuffer:
    """Return `image` cropped to `options.region`, and flipped back if `options.mirrored`.

    Raises:
        PoiseError: The region extends past the image.
    """
    if options.region is not None:
        transform, size = _build_transform(image.size, options)
        return RgbBuffer(image.warp_crops(transform[None], size)[0])
    return _FlippedBuffer(image) if options.mirrored else image


def restore_coordinates(poses: Poses, source_size: Size, options: SourceOptions) -> Poses:
    """Map poses estimated on the result of `extract_region` to source pixels. Keypoints keep their names."""
    if options.region is None and not options.mirrored:
        return poses
    transform, _ = _build_transform(source_size, options)
    corners = np.sort(transform_points(transform, poses.boxes.reshape(-1, 2, 2)), axis=1)
    return replace(
        poses, keypoints=transform_points(transform, poses.keypoints), boxes=corners.reshape(-1, 4)
    )


def _build_transform(source_size: Size, options: SourceOptions) -> tuple[Floats, Size]:
    """Return the (2, 3) affine map from region to source coordinates, and the region's size."""
    width, height = source_size
    x1, y1, x2, y2 = options.region or (0, 0, width, height)
    if x2 > width or y2 > height:
        raise PoiseError(f"region {options.region} extends outside the {width}x{height} frame")
    x_row = (-1, 0, x2) if options.mirrored else (1, 0, x1)
    return np.array([x_row, (0, 1, y1)], np.float32), (x2 - x1, y2 - y1)
