"""Rendering top-down crops from their sampled parameters: with OpenCV, or in a GPU's memory with PyTorch.

Both renderers take these entries of a batch of B crops:

    source      (B,) the index of an `ImageSource`
    transform   (B, 2, 3) from crop to source coordinates
    row_count   (B,) where the source is truncated
    clutter     (B, 4) the corners of a rectangle that is taken from the previous crop
    color       (B, 3, 4) a color matrix
    occluder    (B, 4) the corners of a rectangle of the (B, 3) `occluder_color`
    blur, gain, noise, grain   the arguments of `degrade_image`

Unaugmented batches have only the first three.
"""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from poise.core.geometry import Pixels, Size
from poise.datasets.keypoint_dataset import ImageAnnotation
from poise.media.image_size import read_image_size
from poise.media.warp import FILL, warp_crops
from poise.training.data.augmentation import MAX_BLUR_RADIUS, degrade_image, transform_colors
from poise.training.data.image_cache import ImageCache


class ImageSource(NamedTuple):
    """An image at 1 / `downscale` of its size."""

    annotation: ImageAnnotation
    downscale: int

    def read_size(self) -> Size:
        """Return the width and height at full scale, from the annotation or else the file's header."""
        return self.annotation.size or read_image_size(self.annotation.path)


def render_crops(
    batch: dict[str, Any],
    size: Size,
    sources: Sequence[ImageSource],
    cache: ImageCache,
    rng: np.random.Generator,
) -> Pixels:
    """Return the (B, H, W, 3) crops of `size`, rendered with OpenCV."""
    crops = np.empty((len(batch["source"]), size[1], size[0], 3), np.uint8)
    for index, source_index in enumerate(batch["source"]):
        annotation, downscale = sources[source_index]
        image = cache.read(annotation.path, downscale)[: batch["row_count"][index]]
        crops[index] = warp_crops(image, batch["transform"][index, None], size)[0]
    if "color" not in batch:
        return crops
    for index, previous_crop in enumerate(np.roll(crops, 1, 0)):
        left, top, right, bottom = batch["clutter"][index]
        crops[index, top:bottom, left:right] = previous_crop[top:bottom, left:right]
        crop = transform_colors(crops[index], batch["color"][index])
        left, top, right, bottom = batch["occluder"][index]
        crop[top:bottom, left:right] = batch["occluder_color"][index]
        crops[index] = degrade_image(
            crop, rng, *(batch[k][index] for k in ("blur", "gain", "noise", "grain"))
        )
    return crops


@dataclass(frozen=True)
class ImageBank:
    """Decoded images of any size in one buffer on a device."""

    pixels: Tensor  # (N, 3) RGB bytes, row by row
    layouts: Tensor  # (sources, 3) the offset in `pixels`, the width and the height

    @classmethod
    def load(
        cls, sources: Sequence[ImageSource], device: torch.device, capacity_bytes: int
    ) -> ImageBank | None:
        """Decode `sources` into the memory of `device`, or return None if they exceed `capacity_bytes`."""
        # An annotated side may be 1 pixel short, and downscaling may round up.
        pixel_count = sum(math.prod(side // s.downscale + 2 for side in s.read_size()) for s in sources)
        if 3 * pixel_count > capacity_bytes:
            return None
        pixels, layouts, offset = torch.empty(pixel_count, 3, dtype=torch.uint8, device=device), [], 0
        paths, downscales = [s.annotation.path for s in sources], [s.downscale for s in sources]
        with ThreadPoolExecutor(thread_count := os.process_cpu_count() or 1) as pool:
            for image in pool.map(ImageCache(0).read, paths, downscales, buffersize=2 * thread_count):
                height, width, _ = image.shape
                pixels[offset : offset + height * width] = torch.tensor(image).flatten(0, 1)
                layouts.append((offset, width, height))
                offset += height * width
        return cls(pixels, torch.tensor(layouts, device=device))

    def render_crops(self, batch: dict[str, Tensor], height: int, width: int) -> Tensor:
        """Return the (B, H, W, 3) crops, with static shapes and without waiting for the device."""
        x = torch.arange(width, device=self.pixels.device)
        y = torch.arange(height, device=self.pixels.device)[:, None]
        crops = self._warp_sources(batch, x + 0.5, y + 0.5)
        if "color" in batch:
            crops = torch.where(_build_rectangle_masks(batch["clutter"], x, y), crops.roll(1, 0), crops)
            color = batch["color"][:, None, None]
            crops = ((crops[..., None, :] * color[..., :3]).sum(-1) + color[..., 3]).clamp(0, 255)
            is_occluded = _build_rectangle_masks(batch["occluder"], x, y)
            crops = torch.where(is_occluded, batch["occluder_color"][:, None, None], crops)
            crops = _degrade_crops(crops, batch, x, y)
        return crops.round().clamp(0, 255).to(torch.uint8)

    def _warp_sources(self, batch: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        """Return (B, H, W, 3) bilinear samples at the crop coordinates (W,) `x` and (H, 1) `y`."""
        offset, width, height = self.layouts[batch["source"]].T[..., None, None]
        height = height.minimum(batch["row_count"][:, None, None])
        # Pixel centers are at half-integer coordinates.
        u, v = (a * x + b * y + c - 0.5 for a, b, c in batch["transform"].permute(1, 2, 0)[..., None, None])
        left, top, crops = u.floor().long(), v.floor().long(), torch.zeros((), device=u.device)
        for row, column in ((top, left), (top, left + 1), (top + 1, left), (top + 1, left + 1)):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            values = self.pixels[offset + (row * width + column) * is_inside]
            weights = (1 - (u - column).abs()) * (1 - (v - row).abs())
            crops = crops + weights[..., None] * torch.where(is_inside[..., None], values, FILL[0])
        return crops


def _build_rectangle_masks(corners: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return (B, H, W, 1) whether each pixel lies in its crop's entry of the (B, 4) `corners`."""
    left, top, right, bottom = corners.T[..., None, None]
    return ((x >= left) & (x < right) & (y >= top) & (y < bottom))[..., None]


def _degrade_crops(crops: Tensor, batch: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Return `degrade_image` of each of the (B, H, W, 3) `crops`."""
    (count, height, width, _), (dx, dy) = crops.shape, batch["blur"].T[..., None, None]
    indices, radii = torch.arange(count, device=crops.device)[:, None, None], dx.abs().maximum(dy.abs())
    total = torch.zeros_like(crops)
    for step in range(-MAX_BLUR_RADIUS, MAX_BLUR_RADIUS + 1):
        columns, rows = (p + (step * d / radii.clamp(min=1)).round().long() for p, d in ((x, dx), (y, dy)))
        shifted = crops[indices, rows.clamp(0, height - 1), columns.clamp(0, width - 1)]
        total = total + shifted * ((radii >= abs(step)) / (2 * radii + 1))[..., None]
    grain = batch["grain"][:, None, None]
    noise = 256 * torch.rand_like(crops)[indices, y // grain, x // grain] - 128
    return batch["gain"][:, None, None, None] * total + batch["noise"][:, None, None, None] * noise
