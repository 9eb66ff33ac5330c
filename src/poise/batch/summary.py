"""The counts that a run prints."""

from dataclasses import dataclass, field

from poise.core.frame import Frame


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return, for example, "1 frame" or "1,200 frames"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


@dataclass
class RunSummary:
    """Counts over one source's frames, or over several sources."""

    source_count: int = 0
    frame_count: int = 0
    person_count: int = 0  # in video, the number of track IDs
    max_people_per_frame: int = 0
    dropped_count: int = 0
    gap_count: int = 0
    is_tracked: bool = False
    _track_ids: set[tuple[str, int]] = field(default_factory=set)

    def add_frame(self, frame: Frame) -> None:
        """Count one frame of this source."""
        ids = frame.poses.ids
        self.source_count, self.is_tracked = 1, ids is not None
        self.frame_count += 1
        known_count = len(self._track_ids)
        self._track_ids.update(() if ids is None else ((frame.source, i) for i in ids.tolist()))
        self.person_count += len(frame.poses) if ids is None else len(self._track_ids) - known_count
        self.max_people_per_frame = max(self.max_people_per_frame, len(frame.poses))
        self.dropped_count += frame.dropped
        self.gap_count += frame.gap > 0

    def __add__(self, other: RunSummary) -> RunSummary:
        return RunSummary(
            self.source_count + other.source_count,
            self.frame_count + other.frame_count,
            self.person_count + other.person_count,
        )

    def format_source(self, name: str, elapsed_s: float) -> str:
        """Return the line for one source that took `elapsed_s` to process."""
        if not self.is_tracked:
            return f"{name}: {format_count(self.person_count, 'person', 'people')}"
        parts = [
            format_count(self.frame_count, "frame"),
            f"up to {format_count(self.max_people_per_frame, 'person', 'people')} at once",
            format_count(self.person_count, "track"),
            *([f"{format_count(self.dropped_count, 'frame')} dropped"] if self.dropped_count else []),
            *([f"{format_count(self.gap_count, 'gap')} in the feed"] if self.gap_count else []),
        ]
        speed = f"processed in {elapsed_s:.1f} s ({self.frame_count / elapsed_s:.1f} frames/s)"
        return f"{name}: {', '.join(parts)}; {speed}"

    def format_total(self) -> str:
        """Return the line for several sources."""
        people = format_count(self.person_count, "person", "people")
        return f"{people} in {format_count(self.source_count, 'source')}"
