"""An in-memory cache of decoded training images."""

import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from poise.core.geometry import Pixels
from poise.datasets.keypoint_dataset import ImageAnnotation
from poise.media.images import read_image

WORKER_START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # only forked workers share memory


class ImageCache:
    """Decodes images and keeps the first `capacity_bytes` of them.

    Training reads images in random order, so eviction would not raise the hit rate.
    """

    def __init__(self, capacity_bytes: float) -> None:
        self._free_bytes = capacity_bytes
        self._images: dict[tuple[Path, int], Pixels] = {}

    def prepare_workers(self, annotations: Sequence[ImageAnnotation], worker_count: int) -> None:
        """Split the capacity among workers before they start. Forked workers share all images if they fit."""
        required_bytes = sum(3 * math.prod(annotation.size or (math.inf,)) for annotation in annotations)
        if required_bytes <= self._free_bytes and WORKER_START_METHOD == "fork":
            paths = [annotation.path for annotation in annotations]
            with ThreadPoolExecutor(worker_count) as pool:
                self._images |= zip([(path, 1) for path in paths], pool.map(read_image, paths), strict=True)
            self._free_bytes -= required_bytes
        self._free_bytes /= worker_count

    def read(self, path: Path, downscale: int = 1) -> Pixels:
        """Return (H, W, 3) RGB at 1 / `downscale` of the full size. The caller must not modify it."""
        image = self._images.get((path, downscale))
        if image is None:
            image = self._images[path, 1] if (path, 1) in self._images else read_image(path)
            if downscale > 1:
                resized = cv2.resize(
                    image, None, fx=1 / downscale, fy=1 / downscale, interpolation=cv2.INTER_AREA
                )
                image = np.asarray(resized, np.uint8)
            if image.nbytes <= self._free_bytes:
                self._free_bytes -= image.nbytes
                self._images[path, downscale] = image
        return image
