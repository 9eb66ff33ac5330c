"""Signal handling that lets a run close its outputs."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOP_SIGNALS = [
    getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, n)
]
_GRACE_PERIOD_S = 10  # after this, another signal interrupts cleanup that is stuck


def treat_stop_signals_as_interrupt() -> None:
    """Make SIGTERM, SIGHUP and Ctrl-Break raise `KeyboardInterrupt`, unless they are ignored, as by nohup."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


class InterruptGuard:
    """Raises `KeyboardInterrupt` for the first stop signal only, so that a second cannot abort cleanup."""

    def __init__(self) -> None:
        self._first_signal_time: float | None = None
        self._is_deferring = self._is_pending = False

    @contextmanager
    def install(self) -> Iterator[None]:
        """Handle the signals that would raise `KeyboardInterrupt`. Only the main thread receives them."""
        with ExitStack() as stack:
            for number in _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if signal.getsignal(number) is signal.default_int_handler:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle_signal))
            yield

    @contextmanager
    def defer(self) -> Iterator[None]:
        """Raise an interrupt that arrives during the block only after it. Other threads are unaffected."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        if self._is_pending:
            self._is_pending = False
            raise KeyboardInterrupt

    def reset(self) -> None:
        """Accept a new first signal, after an interrupt that did not end the run."""
        self._first_signal_time = None

    def _handle_signal(self, *_: object) -> None:
        if self._first_signal_time is None:
            self._first_signal_time, self._is_pending = time.monotonic(), self._is_deferring
            if self._is_deferring:
                return
        elif time.monotonic() - self._first_signal_time < _GRACE_PERIOD_S:
            return
        raise KeyboardInterrupt
