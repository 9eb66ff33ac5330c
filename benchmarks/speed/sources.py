"""CPU time of seeking, filters and regions, and peak memory of 8K video and of lifting many track IDs."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

import poise
from benchmarks.harness import parse_arguments, print_table
from poise.cli import app
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter
from poise.media.region import extract_region
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource

FPS = 25


def transcode_clip(source: Path, path: Path, size, count: int, x264_params="", is_hdr=False) -> Path:
    """Encode `count` frames as H.264, as a single group of pictures."""
    pixel_format = "yuv420p10le" if is_hdr else "yuv420p"
    options = {"preset": "ultrafast", "x264-params": f"keyint=infinite:{x264_params}"}
    with av.open(str(source)) as reader, av.open(str(path), "w") as writer:
        stream = writer.add_stream(
            "libx264", FPS, options, width=size[0], height=size[1], pix_fmt=pixel_format
        )
        codec = stream.codec_context
        codec.thread_count = 1
        if is_hdr:
            codec.colorspace, codec.color_primaries, codec.color_trc = 9, 9, 18  # BT.2020 with HLG
        for index, frame in zip(range(count), reader.decode(video=0), strict=False):
            frame = frame.reformat(*size, pixel_format)
            frame.pts, frame.time_base, frame.pict_type = index, 1 / stream.average_rate, 0
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode(None))
    return path


def loop_clip(source: Path, path: Path, count: int) -> Path:
    """Repeat a clip `count` times without encoding it again."""
    with av.open(str(path), "w") as writer:
        for repeat in range(count):
            with av.open(str(source)) as reader:
                video = reader.streams.video[0]
                stream = writer.streams.video[0] if repeat else writer.add_stream_from_template(video)
                for packet in filter(lambda packet: packet.size, reader.demux(video)):
                    packet.pts = packet.dts = packet.pts + repeat * video.duration
                    packet.stream = stream
                    writer.mux(packet)
    return path


def time_range(path: Path, start: float, rounds: int) -> float:
    """Return the median CPU milliseconds to open `path` and decode one second from `start`."""
    samples = []
    for _ in range(rounds):
        started = time.process_time()
        frames = VideoSource(path, SourceOptions(start=start, end=start + 1)).iterate_frames()
        assert sum(1 for _ in frames) == FPS
        samples.append(1000 * (time.process_time() - started))
    return float(np.median(samples))


def time_frames(path: Path, **options) -> list[float]:
    """Return the CPU milliseconds until the first frame, and for each frame over the whole clip after it."""
    source_options, times = SourceOptions(**options), [time.process_time()]
    for frame in VideoSource(path, source_options).iterate_frames():
        extract_region(frame.image, source_options)
        times.append(time.process_time())
    return [1000 * (times[1] - times[0]), 1000 * float(np.diff(times[1:]).mean())]


def lift_many_ids(clip: Path, people_per_frame: int, frame_count: int, has_new_ids: bool) -> None:
    first = next(poise.track(clip))
    crowd = first.poses[[0] * people_per_frame]
    frames = (
        replace(
            first, time=i / 30, poses=replace(crowd, ids=np.arange(len(crowd)) + has_new_ids * i * len(crowd))
        )
        for i in range(frame_count)
    )
    for _ in lift_frames(frames, open_lifter(None, False), poise.Lifting(), 64):
        pass


def annotate_clip(path: Path) -> None:
    app(
        ["predict", str(path), "--3d", "--out", str(path.with_stem("annotated"))],
        result_action="return_value",
    )


def get_peak_megabytes(function, *arguments) -> int:
    function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def measure_memory(function, *arguments) -> int:
    """Return the peak resident megabytes of a new process that calls `function`."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(get_peak_megabytes, function, *arguments).result()


def main() -> None:
    arguments = parse_arguments(__doc__, rounds=3)
    clip = arguments.data / "videos" / "outdoor_sports2d.mp4"
    with TemporaryDirectory() as name:
        directory = Path(name)
        short = transcode_clip(clip, directory / "short.mp4", (640, 360), 5 * FPS)
        paths = [loop_clip(short, directory / f"long.{suffix}", 120) for suffix in ("mp4", "mkv", "ts")]
        print_table(
            ["10 minutes, 360p", "ms for 0 to 1 s", "ms for 599 to 600 s"],
            (
                [path.suffix, *(time_range(path, start, arguments.rounds) for start in (0, 599))]
                for path in paths
            ),
        )

        sdr, interlaced, hdr = (
            transcode_clip(clip, directory / f"{index}.mp4", (1920, 1080), 40, *options)
            for index, options in enumerate([(), ("tff=1",), ("", True)])
        )
        rows = [
            ["progressive SDR", *time_frames(sdr)],
            ["`region` of a quarter", *time_frames(sdr, region=(480, 270, 1440, 810))],
            ["`mirrored`", *time_frames(sdr, mirrored=True)],
            ["interlaced", *time_frames(interlaced)],
            ["HDR", *time_frames(hdr)],
        ]
        print_table(["1080p H.264", "ms to the first frame", "ms per frame"], rows)

        large = transcode_clip(clip, directory / "8k.mp4", (7680, 4320), 36)
        rows = [
            ["lifting 1,250 IDs, 10 new in each frame", measure_memory(lift_many_ids, clip, 10, 125, True)],
            ["lifting 1,250 people at once", measure_memory(lift_many_ids, clip, 1250, 16, False)],
            ["8K with `--3d` to MP4", measure_memory(annotate_clip, large)],
        ]
        print_table(["job", "peak MB"], rows)
