import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from poise import PoiseError
from poise.media.images import WRITABLE_SUFFIXES, open_image, read_image, write_image
from poise.media.provenance import has_provenance
from support import compute_mean_difference

pillow_heif.register_heif_opener()  # to write HEIC files

# How a camera stores an upright scene, for each EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.fixture
def small_image(image):
    return np.ascontiguousarray(image[::5, ::5])


def read_as_every_input_type(path):
    with open_image(path) as lazy, open_image(path) as loaded, path.open("rb") as file:
        loaded.load()
        return [
            read_image(source) for source in (path, str(path), lazy, loaded, loaded, path.read_bytes(), file)
        ]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
def test_every_orientation_is_applied(small_image, tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    quality = {} if suffix == "tiff" else {"quality": 95}
    Image.fromarray(STORAGE_TRANSFORMS[orientation](small_image)).save(path, exif=exif.tobytes(), **quality)
    for pixels in read_as_every_input_type(path):
        assert compute_mean_difference(pixels, small_image) < (1e-9 if suffix in ("png", "tiff") else 4)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("1", "png"), ("P", "png"), ("P", "gif"), ("RGBA", "png"), ("RGB", "bmp")],
)
def test_modes_equal_their_rgb_conversion(small_image, tmp_path, mode, suffix):
    image = Image.fromarray(small_image).convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    for pixels in read_as_every_input_type(path):
        assert np.array_equal(pixels, image.convert("RGB"))


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tiff"), ("LAB", "tiff")])
def test_cmyk_and_lab_are_converted(small_image, tmp_path, mode, suffix):
    Image.fromarray(small_image).convert(mode).save(
        path := tmp_path / f"a.{suffix}", **({"quality": 98} if suffix == "jpg" else {})
    )
    assert all(compute_mean_difference(pixels, small_image) < 2 for pixels in read_as_every_input_type(path))


@pytest.mark.parametrize("suffix", ["png", "tiff", "pnm"])
@pytest.mark.parametrize("is_gray", [True, False])
def test_sixteen_bits_are_scaled_not_clipped(small_image, tmp_path, suffix, is_gray):
    expected = small_image[..., [1, 1, 1]] if is_gray else small_image
    pixels_16_bit = expected.astype(np.uint16) * 257
    cv2.imwrite(
        path := tmp_path / f"a.{suffix}", pixels_16_bit[..., 0] if is_gray else pixels_16_bit[..., ::-1]
    )
    assert all(np.array_equal(pixels, expected) for pixels in read_as_every_input_type(path))


def test_transparent_pixels_become_white(small_image):
    rgba = np.dstack([small_image, np.zeros(small_image.shape[:2], np.uint8)])
    rgba[:10, :, 3] = 255
    for pixels in (read_image(rgba), read_image(Image.fromarray(rgba))):
        assert np.array_equal(pixels[:10], small_image[:10])
        assert (pixels[10:] == 255).all()


def test_arrays_of_any_common_dtype_and_layout(small_image):
    negative_strides = np.ascontiguousarray(small_image[..., ::-1])[..., ::-1]
    variants = (
        small_image / 255,
        small_image.astype(np.float32),
        small_image.astype(int),
        small_image * np.uint16(257),
        negative_strides,
    )
    assert all(
        np.array_equal(read_image(variant), small_image)
        for variant in (*variants, np.asfortranarray(small_image))
    )
    assert np.array_equal(read_image(small_image[..., 0]), small_image[..., [0, 0, 0]])


@pytest.mark.parametrize(
    "invalid",
    [
        np.zeros((3, 64, 64)),
        np.zeros((0, 5, 3)),
        np.zeros(9),
        np.full((8, 8), np.nan),
        -np.ones((8, 8)),
        None,
    ],
)
def test_invalid_images_are_rejected(invalid):
    with pytest.raises(PoiseError):
        read_image(invalid)


@pytest.mark.parametrize("name", ["снимок 写真.png", "a [1] %d: #?.png", "no_extension", "really_a_png.jpg"])
def test_unusual_paths_are_read(small_image, tmp_path, name):
    Image.fromarray(small_image).save(tmp_path / name, "PNG")
    assert np.array_equal(read_image(tmp_path / name), small_image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic", "bmp", "gif"])
def test_a_truncated_file_is_named(small_image, tmp_path, suffix):
    Image.fromarray(small_image).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(PoiseError, match=rf"cut\.{suffix}: .*damaged"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_100, 60_000])
def test_an_oversized_image_is_rejected_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(PoiseError, match=r"huge\.png: .*170 megapixels"):
        read_image(path)


def test_color_order_applies_to_arrays_only(small_image, tmp_path):
    cv2.imwrite(path := tmp_path / "a.png", bgr := small_image[..., ::-1])
    for source in (bgr, cv2.cvtColor(small_image, cv2.COLOR_RGB2BGRA), path, Image.fromarray(small_image)):
        assert np.array_equal(read_image(source, "bgr"), small_image)
    with pytest.raises(PoiseError, match=r"color_order .* got 'hsv'"):
        read_image(bgr, "hsv")


@pytest.mark.parametrize("image_format", ["PNG", "HEIF"])
def test_an_unseekable_file_is_read(small_image, image_format):
    Image.fromarray(patch := small_image[:32, :32]).save(encoded := io.BytesIO(), image_format, quality=95)
    read_end, write_end = os.pipe()
    os.write(write_end, encoded.getvalue())
    os.close(write_end)
    with os.fdopen(read_end, "rb") as pipe:
        assert compute_mean_difference(read_image(pipe), patch) < 4


def test_text_files_and_invalid_bytes_are_rejected(tmp_path):
    with (tmp_path / "a.png").open("w+") as file, pytest.raises(PoiseError, match=r"a\.png: .*'rb'"):
        read_image(file)
    with pytest.raises(PoiseError, match="not an image"):
        read_image(b"")


def test_the_heif_plugin_is_imported_only_for_heif(small_image, tmp_path):
    for name in ("a.jpg", "a.heic"):
        Image.fromarray(small_image).save(tmp_path / name)
    program = (
        "import sys; from poise.media.images import read_image\n"
        "for name in ('a.jpg', 'a.heic'): print(len(read_image(name)), 'pillow_heif' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.split() == ["72", "False", "72", "True"]


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_only_written_images_have_provenance(small_image, tmp_path, suffix):
    write_image(path := tmp_path / f"a{suffix}", small_image)
    assert has_provenance(path)
    marked = read_image(path)
    Image.fromarray(small_image).save(path, **({} if "tif" in suffix else {"quality": 92}))
    assert not has_provenance(path)
    assert np.array_equal(marked, read_image(path))
