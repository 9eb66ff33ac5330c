"""The description of a room: its ventilation rates, thermal conditions, zones and masks."""

from dataclasses import dataclass

Polygon = tuple[tuple[float, float], ...]  # fractions of the image size if none exceeds 1.5, otherwise pixels

# ASHRAE 62.1's outdoor air in L/s, per person and per square meter of floor
OUTDOOR_AIR_RATES = {
    "office": (2.5, 0.3),
    "classroom": (5.0, 0.6),
    "retail": (3.8, 0.6),
    "dance_floor": (10.0, 0.3),
    "gym": (10.0, 0.9),
}


@dataclass(frozen=True)
class ThermalConditions:
    """The inputs of the comfort model, apart from the metabolic rate."""

    temperature: float
    humidity: float
    radiant_temperature: float
    air_speed: float
    clothing: float


@dataclass(frozen=True)
class Zone:
    """A named part of a camera's image, which gets rows of its own."""

    name: str
    polygon: Polygon
    floor_area: float | None = None


@dataclass(frozen=True)
class Room:
    """A room. The defaults describe an office of unknown floor area."""

    name: str = "room"
    use: str = "office"
    floor_area: float | None = None
    default_met: float = 1.2  # of a person whose activity is unknown
    air_per_person: float = OUTDOOR_AIR_RATES["office"][0]
    air_per_area: float = OUTDOOR_AIR_RATES["office"][1]
    temperature: float = 24.0
    thermal_conditions: ThermalConditions | None = None
    zones: tuple[Zone, ...] = ()
    masks: tuple[Polygon, ...] = ()  # people inside these are not counted
    hold_time: float = 300.0  # seconds for which `occupied` stays true after the last person

    @property
    def regions(self) -> list[Room | Zone]:
        """The whole room, then each zone."""
        return [self, *self.zones]

    def compute_outdoor_air(self, people: float, floor_area: float | None) -> float:
        """Return the required outdoor air in L/s, or NaN if it depends on an unknown `floor_area`."""
        if floor_area is None and self.air_per_area:
            return float("nan")
        return self.air_per_person * people + self.air_per_area * (floor_area or 0)

    def list_warnings(self) -> list[str]:
        """Return a message for each output that a missing setting leaves empty."""
        names = [repr(region.name) for region in self.regions if region.floor_area is None]
        if not names or not self.air_per_area:
            return []
        return [f"outdoor air is left empty for {', '.join(names)}: set floor_area in the room's file"]
