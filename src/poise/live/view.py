"""The message that the live page receives for each frame."""

import base64
import json
import math
import time
from collections import deque
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import cv2
import numpy as np

from poise.analysis.occupancy.activity import ActivityClassifier, ActivityEstimate
from poise.analysis.occupancy.loads import build_load, compute_totals
from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.zones import ZoneMap
from poise.core.body import BODY, compute_upright_axes
from poise.core.frame import Frame
from poise.core.poses import DRAW_MIN_SCORE
from poise.core.skeleton import Skeleton
from poise.draw.skeletons import group_limbs_by_side
from poise.formats.rounding import round_values
from poise.live.server import PageServer
from poise.media.image_buffer import ImageBuffer

_CONTENT_TYPES = {
    "": "text/html",
    "live.css": "text/css",
    "live.js": "text/javascript",
    "render.js": "text/javascript",
}
_CLASSIFICATION_INTERVAL_S = 0.5
_FPS_SPAN_S = 2.0
_MAX_IMAGE_SIDE, _JPEG_QUALITY = 960, 80


class LiveView(PageServer):
    """The page at `url` shows the frame that was last passed to `show_frame`, and the loads of `room`."""

    def __init__(self, source_name: str, port: int = 0, room: Room | None = None) -> None:
        directory = files("poise.live")
        assets = {
            name: (f"{content_type}; charset=utf-8", directory.joinpath(name or "live.html").read_bytes())
            for name, content_type in _CONTENT_TYPES.items()
        }
        super().__init__(assets, port)
        self._source_name, self._room = source_name, room or Room()
        self._zone_map: ZoneMap | None = None
        self._classifier, self._classified_at = ActivityClassifier(), -math.inf
        self._estimates: dict[int, ActivityEstimate] = {}
        self._arrival_times: deque[float] = deque()

    def show_frame(self, frame: Frame, image: ImageBuffer | None, is_live: bool) -> None:
        """Publish a lifted frame. Nothing is encoded until a viewer requests it."""
        self._zone_map = self._zone_map or ZoneMap(self._room, frame.size)
        self._classifier.add_frame(frame)
        if not 0 <= frame.time - self._classified_at < _CLASSIFICATION_INTERVAL_S:
            self._estimates, self._classified_at = self._classifier.classify_activities(), frame.time
        status = {"source": self._source_name, "live": is_live, "fps": self._update_fps()}
        self.latest.publish(
            _Message(status, frame, image, self._estimates, self._room, self._zone_map).encode
        )

    def _update_fps(self) -> float | None:
        times = self._arrival_times
        times.append(now := time.perf_counter())
        while len(times) > 2 and times[0] < now - _FPS_SPAN_S:
            times.popleft()
        return (len(times) - 1) / (now - times[0]) if now > times[0] else None


@dataclass(frozen=True)
class _Message:
    status: dict[str, Any]
    frame: Frame
    image: ImageBuffer | None
    estimates: dict[int, ActivityEstimate]
    room: Room
    zone_map: ZoneMap

    def encode(self, number: int) -> bytes:
        frame, room = self.frame, self.room
        zones_by_id = {} if frame.no_signal else self.zone_map.locate_people(frame)
        totals = compute_totals(room, zones_by_id, self.estimates)
        loads = [build_load(room, region, row) for region, row in zip(room.regions, totals, strict=True)]
        message = self.status | {
            "number": number,
            "noSignal": frame.no_signal,
            "size": frame.size,
            "limbs": _list_limbs(frame.poses.skeleton),
            "bones": _list_limbs(BODY),
            "people": self._describe_people(zones_by_id),
            "loads": [
                {"name": load.zone, "count": load.count, "watts": round(load.total_w)} for load in loads
            ],
            "zones": [round_values(polygon, 4).tolist() for polygon in self.zone_map.zones],
            "masks": [round_values(polygon, 4).tolist() for polygon in self.zone_map.masks],
            "jpeg": _encode_jpeg(self.image) if self.image else None,
        }
        return json.dumps(message, separators=(",", ":")).encode()

    def _describe_people(self, zones_by_id: dict[int, tuple[int, ...]]) -> list[dict[str, Any]]:
        poses, up = self.frame.poses, self.frame.up
        assert poses.ids is not None and poses.keypoints_3d is not None and up is not None
        upright_joints = round_values(poses.keypoints_3d @ compute_upright_axes(up).T, 3).tolist()
        people = []
        for row, track_id in enumerate(poses.ids.tolist()):
            if track_id not in zones_by_id:
                continue
            estimate = self.estimates.get(track_id, ActivityEstimate())
            keypoints = zip(
                round_values(poses.keypoints[row], 1).tolist(), poses.keypoint_scores[row], strict=True
            )
            people.append(
                {
                    "id": track_id,
                    "activity": estimate.activity,
                    "speed": estimate.speed,
                    "met": estimate.met,
                    "box": round_values(poses.boxes[row], 1).tolist(),
                    "keypoints": [point if score >= DRAW_MIN_SCORE else None for point, score in keypoints],
                    "joints": upright_joints[row],
                }
            )
        return people


def _list_limbs(skeleton: Skeleton) -> dict[str, list[list[int]]]:
    return {side: limbs.tolist() for side, limbs in group_limbs_by_side(skeleton).items()}


def _encode_jpeg(image: ImageBuffer) -> str:
    """Return the image as a base64 JPEG of at most 960 pixels a side."""
    scale = max(image.size) / _MAX_IMAGE_SIDE
    width, height = (max(int(side / scale), 1) for side in image.size)
    transform = np.array([[[scale, 0, 0], [0, scale, 0]]])
    pixels = image.warp_crops(transform, (width, height))[0] if scale > 1 else image.to_rgb()
    _, data = cv2.imencode(
        ".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    )
    return base64.b64encode(data.tobytes()).decode()
