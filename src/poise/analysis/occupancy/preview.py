"""An image that shows a room's zones and masks, for checking its file."""

import cv2
import numpy as np

from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.zones import ZoneMap, compute_anchors
from poise.core.frame import Frame
from poise.core.geometry import Floats, Pixels

_MIN_WIDTH = 960
_ZONE_COLORS = ((255, 224, 102), (86, 180, 233), (40, 220, 150), (230, 140, 190), (255, 150, 20))
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)


def draw_preview(frame: Frame, room: Room) -> Pixels:
    """Return an RGB image of `frame` with a grid of coordinates, the polygons, and how each person counts."""
    scale = max(_MIN_WIDTH / frame.size[0], 1)
    size = round(frame.size[0] * scale), round(frame.size[1] * scale)
    source = np.full((*frame.size[::-1], 3), 60, np.uint8) if frame.image is None else frame.image
    image = np.asarray(cv2.resize(source, size), np.uint8)
    zone_map, overlay = ZoneMap(room, frame.size), image.copy()
    regions = [
        (zone.name, polygon, _ZONE_COLORS[index % len(_ZONE_COLORS)])
        for index, (zone, polygon) in enumerate(zip(room.zones, zone_map.zones, strict=True))
    ]
    regions += [(f"mask {number}", polygon, _BLACK) for number, polygon in enumerate(zone_map.masks, 1)]

    def to_pixels(fractions: Floats | list[float]) -> np.ndarray:
        return np.round(np.multiply(fractions, size)).astype(np.int32)

    for _, polygon, color in regions:
        cv2.fillPoly(overlay, [to_pixels(polygon)], color)
    for tenth in np.arange(1, 10) / 10:
        lines = to_pixels(np.array([[[tenth, 0], [tenth, 1]], [[0, tenth], [1, tenth]]]))
        cv2.polylines(overlay, list(lines), False, _WHITE)
    cv2.addWeighted(overlay, 0.35, image, 0.65, 0, image)
    for tenth in np.arange(1, 10) / 10:
        _draw_label(image, f"{tenth:g}", to_pixels([tenth, 0]), _WHITE)
        _draw_label(image, f"{tenth:g}", to_pixels([0, tenth]), _WHITE)
    for name, polygon, color in regions:
        cv2.polylines(image, [to_pixels(polygon)], True, color, max(size[0] // 480, 2), cv2.LINE_AA)
        _draw_label(image, name, to_pixels(polygon.mean(0)), _WHITE if color == _BLACK else color)
    zones_by_id = zone_map.locate_people(frame)
    assert frame.poses.ids is not None
    for track_id, anchor in zip(frame.poses.ids.tolist(), compute_anchors(frame), strict=True):
        zone_names = ", ".join(room.zones[index].name for index in zones_by_id.get(track_id, ()))
        label = "masked" if track_id not in zones_by_id else f"in {zone_names}" if zone_names else "counted"
        cv2.circle(image, to_pixels(anchor).tolist(), size[0] // 160, (255, 60, 60), -1, cv2.LINE_AA)
        _draw_label(image, label, to_pixels(anchor) - (0, size[0] // 45), _WHITE)
    return image


def _draw_label(image: Pixels, text: str, center: np.ndarray, color: tuple[int, int, int]) -> None:
    font_scale = image.shape[1] / 1800
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)
    x = int(np.clip(center[0] - width // 2, 2, max(image.shape[1] - width - 2, 2)))
    y = int(np.clip(center[1] + height // 2, height + 2, image.shape[0] - baseline))
    cv2.rectangle(image, (x - 2, y - height - 2), (x + width + 2, y + baseline), _BLACK, -1)
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, 1, cv2.LINE_AA)
