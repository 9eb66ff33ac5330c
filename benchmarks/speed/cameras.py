"""The occupancy service on eight 720p RTSP cameras on loopback: CPU time, and loads against the full rate.

`prepare` encodes the cameras' clips and measures their full-rate loads, in about two CPU-minutes. `live`
replays them to the service for about a minute; run it on two idle cores, as with `taskset -c 0,1`.
"""

import csv
import json
import os
import signal
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np

from benchmarks.accuracy.rooms import TrackedClip
from benchmarks.harness import create_parser, print_table

FPS, SIZE, CLIP_S, WARM_UP_S, MAX_START_UP_S = 25, (1280, 720), 10, 5, 120
BYTES_PER_SECOND = 250_000
# Each clip, with the second at which its excerpt starts. A shorter one is played forwards and backwards.
EXCERPTS = {"room_one_by_one.mp4": 20, "classroom_seated.mp4": 0, "dancer.avi": 25, "worker_walking.mp4": 0}
SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"


def encode_excerpt(source: Path, start: float, path: Path) -> Path:
    """Write 10 s as a camera would encode them: 2 Mbit/s, no B-frames, and a keyframe every 2 s."""
    with av.open(source) as reader:
        frames = []
        for frame in reader.decode(video=0):
            if frame.time > start + CLIP_S / 2:
                break
            if frame.time >= start:
                frames.append((frame.time - start, frame.reformat(*SIZE, "yuv420p")))
    times = np.array([frame_time for frame_time, _ in frames])
    half_period = CLIP_S / 2 / np.ceil(CLIP_S / 2 / (times[-1] + 0.1))
    with av.open(path, "w") as writer:
        options = {"preset": "superfast", "bf": "0", "g": str(2 * FPS), "b": "2M", "threads": "1"}
        stream = writer.add_stream("libx264", FPS, options, width=SIZE[0], height=SIZE[1])
        for index in range(CLIP_S * FPS):
            position = half_period - abs(index / FPS % (2 * half_period) - half_period)
            frame = frames[np.abs(times - position).argmin()][1]
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, FPS), 0
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode(None))
    return path


class RtspHandler(socketserver.StreamRequestHandler):
    """Sends the server's `frames` in real time, with one write each."""

    def handle(self) -> None:
        with suppress(OSError):
            while request := self.rfile.readline().decode():
                headers = dict(
                    line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n")
                )
                body = SDP if request.startswith("DESCRIBE") else ""
                response = (
                    f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n"
                    f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}"
                )
                self.wfile.write(response.encode())
                if request.startswith("PLAY"):
                    self.stream_clip()

    def stream_clip(self) -> None:
        start = time.monotonic()
        for index, data in enumerate(self.server.frames):
            time.sleep(max(start + index / FPS - time.monotonic(), 0))
            self.wfile.write(data)


