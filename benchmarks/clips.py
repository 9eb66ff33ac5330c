"""The synthetic clips that the benchmarks run on."""

from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np

from poise.media.video_writer import VideoWriter
from poise.media.warp import FILL

FPS = 30


def write_clip(path: Path, images: Iterable[np.ndarray], fps: float = FPS) -> Path:
    writer = VideoWriter(path)
    for index, image in enumerate(images):
        writer.write(image, index / fps)
    writer.close()
    return path


def translate_image(image: np.ndarray, x: float, y: float) -> np.ndarray:
    transform = np.array([[1, 0, x], [0, 1, y]], float)
    return cv2.warpAffine(image, transform, image.shape[1::-1], borderValue=FILL)


def write_crowd_clip(path: Path, video_directory: Path) -> Path:
    """Write 1080p with about nine walkers: two parts of TUD-Stadtmitte, one reversed, side by side."""
    with av.open(str(video_directory / "TUD-Stadtmitte.mp4")) as container:
        frames = [frame.to_ndarray(format="rgb24")[:, -427:] for frame in container.decode(video=0)]
    pairs = (np.hstack([left, right[:, ::-1]]) for left, right in zip(frames, frames[::-1], strict=True))
    return write_clip(
        path, (cv2.resize(pair, (1920, 1080), interpolation=cv2.INTER_CUBIC) for pair in pairs), 25
    )
