"""Heatmaps overlaid on an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from poise.core.geometry import Floats, Pixels, Size


@dataclass(frozen=True)
class Heatmap:
    """A low-resolution map and its position on an image."""

    values: Floats  # (H, W) from 0 to 1
    transform: Floats  # (2, 3) from cells to pixels


def rasterize_heatmaps(heatmaps: Sequence[Heatmap], size: Size, scale: float = 1) -> Floats:
    """Return the (H, W) pixelwise maximum of `heatmaps`, on their image resized by `scale` to `size`."""
    field = np.zeros(size[::-1], np.float32)
    for heatmap in heatmaps:
        matrix = heatmap.transform * scale
        matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the centers of cells and pixels
        np.maximum(field, cv2.warpAffine(heatmap.values, matrix, size, flags=cv2.INTER_CUBIC), out=field)
    return field.clip(0, 1)


def overlay_heatmap(image: Pixels, field: Floats) -> Pixels:
    """Return `image` in dark gray, blended with (H, W) `field` in a purple (0) to yellow (1) colormap."""
    colors = cv2.applyColorMap((255 * field).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    gray, alpha = 0.6 * cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 0.8 * np.sqrt(field)
    return np.asarray((gray * (1 - alpha))[..., None] + colors * alpha[..., None], np.uint8)


def join_panels(images: dict[str, Pixels]) -> Pixels:
    """Return images of equal size side by side, each below its title."""
    panels = []
    for title, image in images.items():
        panel = np.pad(image, [(30, 3), (3, 3), (0, 0)], constant_values=255)
        cv2.putText(panel, title, (6, 21), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
        panels.append(panel)
    return np.hstack(panels)
