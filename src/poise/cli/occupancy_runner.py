"""Connects the sources of `poise occupancy` to their meters and outputs."""

import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from poise.analysis.occupancy.broker import BrokerAddress
from poise.analysis.occupancy.building_config import BuildingConfig, CameraConfig, RoomConfig, read_building
from poise.analysis.occupancy.discovery import Installation, compute_digest
from poise.analysis.occupancy.heat import compute_comfort
from poise.analysis.occupancy.history import History
from poise.analysis.occupancy.live_meter import LiveMeter
from poise.analysis.occupancy.log_files import DATE_PLACEHOLDER, CsvLog, substitute_date, substitute_name
from poise.analysis.occupancy.meter import OccupancyMeter
from poise.analysis.occupancy.mqtt import RoomPublisher
from poise.analysis.occupancy.presence import MAX_FRAME_INTERVAL_S
from poise.analysis.occupancy.preview import draw_preview
from poise.analysis.occupancy.report import format_summary, write_report
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.room_config import read_room
from poise.analysis.occupancy.room_writer import LiveReport, RoomWriter, TableSink
from poise.analysis.occupancy.table import list_load_columns, list_person_columns
from poise.batch.analysis_runner import (
    AnalysisRunner,
    check_frame_order,
    get_short_name,
    resolve_single_source,
)
from poise.batch.console import escape_control_characters, print_note
from poise.batch.options import InputOptions
from poise.cli.occupancy_pipeline import OccupancyPipeline
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.formats.csv_text import format_csv_rows
from poise.formats.staged_output import StagedOutputs
from poise.formats.text_file import TextFile
from poise.media.images import write_image
from poise.media.inputs import Input

_DEFAULT_BUILDING_LOG = "logs/{name}/{date}.csv"


@dataclass(frozen=True)
class OutputSettings:
    """Where results go. Paths may hold `{name}` and `{date}`."""

    window_s: float
    out_patterns: Sequence[str]
    people_patterns: Sequence[str]
    broker: BrokerAddress | None


def resolve_building(
    source: str, room_path: Path | None, options: InputOptions
) -> tuple[BuildingConfig, Path | None]:
    """Return the building that the arguments describe, and its file if `source` is one."""
    if source.lower().endswith(".toml") and "://" not in source:
        if room_path:
            raise PoiseError(f"--room does not apply to {source}, which describes its own rooms")
        path = Path(source).expanduser()
        building = read_building(path)
        return replace(building, out=building.out or (str(path.parent / _DEFAULT_BUILDING_LOG),)), path
    name = resolve_single_source(source, options).name
    room = read_room(room_path.expanduser(), name) if room_path else Room(name)
    return BuildingConfig((RoomConfig(room, (CameraConfig(source, room),)),)), None


