import av
import numpy as np
import pytest
from av.video.reformatter import ColorTrc

from poise.media.sources import VideoSource
from support import compute_mean_difference

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
BT2020_LUMA = np.array([0.2627, 0.678, 0.0593])


def encode_hdr(image, transfer):
    """Map SDR to 10-bit BT.2020 Y'CbCr planes as ITU-R BT.2408 does, with white at 203 cd/m2."""
    luminance = 203 * (image / 255) ** 2.4 @ BT709_TO_BT2020.T + 1e-6
    if transfer == ColorTrc.SMPTE2084:
        power = (luminance / 1e4) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = luminance / 1000 * (luminance @ BT2020_LUMA / 1000)[..., None] ** (1 / 1.2 - 1)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    luma = signal @ BT2020_LUMA
    chroma = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    return [64 + 876 * luma, *(512 + 896 * plane[::2, ::2] for plane in chroma)]


@pytest.mark.parametrize("transfer", [ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084])
def test_hdr_is_tone_mapped_to_its_sdr_original(image, tmp_path, transfer):
    expected = image[:180, :320].copy()
    expected[:32, :32], expected[:32, 32:64] = 255, (200, 60, 40)
    frame = av.VideoFrame(320, 180, "yuv420p10le")
    for plane, values in zip(frame.planes, encode_hdr(expected, transfer), strict=True):
        np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] = values.round()
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream(
            "libx264", 25, {"crf": "5"}, width=320, height=180, pix_fmt="yuv420p10le"
        )
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc, tagged.color_range = (
                9,
                9,
                transfer,
                1,
            )
        stream.set_display_rotation(180)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    (decoded,) = VideoSource(tmp_path / "a.mov").iterate_frames()
    actual = np.rot90(decoded.image.to_rgb(), 2).astype(int)
    assert actual[16, 16].min() > 245
    assert actual[16, 48] == pytest.approx((200, 60, 40), abs=15)
    assert compute_mean_difference(actual, expected) < 4
    (sample,) = decoded.image.sample_colors(np.array([[272.5, 164.5]]))
    assert sample.tolist() == pytest.approx((200, 60, 40), abs=15)
    outside = decoded.image.warp_crops(np.array([[[1.0, 0, -50], [0, 1, -50]]]), (8, 8))
    assert outside.astype(int) == pytest.approx(np.full((1, 8, 8, 3), 114), abs=3)
