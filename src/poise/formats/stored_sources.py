"""Which sources an existing results file covers."""

import csv
import json
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath

from poise.formats.jsonl import read_records


def may_hold_sources(path: Path, sources: Collection[Path]) -> bool:
    """Return whether `path` has results for a file named like one of `sources`, or cannot be parsed."""
    names = {source.name for source in sources}
    try:
        return bool(names) and any(PureWindowsPath(name).name in names for name in _iterate_sources(path))
    except Exception:  # the parsers raise many types
        return True


def _iterate_sources(path: Path) -> Iterator[str]:
    match path.suffix.lower():
        case ".jsonl":
            yield from read_records(path, lambda record: record["source"])
        case ".csv":
            with path.open(encoding="utf-8", newline="") as file:
                yield from (row["source"] for row in csv.DictReader(file))
        case ".json":
            with path.open(encoding="utf-8") as file:  # one entry on each line
                yield from (json.loads(line.rstrip(",\n"))["file_name"] for line in file if len(line) > 2)
        case ".parquet":
            import pyarrow.parquet as pq

            yield from pq.read_table(path, columns=["source"])["source"].unique().to_pylist()
