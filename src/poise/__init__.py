"""Real-time multi-person pose estimation.

>>> import poise
>>> poses = poise.load()("team.jpg")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poise.analysis.comparison.api import compare_motion
    from poise.analysis.comparison.result import Comparison
    from poise.analysis.motion.api import analyze_motion
    from poise.analysis.motion.kinematics import Motion
    from poise.core.errors import PoiseError
    from poise.core.frame import Frame
    from poise.core.poses import Poses
    from poise.core.skeleton import Skeleton
    from poise.formats.jsonl import read
    from poise.formats.write import write
    from poise.inference.model import Model, load
    from poise.lifting.sequence import Lifting, lift
    from poise.video.track import track
    from poise.video.tracker import Tracker

__all__ = [
    "Comparison",
    "Frame",
    "Lifting",
    "Model",
    "Motion",
    "PoiseError",
    "Poses",
    "Skeleton",
    "Tracker",
    "analyze_motion",
    "compare_motion",
    "lift",
    "load",
    "read",
    "track",
    "write",
]

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "Comparison": "analysis.comparison.result",
    "Frame": "core.frame",
    "Lifting": "lifting.sequence",
    "Model": "inference.model",
    "Motion": "analysis.motion.kinematics",
    "PoiseError": "core.errors",
    "Poses": "core.poses",
    "Skeleton": "core.skeleton",
    "Tracker": "video.tracker",
    "analyze_motion": "analysis.motion.api",
    "compare_motion": "analysis.comparison.api",
    "lift": "lifting.sequence",
    "load": "inference.model",
    "read": "formats.jsonl",
    "track": "video.track",
    "write": "formats.write",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'poise' has no attribute {name!r}")
    return getattr(import_module(f"poise.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
