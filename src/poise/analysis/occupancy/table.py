"""Windows as rows, for CSV files and MQTT messages."""

from dataclasses import dataclass
from datetime import datetime

from poise.analysis.occupancy.meter import Window
from poise.analysis.occupancy.room import Room
from poise.formats.csv_text import Cell, round_or_none

Row = dict[str, Cell]


@dataclass(frozen=True)
class Sensor:
    """A field of `Load`, with its presentation in Home Assistant."""

    key: str
    name: str
    unit: str | None = None
    decimals: int = 0
    device_class: str | None = None


_LOAD_SENSORS = (
    Sensor("people", "People", None, 2),
    Sensor("met", "Metabolic rate", "met", 2),
    Sensor("sensible_w", "Sensible heat", "W", 1, "power"),
    Sensor("latent_w", "Latent heat", "W", 1, "power"),
    Sensor("co2_l_s", "CO2 output", "L/s", 5),
    Sensor("outdoor_air_l_s", "Outdoor air needed", "L/s", 1),
)
_COMFORT_SENSORS = (
    Sensor("pmv", "Predicted mean vote", None, 2),
    Sensor("ppd", "Predicted dissatisfied", "%", 1),
)
_PERSON_COLUMNS = ("time", "id", "activity", "speed_m_s", "met", "zones")


def list_sensors(room: Room) -> tuple[Sensor, ...]:
    """Return the numeric columns of the room's table."""
    return _LOAD_SENSORS + _COMFORT_SENSORS if room.thermal_conditions else _LOAD_SENSORS


def list_load_columns(room: Room, is_live: bool) -> list[str]:
    """Return the header of the room's table."""
    return ["time", *(s.key for s in list_sensors(room)), *["zone"] * bool(room.zones), *["clock"] * is_live]


def list_person_columns(is_live: bool) -> list[str]:
    """Return the header of the per-person table."""
    return [*_PERSON_COLUMNS, *["clock"] * is_live]


def build_load_rows(room: Room, window: Window, origin: datetime | None) -> list[Row]:
    """Return the room's row, then each zone's. `origin` is the wall-clock time of a live source's time 0."""
    columns, clock = list_load_columns(room, origin is not None), _format_clock(origin, window.time)
    rows = []
    for load in window.loads:
        row: Row = {s.key: round_or_none(getattr(load, s.key), s.decimals) for s in list_sensors(room)}
        row |= {"time": round(window.time, 3), "zone": load.zone, "clock": clock}
        rows.append({column: row[column] for column in columns})
    return rows


def build_person_rows(window: Window, origin: datetime | None) -> list[list[Cell]]:
    """Return a row for each person in each second."""
    return [
        [
            *(float(person.time), person.id, person.activity, round_or_none(person.speed, 2)),
            *(round(person.met, 2), "; ".join(person.zones)),
            *([_format_clock(origin, person.time)] if origin else []),
        ]
        for person in window.people
    ]


def to_local_time(origin: datetime, seconds: float) -> datetime:
    """Return the local time `seconds` after `origin`, to the whole second."""
    return datetime.fromtimestamp(int(origin.timestamp() + seconds + 1e-3), origin.tzinfo).astimezone()


def _format_clock(origin: datetime | None, seconds: float) -> str | None:
    return to_local_time(origin, seconds).isoformat() if origin else None
