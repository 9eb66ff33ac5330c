"""Drawing upright 3D skeletons on a floor grid, in a panel beside the image."""

import math

import cv2
import numpy as np

from poise.core.body import (
    BODY,
    BODY_WITH_FEET,
    TO_BONES,
    compute_norms,
    compute_upright_axes,
    estimate_statures,
)
from poise.core.draw_style import DEFAULT_DRAW_STYLE, DrawStyle
from poise.core.frame import Frame
from poise.core.geometry import Floats, Pixels, compute_box_areas
from poise.draw.skeletons import SUBPIXEL_BITS, draw_limbs, draw_poses, draw_track_id, to_fixed_point
from poise.lifting.ground_plane import ANKLE_HEIGHT_M

_MAX_FIGURE_COUNT = 9
_BACKGROUND_GRAY, _GRID_COLOR = 24, (70, 74, 82)
_AZIMUTH, _ELEVATION = math.radians(35), math.radians(16)  # of the view, relative to the camera
_PROJECTION = np.array(
    [
        [math.cos(_AZIMUTH), math.sin(_AZIMUTH), 0],
        [
            math.sin(_AZIMUTH) * math.sin(_ELEVATION),
            -math.cos(_AZIMUTH) * math.sin(_ELEVATION),
            -math.cos(_ELEVATION),
        ],
    ]
)
_GRID_SPACING, _GRID_RADIUS = 0.4, 0.6  # meters


def render_frame(frame: Frame, style: DrawStyle = DEFAULT_DRAW_STYLE) -> Pixels:
    """Return a copy of `frame.image` with its poses drawn and, if it is lifted, the 3D panel beside it."""
    assert frame.image is not None
    height, width = frame.image.shape[:2]
    canvas = (
        frame.image.copy() if frame.up is None else np.hstack([frame.image, draw_figures_3d(frame, height)])
    )
    draw_poses(canvas[:, :width], frame.poses, style)
    return canvas


def draw_figures_3d(frame: Frame, height: int) -> Pixels:
    """Return a (height, 3/4 height, 3) panel of the nine largest people, each on a grid that scrolls."""
    canvas = np.full((height, 2 * round(3 * height / 8), 3), _BACKGROUND_GRAY, np.uint8)
    poses = frame.poses[np.sort(np.argsort(-compute_box_areas(frame.poses.boxes))[:_MAX_FIGURE_COUNT])]
    if not len(poses) or poses.keypoints_3d is None or poses.root is None or frame.up is None:
        return canvas
    axes, column_count = compute_upright_axes(frame.up), math.ceil(math.sqrt(len(poses)))
    row_count = math.ceil(len(poses) / column_count)
    cell_size = np.array([canvas.shape[1] / column_count, height / row_count])
    scale = (cell_size / (1.1, 1.5)).min() / estimate_statures(
        compute_norms(TO_BONES @ poses.keypoints_3d)
    ).max()
    skeleton, figures = BODY, poses.keypoints_3d
    if poses.feet_3d is not None:
        skeleton, figures = BODY_WITH_FEET, np.hstack([figures, poses.feet_3d])
    for index, (joints, root) in enumerate(zip(figures @ axes.T, poses.root @ axes.T, strict=True)):
        origin = cell_size * (index % column_count + 0.5, index // column_count + 0.5) + (0, 0.9 * scale)
        joints[:, 2] += ANKLE_HEIGHT_M - joints[: len(BODY), 2].min()
        floor = list(to_fixed_point(origin + scale * _build_grid_lines(root) @ _PROJECTION.T))
        cv2.polylines(canvas, floor, False, _GRID_COLOR, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        points = origin + scale * joints @ _PROJECTION.T
        draw_limbs(canvas, skeleton, points, np.ones(len(skeleton), bool), max(1, round(scale / 70)))
        if poses.ids is not None:
            draw_track_id(canvas, int(poses.ids[index]), (origin[0], points[:, 1].min() - 0.1 * scale))
    return canvas


def _build_grid_lines(root: Floats) -> Floats:
    """Return (L, 2, 3) endpoints of the grid lines near `root`, relative to the floor point below it."""
    x_values, y_values = (
        np.arange((_GRID_RADIUS - offset) % _GRID_SPACING - _GRID_RADIUS, _GRID_RADIUS, _GRID_SPACING)
        for offset in root[:2]
    )
    lines = [[(x, -_GRID_RADIUS, 0), (x, _GRID_RADIUS, 0)] for x in x_values] + [
        [(-_GRID_RADIUS, y, 0), (_GRID_RADIUS, y, 0)] for y in y_values
    ]
    return np.array(lines)
