"""A room's occupancy, activities, heat load and ventilation."""

from poise.analysis.occupancy.meter import occupancy

__all__ = ["occupancy"]
