"""File operations that leave the existing file intact when they fail."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from poise.core.errors import PoiseError

_MAX_STEM_LENGTH = 50  # characters; keeps a temporary name within the file system's 255 bytes


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds.

    The temporary name is visible, so that a file left by a killed process is noticed.
    """
    check_replaceable(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.stem[:_MAX_STEM_LENGTH]}.tmp-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive advisory lock on an existing file or directory. It ends with the process.

    Windows needs no lock: there, a file that a process has open cannot be replaced.

    Raises:
        PoiseError: If another run holds the lock.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # the file system has no locks
                descriptor = os.open(path, os.O_RDWR if _is_writable_file(path) else os.O_RDONLY)
                stack.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise PoiseError(f"{path} is being written by another run of poise") from None
        yield


def _is_writable_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.W_OK)  # NFS locks only files that are open for writing


def check_replaceable(path: Path) -> None:
    """Raise `PoiseError` if `path` is a directory, a device or a pipe."""
    if path.exists() and not path.is_file():
        raise PoiseError(f"{path}: exists and is not an ordinary file")


def get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers, or None if `path` does not exist.

    The path is resolved first, so `absent/../a.jpg` identifies the file that a write to it would replace.
    """
    try:
        status = path.resolve().stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths name one existing file, through links or a case-insensitive file system."""
    file_id = get_file_id(first)
    return file_id is not None and file_id == get_file_id(second)
