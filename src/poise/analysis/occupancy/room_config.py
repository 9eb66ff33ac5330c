"""Parsing a room's TOML settings."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from poise.analysis.occupancy.room import OUTDOOR_AIR_RATES, Polygon, Room, ThermalConditions, Zone
from poise.analysis.occupancy.toml_reader import Setting, format_suggestion, normalize_key, read_settings

_NUMBER_RANGES = {
    "floor_area": (0, 100_000, "square meters"),
    "default_met": (0.7, 8, "met"),
    "air_per_person": (0, 100, "L/s"),
    "air_per_area": (0, 20, "L/s per square meter"),
    "temperature": (5, 40, "degrees Celsius"),
    "humidity": (1, 100, "percent"),
    "radiant_temperature": (10, 40, "degrees Celsius"),
    "air_speed": (0, 2, "m/s"),
    "clothing": (0, 1.5, "clo"),
    "hold_time": (0, 86_400, "seconds"),
}
_COMFORT_KEYS = ("humidity", "radiant_temperature", "air_speed", "clothing")
ROOM_KEYS = ("name", "use", *_NUMBER_RANGES, "zones", "masks")
_ZONE_KEYS, _MASK_KEYS = ("name", "polygon", "floor_area"), ("name", "polygon")
_KEY_SYNONYMS = {
    "zone": "zones",
    "mask": "masks",
    "room": "rooms",
    "camera": "cameras",
    "url": "source",
    "area": "floor_area",
    "type": "use",
    "points": "polygon",
    "air_temperature": "temperature",
    "relative_humidity": "humidity",
    "clo": "clothing",
}
_MAX_TABLES, _MAX_VERTICES = 100, 500


def read_room(path: Path, default_name: str = "room") -> Room:
    """Read the room in a TOML file. `default_name` applies if the file sets no `name`."""
    return parse_room(index_settings(flatten_sections(read_settings(path)), ROOM_KEYS), default_name)


def parse_room(settings: dict[str, Setting], default_name: str) -> Room:
    """Build a room from its settings, indexed by normalized key."""
    numbers = {
        key: settings[key].parse_number(*args) for key, args in _NUMBER_RANGES.items() if key in settings
    }
    use = normalize_key(settings["use"].parse_text()) if "use" in settings else Room.use
    if use not in OUTDOOR_AIR_RATES:
        suggestion = format_suggestion(use, OUTDOOR_AIR_RATES)
        raise settings["use"].create_error(f"unknown use {settings['use'].value!r}; {suggestion}")
    name = settings["name"].parse_text() if "name" in settings else default_name
    conditions = None
    if comfort_keys := [key for key in _COMFORT_KEYS if key in settings]:
        if missing_keys := [key for key in ("temperature", "humidity") if key not in settings]:
            message = f"{comfort_keys[0]} is for comfort, which also needs {missing_keys[0]}"
            raise settings[comfort_keys[0]].create_error(message)
        conditions = ThermalConditions(
            numbers["temperature"],
            numbers.pop("humidity"),
            numbers.pop("radiant_temperature", numbers["temperature"]),
            numbers.pop("air_speed", 0.1),
            numbers.pop("clothing", 0.7),
        )
    numbers = dict(zip(("air_per_person", "air_per_area"), OUTDOOR_AIR_RATES[use], strict=True)) | numbers
    zones, masks = parse_zones(settings.get("zones"), {name.casefold()}), parse_masks(settings.get("masks"))
    return Room(name=name, use=use, thermal_conditions=conditions, zones=zones, masks=masks, **numbers)


def flatten_sections(table: Setting) -> Iterator[Setting]:
    """Yield a table's settings, including those under the optional headings [room], [air] and [comfort]."""
    for setting in table:
        if setting.name in ("room", "air", "comfort") and isinstance(setting.value, dict):
            yield from flatten_sections(setting)
        else:
            yield setting


