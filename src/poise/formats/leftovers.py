"""The names of the files that an unfinished run leaves beside an output."""

import itertools
import os
import shlex
from collections.abc import Iterator
from pathlib import Path


def iterate_partial_paths(target: Path) -> Iterator[Path]:
    """Yield NAME.partial.EXT, NAME.partial2.EXT and so on."""
    return (target.with_name(f"{target.stem}.partial{n}{target.suffix}") for n in _iterate_numbers())


def iterate_recovery_paths(target: Path) -> Iterator[Path]:
    """Yield NAME.EXT.recovery.jsonl, NAME.EXT.recovery2.jsonl and so on."""
    return (target.with_name(f"{target.name}.recovery{n}.jsonl") for n in _iterate_numbers())


def find_partial_files(target: Path) -> list[Path]:
    """Return the partial files of `target` that exist."""
    return list(itertools.takewhile(os.path.lexists, iterate_partial_paths(target)))


def find_recovery_logs(target: Path) -> list[Path]:
    """Return the recovery logs of `target` that exist."""
    return list(itertools.takewhile(os.path.lexists, iterate_recovery_paths(target)))


def format_recovery_command(log_path: Path, target: Path) -> str:
    """Return the shell command that converts a recovery log to the format of `target`."""
    paths = log_path, log_path.with_name(f"{target.stem}.recovered{target.suffix}")
    source, output = (str(path.absolute() if str(path).startswith(("-", "~")) else path) for path in paths)
    return shlex.join(["poise", "predict", source, "--out", output])


def _iterate_numbers() -> Iterator[str]:
    return itertools.chain([""], map(str, itertools.count(2)))
