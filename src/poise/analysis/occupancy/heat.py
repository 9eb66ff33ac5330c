"""People's heat and CO2 output, and their thermal comfort."""

import warnings
from functools import lru_cache

from poise.analysis.occupancy.room import ThermalConditions

SKIN_AREA_M2 = 1.8  # of a reference adult
WATTS_PER_MET = 58.15 * SKIN_AREA_M2
_RESPIRATORY_QUOTIENT = 0.83
# In L/s, after ASTM D6245.
CO2_PER_MET = _RESPIRATORY_QUOTIENT * 0.00276 * SKIN_AREA_M2 / (0.23 * _RESPIRATORY_QUOTIENT + 0.77)
_MAX_FIT_WATTS = 525.0  # the highest rate in ASHRAE's table; the polynomial diverges above it


def compute_sensible_heat(total_watts: float, celsius: float) -> float:
    """Return the sensible part of one person's `total_watts`, by EnergyPlus's fit. The rest is latent."""
    m, t = min(total_watts, _MAX_FIT_WATTS), celsius
    fit = (
        (6.461927 + 0.946892 * m + 2.55737e-5 * m**2)
        + (7.139322 - 0.0627909 * m + 5.89172e-5 * m**2) * t
        + (-0.198550 + 9.40018e-4 * m - 1.49532e-6 * m**2) * t**2
    )
    return total_watts * min(max(fit / m, 0), 1)


@lru_cache(8192)
def compute_comfort(conditions: ThermalConditions, met: float) -> tuple[float, float]:
    """Return one person's PMV and PPD by ASHRAE 55. Both are NaN below 1 met and above 4."""
    from pythermalcomfort.clothing import clo_dynamic_ashrae
    from pythermalcomfort.environment import v_relative
    from pythermalcomfort.models import pmv_ppd_ashrae

    with warnings.catch_warnings(action="ignore"):  # about inputs outside the standard's range
        air_speed = float(v_relative(conditions.air_speed, met))
        clothing = float(clo_dynamic_ashrae(conditions.clothing, met))
        result = pmv_ppd_ashrae(
            conditions.temperature,
            conditions.radiant_temperature,
            air_speed,
            conditions.humidity,
            met,
            clothing,
        )
    return float(result.pmv), float(result.ppd)
