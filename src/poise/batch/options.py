"""Command-line options that several commands share. Each docstring is its group's `--help` text."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from poise.core.errors import PoiseError

if TYPE_CHECKING:
    from poise.formats.annotated import AnnotationOptions
    from poise.inference.model import Model
    from poise.lifting.sequence import Lifting
    from poise.media.source_options import SourceOptions

Overwrite = Annotated[
    bool, Parameter(help="Also replace existing files that poise did not write. An input is never replaced.")
]


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which model to run, and on what hardware.

    Parameters
    ----------
    model
        `fast`, `default`, `accurate` or another name from `poise models`; or an ONNX file from
        `poise export`, YOLO-pose, RTMO or RTMPose.
    feet
        Also estimate each foot's big toe, small toe and heel: 23 keypoints instead of 17.
    finder
        The person detector of a top-down model: a detector or a one-stage model, by name or file.
    lifter
        A 3D lifter's file, instead of the bundled ones.
    tiles
        Also run the detector on a grid of this many tiles per side, for crowds and distant people.
    engine
        The CPU inference library. `auto` is OpenVINO on x86 and ONNX Runtime elsewhere.
    device
        cpu, cuda or tensorrt; cuda:1 is the second GPU.
    precision
        TensorRT's compute precision. `auto` is the file's own.
    threads
        CPU cores for inference; 0 is all.
    models_dir
        The directory for downloaded models, instead of the cache.
    """

    model: str = "default"
    feet: bool = False
    finder: str | None = None
    lifter: str | None = None
    tiles: int = 1
    engine: Literal["auto", "openvino", "onnxruntime"] = "auto"
    device: str = "cpu"
    precision: Literal["auto", "fp32", "fp16", "int8"] = "auto"
    threads: int = 0
    models_dir: Path | None = None

    def load(self) -> Model:
        """Load the selected model."""
        from poise.inference.model import load

        return load(**asdict(self))


@Parameter(name="*", group="Source")
@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Which part of each source to process, and how to interpret it.

    Parameters
    ----------
    start
        Start at this time: seconds, or M:SS as a video player shows it.
    end
        Stop before this time.
    region
        Process only this rectangle: X1,Y1,X2,Y2 in pixels. Results stay in the whole frame's coordinates.
    mirrored
        The source is flipped horizontally, as a front camera saves it.
    capture_fps
        The rate at which a slow-motion file was captured. By default the file's tag, if it has one.
    fps
        Read numbered images as a video at this rate. Also a raw stream's rate, or the rate to request
        from a camera.
    camera_size
        The resolution to request from a camera: WIDTHxHEIGHT.
    every_frame
        Run the network on every person in every frame, even where nothing has moved.
    """

    start: str | None = None
    end: str | None = None
    region: str | None = None
    mirrored: bool = False
    capture_fps: float | None = None
    fps: float | None = None
    camera_size: str | None = None
    every_frame: bool = False

    def to_source_options(self) -> SourceOptions:
        """Parse and validate the options that the decoder applies."""
        from poise.media.source_options import SourceOptions

        return SourceOptions(
            start=_parse_time("--start", self.start),
            end=_parse_time("--end", self.end),
            region=_parse_numbers("--region", self.region, "X1,Y1,X2,Y2", ","),
            mirrored=self.mirrored,
            capture_fps=self.capture_fps,
            fps=self.fps,
            camera_size=_parse_numbers("--camera-size", self.camera_size, "WIDTHxHEIGHT", "x"),
        )


@Parameter(name="*", group="3D")
@dataclass(frozen=True, kw_only=True)
class SceneOptions:
    """What a single camera cannot measure.

    Parameters
    ----------
    stature
        Every person's standing height in meters. By default about 1.71.
    focal_length
        In pixels. By default 0.85 of the image's longer side.
    tilt
        The camera's downward pitch in degrees. By default estimated from the people.
    """

    stature: float | None = None
    focal_length: float | None = None
    tilt: float | None = None

    def to_lifting(self) -> Lifting:
        """Validate the options, and return them as the lifter takes them."""
        from poise.lifting.sequence import Lifting

        return Lifting(**asdict(self))


@Parameter(name="*", group="Annotated images and video")
@dataclass(frozen=True, kw_only=True)
class DrawOptions:
    """How to write annotated images and video.

    Parameters
    ----------
    boxes
        Also draw bounding boxes.
    no_ids
        Do not draw track IDs.
    thickness
        Line width in pixels. By default it scales with each person's size.
    skeleton_only
        Draw on black instead of on the source's image.
    blur_faces
        Blur the head of each detected person.
    no_audio
        Omit the source's audio from an MP4.
    """

    boxes: bool = False
    no_ids: bool = False
    thickness: int | None = None
    skeleton_only: bool = False
    blur_faces: bool = False
    no_audio: bool = False

    def to_annotation_options(self) -> AnnotationOptions:
        """Validate the options, and return them as the writers take them."""
        from poise.core.draw_style import DrawStyle
        from poise.formats.annotated import AnnotationOptions

        style = DrawStyle(
            boxes=self.boxes,
            ids=not self.no_ids,
            thickness=self.thickness,
            background=not self.skeleton_only,
            blur_faces=self.blur_faces,
        )
        return AnnotationOptions(style, audio=not self.no_audio)


def join_coordinate_arguments(arguments: list[str]) -> list[str]:
    """Rewrite `--region 1 2 3 4` and `--camera-size 640 480` so that each option has one value."""
    arguments = list(arguments)
    for option, count in (("--region", 4), ("--camera-size", 2)):
        if option in arguments:
            start = arguments.index(option) + 1
            values = arguments[start : start + count]
            if len(values) == count and all(re.fullmatch(r"[\d.]+,?", value) for value in values):
                arguments[start : start + count] = [",".join(values)]
    return arguments


def _parse_time(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)s?", text.strip()):
        raise PoiseError(f"{option} must be seconds, M:SS or H:MM:SS, got {text!r}")
    fields = text.strip().removesuffix("s").split(":")
    return sum(float(field) * 60**index for index, field in enumerate(reversed(fields)))


def _parse_numbers(option: str, text: str | None, form: str, separator: str) -> Any:
    if text is None:
        return None
    fields = re.findall(r"[^\s,x()\[\]]+", text.lower())
    with suppress(ValueError):
        if len(fields) == len(form.split(separator)):
            return tuple(int(field) if field.isdecimal() else float(field) for field in fields)
    raise PoiseError(f"{option} must be {form} in pixels, got {text!r}")


DEFAULT_MODEL = ModelOptions()
DEFAULT_INPUT = InputOptions()
DEFAULT_SCENE = SceneOptions()
DEFAULT_DRAW = DrawOptions()
