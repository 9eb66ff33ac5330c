"""The file formats of a motion analysis."""

from collections.abc import Callable
from pathlib import Path

from poise.analysis.motion.contact_sheet import write_contact_sheet
from poise.analysis.motion.kinematics import Motion
from poise.analysis.motion.page import write_report
from poise.analysis.motion.report import write_table
from poise.analysis.motion.video import write_video
from poise.analysis.person_sources import write_json_summary

WRITERS: dict[str, Callable[[Path, Motion], None]] = {
    ".csv": write_table,
    ".json": write_json_summary,
    ".html": write_report,
    ".mp4": write_video,
    **dict.fromkeys((".jpg", ".jpeg", ".png"), lambda path, motion: write_contact_sheet(path, motion.track)),
}
