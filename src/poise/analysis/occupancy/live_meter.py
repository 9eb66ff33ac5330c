"""Metering a room's live cameras on the wall clock, whether or not they send frames."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from poise.analysis.occupancy.building_config import RoomConfig
from poise.analysis.occupancy.meter import OccupancyMeter, Window, merge_windows
from poise.core.frame import Frame

_TICK_INTERVAL_S = 0.25
_MAX_CLOCK_ERROR_S = 2.0  # a clock that is further off is reset; otherwise it is slewed
_SLEW_RATE = 0.01  # of the error, per frame


@dataclass
class _Camera:
    meter: OccupancyMeter
    windows: deque[Window] = field(default_factory=deque)  # waiting for the other cameras'
    clock_offset: float = math.inf  # from the source's time to the meter's
    last_time: float = 0.0


class LiveMeter:
    """Thread-safe. Windows end at multiples of `window_s` from local midnight, in every room alike.

    Args:
        config: The room and its cameras.
        window_s: The length of a window.
        on_window: Receives each merged window, and the wall-clock time of time 0.
    """

    def __init__(
        self, config: RoomConfig, window_s: float, on_window: Callable[[Window, datetime], None]
    ) -> None:
        now = datetime.now().astimezone()
        start = (now - now.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds() % window_s
        self._wall_origin, self._monotonic_origin = now.timestamp() - start, time.monotonic() - start
        self._room, self._on_window = config.room, on_window
        self._cameras = [_Camera(OccupancyMeter(camera.view, window_s, start)) for camera in config.cameras]
        self._lock, self._is_closed = threading.Lock(), threading.Event()
        self._error: Exception | None = None

    def start_timer(self) -> None:
        """Start the thread that ends the windows of cameras that send nothing."""
        threading.Thread(target=self._run_timer, name="poise-occupancy-timer", daemon=True).start()

    def add_frame(self, camera_index: int, frame: Frame) -> None:
        """Add a frame that has just been analyzed. Raises any error that the timer thread met."""
        with self._lock:
            if self._error:
                raise self._error
            if self._is_closed.is_set():
                return
            camera = self._cameras[camera_index]
            # The source's timestamps give accurate speeds, but its clock drifts by minutes in a month.
            offset = self._get_time() - frame.time
            error = offset - camera.clock_offset
            camera.clock_offset = (
                offset if abs(error) > _MAX_CLOCK_ERROR_S else offset - (1 - _SLEW_RATE) * error
            )
            camera.last_time = max(camera.last_time, frame.time + camera.clock_offset)
            camera.windows += camera.meter.add_frame(replace(frame, time=camera.last_time))
            self._emit_windows()

    def close(self) -> None:
        """Emit the remaining windows, the last of which is partial."""
        self._is_closed.set()
        with self._lock:
            if self._error:
                raise self._error
            end_time = max(self._get_time(), *(camera.last_time for camera in self._cameras))
            for camera in self._cameras:
                camera.windows += camera.meter.finish(end_time)
            self._emit_windows()

    def _get_time(self) -> float:
        return time.monotonic() - self._monotonic_origin

    def _run_timer(self) -> None:
        while not self._is_closed.wait(_TICK_INTERVAL_S):
            with self._lock:
                if self._is_closed.is_set():
                    return
                try:
                    for camera in self._cameras:
                        camera.windows += camera.meter.advance_to(self._get_time())
                    self._emit_windows()
                except Exception as error:
                    self._error = error
                    return

    def _emit_windows(self) -> None:
        while all(camera.windows for camera in self._cameras):
            if abs((wall_origin := time.time() - self._get_time()) - self._wall_origin) > _MAX_CLOCK_ERROR_S:
                self._wall_origin = wall_origin  # the system clock was set, or the computer slept
            window = merge_windows(self._room, [camera.windows.popleft() for camera in self._cameras])
            self._on_window(window, datetime.fromtimestamp(self._wall_origin, UTC))
