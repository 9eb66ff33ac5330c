"""The output formats by file extension, and what each can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol

from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.skeleton import Skeleton
from poise.formats.annotated import AnnotatedImageWriter, AnnotatedVideoWriter
from poise.formats.bvh import BvhWriter
from poise.formats.coco_results import CocoResultsWriter
from poise.formats.ground_alignment import GroundAlignedWriter
from poise.formats.jsonl import JsonLinesWriter, Record, parse_skeleton
from poise.formats.mot import MotWriter
from poise.formats.openpose import SUPPORTED_SKELETONS, OpenPoseWriter
from poise.formats.tables import CsvWriter, ParquetWriter
from poise.formats.trc import TrcWriter
from poise.media.images import WRITABLE_SUFFIXES


class Writer(Protocol):
    """Writes frames to one path. The caller has checked them with `Format.check_layout`."""

    def write(self, frame: Frame) -> None: ...

    def close(self) -> None: ...


class FrameLayout(NamedTuple):
    """The properties of a frame that decide which formats can hold it."""

    source: str
    is_video: bool
    has_3d: bool
    skeleton: Skeleton

    @classmethod
    def from_frame(cls, frame: Frame) -> FrameLayout:
        """Return the layout of `frame`."""
        return cls(frame.source, frame.poses.ids is not None, frame.up is not None, frame.poses.skeleton)

    @classmethod
    def from_record(cls, record: Record) -> FrameLayout:
        """Return the layout of one line of saved results."""
        return cls(str(record["source"]), bool(record["tracked"]), "up" in record, parse_skeleton(record))


@dataclass(frozen=True)
class Format:
    """A writer and its constraints."""

    writer: Callable[..., Writer]
    holds_images: bool = True
    holds_video: bool = True
    merges_images: bool = False  # one file holds several images
    merges_videos: bool = False
    is_annotated: bool = False  # holds pixels, with the skeletons drawn on
    is_table: bool = False  # every row has the same columns
    requires_3d: bool = False
    skeletons: tuple[Skeleton, ...] = ()  # if any, only these
    is_written_on_close: bool = False  # unreadable until then, so its frames also go to a recovery log
    required_package: str | None = None

    @property
    def is_unconstrained(self) -> bool:
        """Whether it holds any sequence of frames."""
        return self.merges_videos and not self.is_table

    def check_layout(self, layout: FrameLayout, first: FrameLayout) -> None:
        """Raise `PoiseError` unless a file that starts with a `first` frame can also hold `layout`."""
        if not (self.holds_video if layout.is_video else self.holds_images):
            raise PoiseError(f"cannot hold {layout.source}, {'a video' if layout.is_video else 'an image'}")
        if self.requires_3d and not layout.has_3d:
            raise PoiseError(f"holds 3D, which {layout.source} lacks: add --3d (in Python, lift=True)")
        if self.skeletons and all(layout.skeleton.names != skeleton.names for skeleton in self.skeletons):
            raise PoiseError(f"needs COCO's keypoints, and {layout.source} has {layout.skeleton.names}")
        merges = self.merges_videos if layout.is_video or first.is_video else self.merges_images
        if layout.source != first.source and not merges:
            raise PoiseError(f"cannot hold both {first.source} and {layout.source}")
        if self.is_table and (layout.has_3d, layout.skeleton.names) != (first.has_3d, first.skeleton.names):
            raise PoiseError(f"{layout.source} differs from {first.source} in its keypoints, or in having 3D")


FORMATS = {
    **dict.fromkeys(WRITABLE_SUFFIXES, Format(AnnotatedImageWriter, holds_video=False, is_annotated=True)),
    ".mp4": Format(AnnotatedVideoWriter, holds_images=False, is_annotated=True),
    ".jsonl": Format(JsonLinesWriter, merges_images=True, merges_videos=True),
    ".csv": Format(
        partial(GroundAlignedWriter, CsvWriter), merges_images=True, merges_videos=True, is_table=True
    ),
    ".parquet": Format(
        partial(GroundAlignedWriter, ParquetWriter),
        merges_images=True,
        merges_videos=True,
        is_table=True,
        is_written_on_close=True,
        required_package="pyarrow",
    ),
    ".json": Format(CocoResultsWriter, merges_images=True),
    ".txt": Format(MotWriter, holds_images=False),
    ".openpose": Format(OpenPoseWriter, skeletons=SUPPORTED_SKELETONS),
    ".trc": Format(TrcWriter, holds_images=False, requires_3d=True, is_written_on_close=True),
    ".bvh": Format(BvhWriter, holds_images=False, requires_3d=True, is_written_on_close=True),
}


def get_format(path: Path) -> Format:
    """Return the format that the extension of `path` names, after importing the package that it needs."""
    if (output_format := FORMATS.get(path.suffix.lower())) is None:
        raise PoiseError(f"{path}: end an output with one of {' '.join(FORMATS)}")
    if output_format.required_package:
        import_module(output_format.required_package)
    return output_format
