"""Recognizes the files that poise wrote, by their own header or metadata. Only those are replaced."""

import mmap
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from poise.core.errors import PoiseError
from poise.formats.leftovers import find_recovery_logs

GENERATOR = {"generator": "poise"}
OPENPOSE_DIRECTORY_SUFFIX = ".openpose"
OPENPOSE_FILE_SUFFIX = "_keypoints.json"
MOT_MARK = "-01"  # the first row's unused z: MOT text has no header, and this parses as the usual -1

_HEADER_BYTES = 16_384
_FILE_BROWSER_NAMES = (".DS_Store", "Thumbs.db", "desktop.ini")
_CSV_HEADERS = (
    rb"source,frame,time,id,score,left,top,right,bottom,.*(_score|,up_z)\r\n",  # predict
    rb"time,(\w+_deg,)+(\w+_deg_s,)+\w+_m_s\b",  # motion
    rb"student_time,teacher_time,score,\w+_score,",  # compare
    rb"time,people,met,sensible_w,",  # occupancy
    rb"time,id,activity,speed_m_s,met,",  # occupancy --people
)
_HEADERS = {
    ".jsonl": rb'\{"format":\d+,"source":".*,"skeleton":',
    ".csv": b"|".join(_CSV_HEADERS),
    ".json": (
        rb'(\[\s*)?\{\s*"generator":\s*"poise"|\[\s*\]\s*\Z'
        rb'|\[\n\{"image_id": .*, "category_id": 1, "keypoints": \[.*\], "score": [^,]+, "file_name": '
    ),
    ".txt": rb"[-\d.,]+," + MOT_MARK.encode() + rb"\n",
    ".trc": rb"PathFileType\t4\t\(X/Y/Z\)\tpoise(_stature_\w+)?\.trc\n",
    ".bvh": (
        rb"HIERARCHY\nROOT Hips\n\{\n  OFFSET 0 0 0\n  CHANNELS 6 .*\n"
        rb"(  JOINT RHipJoint\n|(?s:.*) JOINT stature_\d+cm_(given|assumed)\n)"
    ),
    ".html": (
        rb'(?s).{0,1000}<meta name="generator" content="poise">'
        rb'|<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport" [^>]*>'
        rb"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
        rb"style-src 'unsafe-inline'\"><title>"
    ),
}
# The second form is that of the files written before the generator key: its key order is poise's own.
_OPENPOSE_FILE = re.compile(
    rb'\{"version": 1\.3, ("generator": "poise"|"people": \[(.*"pose_keypoints_3d": \[\]\})?\]\}\Z)'
)
_ONNX_METADATA_ENTRY = re.compile(rb'\n\x05poise\x12.{1,4}\{"format":', re.DOTALL)  # a protobuf key and value
_TABLE_COLUMNS = ["source", "frame", "time", "id", "score", "left", "top", "right", "bottom"]


def check_overwrite(path: Path, overwrite: bool = False) -> None:
    """Raise `PoiseError` unless writing `path` is safe.

    Args:
        path: An output. It may be absent, empty, or a file that poise wrote.
        overwrite: Also allow any other ordinary file.
    """
    target = path.resolve()
    if not target.exists():
        return
    if path.suffix.lower() == OPENPOSE_DIRECTORY_SUFFIX:
        if not target.is_dir() or not all(
            file.name.endswith(OPENPOSE_FILE_SUFFIX) for file in _list_files(target)
        ):
            raise PoiseError(f"{path}: exists and holds other things than OpenPose files")
    elif not target.is_file():
        raise PoiseError(f"{path}: exists and is not an ordinary file")
    if not overwrite and not is_poise_output(path):
        raise PoiseError(
            f"{path} exists and is not marked as written by poise; choose another name, "
            "or replace it with --overwrite (in Python, overwrite=True)"
        )


def is_poise_output(path: Path) -> bool:
    """Return whether poise wrote `path`. An empty file counts, since replacing it loses nothing."""
    suffix, target = path.suffix.lower(), path.resolve()
    with suppress(Exception):  # the parsers raise many types, and an unreadable file is not recognized
        if target.is_dir():
            return suffix == OPENPOSE_DIRECTORY_SUFFIX and all(map(_is_marked_openpose, _list_files(target)))
        if not target.stat().st_size:
            return True
        if suffix not in _HEADERS:
            return _METADATA_CHECKS.get(suffix, _is_marked_media)(target)
        with target.open("rb") as file:
            return re.match(_HEADERS[suffix], file.read(_HEADER_BYTES)) is not None
    return False


def _list_files(directory: Path) -> list[Path]:
    return [file for file in directory.iterdir() if file.name not in _FILE_BROWSER_NAMES]


def _is_marked_openpose(path: Path) -> bool:
    content = path.read_bytes()
    return not content or _OPENPOSE_FILE.match(content) is not None


def _is_marked_media(path: Path) -> bool:
    from poise.media.provenance import has_provenance

    return has_provenance(path)


def _is_marked_parquet(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            schema = pq.read_schema(file)
        except pa.ArrowInvalid:  # a killed run wrote no footer
            return bool(find_recovery_logs(path))
    # A table that was edited and saved with pandas has the same columns, but also pandas's metadata.
    return schema.names[: len(_TABLE_COLUMNS)] == _TABLE_COLUMNS and not schema.metadata


def _is_marked_model(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _ONNX_METADATA_ENTRY.search(content) is not None


_METADATA_CHECKS: dict[str, Callable[[Path], bool]] = {
    ".parquet": _is_marked_parquet,
    ".onnx": _is_marked_model,
}
