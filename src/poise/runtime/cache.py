"""The cache directory, and checksummed entries of compiled models in it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from poise.media.files import atomic_write

MAX_CACHE_BYTES = 2**30  # of each engine's compiled models
_DIGEST_SIZE = hashlib.sha256().digest_size


def get_cache_directory(name: str) -> Path:
    """Return a subdirectory of the user's cache, or of `POISE_CACHE`. It may not exist."""
    return Path(os.environ.get("POISE_CACHE") or platformdirs.user_cache_dir("poise")) / name


def create_cache_directory(name: str) -> str:
    """Create that subdirectory and return it, or return "" if it is not writable."""
    directory = get_cache_directory(name)
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return str(directory) if os.access(directory, os.W_OK) else ""


def read_cache_entry(path: Path) -> bytes | None:
    """Return what `write_cache_entry` stored, or None if the entry is missing or fails its checksum."""
    try:
        with path.open("rb") as file:
            expected, data = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return data if _compute_digest(path, data) == expected else None


def write_cache_entry(path: Path, data: bytes) -> None:
    """Store `data` if the directory is writable, and evict the least recently used entries beside it."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines([_compute_digest(path, data), data])
        evict_cache_entries(path.parent)


def evict_cache_entries(directory: Path) -> None:
    """Delete the least recently modified files below `directory` until `MAX_CACHE_BYTES` remain."""
    with suppress(OSError):  # another process may be evicting too
        entries = [(path.stat(), path) for path in directory.rglob("*") if path.is_file()]
        total_bytes = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink(missing_ok=True)


def _compute_digest(path: Path, data: bytes) -> bytes:
    """The name is included, so that an entry is invalid under another key."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.digest()
