"""A JSON Lines copy of the frames of an output that is unreadable until it is closed."""

from contextlib import suppress
from pathlib import Path

from poise.core.frame import Frame
from poise.formats.jsonl import JsonLinesWriter
from poise.formats.leftovers import iterate_recovery_paths


class RecoveryLog:
    """NAME.EXT.recovery.jsonl, which outlives a kill or a full disk and which `poise predict` converts."""

    def __init__(self, target: Path) -> None:
        for self.path in iterate_recovery_paths(target):
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
                break
        self._writer = JsonLinesWriter(self.path)
        self.frame_count = 0
        self._has_people = False

    def write(self, frame: Frame) -> None:
        """Add a frame."""
        self._writer.write(frame)
        self.frame_count += 1
        self._has_people |= len(frame.poses) > 0

    def close(self, keep: bool) -> bool:
        """Close the log, and delete it unless `keep` and it holds people. Return whether it was kept."""
        self._writer.close()
        if keep and self._has_people:
            return True
        self.path.unlink(missing_ok=True)
        return False
