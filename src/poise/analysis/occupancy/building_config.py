"""Parsing a building's TOML file: several rooms, each with one or more cameras."""

from dataclasses import dataclass, replace
from pathlib import Path

from poise.analysis.occupancy.meter import WINDOW_RANGE_S
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.room_config import (
    ROOM_KEYS,
    flatten_sections,
    index_settings,
    list_entries,
    parse_masks,
    parse_room,
    parse_zones,
)
from poise.analysis.occupancy.toml_reader import Setting, read_settings

_BUILDING_KEYS, _CAMERA_KEYS = ("window", "out", "mqtt", "rooms"), ("name", "source", "zones", "masks")


@dataclass(frozen=True)
class CameraConfig:
    """A source, and its room with only the zones and masks of this camera's image."""

    source: str
    view: Room


@dataclass(frozen=True)
class RoomConfig:
    """A room, with the zones of all of its cameras in their order."""

    room: Room
    cameras: tuple[CameraConfig, ...]


@dataclass(frozen=True)
class BuildingConfig:
    """The contents of a building's file. Unset values are None or empty."""

    rooms: tuple[RoomConfig, ...]
    window: float | None = None
    out: tuple[str, ...] = ()
    mqtt: str | None = None


def read_building(path: Path) -> BuildingConfig:
    """Read a building's file. Relative `out` paths are resolved against the file's directory."""
    table = read_settings(path)
    if not any(setting.name in ("rooms", "room") for setting in table):
        raise table.create_error(
            "no [[rooms]] table; pass a single room's file with --room, after the source"
        )
    settings = index_settings(table, _BUILDING_KEYS)
    rooms: dict[str, RoomConfig] = {}
    sources: set[str] = set()
    for entry, key in list_entries(settings["rooms"], ("source", "cameras")):
        config = _parse_room_config(entry, key, sources)
        if rooms.setdefault(config.room.name.casefold(), config) is not config:
            raise entry.create_error(f"another room is already named {config.room.name!r}")
    if not rooms:
        raise settings["rooms"].create_error("rooms is empty")
    out = settings.get("out")
    patterns = [] if out is None else list(out) if isinstance(out.value, list) else [out]
    return BuildingConfig(
        tuple(rooms.values()),
        settings["window"].parse_number(*WINDOW_RANGE_S, "seconds") if "window" in settings else None,
        tuple(str(path.parent / Path(pattern.parse_text()).expanduser()) for pattern in patterns),
        settings["mqtt"].parse_text() if "mqtt" in settings else None,
    )


def _parse_room_config(entry: Setting, key: str | None, used_sources: set[str]) -> RoomConfig:
    is_table = isinstance(entry.value, dict)
    settings = index_settings(flatten_sections(entry), (*ROOM_KEYS, "source", "cameras")) if is_table else {}
    room = parse_room(settings, (key or "").strip())
    if not room.name or ("source" in settings) == ("cameras" in settings):
        raise entry.create_error("a room needs a name, and either a source or [[rooms.cameras]] tables")
    if "source" in settings:
        return RoomConfig(room, (CameraConfig(_parse_source(settings["source"], used_sources), room),))
    if misplaced := settings.get("zones") or settings.get("masks"):
        raise misplaced.create_error(
            "with several cameras, use [[rooms.cameras.zones]] and [[rooms.cameras.masks]]"
        )
    cameras, used_names = [], {room.name.casefold()}
    for camera, _ in list_entries(settings["cameras"], ("source",)):
        fields = (
            index_settings(camera, _CAMERA_KEYS) if isinstance(camera.value, dict) else {"source": camera}
        )
        if "source" not in fields:
            raise camera.create_error("a camera needs a source")
        view = replace(
            room, zones=parse_zones(fields.get("zones"), used_names), masks=parse_masks(fields.get("masks"))
        )
        cameras.append(CameraConfig(_parse_source(fields["source"], used_sources), view))
    if not cameras:
        raise settings["cameras"].create_error("cameras is empty")
    zones = tuple(zone for camera in cameras for zone in camera.view.zones)
    return RoomConfig(replace(room, zones=zones), tuple(cameras))


def _parse_source(setting: Setting, used_sources: set[str]) -> str:
    if (source := setting.parse_text()) in used_sources:
        raise setting.create_error("this source is listed twice; divide one camera's image with zones")
    used_sources.add(source)
    return source
