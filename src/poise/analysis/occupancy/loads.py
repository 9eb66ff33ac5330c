"""A room's or a zone's load: people, heat, CO2, outdoor air and comfort."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poise.analysis.occupancy.activity import ACTIVITIES, ActivityEstimate
from poise.analysis.occupancy.heat import CO2_PER_MET, WATTS_PER_MET, compute_comfort, compute_sensible_heat
from poise.analysis.occupancy.room import Room, Zone
from poise.core.geometry import Floats

# The columns of a totals array, each summed over people: these, then a count for each activity.
_TOTAL_NAMES = ("met", "sensible_w", "pmv", "ppd", "people_with_comfort")
TOTAL_COUNT = len(_TOTAL_NAMES) + len(ACTIVITIES)


@dataclass(frozen=True)
class Load:
    """The means of a room or a zone over a window. NaN and None are unknown."""

    zone: str
    people: float
    met: float  # per person; NaN if there is no one
    sensible_w: float
    latent_w: float
    co2_l_s: float
    outdoor_air_l_s: float
    pmv: float  # the mean of each person's own value
    ppd: float
    activities: tuple[float, ...]  # the number of people in each `Activity`
    occupied: bool | None = None  # someone was present within the room's `hold_time`

    @property
    def count(self) -> int | None:
        """`people`, rounded to a whole number."""
        return None if math.isnan(self.people) else math.floor(self.people + 0.5)

    @property
    def total_w(self) -> float:
        """Sensible plus latent heat."""
        return self.sensible_w + self.latent_w


def compute_totals(
    room: Room, zones_by_id: Mapping[int, tuple[int, ...]], estimates: Mapping[int, ActivityEstimate]
) -> Floats:
    """Return (R, TOTAL_COUNT) sums over the people in each of the room's regions."""
    totals = np.zeros((1 + len(room.zones), TOTAL_COUNT))
    for track_id, zone_indices in zones_by_id.items():
        estimate = estimates.get(track_id, ActivityEstimate())
        met = estimate.met or room.default_met
        row = np.zeros(TOTAL_COUNT)
        row[:2] = met, compute_sensible_heat(met * WATTS_PER_MET, room.temperature)
        if room.thermal_conditions:
            pmv, ppd = compute_comfort(room.thermal_conditions, round(met, 2))
            row[2:5] = 0 if math.isnan(pmv) else (pmv, ppd, 1)
        row[len(_TOTAL_NAMES) + ACTIVITIES.index(estimate.activity)] = 1
        totals[[0, *(1 + index for index in zone_indices)]] += row
    return totals


def build_load(room: Room, region: Room | Zone, totals: Floats, occupied: bool | None = None) -> Load:
    """Convert one region's (TOTAL_COUNT,) mean totals, which are NaN if they are unknown."""
    met_sum, sensible_w, pmv_sum, ppd_sum, people_with_comfort, *activities = totals.tolist()
    people = sum(activities)
    has_comfort = people_with_comfort > 0 and people_with_comfort >= people / 2
    return Load(
        region.name,
        people,
        met_sum / people if people > 0 else math.nan,
        sensible_w,
        float(np.maximum(met_sum * WATTS_PER_MET - sensible_w, 0)),
        met_sum * CO2_PER_MET,
        room.compute_outdoor_air(people, region.floor_area),
        pmv_sum / people_with_comfort if has_comfort else math.nan,
        ppd_sum / people_with_comfort if has_comfort else math.nan,
        tuple(activities),
        occupied,
    )


def merge_loads(room: Room, loads: Sequence[Load]) -> Load:
    """Add the loads of a room's cameras. The sum is unknown if any of them is."""
    totals = np.zeros(TOTAL_COUNT)
    for load in loads:
        comfort = (0, 0, 0) if math.isnan(load.pmv) else load.people * np.array([load.pmv, load.ppd, 1])
        totals += (load.co2_l_s / CO2_PER_MET, load.sensible_w, *comfort, *load.activities)
    states = {load.occupied for load in loads}
    return build_load(room, room, totals, True if True in states else None if None in states else False)
