"""The settings of `poise predict`, in a form that can be sent to another machine and fingerprinted."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from poise.batch.options import (
    DEFAULT_DRAW,
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DrawOptions,
    InputOptions,
    ModelOptions,
    SceneOptions,
)
from poise.batch.pipeline import Pipeline


@dataclass(frozen=True)
class PredictionSettings:
    """The command's options, apart from its sources and outputs."""

    model: ModelOptions = DEFAULT_MODEL
    input_options: InputOptions = DEFAULT_INPUT
    draw: DrawOptions = DEFAULT_DRAW
    scene: SceneOptions | None = None  # None without --3d
    min_score: float | None = None
    smooth: bool = True
    person: int | None = None
    overwrite: bool = False

    def create_pipeline(self) -> Pipeline:
        """Validate the settings, and return their pipeline."""
        return Pipeline(
            self.model,
            input_options=self.input_options,
            min_score=self.min_score,
            smooth=self.smooth,
            lift=self.scene.to_lifting() if self.scene else None,
            person=self.person,
        )

    def list_result_options(self) -> dict[str, Any]:
        """Return the options that affect results, by their command-line names, which do not change."""
        model, source, draw = self.model, self.input_options, self.draw
        scene = self.scene or SceneOptions()
        return {
            "model": model.model,
            "feet": model.feet,
            "finder": model.finder,
            "lifter": model.lifter,
            "tiles": model.tiles,
            "engine": model.engine,
            "device": model.device.partition(":")[0],
            "precision": model.precision,
            "start": source.start,
            "end": source.end,
            "region": source.region,
            "mirrored": source.mirrored,
            "capture-fps": source.capture_fps,
            "fps": source.fps,
            "every-frame": source.every_frame,
            "boxes": draw.boxes,
            "no-ids": draw.no_ids,
            "thickness": draw.thickness,
            "skeleton-only": draw.skeleton_only,
            "blur-faces": draw.blur_faces,
            "no-audio": draw.no_audio,
            "3d": self.scene is not None,
            "stature": scene.stature,
            "focal-length": scene.focal_length,
            "tilt": scene.tilt,
            "min-score": self.min_score,
            "raw": not self.smooth,
            "person": self.person,
        }

    def compute_fingerprint(self, bundled_directory: Path | None = None, release: str | None = None) -> str:
        """Return a digest of the options, the release, and the content of every model file that could run.

        Downloaded models are pinned by checksum, so their name and the release identify them.
        """
        named_paths = [
            Path(name) for name in (self.model.model, self.model.finder, self.model.lifter) if name
        ]
        bundled_paths = sorted((bundled_directory or Path(str(files("poise") / "weights"))).glob("*.onnx"))
        options = self.list_result_options().items()
        fields = {
            "release": release or version("poise"),
            # Unset options are omitted, so that adding one does not change existing fingerprints.
            "options": {name: value for name, value in options if value is not None and value is not False},
            "named-models": [_hash_file(path) for path in named_paths if path.is_file()],
            "bundled-models": sorted(map(_hash_file, bundled_paths)),
        }
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
