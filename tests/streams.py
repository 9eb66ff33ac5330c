"""Camera and file servers on loopback, for HTTP and RTSP, with optional TLS."""

import base64
import http.server
import io
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial

import av
from PIL import Image

FPS = 25
CREDENTIALS = "admin:hunter2"


class CameraServer(socketserver.ThreadingTCPServer):
    """Streams the next of `sessions`, a list of frames, in real time to each authenticated connection.

    The connection is then closed. A session of None is answered with 503.
    """

    daemon_threads = True

    def __init__(self, *sessions, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.sessions, self.attempts, self.credentials, self.refusal_count = (
            list(sessions),
            [],
            CREDENTIALS,
            0,
        )
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def get_url(self, scheme, path="live", credentials=CREDENTIALS):
        return f"{scheme}://{credentials}@127.0.0.1:{self.server_address[1]}/{path}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _FileHandler(http.server.SimpleHTTPRequestHandler):
    def send_header(self, keyword, value):
        if keyword != "Content-Length" or self.server.sends_length:
            super().send_header(keyword, value)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory, tls_context=None, sends_length=True):
    """Yield the base URL of a file server without Range support."""
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(_FileHandler, directory=directory)
    ) as server:
        server.sends_length = sends_length
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' * bool(tls_context)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def create_tls_context(certificate_path, subject_name="IP:127.0.0.1"):
    """Write a self-signed certificate, and return a server context that presents it."""
    key_path = certificate_path.with_suffix(".key")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera -days 2"
    arguments = ["-addext", f"subjectAltName={subject_name}", "-keyout", key_path, "-out", certificate_path]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    return context


class _Sink:
    def __init__(self, send):
        self.write = send


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError, av.FFmpegError):
            while request_line := self.rfile.readline().decode():
                headers = dict(
                    line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n")
                )
                if not self.handle_request(*request_line.split(), headers):
                    return

    def handle_request(self, method, path, protocol, headers):
        """Return whether the connection stays open."""

        def send_response(status, *lines, body=""):
            length = [f"Content-Length: {len(body)}"] if body else []
            head = [f"{protocol} {status}", f"CSeq: {headers.get('CSeq', 0)}", *lines, *length]
            self.wfile.write(("\r\n".join(head) + "\r\n\r\n" + body).encode())

        if (
            headers.get("Authorization")
            != "Basic " + base64.b64encode(self.server.credentials.encode()).decode()
        ):
            self.server.refusal_count += 1
            send_response("401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', "Content-Length: 0")
            return method != "GET"
        if method in ("GET", "OPTIONS"):
            self.server.attempts.append(time.monotonic())
            self.images = self.server.sessions.pop(0) if self.server.sessions else None
            if self.images is None:
                return send_response("503 Service Unavailable")
        if method == "GET" and "mjpeg" in path:
            send_response("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=next")
            return self.send_jpegs()
        if method == "GET":
            send_response("200 OK")
            return self.send_h264("mpegts", self.wfile.write)
        if method == "PLAY":
            send_response("200 OK", "Session: 1")
            return self.send_h264("rtp", self.send_interleaved)
        description = (
            "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"
        )
        transport = (
            ["Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"] if method == "SETUP" else []
        )
        send_response("200 OK", *transport, body=description if method == "DESCRIBE" else "")
        return True

    def iterate_in_real_time(self):
        start = time.monotonic()
        for index, image in enumerate(self.images):
            time.sleep(max(0, start + index / FPS - time.monotonic()))
            yield index, image

    def send_interleaved(self, packet):
        control = 200 <= packet[1] <= 204
        self.wfile.write(struct.pack(">cBH", b"$", control, len(packet)) + packet)
        return len(packet)

    def send_jpegs(self):
        for _, image in self.iterate_in_real_time():
            Image.fromarray(image).save(jpeg := io.BytesIO(), "JPEG")
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")

    def send_h264(self, container, send):
        options = {"packetsize": "1400"} if container == "rtp" else {"flush_packets": "1"}
        with av.open(_Sink(send), "w", format=container, container_options=options) as out:
            stream = out.add_stream("libx264", FPS, {"preset": "ultrafast", "tune": "zerolatency", "g": "10"})
            stream.codec_context.height, stream.codec_context.width = self.images[0].shape[:2]
            for index, image in self.iterate_in_real_time():
                frame = av.VideoFrame.from_ndarray(image, format="rgb24")
                frame.pts, frame.time_base = index, Fraction(1, FPS)
                out.mux(stream.encode(frame))