def index_settings(settings: Iterable[Setting], valid_keys: tuple[str, ...]) -> dict[str, Setting]:
    """Index `settings` by normalized key, rejecting unknown and repeated keys."""
    settings_by_key: dict[str, Setting] = {}
    for setting in settings:
        key = _KEY_SYNONYMS.get(setting.name, setting.name)
        if key in ROOM_KEYS and key not in valid_keys:
            raise setting.create_error(
                f"{key} is a room's setting: move it into the room, above the first zone, mask or camera"
            )
        if key not in valid_keys:
            raise setting.create_error(
                f"unknown setting {setting.keys[-1]!r}; {format_suggestion(key, valid_keys)}"
            )
        if settings_by_key.setdefault(key, setting) is not setting:
            raise setting.create_error(f"{key} is set twice")
    return settings_by_key


def list_entries(collection: Setting | None, own_keys: tuple[str, ...]) -> list[tuple[Setting, str | None]]:
    """Return the entries of [[key]], [key.NAME] or [key] tables, each with its NAME if it has one.

    A table that holds one of `own_keys` is a single entry.
    """
    if collection is None:
        return []
    if not isinstance(collection.value, dict | list) or len(collection.value) > _MAX_TABLES:
        raise collection.create_error(
            f"{collection.name} must be up to {_MAX_TABLES} [[{collection.name}]] tables"
        )
    if any(_KEY_SYNONYMS.get(item.name, item.name) in own_keys for item in collection):
        return [(collection, None)]
    return [(item, key if isinstance(key := item.keys[-1], str) else None) for item in collection]


def parse_zones(collection: Setting | None, used_names: set[str]) -> tuple[Zone, ...]:
    """Parse zones, and add their case-folded names to `used_names`."""
    zones = []
    for entry, key in list_entries(collection, ("polygon",)):
        settings = index_settings(entry, _ZONE_KEYS) if isinstance(entry.value, dict) else {"polygon": entry}
        name = settings["name"].parse_text() if "name" in settings else key
        if name is None or not name.strip() or "polygon" not in settings:
            raise entry.create_error("a zone needs a name and a polygon")
        if name.casefold() in used_names:
            raise settings.get("name", entry).create_error(
                f"the room or another zone is already named {name!r}"
            )
        used_names.add(name.casefold())
        area = settings.get("floor_area")
        floor_area = area.parse_number(*_NUMBER_RANGES["floor_area"]) if area else None
        zones.append(Zone(name, _parse_polygon(settings["polygon"]), floor_area))
    return tuple(zones)


def parse_masks(collection: Setting | None) -> tuple[Polygon, ...]:
    """Parse masks, which are written as zones are but need no name."""
    polygons = []
    for entry, _ in list_entries(collection, ("polygon",)):
        settings = index_settings(entry, _MASK_KEYS) if isinstance(entry.value, dict) else {"polygon": entry}
        if "polygon" not in settings:
            raise entry.create_error("a mask needs a polygon")
        polygons.append(_parse_polygon(settings["polygon"]))
    return tuple(polygons)


def _parse_polygon(setting: Setting) -> Polygon:
    try:
        vertices = np.array(setting.value, np.float64)
    except ValueError, TypeError, OverflowError:
        vertices = np.zeros(0)
    if (
        vertices.shape[1:] != (2,)
        or not 3 <= len(vertices) <= _MAX_VERTICES
        or not (abs(vertices) < 1e6).all()
    ):
        example = "[[0, 0], [320, 0], [320, 240]]"
        raise setting.create_error(f"a polygon must be 3 to {_MAX_VERTICES} vertices, like {example}")
    ends = np.roll(vertices, -1, 0)
    normals = (ends - vertices)[:, ::-1] * (1, -1)
    # (E, E) the signed offset of each edge's start, and of its end, from each other edge
    start_offsets, end_offsets = (
        np.einsum("ik,ijk->ij", normals, points - vertices[:, None]) for points in (vertices, ends)
    )
    straddles = start_offsets * end_offsets < -1e-12
    if (straddles & straddles.T).any():
        raise setting.create_error("the polygon intersects itself: list its vertices in order around it")
    if not (abs(start_offsets) > 1e-12).any():
        raise setting.create_error("the polygon's vertices are collinear")
    return tuple((x, y) for x, y in vertices.tolist())
