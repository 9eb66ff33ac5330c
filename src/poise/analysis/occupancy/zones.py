"""Assigning people to zones, and excluding those inside masks."""

import cv2
import numpy as np

from poise.analysis.occupancy.room import Polygon, Room
from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Floats, Size
from poise.core.poses import VISIBLE_SCORE

_MAX_FRACTION = 1.5  # a fractional coordinate may exceed the image's edge
_MAX_ANCHOR_FRACTION = 0.995  # a person cut off by the image's edge is anchored just inside it
_MIN_MASKED_FRACTION = 0.85  # of the visible keypoints; a person in front of a poster extends beyond it


class ZoneMap:
    """A room's polygons as (V, 2) fractions of the image, so that they survive a change of resolution.

    Pixel coordinates refer to `image_size`, the size of the first frame.
    """

    def __init__(self, room: Room, image_size: Size) -> None:
        self.zones = [_normalize(zone.polygon, image_size, f"zone {zone.name!r}") for zone in room.zones]
        self.masks = [_normalize(mask, image_size, f"mask {i}") for i, mask in enumerate(room.masks, 1)]

    def locate_people(self, frame: Frame) -> dict[int, tuple[int, ...]]:
        """Return the zone indices of each person who is not masked, by track ID."""
        assert frame.poses.ids is not None
        track_ids = frame.poses.ids.tolist()
        if not self.zones and not self.masks:
            return dict.fromkeys(track_ids, ())
        return {
            track_id: tuple(index for index, zone in enumerate(self.zones) if _contains(zone, anchor))
            for row, (track_id, anchor) in enumerate(zip(track_ids, compute_anchors(frame), strict=True))
            if not self._is_masked(frame, row)
        }

    def _is_masked(self, frame: Frame, row: int) -> bool:
        if not self.masks:
            return False
        scores = frame.poses.keypoint_scores[row]
        points = frame.poses.keypoints[row, scores >= min(VISIBLE_SCORE, scores.max())] / frame.size
        masked_count = sum(any(_contains(mask, point) for mask in self.masks) for point in points.tolist())
        return masked_count >= _MIN_MASKED_FRACTION * len(points)


def compute_anchors(frame: Frame) -> list[list[float]]:
    """Return the bottom center of each person's box, in fractions of the image size."""
    boxes = frame.poses.boxes
    anchors = np.column_stack([(boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]]) / frame.size
    return list(np.minimum(anchors, _MAX_ANCHOR_FRACTION).tolist())


def _contains(polygon: Floats, point: list[float]) -> bool:
    return cv2.pointPolygonTest(polygon, point, False) >= 0


def _normalize(polygon: Polygon, image_size: Size, description: str) -> Floats:
    vertices = np.array(polygon, np.float32)
    vertices /= np.array(image_size) if vertices.max() > _MAX_FRACTION else 1
    if (vertices.min(0) >= 1).any() or (vertices.max(0) <= 0).any():
        raise PoiseError(f"{description} lies outside the {image_size[0]}x{image_size[1]} image")
    return vertices
