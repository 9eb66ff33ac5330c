"""An append-only text file that can be parsed after every append, even when the disk fills."""

from pathlib import Path


class TextFile:
    """Chunks go between a fixed `header` and `footer`. A chunk that does not fit is rolled back."""

    def __init__(self, path: Path, header: str = "", footer: str = "") -> None:
        self._file = path.open("wb", buffering=0)
        self._footer, self._footer_offset = footer.encode(), 0
        self.append(header)

    def append(self, text: str) -> None:
        """Add one chunk."""
        chunk = text.encode(errors="backslashreplace")  # a file name need not be valid Unicode
        try:
            self._write_with_footer(chunk)
        except OSError:
            self._file.truncate(self._footer_offset + len(self._footer))
            self._write_with_footer(b"")
            raise
        self._footer_offset += len(chunk)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _write_with_footer(self, chunk: bytes) -> None:
        self._file.seek(self._footer_offset)
        unwritten = memoryview(chunk + self._footer)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
