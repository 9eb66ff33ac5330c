"""The file formats of a comparison."""

from collections.abc import Callable
from pathlib import Path

from poise.analysis.comparison.report import write_report, write_table
from poise.analysis.comparison.result import Comparison
from poise.analysis.comparison.video import write_video
from poise.analysis.person_sources import write_json_summary

WRITERS: dict[str, Callable[[Path, Comparison], None]] = {
    ".mp4": write_video,
    ".html": write_report,
    ".csv": write_table,
    ".json": write_json_summary,
}
