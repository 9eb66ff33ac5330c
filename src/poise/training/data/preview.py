"""A contact sheet of augmented training samples with their targets drawn on them."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from poise.core.geometry import Pixels
from poise.core.skeleton import Skeleton
from poise.draw.skeletons import draw_limbs
from poise.media.files import atomic_write
from poise.media.images import write_image

_SHEET_WIDTH = 1600
_MAX_ROWS = 4
_PERSON_COLOR, _IGNORED_COLOR = (255, 255, 255), (255, 60, 60)


def get_preview_sample_count(width: int) -> int:
    """Return the number of samples of `width` pixels that fill a sheet."""
    columns = max(2, _SHEET_WIDTH // width)
    return columns * min(columns, _MAX_ROWS)


def write_preview(path: Path, batch: dict[str, Any], skeleton: Skeleton) -> None:
    """Write the sheet. Left limbs are orange, right limbs blue, and boxes that the loss ignores red."""
    count, height, width, _ = batch["image"].shape
    tiles = np.stack(
        [
            _draw_sample({name: values[row] for name, values in batch.items()}, skeleton)
            for row in range(count)
        ]
    )
    columns = max(2, _SHEET_WIDTH // width)
    padded = np.pad(tiles, [(0, -count % columns), (2, 2), (2, 2), (0, 0)], constant_values=255)
    sheet = padded.reshape(-1, columns, height + 4, width + 4, 3).swapaxes(1, 2)
    with atomic_write(path) as temporary_path:
        write_image(temporary_path, sheet.reshape(-1, columns * (width + 4), 3))


def _draw_sample(sample: dict[str, Any], skeleton: Skeleton) -> Pixels:
    canvas: Pixels = sample["image"].copy()
    if "box" in sample:  # a top-down sample has one person
        sample = {name: sample[name][None] for name in ("box", "keypoints", "labeled", "box_known")}
        sample |= {"boxes": sample["box"], "person": sample["box_known"], "ignored": [False]}
    for row, box in enumerate(sample["boxes"].round().astype(int).tolist()):
        if sample["person"][row] or sample["ignored"][row]:
            cv2.rectangle(
                canvas, box[:2], box[2:], _PERSON_COLOR if sample["person"][row] else _IGNORED_COLOR
            )
        draw_limbs(canvas, skeleton, sample["keypoints"][row], sample["labeled"][row], 1 + len(canvas) // 400)
    return canvas
