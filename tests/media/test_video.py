import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import poise
from poise.core.geometry import build_crop_transforms
from poise.media.image_buffer import RgbBuffer
from poise.media.provenance import has_provenance
from poise.media.region import extract_region
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource
from poise.media.video_writer import VideoWriter
from support import compute_mean_difference, decode_frames, write_clip


@pytest.fixture
def small_frames(video_frames):
    return [frame[::2, ::2] for frame in video_frames]


def read_frames(path, **options):
    return list(VideoSource(path, SourceOptions(**options)).iterate_frames())


def assert_matches_image(buffer, image, tolerance=5):
    """Assert that the buffer's RGB conversion, crops and sampled pixels all match `image`."""
    reference = RgbBuffer(image)
    transforms = build_crop_transforms(
        np.array([[20, 10, 110, 150], [-30, -30, 500, 400.0]]), (64, 96), [0.3, 0]
    )
    points = np.random.default_rng(0).uniform(0, reference.size, (300, 2))
    assert buffer.size == reference.size
    assert compute_mean_difference(buffer.to_rgb(), image) < tolerance
    assert (
        compute_mean_difference(
            buffer.warp_crops(transforms, (64, 96)), reference.warp_crops(transforms, (64, 96))
        )
        < tolerance
    )
    assert (
        compute_mean_difference(buffer.sample_colors(points), reference.sample_colors(points)) < tolerance + 2
    )


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_tags(small_frames, tmp_path, quarter_turns, mirrored):
    stored = np.rot90(np.fliplr(small_frames[0]) if mirrored else small_frames[0], -quarter_turns)
    path = write_clip(
        tmp_path / "a.mp4", [stored], prepare=lambda s: s.set_display_rotation(90 * quarter_turns, mirrored)
    )
    assert_matches_image(read_frames(path)[0].image, small_frames[0])


@pytest.mark.parametrize("region", [None, (31, 7, 300, 170)])
def test_a_mirrored_region_of_a_rotated_video(small_frames, tmp_path, region):
    path = write_clip(
        tmp_path / "a.mp4", [np.rot90(small_frames[0], -1)], prepare=lambda s: s.set_display_rotation(90)
    )
    x1, y1, x2, y2 = region or (0, 0, 320, 180)
    buffer = extract_region(read_frames(path)[0].image, SourceOptions(region=region, mirrored=True))
    assert_matches_image(buffer, small_frames[0][y1:y2, x1:x2][:, ::-1])


def test_a_real_phone_clip_is_upright(data, model):
    frame = next(poise.track(data / "videos" / "phone_rotated.mp4", model))
    shoulders, ankles = (frame.poses.keypoints[0, indices].mean(0) for indices in ([5, 6], [15, 16]))
    assert frame.size == (544, 960)
    assert ankles[1] - shoulders[1] > 2 * abs(ankles[0] - shoulders[0])


@pytest.mark.parametrize("pixels", ["yuv420p10le", "yuv422p", "yuv444p", "yuvj420p", "bgr0", "nv12"])
def test_pixel_formats(small_frames, tmp_path, pixels):
    codec = "ffv1" if pixels == "bgr0" else "libx264"
    assert_matches_image(
        read_frames(write_clip(tmp_path / "a.mkv", small_frames[:1], codec=codec, pixels=pixels))[0].image,
        small_frames[0],
    )


def test_colors_agree_with_ffmpeg_on_a_bt709_clip(clip):
    buffer = next(VideoSource(clip).iterate_frames()).image
    assert (
        compute_mean_difference(
            buffer.to_rgb(), decode_frames(clip, 1)[0].to_ndarray(format="rgb24", src_colorspace="itu709")
        )
        < 2
    )


def test_wide_pixels_are_stretched(small_frames, tmp_path):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_clip(tmp_path / "a.mp4", [small_frames[0][:, ::2]], prepare=set_pixel_aspect)
    assert_matches_image(read_frames(path)[0].image, small_frames[0], 10)


def test_odd_sizes_are_read_and_written(small_frames, tmp_path):
    odd = small_frames[0][:171, :301]
    assert_matches_image(read_frames(write_clip(tmp_path / "a.mkv", [odd], codec="ffv1"))[0].image, odd)
    writer = VideoWriter(tmp_path / "out.mp4")
    writer.write(odd, 0)
    writer.close()
    assert (
        compute_mean_difference(
            decode_frames(tmp_path / "out.mp4")[0].to_ndarray(format="rgb24")[:171, :301], odd
        )
        < 8
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_timestamps_with_an_offset(small_frames, tmp_path, suffix):
    times = np.array([0, 0.04, 0.2, 0.23, 0.9, 0.95])
    path = write_clip(tmp_path / f"a.{suffix}", small_frames[:6], times + 7)
    assert [decoded.time for decoded in read_frames(path)] == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "libx264"), ("avi", "mpeg4"), ("h264", "libx264")])
