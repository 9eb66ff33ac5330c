"""A decoded video frame. Only the requested pixels are rotated upright and converted to SDR RGB."""

import struct
from functools import cache, lru_cache
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type as SideData

from poise.core.geometry import Floats, Pixels, Size, transform_points
from poise.media.images import check_size
from poise.media.tone_mapping import HDR_TRANSFERS, tone_map
from poise.media.warp import FILL, sample_pixels, warp_crops

_PLANAR = {f"yuv{j}{chroma}p" for j in ("", "j") for chroma in (420, 422, 444)}
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}  # red and blue, of BT.709 and BT.2020
_BT601 = (0.299, 0.114)
_UNSPECIFIED, _FULL_RANGE = 2, 2
_Orientation = tuple[tuple[int, int], tuple[int, int]]  # the matrix from stored to upright axes


class VideoFrameBuffer:
    """Honors the frame's display matrix and the stream's `pixel_aspect`."""

    def __init__(self, frame: av.VideoFrame, pixel_aspect: float = 1) -> None:
        self._orientation = _read_orientation(frame)
        self._transfer = frame.color_trc
        if frame.format.is_rgb or frame.format.has_palette:
            frame = frame.reformat(format="yuv444p", dst_colorspace="itu709", dst_color_range="JPEG")
            self._to_rgb, self._luma_fill = _build_color_matrix(1, True, self._transfer)
        else:
            is_full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith(("yuvj", "gray"))
            # Like players, take untagged high definition for BT.709.
            untagged_hd = frame.colorspace == _UNSPECIFIED and min(frame.width, frame.height) >= 720
            self._to_rgb, self._luma_fill = _build_color_matrix(
                1 if untagged_hd else frame.colorspace, is_full_range, self._transfer
            )
            if frame.format.name not in _PLANAR:
                levels = "JPEG" if is_full_range else "MPEG"
                frame = frame.reformat(format="yuv420p", src_color_range=levels, dst_color_range=levels)
        self._planes = [_view_plane(plane) for plane in frame.planes]
        self._subsampling = np.round(np.divide(self._planes[0].shape, self._planes[1].shape))[::-1]
        self.size, self._to_stored = _compute_layout(
            (frame.width, frame.height), self._orientation, pixel_aspect
        )

    def warp_crops(self, transforms: Floats, size: Size) -> Pixels:
        luma = self._to_stored[:, :2] @ transforms
        luma[:, :, 2] += self._to_stored[:, 2]
        chroma = luma / self._subsampling[:, None]
        planes = [
            warp_crops(plane, maps, size, (fill,)).reshape(-1, size[0])
            for plane, maps, fill in zip(
                self._planes, (luma, chroma, chroma), (self._luma_fill, 128, 128), strict=True
            )
        ]
        return self._convert_to_rgb(planes).reshape(-1, size[1], size[0], 3)

    def sample_colors(self, points: Floats) -> Pixels:
        luma = transform_points(self._to_stored, points)
        positions = luma, luma / self._subsampling, luma / self._subsampling
        planes = [
            sample_pixels(plane, position).reshape(1, -1)
            for plane, position in zip(self._planes, positions, strict=True)
        ]
        shape = (*points.shape[:-1], 3)
        return self._convert_to_rgb(planes).reshape(shape) if points.size else np.zeros(shape, np.uint8)

    def sample_luma(self, points: Floats) -> Pixels:
        return sample_pixels(
            self._planes[0], transform_points(self._to_stored, points.reshape(-1, 2))
        ).reshape(points.shape[:-1])

    def to_rgb(self) -> Pixels:
        sideways = not self._orientation[0][0]
        size = self.size[::-1] if sideways else self.size
        planes = [cv2.resize(plane, size) for plane in self._planes]
        if sideways:
            planes = [cv2.transpose(plane) for plane in planes]
        for flip_code, sign in zip((1, 0), map(sum, self._orientation), strict=True):
            planes = [cv2.flip(plane, flip_code) for plane in planes] if sign < 0 else planes
        return self._convert_to_rgb(planes)

    def _convert_to_rgb(self, planes: list[Any]) -> Pixels:
        pixels = np.asarray(cv2.transform(cv2.merge(planes), self._to_rgb), np.uint8)
        return tone_map(pixels, self._transfer) if self._transfer in HDR_TRANSFERS else pixels


def _view_plane(plane: Any) -> Pixels:
    return np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[:, : plane.width]


def _read_orientation(frame: av.VideoFrame) -> _Orientation:
    """Return the quarter rotation or flip nearest to the frame's display matrix."""
    matrix: Any = frame.side_data.get(SideData.DISPLAYMATRIX)
    if matrix is None:
        return (1, 0), (0, 1)
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    sideways = abs(c) > abs(a)
    a, b, c, d = (-1 if entry < 0 else 1 for entry in (a, b, c, d))
    return ((0, c), (b, 0)) if sideways else ((a, 0), (0, d))


@lru_cache(16)
def _compute_layout(stored: Size, orientation: _Orientation, pixel_aspect: float) -> tuple[Size, Floats]:
    """Return the upright size in square pixels, and the (2, 3) affine map from there to the stored pixels."""
    square = np.array([max(1, round(stored[0] * pixel_aspect)), stored[1]])
    width, height = (np.abs(orientation) @ square).tolist()
    check_size((width, height))
    linear = (stored / square)[:, None] * np.transpose(orientation)
    return (width, height), np.column_stack([linear, (stored - linear @ (width, height)) / 2])


@cache
def _build_color_matrix(colorspace: int, full_range: bool, transfer: int) -> tuple[Floats, int]:
    """(3, 4) affine map from YUV to RGB, and the luma that it turns into the fill's gray."""
    red, blue = _LUMA_WEIGHTS.get(colorspace, _BT601)
    green = 1 - red - blue
    to_red, to_blue = 2 * (1 - red), 2 * (1 - blue)
    linear = np.array([[1, 0, to_red], [1, -to_blue * blue / green, -to_red * red / green], [1, to_blue, 0]])
    black, spans = (0, (255, 255, 255)) if full_range else (16, (219, 224, 224))
    linear *= 255 / np.array(spans)
    gray = FILL[0]
    if transfer in HDR_TRANSFERS:
        ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, -1, 3)
        gray = int(np.searchsorted(tone_map(ramp, transfer)[0, :, 0], gray))
    return np.column_stack([linear, -linear @ (black, 128, 128)]), round(black + gray * spans[0] / 255)
