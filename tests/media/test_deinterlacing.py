import av
import numpy as np
import pytest

from poise.media.deinterlacing import deinterlace_frames
from poise.media.sources import VideoSource
from support import compute_mean_difference, write_clip


@pytest.mark.parametrize(("suffix", "top_field_first"), [("ts", True), ("mp4", False), ("h264", True)])
def test_interlaced_video_loses_its_combing(tmp_path, suffix, top_field_first):
    fields = np.zeros((20, 64, 192, 3), np.uint8)
    for index, field in enumerate(fields):
        field[:, 8 * index : 8 * index + 24] = 255
    woven = fields[::2].copy()
    woven[:, int(top_field_first) :: 2] = fields[1::2, int(top_field_first) :: 2]
    options = {"x264-params": "tff=1" if top_field_first else "bff=1"}
    path = write_clip(tmp_path / f"a.{suffix}", woven, options=options)
    with av.open(str(path)) as container:
        assert next(container.decode(video=0)).interlaced_frame
    frames = list(VideoSource(path).iterate_frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 25)
    pixels = np.array([frame.image.to_rgb() for frame in frames])
    combing = compute_mean_difference(pixels[:, ::2], pixels[:, 1::2])
    assert combing < compute_mean_difference(woven[:, ::2], woven[:, 1::2]) / 10


def test_progressive_frames_are_not_filtered():
    frame = av.VideoFrame.solid(32, 32)
    assert next(deinterlace_frames([(frame, 0)]))[0] is frame