class OccupancyRunner(AnalysisRunner):
    """Runs one source, or the building in `building_path` as a service."""

    pipeline: OccupancyPipeline

    def __init__(
        self,
        pipeline: OccupancyPipeline,
        building: BuildingConfig,
        building_path: Path | None,
        settings: OutputSettings,
        overwrite: bool,
    ) -> None:
        super().__init__(pipeline, overwrite=overwrite)
        self._rooms, self._building_path, self._settings = building.rooms, building_path, settings
        self._inputs = {
            camera.source: resolve_single_source(camera.source, pipeline.input_options)
            for config in building.rooms
            for camera in config.cameras
        }
        self._prints_rows = not (settings.out_patterns or settings.people_patterns or settings.broker)

    def run(self) -> None:
        """Process the sources until they end or the user stops them, then print a summary of each room."""
        self._check_settings()
        item = next(iter(self._inputs.values()))
        with ExitStack() as resources:
            if self._building_path:
                writers = self._run_service(resources)
            elif not isinstance(item.source, Path) and self.pipeline.probe_live(item):
                writers = [self._run_camera(item, resources)]
            else:
                writers = [self._run_recording(item, resources)]
        for history in (writer.history for writer in writers if writer.history.duration):
            name = history.room.name if self._building_path else get_short_name(item)
            line = f"{name}: {format_summary(history)}"
            print(escape_control_characters(line), file=sys.stderr if self._prints_rows else sys.stdout)

    def write_previews(self, pattern: str) -> None:
        """Write each camera's first frame with its zones and masks. `pattern` may hold `{name}`."""
        cameras = [
            (camera, config.room.name + f"-{number}" * (len(config.cameras) > 1))
            for config in self._rooms
            for number, camera in enumerate(config.cameras, 1)
        ]
        if len(cameras) > 1 and "{name}" not in pattern:
            pattern = str(Path(pattern).with_stem(Path(pattern).stem + "-{name}"))
        outputs = self.outputs.add([substitute_name(pattern, name) for _, name in cameras], (".png", ".jpg"))
        for (camera, _), output in zip(cameras, outputs, strict=True):
            item = self._inputs[camera.source]
            try:
                self.outputs.protect_input(item.source)
                with closing(self.pipeline.iterate_frames(item, images=True)) as frames:
                    if (frame := next(frames, None)) is None:
                        raise PoiseError(f"{get_short_name(item)}: holds no frames")
                check_frame_order(item, None, frame)
                write_image(output.working_path, draw_preview(frame, camera.view))
            except PoiseError as error:
                self.report_error(error)

    def _check_settings(self) -> None:
        """Reject unusable outputs before any work, and say which results will be empty."""
        outputs, settings = StagedOutputs(self.outputs.overwrite), self._settings
        if len(self._rooms) > 1 and any(
            "{name}" not in p for p in (*settings.out_patterns, *settings.people_patterns)
        ):
            raise PoiseError(f"with several rooms, each output needs {{name}}, as in {_DEFAULT_BUILDING_LOG}")
        for room in (config.room for config in self._rooms):
            for patterns, suffixes in zip(
                self._list_patterns(room), [(".csv", ".html"), (".csv",)], strict=True
            ):
                outputs.add([substitute_date(pattern, date.today()) for pattern in patterns], suffixes)
            if room.thermal_conditions:
                compute_comfort(room.thermal_conditions, room.default_met)  # imports the optional library
        for message in (message for config in self._rooms for message in config.room.list_warnings()):
            print_note(message)

    def _list_patterns(self, room: Room) -> tuple[list[str], list[str]]:
        """Return the room's --out paths and its --people paths."""
        out, people = self._settings.out_patterns, self._settings.people_patterns
        return [substitute_name(p, room.name) for p in out], [substitute_name(p, room.name) for p in people]

    def _run_recording(self, item: Input, resources: ExitStack) -> RoomWriter:
        room, window_s = self._rooms[0].room, self._settings.window_s
        out_paths, people_paths = self._list_patterns(room)
        if any(DATE_PLACEHOLDER in path for path in (*out_paths, *people_paths)):
            raise PoiseError(f"{get_short_name(item)}: is a recording, so {DATE_PLACEHOLDER} does not apply")
        outputs = self.outputs.add([*out_paths, *people_paths], (".csv", ".html"))
        self.outputs.protect_input(item.source)
        self.open_outputs(outputs)
        working_paths = dict(
            zip([*out_paths, *people_paths], (output.working_path for output in outputs), strict=True)
        )

        def open_table(path: str, header: str) -> TableSink:
            return _prepend_header(
                resources.enter_context(closing(TextFile(working_paths[path]))).append, header
            )

        meter, writer = (
            OccupancyMeter(room, window_s),
            self._create_writer(room, False, open_table, resources),
        )

        def add_frame(frame: Frame) -> None:
            for window in meter.add_frame(frame):
                writer.write_window(window)

        self.process(item, add_frame)
        # After an error or an interrupt, the sampler is ahead of the last analyzed frame.
        sampler = None if self._is_partial else self.pipeline.sampler
        for window in meter.finish(sampler.end_time if sampler else None):
            writer.write_window(window)
        for output in outputs:
            if output.suffix == ".html" and writer.history.duration:
                write_report(output.working_path, writer.history, get_short_name(item), window_s, None)
        return writer

    def _run_camera(self, item: Input, resources: ExitStack) -> RoomWriter:
        writer = self._create_live_writer(self._rooms[0], resources)
        meter: LiveMeter | None = None

        def add_frame(frame: Frame) -> None:
            nonlocal meter
            meter = meter or self._start_meter(self._rooms[0], writer, resources)
            meter.add_frame(0, frame)

        self.process(item, add_frame)
        return writer

    def _run_service(self, resources: ExitStack) -> list[RoomWriter]:
        for item in self._inputs.values():
            if isinstance(item.source, Path):
                raise PoiseError(f"{item.source}: is a recording; a building's file takes only live sources")
        writers = [self._create_live_writer(config, resources) for config in self._rooms]
        self.pipeline.load_model_for(self._inputs.values())
        self.pipeline.waits_for_cameras = True
        callbacks = {}
        for config, writer in zip(self._rooms, writers, strict=True):
            meter = self._start_meter(config, writer, resources)
            for index, camera in enumerate(config.cameras):
                callbacks[self._inputs[camera.source]] = partial(meter.add_frame, index)
        self.process_concurrently(callbacks)
        return writers

    def _start_meter(self, config: RoomConfig, writer: RoomWriter, resources: ExitStack) -> LiveMeter:
        meter = resources.enter_context(
            closing(LiveMeter(config, self._settings.window_s, writer.write_window))
        )
        meter.start_timer()
        return meter

    def _create_live_writer(self, config: RoomConfig, resources: ExitStack) -> RoomWriter:
        room, overwrite = config.room, self.outputs.overwrite

        def open_table(pattern: str, header: str) -> TableSink:
            return resources.enter_context(closing(CsvLog(pattern, header, overwrite))).append

        writer = self._create_writer(room, True, open_table, resources)
        source_name = ", ".join(get_short_name(self._inputs[camera.source]) for camera in config.cameras)
        for pattern in self._list_patterns(room)[0]:
            if pattern.lower().endswith(".html"):
                writer.live_reports.append(
                    LiveReport(pattern, room, source_name, self._settings.window_s, overwrite)
                )
                resources.callback(writer.live_reports[-1].flush)
        return writer

    def _create_writer(
        self, room: Room, is_live: bool, open_table: Callable[[str, str], TableSink], resources: ExitStack
    ) -> RoomWriter:
        writer, (out_paths, people_paths) = RoomWriter(History(room)), self._list_patterns(room)
        if broker := self._settings.broker:
            expiry_s = 3 * self._settings.window_s + 2 * MAX_FRAME_INTERVAL_S
            publisher = RoomPublisher(
                broker, room, expiry_s, self._identify_installation(), bool(self._building_path)
            )
            writer.publisher = resources.enter_context(closing(publisher))
        load_header = format_csv_rows([list_load_columns(room, is_live)])
        person_header = format_csv_rows([list_person_columns(is_live)])
        writer.load_tables += [
            open_table(path, load_header) for path in out_paths if path.lower().endswith(".csv")
        ]
        writer.person_tables += [open_table(path, person_header) for path in people_paths]
        if self._prints_rows:
            writer.load_tables.append(_prepend_header(partial(print, end="", flush=True), load_header))
        return writer

    def _identify_installation(self) -> Installation:
        """Only a building's file lists every room of its process, so only there is a renamed room known."""
        origin = self._building_path.resolve() if self._building_path else self._rooms[0].room.name
        names = [config.room.name for config in self._rooms]
        return Installation(compute_digest(f"{socket.gethostname()} {origin}", 12), names)


def _prepend_header(write: Callable[[str], object], header: str) -> TableSink:
    """Return a sink that writes `header` before its first rows, so that a run without rows writes nothing."""

    def append(text: str, _day: date) -> None:
        nonlocal header
        write(header + text)
        header = ""

    return append
