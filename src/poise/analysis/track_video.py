"""Images of a tracked person, decoded again from the source. Without the source, the skeleton is alone."""

import base64
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels, Size, build_crop_transforms
from poise.core.poses import VISIBLE_SCORE
from poise.draw.skeletons import SUBPIXEL_BITS, draw_limbs, to_fixed_point
from poise.formats.person_track import PersonTrack
from poise.media.addresses import is_url
from poise.media.background import AsyncWriter
from poise.media.image_buffer import ImageBuffer
from poise.media.sources import VideoSource
from poise.media.video_writer import VideoWriter

THUMBNAIL_SIZE = (210, 280)
BACKGROUND_COLOR, TEXT_COLOR, _HIGHLIGHT_COLOR = (24, 24, 24), (240, 240, 240), (255, 50, 50)
_MIN_SEEK_S = 5.0  # a nearer frame is reached sooner by decoding than from the preceding keyframe

type Snapshot = tuple[
    float, Floats, Floats, Sequence[Sequence[str]]
]  # time, box, keypoints, highlighted limbs


def find_source_path(track: PersonTrack) -> Path | None:
    """Return the track's recording if it is still on disk. A camera or a URL is never opened again."""
    path = Path(track.source)
    with suppress(OSError, ValueError):
        if path.is_file() or (track.source_options.fps and not is_url(track.source) and path.parent.is_dir()):
            return path.absolute()
    return None


class TrackVideo:
    """Renders a track's frames at times that never decrease."""

    def __init__(self, track: PersonTrack) -> None:
        self.track, self.path = track, find_source_path(track)
        self._frames: Generator[tuple[float, ImageBuffer]] | None = None
        self._current: tuple[float, ImageBuffer | None] = (-np.inf, None)

    def render_frame(
        self, time: float, size: Size, limbs: Sequence[Sequence[str]] = (), snapshot: Snapshot | None = None
    ) -> Pixels:
        """Return the whole frame at `size`, or `snapshot`'s box, with `limbs` (keypoint names) in red."""
        track, image = self.track, self.read_image(time)
        if snapshot:
            transform, keypoints = build_crop_transforms(snapshot[1][None], size)[0], snapshot[2]
        else:
            transform = np.eye(2, 3, dtype=np.float32) * (track.size[1] / size[1])
            keypoints = track.keypoints[track.find_sample_index(time)]
        if image is None:
            canvas = np.full((size[1], size[0], 3), BACKGROUND_COLOR, np.uint8)
        elif not snapshot and size == image.size:
            canvas = image.to_rgb().copy()
        else:
            canvas = image.warp_crops(transform[None], size)[0].copy()
        points, thickness = (
            (keypoints[:, :2] - transform[:, 2]) / transform[0, 0],
            max(round(min(size) / 220), 2),
        )
        draw_limbs(canvas, track.skeleton, points, keypoints[:, 2] >= VISIBLE_SCORE, thickness)
        lines = [to_fixed_point(points[track.find_keypoints(*names)]) for names in limbs]
        cv2.polylines(canvas, lines, False, _HIGHLIGHT_COLOR, 2 * thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        return canvas

    def close(self) -> None:
        """Release the source."""
        if self._frames:
            self._frames.close()

    def read_image(self, time: float) -> ImageBuffer | None:
        """Return the source's frame at `time`, or None if the source cannot be read."""
        earliest = (time - 0.5 / self.track.rate) * self.track.slow_motion_factor
        if self.path and earliest - self._current[0] > _MIN_SEEK_S:
            self.close()
            self._frames = self._iterate_images(self.path, max(earliest, 0))
        while self._frames and self._current[0] < earliest:
            self._current = next(self._frames, (np.inf, self._current[1]))
        return self._current[1]

    def _iterate_images(self, path: Path, start: float) -> Generator[tuple[float, ImageBuffer]]:
        """Yield playback times and images. An unreadable source, or one of another size, ends early."""
        with suppress(PoiseError):
            source = VideoSource(path, replace(self.track.source_options, start=start, end=None))
            with closing(source.iterate_frames()) as frames:
                for frame in frames:
                    if frame.image.size != self.track.size:
                        return
                    yield frame.time * source.slow_motion_factor, frame.image


def take_snapshot(track: PersonTrack, time: float, limbs: Sequence[Sequence[str]] = ()) -> Snapshot:
    """Describe the person's thumbnail at `time`."""
    index = track.find_sample_index(time)
    return float(track.times[index]), track.boxes[index], track.keypoints[index], limbs


def render_thumbnails(track: PersonTrack, snapshots: Sequence[Snapshot]) -> list[Pixels]:
    """Render `snapshots`, in their order, in one pass over the source."""
    with closing(TrackVideo(track)) as video:
        thumbnails = {
            index: video.render_frame(snapshot[0], THUMBNAIL_SIZE, snapshot[3], snapshot)
            for index, snapshot in sorted(enumerate(snapshots), key=lambda item: item[1][0])
        }
    return [thumbnails[index] for index in range(len(snapshots))]


def encode_data_url(image: Pixels) -> str:
    """Return an RGB image as a JPEG data URL."""
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()


def fit_frame_size(track: PersonTrack, height: float) -> Size:
    """Return the even frame size with this `height` and the source's aspect ratio."""
    return 2 * max(round(track.size[0] * height / track.size[1] / 2), 1), 2 * max(round(height / 2), 1)


def draw_label(
    canvas: Pixels, text: str, origin: Sequence[float], scale: float, color: Sequence[int] = TEXT_COLOR
) -> None:
    """Draw `text` on a dark box whose top left is at `origin`, moved inside the canvas if necessary."""
    thickness = max(round(1.4 * scale), 1)
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    margin = max(height // 3, 2)
    box_size = np.array([width, height]) + 2 * margin
    x, y = np.minimum(origin, canvas.shape[1::-1] - box_size).clip(0).astype(int).tolist()
    canvas[y : y + box_size[1], x : x + box_size[0]] //= 4
    position = x + margin, y + margin + height - height // 8
    cv2.putText(canvas, text, position, cv2.FONT_HERSHEY_SIMPLEX, scale, color, thickness, cv2.LINE_AA)


def write_track_video(path: Path, track: PersonTrack, images: Iterable[Pixels]) -> None:
    """Encode one image for each of the track's samples, on its playback clock and with its audio."""
    with closing(TrackVideo(track)) as video:
        audio_source = (
            video.path if video.read_image(track.times[0]) and Path(track.source).is_file() else None
        )
    with (
        closing(VideoWriter(path, audio_source)) as writer,
        closing(AsyncWriter[tuple[Pixels, float]](lambda item: writer.write(*item), 4)) as queue,
    ):
        for item in zip(images, (track.times * track.slow_motion_factor).tolist(), strict=True):
            queue.put(item)
