"""Which outputs an earlier run finished, so that a rerun can skip them."""

import hashlib
from pathlib import Path

_FILE_NAME = ".poise-finished"


class CompletionManifest:
    """A hidden file beside the outputs, with a digest of each output, its source and the settings.

    Existence is not enough: a file may be truncated, or come from another model or an older source.
    """

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._digests: dict[Path, set[bytes]] = {}

    def is_finished(self, source_signature: str, output: Path) -> bool:
        """Return whether `output` is unchanged since it was finished from a source with this signature."""
        if output.parent not in self._digests:
            path = output.with_name(_FILE_NAME)
            self._digests[output.parent] = set(path.read_bytes().split()) if path.is_file() else set()
        return self._compute_digest(source_signature, output) in self._digests[output.parent]

    def mark_finished(self, source_signature: str, output: Path) -> None:
        """Record a finished output."""
        with output.with_name(_FILE_NAME).open("ab") as file:
            file.write(b"\n" + self._compute_digest(source_signature, output))

    def _compute_digest(self, source_signature: str, output: Path) -> bytes:
        text = ascii((self._fingerprint, source_signature, get_file_signature(output)))
        return hashlib.sha256(text.encode()).hexdigest().encode()


def get_file_signature(path: Path) -> str:
    """Return text that changes when the file does, or any file directly in the directory."""
    statuses = [
        file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.exists()
    ]
    return ascii((str(path.resolve()), [(status.st_size, status.st_mtime_ns) for status in statuses]))