def packetize_clip(path: Path, seconds: int) -> list[bytes]:
    """Return each frame of the looped clip as RTP packets, framed for interleaving in an RTSP connection."""
    frames, parts = [], []

    def append_packet(packet: bytes) -> int:
        if not 200 <= packet[1] <= 204:  # RTCP reports would carry the time of this call
            parts.append(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
        return len(packet)

    sink = SimpleNamespace(write=append_packet)
    with (
        av.open(path) as reader,
        av.open(sink, "w", "rtp", container_options={"packetsize": "1400"}) as writer,
    ):
        stream = writer.add_stream_from_template(reader.streams.video[0])
        payloads = [bytes(packet) for packet in reader.demux(video=0) if packet.size]
        for index in range(seconds * FPS):
            packet = av.Packet(payloads[index % len(payloads)])
            packet.stream, packet.time_base = stream, Fraction(1, FPS)
            packet.pts = packet.dts = index
            writer.mux(packet)
            frames.append(b"".join(parts))
            parts.clear()
    return frames


def start_camera(frames: list[bytes], resources: ExitStack) -> int:
    """Return the port of a new camera."""
    server = resources.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler))
    server.frames, server.daemon_threads, server.block_on_close = frames, True, False
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    resources.callback(server.shutdown)
    return server.server_address[1]


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_backlog_seconds(ports: list[int]) -> float:
    """Return the most video that any camera has sent and the service has not read."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queued_bytes = [
        sum(
            int(size, 16)
            for _, local, remote, _, queues, *_ in sockets
            if f"0100007F:{port:04X}" in (local, remote)
            for size in queues.split(":")
        )
        for port in ports
    ]
    return max(queued_bytes) / BYTES_PER_SECOND


def run_service(clip_paths: list[Path], directory: Path, seconds: int) -> str:
    """Log each camera's rows to `directory`, and describe the cost of the last `seconds`."""
    streams = {path: packetize_clip(path, MAX_START_UP_S + seconds) for path in set(clip_paths)}
    with ExitStack() as resources:
        ports = [start_camera(streams[path], resources) for path in clip_paths]
        rooms = (
            f"[rooms.{i}]\nfloor_area = 20\nsource = 'rtsp://127.0.0.1:{port}/live'\n"
            for i, port in enumerate(ports)
        )
        (directory / "building.toml").write_text(f"window = 1\nout = '{{name}}.csv'\n{''.join(rooms)}")
        command = [sys.executable, "-m", "poise", "occupancy", directory / "building.toml"]
        process = resources.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        resources.callback(process.send_signal, signal.SIGTERM)
        log_paths = [directory / f"{index}.csv" for index in range(len(clip_paths))]
        deadline = time.monotonic() + MAX_START_UP_S - 2 * WARM_UP_S
        while not all(path.exists() and any(row["people"] for row in read_rows(path)) for path in log_paths):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit("the service did not log a row for every camera")
            time.sleep(0.5)
        time.sleep(WARM_UP_S)
        service_start, sender_start, backlog_s = read_cpu_seconds(process.pid), time.process_time(), 0.0
        for _ in range(seconds):
            time.sleep(1)
            backlog_s = max(backlog_s, read_backlog_seconds(ports))
        peak_kb = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        return (
            f"cores: {(read_cpu_seconds(process.pid) - service_start) / seconds:.2f} for the service, "
            f"{(time.process_time() - sender_start) / seconds:.2f} for the cameras; "
            f"unread video: at most {backlog_s:.1f} s; memory: at most {peak_kb / 1024:.0f} MB"
        )


def prepare_clips(video_directory: Path, directory: Path) -> None:
    """Write the clips and their full-rate watts, and print the cost of each when it is read as a file."""
    paths = [(directory / clip).with_suffix(".ts") for clip in EXCERPTS]
    for path, (clip, start) in zip(paths, EXCERPTS.items(), strict=True):
        if not path.exists():
            encode_excerpt(video_directory / clip, start, path.with_suffix(".partial.ts")).replace(path)
    watts, rows = {}, []
    for path in paths:
        full, sampled = TrackedClip(path, every_frame=True), TrackedClip(path, every_frame=False)
        watts[path.name], sampled_watts = (clip.compute_mean("total_w") for clip in (full, sampled))
        cpu_times = (f"{clip.cpu_s / CLIP_S:.2f}" for clip in (full, sampled))
        difference = f"{sampled_watts / watts[path.name] - 1:+.1%}"
        rows.append([path.stem, *cpu_times, watts[path.name], sampled_watts, difference])
    (directory / "watts.json").write_text(json.dumps(watts))
    print_table(
        ["clip", "CPU s per s, every frame", "low-cost", "W, every frame", "low-cost", "difference"], rows
    )


def measure_live(directory: Path, camera_count: int, seconds: int) -> None:
    expected_watts = json.loads((directory / "watts.json").read_text())
    names = [list(expected_watts)[index % len(expected_watts)] for index in range(camera_count)]
    rows = []
    with tempfile.TemporaryDirectory() as log_directory:
        cost = run_service([directory / name for name in names], Path(log_directory), seconds)
        for index, name in enumerate(names):
            # The last rows end at the stop, before an occluded or new person could be added to them.
            log = read_rows(Path(log_directory, f"{index}.csv"))[-seconds - 3 : -3]
            watts = [float(row["sensible_w"]) + float(row["latent_w"]) for row in log if row["people"]]
            mean, expected = np.mean(watts or np.nan), expected_watts[name]
            rows.append([name, f"{len(watts)} of {seconds}", mean, expected, f"{mean / expected - 1:+.1%}"])
    print_table(["camera", "known rows", "W", "W at the full rate", "difference"], rows)
    print(f"\n{cost}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("steps", nargs="+", choices=["prepare", "live"])
    parser.add_argument("--directory", type=Path, required=True, help="holds what `prepare` writes")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--loops", type=int, default=4, help="measured repetitions of the 10 s clips")
    arguments = parser.parse_args()
    if "prepare" in arguments.steps:
        arguments.directory.mkdir(parents=True, exist_ok=True)
        prepare_clips(arguments.data / "videos", arguments.directory)
    if "live" in arguments.steps:
        measure_live(arguments.directory, arguments.cameras, arguments.loops * CLIP_S)
