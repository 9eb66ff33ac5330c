"""poise's own results format: JSON Lines, one self-contained line for each image or video frame."""

import json
import math
import os
import re
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from poise.core.errors import PoiseError, format_error
from poise.core.frame import Frame
from poise.core.poses import Poses
from poise.core.skeleton import COCO, COCO_WITH_FEET, FOOT_NAMES, Skeleton
from poise.formats.rounding import list_track_ids, pack_keypoints, round_values
from poise.formats.text_file import TextFile

FORMAT_VERSION = 1
MAX_LINE_LENGTH = 16 * 2**20  # characters; over 10,000 people with 3D in one frame
_COCO_NAME = "coco17"
_FEET_FIELDS = json.loads(json.dumps(asdict(COCO_WITH_FEET)))  # spelled out, so that any release reads it
_LINE_PREFIX = re.compile(rb'\{"format": ?\d+, ?"source": ?"(?:[^"\\]|\\.)*",')

type Record = dict[str, Any]


class JsonLinesWriter(TextFile):
    """Writes frames as `read` reads them."""

    def write(self, frame: Frame) -> None:
        """Add one line."""
        self.append(format_line(frame))


def format_line(frame: Frame) -> str:
    """Return `frame` as one line of ASCII JSON, with its newline."""
    poses = frame.poses
    arrays = {
        "score": round_values(poses.scores, 4),
        "box": round_values(poses.boxes, 2),
        "keypoints": pack_keypoints(poses),
    }
    if poses.keypoints_3d is not None and poses.root is not None:
        arrays |= {"keypoints_3d": round_values(poses.keypoints_3d, 4), "root": round_values(poses.root, 4)}
    if poses.feet_3d is not None:
        arrays["feet_3d"] = round_values(poses.feet_3d, 4)
    columns = {"id": list_track_ids(poses)} | {name: values.tolist() for name, values in arrays.items()}
    record = {
        "format": FORMAT_VERSION,
        "source": frame.source,
        "index": frame.index,
        "time": round(frame.time, 6),
        "size": frame.size,
        **({"dropped": frame.dropped} if frame.dropped else {}),
        **({"gap": round(frame.gap, 6)} if frame.gap else {}),
        **({"mirrored": True} if frame.mirrored else {}),
        **({"slow_motion_factor": frame.slow_motion_factor} if frame.slow_motion_factor != 1 else {}),
        **({"no_signal": True} if frame.no_signal else {}),
        **({"camera_moving": True} if frame.camera_moving else {}),
        **({} if frame.camera_height is None else {"camera_height": round(float(frame.camera_height), 4)}),
        **({} if frame.stature is None else {"stature": frame.stature}),
        "skeleton": _serialize_skeleton(poses.skeleton),
        "tracked": poses.ids is not None,
        **({} if frame.up is None else {"up": round_values(frame.up, 5).tolist()}),
        **({} if poses.feet_3d is None else {"has_feet_3d": True}),
        "people": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    }
    return json.dumps(record, separators=(",", ":")) + "\n"


def read(path: str | os.PathLike[str]) -> Generator[Frame]:
    """Stream the frames of a `.jsonl` file that `poise predict` or `poise.write` wrote.

    Args:
        path: The file.

    Yields:
        Each frame, in the file's order, without its image.

    Raises:
        PoiseError: At the first line that is not a result. The message gives its number.

    Example:
        >>> counts = [len(frame.poses) for frame in poise.read("clip.jsonl")]  # doctest: +SKIP
    """
    return read_records(path, _parse_frame)


