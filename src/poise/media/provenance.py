"""Recognizing the images and MP4 files that poise wrote, from their own metadata."""

from contextlib import closing, suppress
from pathlib import Path

from PIL import ExifTags

from poise.media.containers import open_container
from poise.media.images import BMP_MARK, BMP_MARK_OFFSET, SOFTWARE_NAME, open_image


def has_provenance(path: Path) -> bool:
    """Return whether `write_image` or `VideoWriter` wrote `path`. An unreadable file gives False."""
    if not path.is_file():
        return False
    with suppress(Exception), open_image(path) as image:  # decoders raise many exception types
        if image.format != "BMP":
            return image.getexif().get(ExifTags.Base.Software) == SOFTWARE_NAME
        with path.open("rb") as file:
            file.seek(BMP_MARK_OFFSET)
            return file.read(len(BMP_MARK)) == BMP_MARK
    with suppress(Exception), closing(open_container(path)) as container:
        return container.metadata.get("encoder") == SOFTWARE_NAME
    return False
