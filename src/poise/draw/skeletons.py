"""Drawing skeletons, bounding boxes and track IDs on images."""

from functools import cache
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from poise.core.draw_style import DEFAULT_DRAW_STYLE, Color, DrawStyle
from poise.core.geometry import Floats, Pixels, compute_box_corners, compute_box_sizes
from poise.core.skeleton import Skeleton
from poise.draw.face_blur import blur_face
from poise.media.images import ColorOrder, ImageLike, read_image

# Orange, sky blue and green are distinguishable with color blindness.
_SIDE_COLORS = {"left": (255, 150, 20), "right": (60, 180, 255), "middle": (40, 220, 150)}
_ID_COLORS = [(230, 159, 0), (86, 180, 233), (0, 200, 145), (240, 228, 66), (255, 120, 90), (224, 141, 217)]
SUBPIXEL_BITS = 4


class DrawablePoses(Protocol):
    """The fields of `Poses` that drawing reads. `Poses.draw` depends on this module, not the reverse."""

    @property
    def keypoints(self) -> Floats: ...
    @property
    def keypoint_scores(self) -> Floats: ...
    @property
    def boxes(self) -> Floats: ...
    @property
    def ids(self) -> NDArray[np.int64] | None: ...
    @property
    def skeleton(self) -> Skeleton: ...


def annotate_image(
    image: ImageLike, poses: DrawablePoses, style: DrawStyle, color_order: ColorOrder
) -> Pixels | Image.Image:
    """Draw on a copy of `image`. An array gives an array in `color_order`, anything else a PIL image."""
    canvas = read_image(image, color_order).copy()
    draw_poses(canvas, poses, style)
    if not isinstance(image, np.ndarray):
        return Image.fromarray(canvas)
    return read_image(canvas, color_order)  # swapping the channels is its own inverse


def draw_poses(canvas: Pixels, poses: DrawablePoses, style: DrawStyle = DEFAULT_DRAW_STYLE) -> None:
    """Draw `poses` on an (H, W, 3) RGB `canvas` in place."""
    if style.background is not True:
        canvas[:] = style.background or 0
    elif style.blur_faces:
        for keypoints, scores, box in zip(poses.keypoints, poses.keypoint_scores, poses.boxes, strict=True):
            blur_face(canvas, poses.skeleton, keypoints, scores, box)
    extents = compute_box_sizes(poses.boxes).max(1, initial=0)
    line_widths = np.clip(extents / 110, 1, max(canvas.shape) / 200 + 1).round().astype(int).tolist()
    visible = poses.keypoint_scores >= style.min_score
    for index, line_width in enumerate(line_widths):
        thickness = style.thickness or line_width
        if style.boxes:
            color = style.color or _get_id_color(0 if poses.ids is None else int(poses.ids[index]))
            corners = to_fixed_point(compute_box_corners(poses.boxes[index]))
            cv2.polylines(canvas, [corners], True, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        draw_limbs(canvas, poses.skeleton, poses.keypoints[index], visible[index], thickness, style.color)
    if style.ids and poses.ids is not None:
        for track_id, box in zip(poses.ids.tolist(), poses.boxes, strict=True):
            draw_track_id(canvas, track_id, ((box[0] + box[2]) / 2, box[1]))


def draw_limbs(
    canvas: Pixels,
    skeleton: Skeleton,
    points: Floats,
    visible: NDArray[np.bool_],
    thickness: int,
    color: Color | None = None,
) -> None:
    """Draw one person's (K, 2) `points` where (K,) `visible` is true, in `color` or else colored by side."""
    fixed = to_fixed_point(points)
    for side, limbs in group_limbs_by_side(skeleton).items():
        lines = list(fixed[limbs[visible[limbs].all(1)]])
        cv2.polylines(
            canvas, lines, False, color or _SIDE_COLORS[side], thickness, cv2.LINE_AA, SUBPIXEL_BITS
        )
    dots = list(fixed[visible, None].repeat(2, 1))  # a zero-length line renders as a dot
    cv2.polylines(canvas, dots, False, color or (255, 255, 255), thickness + 2, cv2.LINE_AA, SUBPIXEL_BITS)


def to_fixed_point(points: Floats) -> NDArray[np.int32]:
    """Convert points to OpenCV's pixel-center fixed-point format, with `SUBPIXEL_BITS` fractional bits."""
    return np.rint((points - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)


@cache
def group_limbs_by_side(skeleton: Skeleton) -> dict[str, NDArray[np.intp]]:
    """Return the (L, 2) keypoint indices of the "middle", "left" and "right" limbs."""
    limbs = np.array(skeleton.limbs, np.intp).reshape(-1, 2)
    left, right = (np.isin(limbs, skeleton.find(side)).any(1) for side in ("left", "right"))
    return {"middle": limbs[left == right], "left": limbs[left & ~right], "right": limbs[right & ~left]}


def draw_track_id(canvas: Pixels, track_id: int, anchor: tuple[float, float]) -> None:
    """Draw a label with `track_id` just above the point `anchor`."""
    text, scale = str(track_id), max(0.4, max(canvas.shape) / 2000)
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    margin = height // 3
    x, y = int(anchor[0] - width / 2), max(int(anchor[1]) - 2 * margin, height + margin)
    corners = (x - margin, y - height - margin), (x + width + margin, y + margin)
    cv2.rectangle(canvas, *corners, _get_id_color(track_id), cv2.FILLED)
    cv2.putText(
        canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), round(1 + scale), cv2.LINE_AA
    )


def _get_id_color(track_id: int) -> Color:
    return _ID_COLORS[track_id % len(_ID_COLORS)]