def test_files_without_presentation_times(small_frames, tmp_path, suffix, codec):
    path = write_clip(tmp_path / f"a.{suffix}", small_frames, codec=codec, options={"bf": "2"})
    assert [decoded.time for decoded in read_frames(path)] == pytest.approx(np.arange(30) / 25, abs=1e-3)


def test_a_size_change_keeps_tracks_times_and_output_size(video_frames, small_frames, tmp_path, run_cli):
    parts = [
        write_clip(tmp_path / f"{n}.ts", frames)
        for n, frames in enumerate((video_frames[:8], small_frames[8:16]))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    run_cli("predict", "a.ts", "--out", "a.jsonl", "--out", "a.mp4")
    frames = list(poise.read("a.jsonl"))
    assert [frame.size for frame in frames] == [(640, 360)] * 8 + [(320, 180)] * 8
    assert (np.diff([frame.time for frame in frames]) > 0.03).all()
    before, after = (frame.poses[frame.poses.ids == 1] for frame in frames[7:9])
    assert np.median(np.abs(before.keypoints - 2 * after.keypoints)) < 8
    assert [(f.width, f.height) for f in decode_frames("a.mp4")] == [(640, 360)] * 16


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_truncated_file_yields_its_intact_frames_then_an_error(small_frames, tmp_path, suffix):
    path = write_clip(
        tmp_path / f"cut.{suffix}",
        small_frames,
        container_options={"movflags": "faststart"} if suffix == "mp4" else {},
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    intact_frames = []
    with pytest.raises(poise.PoiseError, match=rf"cut\.{suffix}: truncated"):
        for decoded in VideoSource(path).iterate_frames():
            intact_frames.append(decoded)
    assert 8 < len(intact_frames) < 25
    assert compute_mean_difference(intact_frames[-1].image.to_rgb(), small_frames[len(intact_frames) - 1]) < 5


def test_whole_real_clips_raise_nothing(data):
    counts = {"dancer.avi": 1571, "variable_rate.mp4": 160, "room_mostly_empty.mp4": 23, "TUD-Campus.mp4": 71}
    assert {
        name: sum(1 for _ in VideoSource(data / "videos" / name).iterate_frames()) for name in counts
    } == counts


def test_a_playlist_named_mp4_is_not_followed(small_frames, tmp_path):
    write_clip(tmp_path / "other.mp4", small_frames[:2])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(poise.PoiseError, match="not a video"):
        read_frames(tmp_path / "a.mp4")


def test_written_video_is_browser_compatible_and_keeps_times(small_frames, tmp_path):
    times, path = [0, 0.04, 0.2, 0.23, 0.9, 0.95], tmp_path / "é: 1.mp4"
    writer = VideoWriter(path)
    for image, time in zip(small_frames, times, strict=False):
        writer.write(image, time)
    writer.close()
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert [decoded.time for decoded in read_frames(path)] == pytest.approx(times, abs=1e-4)
    assert_matches_image(read_frames(path)[0].image, small_frames[0], 8)


@pytest.mark.parametrize("start", [0, 0.4])
@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "aac"), ("mkv", "pcm_s16le"), ("ts", "mp2"), ("mkv", "libopus")]
)
def test_audio_stays_in_sync(small_frames, tmp_path, suffix, codec, start):
    """The source starts late, and beeps 0.6 s after its first frame."""

    def add_beep(video):
        audio = video.container.add_stream(codec, rate=48_000, layout="mono")
        samples = np.sin(np.arange(57_600) / 8, dtype=np.float32) * (np.arange(57_600) > 28_800) / 2
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 48_000, 3 * 48_000, Fraction(1, 48_000)
        video.container.mux([*audio.encode(frame), *audio.encode(None)])

    source = write_clip(tmp_path / f"a.{suffix}", small_frames, 3 + np.arange(30) / 25, prepare=add_beep)
    writer = VideoWriter(tmp_path / "out.mp4", source)
    for decoded in read_frames(source, start=start):
        writer.write(decoded.image.to_rgb(), decoded.time)
    writer.close()
    with av.open(str(tmp_path / "out.mp4")) as container:
        beep_times = [
            frame.time for frame in container.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.2
        ]
    assert (beep_times[0], beep_times[-1]) == pytest.approx((0.6 - start, 1.2 - start), abs=0.05)


