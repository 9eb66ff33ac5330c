"""A thumbnail of each track ID, to select a person by."""

from pathlib import Path

import numpy as np

from poise.analysis.track_video import (
    BACKGROUND_COLOR,
    TEXT_COLOR,
    THUMBNAIL_SIZE,
    Snapshot,
    draw_label,
    render_thumbnails,
)
from poise.draw.html import format_interval
from poise.formats.person_track import PersonTrack, TrackPreview
from poise.media.images import write_image

_COLUMN_COUNT, _GUTTER = 6, 6
_SELECTED_COLOR = (90, 255, 170)


def snapshot_preview(preview: TrackPreview) -> Snapshot:
    """Describe the thumbnail of a track ID."""
    return preview.time_s, preview.box, preview.keypoints, ()


def write_contact_sheet(path: Path, track: PersonTrack) -> None:
    """Write an image of the video's most prominent track IDs, with those of `track` marked as selected."""
    thumbnails = render_thumbnails(track, [snapshot_preview(preview) for preview in track.previews])
    width, height = (side + _GUTTER for side in THUMBNAIL_SIZE)
    shape = -(-len(thumbnails) // _COLUMN_COUNT) * height, min(len(thumbnails), _COLUMN_COUNT) * width, 3
    sheet = np.full(shape, BACKGROUND_COLOR, np.uint8)
    for index, (preview, thumbnail) in enumerate(zip(track.previews, thumbnails, strict=True)):
        is_selected = preview.track_id in track.ids
        label = f"ID {preview.track_id}{', selected' * is_selected}"
        draw_label(thumbnail, label, (0, 0), 0.7, _SELECTED_COLOR if is_selected else TEXT_COLOR)
        draw_label(thumbnail, format_interval(preview.start_s, preview.end_s), (0, height), 0.55)
        row, column = divmod(index, _COLUMN_COUNT)
        sheet[row * height + _GUTTER // 2 :, column * width + _GUTTER // 2 :][
            : height - _GUTTER, : width - _GUTTER
        ] = thumbnail
    write_image(path, sheet)
