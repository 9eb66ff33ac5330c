"""Synthetic projections of motion capture, as the frames that lifting and the analyses take."""

import numpy as np

from poise import Frame, Lifting, Poses
from poise.core.geometry import compute_body_boxes
from poise.datasets.human36m import View
from poise.lifting.frame_lifter import lift_frames
from poise.lifting.lifter import open_lifter


def build_frames(view: View, people: int = 1) -> list[Frame]:
    """The view's 2D track, as that many people with ids from 1."""
    keypoints, scores = view.keypoints.astype(np.float32), view.scores.astype(np.float32)
    parts = [
        part[:, None].repeat(people, 1) for part in (keypoints, scores, compute_body_boxes(keypoints, scores))
    ]
    return [
        Frame(index, index / view.fps, Poses(*row, np.ones(people), 1 + np.arange(people)), view.size)
        for index, row in enumerate(zip(*parts, strict=True))
    ]


def lift_view(view: View, causal: bool = False, lifting: Lifting | None = None) -> list[Frame]:
    """What poise makes of the view's 2D track; by default it knows nothing of the camera or the person."""
    return list(lift_frames(build_frames(view), open_lifter(None, causal), lifting or Lifting(), 256))