def test_non_utf8_tags_are_tolerated(small_frames, tmp_path):
    path = write_clip(
        tmp_path / "a.avi", small_frames[:3], prepare=lambda s: s.container.metadata.update(title="cafX")
    )
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    assert len(read_frames(path)) == 3


@pytest.mark.parametrize(("suffix", "codec"), [("h264", "libx264"), ("hevc", "libx265")])
@pytest.mark.parametrize("fps", [10, 90])
def test_a_raw_stream_has_its_declared_rate(tmp_path, suffix, codec, fps):
    def set_rate(stream):
        stream.codec_context.framerate = Fraction(fps)

    options = {"x265-params": "log-level=0"} if suffix == "hevc" else {"x264-params": "force-cfr=1"}
    images = [np.zeros((64, 64, 3), np.uint8)] * 5
    path = write_clip(tmp_path / f"a.{suffix}", images, codec=codec, options=options, prepare=set_rate)
    assert [frame.time for frame in read_frames(path)] == pytest.approx(np.arange(5) / fps)


def test_a_raw_stream_without_a_rate_warns_unless_fps_is_set(tmp_path, caplog):
    options = {"x265-params": "log-level=0:vui-timing-info=0"}
    path = write_clip(
        tmp_path / "a.hevc", [np.zeros((64, 64, 3), np.uint8)] * 3, None, "libx265", options=options
    )
    assert [frame.time for frame in read_frames(path, fps=10)] == pytest.approx([0, 0.1, 0.2])
    assert not caplog.text
    read_frames(path)
    assert "declares no frame rate" in caplog.text


@pytest.mark.parametrize("rate", [0.25, 2])
def test_an_edit_list_with_a_rate_yields_each_frame_once(tmp_path, rate):
    images = [np.full((32, 32, 3), 4 * index, np.uint8) for index in range(50)]
    path = write_clip(tmp_path / "a.mp4", images, options={"bf": "2"})
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"elst") - 4
    old_size, first_tick = struct.unpack_from(">I16xi", content, offset)
    edits = [(400, 0, 1), (round(800 / rate), 0.4, rate), (800, 1.2, 1)]  # ms, media seconds, rate
    box = struct.pack(">I4sII", 52, b"elst", 0, 3) + b"".join(
        struct.pack(">IiI", ms, first_tick + round(12_800 * s), int(r * 2**16)) for ms, s, r in edits
    )
    for parent in (b"moov", b"trak", b"edts"):
        position = content.rindex(parent) - 4
        size = int.from_bytes(content[position : position + 4]) + len(box) - old_size
        content[position : position + 4] = size.to_bytes(4)
    struct.pack_into(">I", content, content.rindex(b"mvhd") + 20, sum(edit[0] for edit in edits))
    content[offset : offset + old_size] = box
    path.write_bytes(content)
    frames = read_frames(path)
    assert [round(frame.image.to_rgb().mean() / 4) for frame in frames] == list(range(50))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(50) / 25)


@pytest.mark.parametrize(
    ("tracks", "expected_side"),
    [
        ([(32, 25, False), (64, 25, False)], 64),
        ([(96, 25, False), (64, 25, True)], 64),
        ([(96, 1, True), (64, 25, False)], 64),
    ],
)
def test_the_main_track_of_a_matroska_file_is_selected(tmp_path, tracks, expected_side):
    """Each track is (side, frame count, is default)."""
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=side, height=side) for side, _, _ in tracks]
        for stream, (_, _, is_default) in zip(streams, tracks, strict=True):
            stream.disposition = av.stream.Disposition.default if is_default else 0
        for stream, (side, count, _) in zip(streams, tracks, strict=True):
            for frame in [*(av.VideoFrame.solid(side, side) for _ in range(count)), None]:
                container.mux(stream.encode(frame))
    assert [frame.image.size[0] for frame in read_frames(tmp_path / "a.mkv")] == [expected_side] * 25


@pytest.mark.parametrize(("gap_hours", "expected_hours"), [(7, 7), (22, 22), (9000, 24)])
def test_a_long_gap_is_written(small_frames, tmp_path, gap_hours, expected_hours):
    writer = VideoWriter(path := tmp_path / "a.mp4")
    for time in (0, 0.04, 0.04 + 3600 * gap_hours, 0.08 + 3600 * gap_hours):
        writer.write(small_frames[0], time)
    writer.close()
    times = [frame.time for frame in read_frames(path)]
    assert np.diff(times) == pytest.approx([0.04, 3600 * expected_hours, 0.04], abs=1e-3)
    assert has_provenance(path)
    assert not has_provenance(write_clip(path, small_frames[:1]))
