"""The metadata of a model file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError
from poise.core.geometry import Size
from poise.core.skeleton import Skeleton
from poise.runtime.registry import FAMILIES, Task

FORMAT_VERSION = 1
METADATA_KEY = "poise"


@dataclass(frozen=True)
class ModelInfo:
    """The JSON under the key `poise` in an ONNX file's metadata, or its equivalent for a third-party file."""

    family: str  # the network's name, which selects the codec
    skeleton: Skeleton  # of its 2D keypoints
    input_sizes: tuple[Size, ...]  # a top-down model's crops, smallest first; a one-stage model's area
    precision: str  # "float32", "float16" or "int8"
    weights: int  # the parameter count; 0 if unknown
    training: list[dict[str, Any]] = field(default_factory=list)  # the stages, with their data
    score: dict[str, Any] = field(default_factory=dict)  # as measured at export
    layout: dict[str, Any] = field(default_factory=dict)  # further settings of its family's codec

    def to_json(self) -> str:
        """Return the text to store."""
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, path: Path) -> ModelInfo:
        """Parse the stored text; `path` is for error messages."""
        try:
            fields = json.loads(text)
            if fields.pop("format") > FORMAT_VERSION or fields["family"] not in FAMILIES:
                raise PoiseError(f"{path}: written by a newer poise; upgrade to run it")
            sizes = tuple((width, height) for width, height in fields["input_sizes"])
            skeleton = Skeleton.from_json(fields["skeleton"])
            return cls(**fields | {"skeleton": skeleton, "input_sizes": sizes})
        except ValueError, KeyError, TypeError, AttributeError:
            raise PoiseError(f"{path}: the model's metadata is damaged") from None

    @property
    def task(self) -> Task:
        """What the model is for."""
        return FAMILIES[self.family].task
