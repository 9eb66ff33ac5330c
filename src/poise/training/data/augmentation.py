"""Photometric augmentations, which leave the annotations unchanged, and the rule for flipping.

Their parameters are sampled for a whole batch, apart from the pixels, so that either device can apply them.
"""

from typing import Any

import cv2
import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels, Size
from poise.core.skeleton import Skeleton
from poise.training.recipe import Recipe

MAX_BLUR_RADIUS = 5
_SHORT_BLUR_RADIUS = 3
_LUMA = np.array([0.299, 0.587, 0.114])


def sample_color_matrices(count: int, rng: np.random.Generator) -> Floats:
    """Return (count, 3, 4) affine maps of RGB: saturation, white balance, contrast and brightness."""
    shape = (count, 1, 1)
    saturations = rng.uniform(0.6, 1.4, shape) * (rng.random(shape) >= 0.04)
    gains = np.exp(rng.normal(0, 0.2, shape) + rng.normal(0, 0.04, (count, 3, 1)))
    mixing = gains * (saturations * np.eye(3) + (1 - saturations) * _LUMA)
    return np.concatenate([mixing, 100 * (1 - gains) + rng.normal(0, 14, shape)], 2, dtype=np.float32)


def transform_colors(image: Pixels, matrix: Floats) -> Pixels:
    """Apply a (3, 4) color matrix to `image`."""
    return np.asarray(cv2.transform(image, matrix), np.uint8)


def sample_rectangles(count: int, size: Size, probability: float, rng: np.random.Generator) -> Any:
    """Return (count, 4) integer corners in an image of `size`. Each is non-empty with `probability`."""
    extents = (size * rng.uniform(0.12, 0.35, (count, 2))).astype(int)
    corners = rng.integers(0, size - extents)
    return np.hstack([corners, corners + extents]) * (rng.random((count, 1)) < probability)


def sample_degradations(
    count: int, height: int, blur_probability: float, hardship: float, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the keyword arguments of `degrade_image` for `count` images, each with a leading axis.

    A short blur has `blur_probability`. A long blur and low light each have 0.08 times `hardship`.
    """
    is_long, is_dark = rng.random((2, count)) < 0.08 * hardship
    short_radii = _SHORT_BLUR_RADIUS * (rng.random(count) < blur_probability)
    radii = np.where(is_long, min(MAX_BLUR_RADIUS, height // 32), short_radii)[:, None]
    return {
        "blur": rng.integers(-radii, radii + 1, (count, 2)),
        "gain": np.exp(is_dark * rng.uniform(-2.1, -0.7, count), dtype=np.float32),
        "noise": (is_dark * rng.uniform(0, 0.06, count)).astype(np.float32),
        "grain": rng.integers(1, 4, count),
    }


def degrade_image(
    image: Pixels, rng: np.random.Generator, blur: Any, gain: float, noise: float, grain: int
) -> Pixels:
    """Apply motion blur and low light.

    Args:
        image: (H, W, 3) RGB.
        rng: The source of the noise.
        blur: (2,) the x and y extent of the blur on either side, in pixels.
        gain: The factor of the pixel values; 1 also adds no noise.
        noise: The range of the sensor noise, as a fraction of 256.
        grain: The side of a noise cell, in pixels.
    """
    if radius := np.abs(blur).max():
        columns, rows = (np.outer(np.arange(-radius, radius + 1), blur) / radius).round().astype(int).T
        kernel = np.zeros((2 * rows.max() + 1, 2 * columns.max() + 1), np.float32)
        kernel[rows + rows.max(), columns + columns.max()] = 1
        image = np.asarray(cv2.filter2D(image, -1, kernel / kernel.sum(), borderType=cv2.BORDER_REPLICATE))
    if gain != 1:
        height, width = image.shape[:2]
        cells = rng.integers(0, 256, (height // grain, width // grain, 3), np.uint8)
        values = cv2.resize(cells, (width, height), interpolation=cv2.INTER_NEAREST)
        image = np.asarray(cv2.addWeighted(image, float(gain), values, float(noise), -128 * float(noise)))
    return image


def is_flip_enabled(skeleton: Skeleton, recipe: Recipe) -> bool:
    """Return whether samples may be flipped horizontally.

    A skeleton without flip pairs never is, since its keypoints may have sides that their names do not show.
    """
    try:
        return recipe.augment and recipe.mirror and bool((skeleton.flip != np.arange(len(skeleton))).any())
    except PoiseError as error:
        raise PoiseError(f"{error}: rename it, or train with --set mirror=off") from None
