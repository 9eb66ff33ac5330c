"""Live sources: the consumer always gets the newest frame, and a lost connection is reopened."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Protocol

import numpy as np

from poise.core.errors import PoiseError
from poise.media.decoded_frame import DecodedFrame
from poise.media.network import AuthenticationError

FIRST_RETRY_S = 0.25
MAX_RETRY_S = 10.0
_POLL_INTERVAL_S = 0.2  # short waits let Ctrl-C through on Windows
_JOIN_TIMEOUT_S = 1.0
_MIN_REPLAY_SPEED = 3.0  # times real time
_FINGERPRINT_GRID = np.indices((16, 16)).reshape(2, -1).T / 16

_logger = logging.getLogger("poise")


class Connection(Protocol):
    """An open camera or stream. Its timestamps may have any origin."""

    def __iter__(self) -> Iterator[DecodedFrame]: ...

    def close(self) -> None: ...


class LiveFeed:
    """Receives on its own thread, so that a slow consumer drops frames instead of accumulating latency.

    Args:
        name: The source's public name.
        connection: The first connection, already open.
        reconnect: Opens another connection.
        stopped: Set from any thread to end the iteration.
    """

    def __init__(
        self, name: str, connection: Connection, reconnect: Callable[[], Connection], stopped: threading.Event
    ) -> None:
        self._name, self._first_connection, self._reconnect = name, connection, reconnect
        self._latest: DecodedFrame | Exception | None = None
        self._condition = threading.Condition()
        self._stopped = stopped

    def iterate_frames(self) -> Generator[DecodedFrame]:
        """Yield frames until `stopped` is set. Closing the generator releases the source."""
        receiver = threading.Thread(target=self._receive_frames, name="poise-receive", daemon=True)
        # A finalizer runs once, at the latest at exit, while threads can still be joined.
        stop_receiver = weakref.finalize(self, _stop_thread, receiver, self._stopped)
        receiver.start()
        try:
            origin = None
            for index, frame in enumerate(iter(self._wait_for_frame, None)):
                origin = frame.time if origin is None else origin
                yield replace(frame, time=frame.time - origin, index=index)
        finally:
            stop_receiver()

    def _wait_for_frame(self) -> DecodedFrame | None:
        with self._condition:
            while self._latest is None and not self._stopped.is_set():
                self._condition.wait(_POLL_INTERVAL_S)
            latest, self._latest = self._latest, None
        if isinstance(latest, Exception):
            raise latest
        return None if self._stopped.is_set() else latest

    def _publish(self, item: DecodedFrame | Exception) -> None:
        with self._condition:
            if isinstance(item, DecodedFrame) and isinstance(unread := self._latest, DecodedFrame):
                item = replace(item, dropped=unread.dropped + 1, gap=item.gap + unread.gap)
            self._latest = item
            self._condition.notify()

    def _receive_frames(self) -> None:
        try:
            for frame in self._iterate_with_reconnects():
                self._publish(frame)
        except Exception as error:  # forwarded, or the consumer would block forever
            self._publish(error)

    def _iterate_with_reconnects(self) -> Iterator[DecodedFrame]:
        """Yield every frame, on one clock that keeps running while the source is disconnected."""
        connection: Connection | None = self._first_connection
        last_time, last_arrival, retry_delay = 0.0, None, FIRST_RETRY_S
        replay_fingerprint = None
        while True:
            offset = None
            for frame in self._read_connection(connection):
                gap = 0.0
                if offset is None:
                    first_arrival, fingerprint = time.monotonic(), _compute_fingerprint(frame)
                    if fingerprint == replay_fingerprint:
                        raise PoiseError(
                            f"{self._name}: is a file served without a length, not a live stream; download it"
                        )
                    gap = 0.0 if last_arrival is None else first_arrival - last_arrival
                    first_time, offset = last_time + gap, last_time + gap - frame.time
                last_time, last_arrival, retry_delay = frame.time + offset, time.monotonic(), FIRST_RETRY_S
                yield replace(frame, time=last_time, gap=gap)
            if self._stopped.is_set():
                return
            if last_arrival is None:
                raise PoiseError(f"{self._name}: sends no frames")
            if offset is not None:
                _logger.warning("%s: feed lost; reconnecting", self._name)
                # A file arrives faster than real time, and starts with the same frame on every connection.
                is_fast = last_time - first_time > _MIN_REPLAY_SPEED * (last_arrival - first_arrival) + 0.5
                replay_fingerprint = fingerprint if is_fast else None
            if self._stopped.wait(retry_delay):
                return
            connection, retry_delay = None, min(2 * retry_delay, MAX_RETRY_S)

    def _read_connection(self, connection: Connection | None) -> Iterator[DecodedFrame]:
        """Yield the frames of `connection`, or of a new one, until it fails. Only a refused login raises."""
        try:
            with closing(connection or self._reconnect()) as frames:
                for frame in frames:
                    if self._stopped.is_set():
                        return
                    yield frame
        except AuthenticationError:
            raise
        except PoiseError:
            return


def _compute_fingerprint(frame: DecodedFrame) -> bytes:
    return frame.image.sample_colors(_FINGERPRINT_GRID * frame.image.size).tobytes()


def _stop_thread(thread: threading.Thread, stopped: threading.Event) -> None:
    stopped.set()
    if thread.is_alive() and thread is not threading.current_thread():
        thread.join(_JOIN_TIMEOUT_S)
