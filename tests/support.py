"""Making clips and poses for tests."""

import itertools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from poise import Frame, Poses

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"

# A figure of height 1 that faces the camera, in COCO's order: the nose, then left and right of each pair.
_PAIRS = [
    (0.02, 0.05),
    (0.04, 0.06),
    (0.11, 0.19),
    (0.14, 0.35),
    (0.15, 0.5),
    (0.07, 0.52),
    (0.07, 0.74),
    (0.07, 0.95),
]
FIGURE = np.array([(0, 0.07), *((side * x, y) for x, y in _PAIRS for side in (1, -1))], np.float32)


def make_standing_poses(positions, height=100.0, ids=None):
    """People whose heads' tops are at (N, 2) `positions`."""
    positions = np.array(positions, np.float32).reshape(-1, 2)
    boxes = np.tile(positions, 2) + height * np.array([-0.18, 0, 0.18, 1], np.float32)
    scores = np.full((len(positions), 17), 0.9, np.float32)
    return Poses(
        positions[:, None] + height * FIGURE,
        scores,
        boxes,
        scores[:, 0],
        None if ids is None else np.array(ids, np.int64),
    )


def make_tracked_frames(source="clip.mp4"):
    """Two people, then no one, then one."""
    groups = (
        make_standing_poses([(50, 10), (150.25, 20)], ids=[1, 2]),
        make_standing_poses([], ids=[]),
        make_standing_poses([(153, 21)], ids=[2]),
    )
    return [Frame(index, index / 30, poses, (320, 240), source) for index, poses in enumerate(groups)]


def decode_frames(path, count=None):
    with av.open(str(path)) as container:
        return list(itertools.islice(container.decode(video=0), count))


def write_clip(
    path, images, times=None, codec="libx264", pixels="yuv420p", options=None, prepare=None, **muxing
):
    """Encode RGB `images`, at 25 fps unless `times` are given. `prepare` may change the stream first."""
    with av.open(str(path) if isinstance(path, Path) else path, "w", **muxing) as container:
        tuning = {"preset": "ultrafast", "crf": "12"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=25, options=tuning | (options or {}))
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.codec_context.time_base = Fraction(1, 25 if times is None else 1000)
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.time_base = stream.codec_context.time_base
            frame.pts = index if times is None else round(1000 * times[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def compute_mean_difference(a, b):
    """Mean absolute difference of two images."""
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()
