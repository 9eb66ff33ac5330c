"""Frames per second of four loopback cameras in one `poise predict`, before and while one stalls; and memory.

Each camera loops the same clip as MJPEG at 10 fps. Needs Linux, for /proc.
"""

import io
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av

from benchmarks.harness import create_parser, print_table

CAMERA_COUNT, CAMERA_FPS = 4, 10
WARM_UP_S = 20


class CameraHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        with suppress(OSError):
            for jpeg in itertools.cycle(self.server.jpegs):
                time.sleep(-time.monotonic() % (1 / CAMERA_FPS))
                if not self.server.is_stalled:  # the connection stays open
                    header = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg + b"\r\n")

    def log_message(self, *_) -> None:
        pass


def start_camera(jpegs: list[bytes]) -> ThreadingHTTPServer:
    server = ThreadingHTTPServer(("127.0.0.1", 0), CameraHandler)
    server.jpegs, server.is_stalled = jpegs, False
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def encode_jpegs(path: Path) -> list[bytes]:
    """Return every third frame at 640x360, forward and then backward."""
    jpegs = []
    with av.open(str(path)) as container:
        for frame in itertools.islice(container.decode(video=0), 0, None, 3):
            frame.to_image(width=640, height=360).save(buffer := io.BytesIO(), "JPEG")
            jpegs.append(buffer.getvalue())
    return jpegs + jpegs[::-1]


def count_frames(directory: Path, cameras: list[ThreadingHTTPServer]) -> list[int]:
    patterns = (f"*_{camera.server_port}*.jsonl" for camera in cameras)
    return [sum(path.read_bytes().count(b"\n") for path in directory.glob(pattern)) for pattern in patterns]


def read_usage(pid: int) -> tuple[float, float]:
    """Return the process's CPU seconds and resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu_s, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = create_parser(__doc__, rounds=10)
    parser.add_argument("--minutes", type=float, default=20, help="total duration of the rounds")
    arguments = parser.parse_args()
    jpegs = encode_jpegs(arguments.data / "videos" / "outdoor_sports2d.mp4")
    cameras = [start_camera(jpegs) for _ in range(CAMERA_COUNT)]
    urls = [f"http://127.0.0.1:{camera.server_port}/" for camera in cameras]
    command = [sys.executable, "-m", "poise", "predict", *urls, "--out", "{name}.jsonl"]
    with tempfile.TemporaryDirectory() as name, subprocess.Popen(command, cwd=name) as process:

        def measure_round(index: int) -> list:
            cameras[0].is_stalled = index % 5 == 2
            while index % 5 == 3 and count_frames(Path(name), cameras)[0] == counts[0]:
                time.sleep(0.5)  # until it has reconnected
            before, (cpu_before, _), start = (
                count_frames(Path(name), cameras),
                read_usage(process.pid),
                time.monotonic(),
            )
            time.sleep(60 * arguments.minutes / arguments.rounds)
            counts[:], (cpu_s, megabytes) = count_frames(Path(name), cameras), read_usage(process.pid)
            added = [after - earlier for after, earlier in zip(counts, before, strict=True)]
            rates = [count / (time.monotonic() - start) for count in added]
            state = "first stalled" if cameras[0].is_stalled else "all sending"
            return [index + 1, state, *rates, 1000 * (cpu_s - cpu_before) / sum(added), round(megabytes)]

        try:
            while not all(counts := count_frames(Path(name), cameras)) and process.poll() is None:
                time.sleep(0.5)
            time.sleep(WARM_UP_S)
            rate_names = [f"fps {number}" for number in range(1, CAMERA_COUNT + 1)]
            header = ["round", "cameras", *rate_names, "CPU ms per frame", "resident MB"]
            print_table(header, map(measure_round, range(arguments.rounds)))
        finally:
            process.terminate()
