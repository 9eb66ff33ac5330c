"""A loopback web server that long-polls the latest message of a stream to each viewer."""

import secrets
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal
from urllib.parse import parse_qs

from poise.core.errors import PoiseError, format_error

StreamState = Literal["running", "finished", "stopped", "failed"]

_HOST = "127.0.0.1"
_POLL_TIMEOUT_S = 0.5  # a response at least this often lets the page detect a hung server
_MIN_ENCODE_INTERVAL_S = 1 / 30
_SHUTDOWN_DELAY_S = 1.0  # for open pages to receive the final state
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class LatestMessage:
    """Holds the latest message, which is encoded when a viewer first requests it, on that viewer's thread."""

    def __init__(self) -> None:
        self.state: StreamState = "running"
        self.polled_at = self.published_at = -float("inf")  # monotonic seconds
        self._changed, self._encode_lock = threading.Condition(), threading.Lock()
        self._published: tuple[int, Callable[[int], bytes]] = 0, bytes
        self._encoded, self._encoded_at = (0, b""), 0.0

    def publish(self, encode: Callable[[int], bytes]) -> None:
        """Replace the message without blocking. `encode` receives its sequence number."""
        with self._changed:
            self._published, self.published_at = (self._published[0] + 1, encode), time.monotonic()
            self._changed.notify_all()

    def close(self, state: StreamState) -> None:
        """Set the final state, and end the waiting polls."""
        with self._changed:
            self.state = state
            self._changed.notify_all()

    def wait_for_newer(self, number: int) -> bytes | None:
        """Return a message with a sequence number above `number`, or None after the poll timeout."""
        with self._changed:
            self.polled_at = time.monotonic()
            self._changed.wait_for(
                lambda: self._published[0] > number or self.state != "running", _POLL_TIMEOUT_S
            )
            if self._published[0] <= number:
                return None
        with self._encode_lock:  # at most 30 messages a second are encoded, for any number of viewers
            delay = self._encoded_at + _MIN_ENCODE_INTERVAL_S - time.monotonic()
            if self._encoded[0] <= number or (delay <= 0 and self._encoded[0] < self._published[0]):
                time.sleep(max(delay, 0))
                latest_number, encode = self._published
                self._encoded_at, self._encoded = time.monotonic(), (latest_number, encode(latest_number))
            return self._encoded[1]


class PageServer(socketserver.ThreadingTCPServer):
    """Serves `files`, each a content type and bytes by name, and `frame?after=N` from `latest`.

    It listens on loopback. Its URL holds a random key, which other users and websites cannot guess, and it
    refuses requests that name another host or come from another site's page.
    """

    daemon_threads, block_on_close = True, False
    allow_reuse_address = sys.platform != "win32"  # on Windows it would let another program take the port

    def __init__(self, files: Mapping[str, tuple[str, bytes]], port: int = 0) -> None:
        self.files, self.latest, self.key = files, LatestMessage(), secrets.token_urlsafe(16)
        try:
            super().__init__((_HOST, port), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise PoiseError(f"cannot listen on port {port}: {format_error(error)}") from error
        self.url = f"http://{_HOST}:{self.server_address[1]}/{self.key}/"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="poise-serve", daemon=True).start()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        is_interrupt = isinstance(error, KeyboardInterrupt)
        self.latest.close("finished" if error is None else "stopped" if is_interrupt else "failed")
        if time.monotonic() - self.latest.polled_at < 4 * _POLL_TIMEOUT_S:
            time.sleep(_SHUTDOWN_DELAY_S)
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a viewer's disconnection is normal
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 30, True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        key, slash, name = path.removeprefix("/").partition("/")
        after = parse_qs(query).get("after", ["0"])[0]
        has_key = bool(slash) and secrets.compare_digest(key.encode(), self.server.key.encode())
        if not self._is_same_origin() or not has_key:
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the complete URL that poise printed.\n")
        elif name in self.server.files:
            self._send(HTTPStatus.OK, *self.server.files[name])
        elif name == "frame" and after.isdecimal() and len(after) < 20:
            latest = self.server.latest
            message = latest.wait_for_newer(int(after))
            headers = {
                "Poise-State": latest.state,
                "Poise-Frame-Age": f"{time.monotonic() - latest.published_at:.3f}",
            }
            self._send(
                HTTPStatus.OK if message else HTTPStatus.NO_CONTENT,
                "application/json",
                message or b"",
                headers,
            )
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"No such page.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: request lines contain the key."""

    def _is_same_origin(self) -> bool:
        """Accept any port, so that a tunnel works. Another site may link here, but not load from here."""
        host = self.headers.get("Host", "")
        is_navigation = self.headers.get("Sec-Fetch-Dest") == "document"
        return (
            host.partition(":")[0] in (_HOST, "localhost")
            and self.headers.get("Origin") in (None, f"http://{host}")
            and (is_navigation or self.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin"))
        )

    def _send(
        self, status: HTTPStatus, content_type: str, body: bytes, headers: dict[str, str] | None = None
    ) -> None:
        self.send_response(status)
        content_headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        for name, value in (_SECURITY_HEADERS | content_headers | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