def read_records[Parsed](
    path: str | os.PathLike[str], parse: Callable[[Record], Parsed]
) -> Generator[Parsed]:
    """Yield `parse(record)` for each line. Any error becomes a `PoiseError` that names the line."""
    line_number = 0
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                line_number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
                if line.strip():
                    yield parse(_check_record(json.loads(line)))
    except OSError as error:
        raise PoiseError(f"{path}: {format_error(error)}") from error
    except UnicodeDecodeError as error:
        raise PoiseError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise PoiseError(f"{path}, line {line_number}: not one whole JSON object: {error.msg}") from error
    except KeyError as error:
        raise PoiseError(f"{path}, line {line_number}: not a poise result: it lacks {error}") from error
    except (PoiseError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise PoiseError(f"{path}, line {line_number}: {format_error(error)}") from error
    if not line_number:
        raise PoiseError(f"{path}: empty, so it holds no results")


def has_one_source(path: Path) -> bool:
    """Return whether every line starts with the same source, without parsing. False if that is unknown."""
    with suppress(OSError), path.open("rb") as file:
        lines = iter(partial(file.readline, MAX_LINE_LENGTH), b"")
        if prefix := _LINE_PREFIX.match(next(lines, b"")):
            return all(line.startswith(prefix[0]) for line in lines)
    return False


def parse_skeleton(record: Record) -> Skeleton:
    """Return the skeleton of one line."""
    fields = record["skeleton"]
    if fields == _COCO_NAME:
        return COCO
    return COCO_WITH_FEET if fields == _FEET_FIELDS else Skeleton.from_json(fields)


def _serialize_skeleton(skeleton: Skeleton) -> str | Record:
    if skeleton == COCO:
        return _COCO_NAME
    return _FEET_FIELDS if skeleton == COCO_WITH_FEET else asdict(skeleton)


def _check_record(record: object) -> Record:
    if not isinstance(record, dict):
        raise ValueError("not a poise result: each line must be one JSON object")
    if _check_number(record["format"], "format") != FORMAT_VERSION:
        raise ValueError(f"format {record['format']!r} is unknown; a newer poise may read it")
    return record


def _parse_frame(record: Record) -> Frame:
    skeleton, people = parse_skeleton(record), record["people"]

    def parse_column(name: str, *shape: int) -> Any:
        values, is_valid = [person[name] for person in people], True
        try:  # flattening first is several times faster than converting nested lists
            for length in shape:
                is_valid &= set(map(len, values)) <= {length}
                values = list(chain.from_iterable(values))
            is_valid &= math.isfinite(sum(values))
        except TypeError:
            is_valid = False
        if not is_valid:
            raise ValueError(f"each person's {name!r} must be {' x '.join(map(str, shape)) or 1} numbers")
        return np.array(values, np.int64 if name == "id" else np.float32).reshape(len(people), *shape)

    keypoints = parse_column("keypoints", len(skeleton), 3)
    ids = parse_column("id") if record["tracked"] else None
    up, columns_3d = None, (None, None)
    if "up" in record:
        x, y, z = (_check_number(component, "up") for component in record["up"])
        up = np.array([x, y, z], np.float32)
        columns_3d = parse_column("keypoints_3d", 17, 3), parse_column("root", 3)
    feet = parse_column("feet_3d", len(FOOT_NAMES), 3) if record.get("has_feet_3d") else None
    camera_height, stature = (
        _check_number(record[name], name) if name in record else None for name in ("camera_height", "stature")
    )
    boxes, scores = parse_column("box", 4), parse_column("score")
    width, height = (int(_check_number(side, "size")) for side in record["size"])
    if (factor := _check_number(record.get("slow_motion_factor", 1.0), "slow_motion_factor")) <= 0:
        raise ValueError(f"'slow_motion_factor' must be positive, not {factor!r}")
    return Frame(
        index=int(_check_number(record["index"], "index")),
        time=float(_check_number(record["time"], "time")),
        poses=Poses(keypoints[..., :2], keypoints[..., 2], boxes, scores, ids, skeleton, *columns_3d, feet),
        size=(width, height),
        source=str(record["source"]),
        dropped=int(_check_number(record.get("dropped", 0), "dropped")),
        gap=_check_number(record.get("gap", 0), "gap"),
        up=up,
        mirrored=bool(record.get("mirrored")),
        slow_motion_factor=factor,
        no_signal=bool(record.get("no_signal")),
        camera_moving=bool(record.get("camera_moving")),
        camera_height=camera_height,
        stature=stature,
    )


def _check_number(value: Any, name: str) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{name!r} must be a number, not {value!r}")
    return value
