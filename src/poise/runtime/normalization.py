"""The float input that a third-party model expects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from poise.core.geometry import Floats, Pixels


@dataclass(frozen=True)
class Normalization:
    """A float NCHW input is (pixel - mean) / std."""

    bgr: bool = False
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __call__(self, images: Pixels) -> Floats:
        """(N, H, W, 3) RGB -> (N, 3, H, W)."""
        import cv2  # the registry, and so `poise --help`, imports this module
        import numpy as np

        tensor = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
        for image, planes in zip(images, tensor, strict=True):
            channels = cv2.split(image)[:: -1 if self.bgr else 1]
            for channel, plane, mean, std in zip(channels, planes, self.mean, self.std, strict=True):
                cv2.LUT(channel, ((np.arange(256) - mean) / std).astype(np.float32), plane)
        return tensor
