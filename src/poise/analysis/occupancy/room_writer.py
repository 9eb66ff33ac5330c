"""Sending each of a room's windows to its tables, its reports and its broker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.log_files import archive_file, substitute_date
from poise.analysis.occupancy.meter import Window
from poise.analysis.occupancy.mqtt import RoomPublisher
from poise.analysis.occupancy.report import write_report
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.table import build_load_rows, build_person_rows, to_local_time
from poise.formats.csv_text import format_csv_rows
from poise.formats.provenance import check_overwrite

type TableSink = Callable[[str, date], None]  # takes CSV rows and their local date


@dataclass
class LiveReport:
    """An HTML report that is rewritten every `interval_s`. With `{date}` in `pattern`, it restarts daily.

    The report of an earlier run is archived, not replaced.
    """

    pattern: str
    room: Room
    source_name: str
    window_s: float
    overwrite: bool = False
    interval_s: float = 300.0
    _state: tuple[Path, History, datetime] | None = None
    _written_path: Path | None = None
    _unwritten_s: float = 0.0

    def add_window(self, window: Window, origin: datetime) -> None:
        """Add the next window. `origin` is the wall-clock time of time 0."""
        path = substitute_date(self.pattern, to_local_time(origin, window.time).date())
        if self._state and self._state[0] == path:
            history = self._state[1]
        else:
            self.flush()
            history = History(self.room)
        history.add_window(window)
        self._state, self._unwritten_s = (path, history, origin), self._unwritten_s + window.duration
        if self._unwritten_s >= self.interval_s:
            self.flush()

    def flush(self) -> None:
        """Write the report, if it has changed."""
        if self._state is None or not self._unwritten_s:
            return
        path, history, origin = self._state
        if path != self._written_path and path.exists():
            check_overwrite(path, self.overwrite)
            archive_file(path.resolve())
        write_report(path, history, self.source_name, self.window_s, origin)
        self._written_path, self._unwritten_s = path, 0.0


@dataclass
class RoomWriter:
    """A room's outputs. `history` covers the whole run."""

    history: History
    load_tables: list[TableSink] = field(default_factory=list)
    person_tables: list[TableSink] = field(default_factory=list)
    live_reports: list[LiveReport] = field(default_factory=list)
    publisher: RoomPublisher | None = None

    def write_window(self, window: Window, origin: datetime | None = None) -> None:
        """Write the next window. `origin` is the wall-clock time of a live source's time 0."""
        rows = build_load_rows(self.history.room, window, origin)
        day = to_local_time(origin, window.time).date() if origin else date.min
        self.history.add_window(window)
        for append in self.load_tables:
            append(format_csv_rows([list(row.values()) for row in rows]), day)
        for append in self.person_tables:
            append(format_csv_rows(build_person_rows(window, origin)), day)
        if self.publisher:
            extras = ({"count": load.count, "occupied": load.occupied} for load in window.loads)
            self.publisher.publish_states([row | extra for row, extra in zip(rows, extras, strict=True)])
        if origin:
            for report in self.live_reports:
                report.add_window(window, origin)
