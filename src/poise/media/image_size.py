"""Reading an image's size, from its header where possible."""

from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from poise.core.geometry import Size
from poise.media.images import read_image

_HEADER_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


def read_image_size(path: Path) -> Size:
    """Return the (width, height) of `read_image(path)`."""
    with (
        suppress(Exception),
        Image.open(path, formats=_HEADER_FORMATS) as image,
    ):  # `read_image` reports errors
        exif = Image.Image.getexif(image)  # the PNG override decodes the whole image
        return (
            image.size[::-1]
            if exif.get(ExifTags.Base.Orientation) in _TRANSPOSED_ORIENTATIONS
            else image.size
        )
    height, width = read_image(path).shape[:2]
    return width, height
