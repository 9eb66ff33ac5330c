"""Reading one person's track from a command's source, for `poise motion` and `poise compare`."""

from pathlib import Path

from poise.analysis.person_sources import select_track
from poise.batch.analysis_runner import AnalysisRunner, get_short_name
from poise.batch.console import escape_control_characters
from poise.draw.html import format_timestamp
from poise.formats.person_track import PersonTrack, TrackCollector
from poise.media.inputs import Input
from poise.tracking.person_selection import PersonSelector


def collect_person_track(
    runner: AnalysisRunner,
    item: Input,
    selector: PersonSelector,
    option: str,
    warnings: list[str],
    allow_partial: bool = True,
) -> PersonTrack:
    """Process `item`, and return the selected person. If it breaks off, say so in `warnings`."""
    collector, name = TrackCollector(), escape_control_characters(get_short_name(item))
    runner.process(item, collector.add, allow_partial)
    if error := runner.source_error:
        cause = str(error).replace(str(item.source), name) or "interrupted"
        warnings.append(f"the source broke off at {format_timestamp(collector.last_time, 1)}: {cause}")
    track = select_track(collector, selector, option, name)
    runner.outputs.protect_input(Path(track.source))  # saved results name their video
    return track
