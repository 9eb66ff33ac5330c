"""Reading and writing images. Every input type is converted to the same upright 8-bit RGB array."""

import io
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from poise.core.errors import PoiseError, format_error
from poise.core.geometry import Pixels, Size
from poise.media.addresses import get_public_name, is_url

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | NDArray[Any]
ColorOrder = Literal["rgb", "bgr"]

MAX_PIXELS = 170_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")
_ARRAY_MODES = ("RGB", "RGBA", "L", "LA", "F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    **{suffix: {"quality": 92} for suffix in (".jpg", ".jpeg", ".webp", ".avif")},
    **{suffix: {} for suffix in (".tif", ".tiff", ".bmp")},
    ".png": {"compress_level": 3},
}
WRITABLE_SUFFIXES = tuple(_SAVE_OPTIONS)
IMAGE_SUFFIXES = (
    *WRITABLE_SUFFIXES,
    ".heic",
    ".heif",
    ".hif",
    ".jfif",
    ".jpe",
    ".gif",
    ".jp2",
    ".ppm",
    ".pgm",
)
SOFTWARE_NAME = "poise"  # the provenance mark in the metadata of written files
BMP_MARK, BMP_MARK_OFFSET = b"pois", 6  # BMP has no metadata, but reserves these bytes for the application
_TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


def read_image(image: ImageLike, color_order: ColorOrder = "rgb") -> Pixels:
    """Convert any supported input to upright 8-bit RGB. Transparency is composited over white.

    Args:
        image: A path, encoded bytes, an open binary file, a PIL image or an array.
        color_order: The channel order of an array: "bgr" for OpenCV's. Other inputs declare their own.

    Returns:
        (H, W, 3) uint8. It is `image` itself if that needs no conversion.
    """
    if color_order not in ("rgb", "bgr"):
        raise PoiseError(f"color_order must be 'rgb' or 'bgr', got {color_order!r}")
    if isinstance(image, np.ndarray):
        pixels = _convert_array(image)
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)) if color_order == "bgr" else pixels
    if isinstance(image, bytes | bytearray | memoryview):
        image = io.BytesIO(image)
    if isinstance(image, io.TextIOBase):
        raise PoiseError(f"{_get_image_name(image)}: opened in text mode; open it with mode 'rb'")
    if not isinstance(image, str | os.PathLike | Image.Image) and not hasattr(image, "read"):
        raise PoiseError(
            "image must be a path, encoded bytes, a binary file, a PIL image or an array, "
            f"got {type(image).__name__}"
        )
    name = _get_image_name(image)
    try:
        if isinstance(image, Image.Image):
            return _convert_pil_image(image)
        with open_image(image) as opened:
            return _convert_pil_image(opened)
    except Image.DecompressionBombError:
        raise PoiseError(f"{name}: {_TOO_LARGE_MESSAGE}") from None
    except UnidentifiedImageError:
        raise PoiseError(f"{name}: not an image, or a damaged one") from None
    except Exception as error:  # decoders raise many exception types for corrupt data
        prefix = "" if isinstance(error, PoiseError) or getattr(error, "errno", None) else "damaged image: "
        raise PoiseError(f"{name}: {prefix}{format_error(error)}") from error


def open_image(file: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    """Open an image's header with Pillow. The HEIF plugin is imported only for a file that needs it."""
    if not isinstance(file, str | os.PathLike) and not getattr(file, "seekable", bool)():
        file = io.BytesIO(file.read())
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        with ExitStack() as stack:
            stream = (
                stack.enter_context(Path(file).open("rb")) if isinstance(file, str | os.PathLike) else file
            )
            stream.seek(4)
            if stream.read(4) != b"ftyp" or stream.read(2) not in (b"he", b"mi", b"ms"):  # HEIF's brands
                raise
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(file, formats=["HEIF"])


def write_image(path: Path, image: Pixels) -> None:
    """Save (H, W, 3) RGB in the format of the path's extension, marked as written by poise."""
    suffix, exif = path.suffix.lower(), Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE_NAME
    Image.fromarray(image).save(path, exif=exif.tobytes(), **_SAVE_OPTIONS[suffix])
    if suffix == ".bmp":
        with path.open("r+b") as file:
            file.seek(BMP_MARK_OFFSET)
            file.write(BMP_MARK)


def is_still_image(path: Path) -> bool:
    """Return whether the file has an image header and is not an animated GIF."""
    with suppress(Exception), open_image(path) as image:  # `read_image` reports any corruption
        return not (image.format == "GIF" and getattr(image, "is_animated", False))
    return False


def check_size(size: Size) -> None:
    """Raise `PoiseError` if (width, height) has no pixels or more than `MAX_PIXELS`."""
    if size[0] * size[1] > MAX_PIXELS:
        raise PoiseError(f"{size[0]}x{size[1]} is {_TOO_LARGE_MESSAGE}")
    if not size[0] * size[1]:
        raise PoiseError(f"an image of {size[0]}x{size[1]} has no pixels")


def _get_image_name(image: object) -> str:
    name = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
    name = name or getattr(image, "name", None)
    return (
        get_public_name(name)
        if isinstance(name, str | os.PathLike) and is_url(name)
        else str(name or "image")
    )


def _convert_pil_image(image: Image.Image) -> Pixels:
    check_size(image.size)
    image.load()  # first, because loading a TIFF applies its orientation
    transpose_method = _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        cmyk_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if cmyk_profile.profile.xcolor_space == "CMYK":
            image = (
                ImageCms.profileToProfile(
                    image, cmyk_profile, ImageCms.createProfile("sRGB"), outputMode="RGB"
                )
                or image
            )
    if image.mode not in _ARRAY_MODES or ("transparency" in image.info and image.mode in ("L", "RGB")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _convert_array(
        np.asarray(image if transpose_method is None else image.transpose(transpose_method))
    )


def _convert_array(array: NDArray[Any]) -> Pixels:
    channels = array[..., None] if array.ndim == 2 else array
    if channels.ndim != 3 or not 1 <= channels.shape[2] <= 4 or array.dtype.kind not in "buif":
        raise PoiseError(
            "an image array must be numeric, with shape (height, width, 1 to 4 channels), "
            f"got {array.dtype} {array.shape}"
        )
    check_size((array.shape[1], array.shape[0]))
    pixels = _convert_to_uint8(channels)
    if pixels.shape[2] in (2, 4):
        alpha, pixels = pixels[..., -1:], pixels[..., :-1]
        if alpha.min() < 255:
            pixels = (255 - ((255 - pixels) * alpha.astype(np.uint16) + 127) // 255).astype(np.uint8)
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2))


def _convert_to_uint8(array: NDArray[Any]) -> Pixels:
    """Scale to 0-255 from the narrowest standard range that holds the values: 0-1, 8 bits or 16 bits."""
    if array.dtype == np.uint8:
        return array
    min_value, max_value = float(array.min()), float(array.max())
    if array.dtype.kind in "bf" and max_value <= 2:  # filtering overshoots 1 a little
        white_level = 1
    else:
        white_level = 255 if max_value <= (510 if array.dtype.kind == "f" else 255) else 65535
    if not (min_value >= -white_level / 4 and max_value <= 2 * white_level):
        raise PoiseError(
            f"pixel values range from {min_value:g} to {max_value:g}; expected 0 to 1, 255 or 65535"
        )
    scaled = array.astype(np.float32)
    scaled *= 255 / white_level
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
