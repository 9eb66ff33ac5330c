"""A bounded sample of a directory's images or a video's frames."""

from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from poise.core.errors import PoiseError
from poise.media.image_buffer import ImageBuffer, RgbBuffer
from poise.media.inputs import find_inputs
from poise.media.sources import VideoSource

_MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT = 5, 125
_MAX_SIDE = 1280


def read_calibration_images(path: Path) -> list[ImageBuffer]:
    """Return up to 125 images: a seeded sample of a directory, or evenly spaced frames of a video."""
    inputs = find_inputs([str(path)])
    rng = np.random.default_rng(0)
    if path.is_file() and inputs[0].kind == "video":
        images = _sample_frames(path)
    else:
        paths = [item.source for item in inputs if item.kind == "image"]
        images = [_limit_size(RgbBuffer(paths[i])) for i in rng.permutation(len(paths))[:_MAX_IMAGE_COUNT]]
    if len(images) < _MIN_IMAGE_COUNT:
        raise PoiseError(
            f"{path}: has {len(images)} images; at least {_MIN_IMAGE_COUNT} are needed, 100 are better"
        )
    return images


def _sample_frames(path: Path) -> list[ImageBuffer]:
    """Keep every `stride`-th frame, and double the stride whenever there are too many."""
    images: list[ImageBuffer] = []
    stride = 1
    with closing(VideoSource(path).iterate_frames()) as frames:
        for index, frame in enumerate(frames):
            if index % stride == 0:
                images.append(_limit_size(frame.image))
            if len(images) > _MAX_IMAGE_COUNT:
                images, stride = images[::2], 2 * stride
    return images


def _limit_size(image: ImageBuffer) -> ImageBuffer:
    scale = min(1, _MAX_SIDE / max(image.size))
    size = [max(1, round(side * scale)) for side in image.size]
    return RgbBuffer(np.asarray(cv2.resize(image.to_rgb(), size, interpolation=cv2.INTER_AREA), np.uint8))
