"""Rotated crops for people who are not upright."""

from dataclasses import replace

import numpy as np

from poise.core.geometry import Floats, compute_body_boxes, compute_box_centers, compute_box_sizes
from poise.core.poses import VISIBLE_SCORE, Poses
from poise.inference.top_down import TopDownEstimator
from poise.media.image_buffer import ImageBuffer

# The top-down model handles moderate rotation, and its boxes are best in upright crops.
_ROTATION_START, _ROTATION_STOP = np.radians(40), np.radians(20)
_INVERTED_ANGLE = np.radians(115)
_LYING_ASPECT_RATIO = 1.2  # a box's width, in heights


def estimate_with_rotation(top_down: TopDownEstimator, image: ImageBuffer, detections: Poses) -> Poses:
    """Return a pose for each detection: the best of its upright crop and any rotated ones."""
    poses, zeros = top_down(image, detections.boxes), np.zeros(len(detections))
    torso_angles, (widths, heights) = compute_crop_angles(poses, zeros), compute_box_sizes(detections.boxes).T
    # The top-down model may miss a large rotation, which the detector's torso or box still indicates.
    inverted = (torso_angles == 0) & (np.abs(compute_crop_angles(detections, zeros)) > _INVERTED_ANGLE)
    lying = (torso_angles == 0) & (widths > _LYING_ASPECT_RATIO * heights)
    hypotheses, people = np.nonzero([torso_angles != 0, inverted, lying, lying])
    if not len(people):
        return poses
    half_sizes = compute_box_sizes(detections.boxes)[:, ::-1] / 2
    sideways = np.tile(compute_box_centers(detections.boxes), 2) + np.hstack([-half_sizes, half_sizes])
    boxes = np.stack([compute_crop_boxes(poses, torso_angles), detections.boxes, sideways, sideways])[
        hypotheses, people
    ]
    angles = np.stack([torso_angles, zeros + np.pi, zeros + np.pi / 2, zeros - np.pi / 2])[hypotheses, people]
    candidates = Poses.join([poses, tighten_boxes(top_down(image, boxes, angles), angles)])
    order = np.argsort(-candidates.scores, kind="stable")
    _, best_indices = np.unique(np.append(np.arange(len(poses)), people)[order], return_index=True)
    return candidates[order[best_indices]]


def compute_crop_angles(poses: Poses, previous_angles: Floats) -> Floats:
    """Return (N,) clockwise radians that make each torso upright, or for a low-confidence one its last."""
    shoulders, hips = poses.skeleton.find("shoulder"), poses.skeleton.find("hip")
    if not shoulders or not hips:
        return previous_angles
    spine = poses.keypoints[:, shoulders].mean(1) - poses.keypoints[:, hips].mean(1)
    angles = np.arctan2(spine[:, 0], -spine[:, 1])
    is_rotated = np.abs(angles) > np.where(previous_angles, _ROTATION_STOP, _ROTATION_START)
    is_confident = poses.keypoint_scores[:, shoulders + hips].min(1) > VISIBLE_SCORE
    is_long = np.hypot(*spine.T) > 0.12 * compute_box_sizes(poses.boxes).max(1)  # not pointing at the camera
    return np.where(is_confident & is_long, angles * is_rotated, previous_angles)


def compute_crop_boxes(poses: Poses, angles: Floats) -> Floats:
    """Return (N, 4) boxes that enclose each body when rotated by `angles` about their centers."""
    boxes = poses.boxes.copy()
    if (is_rotated := angles != 0).any():
        cos, sin = np.cos(angles[is_rotated]), np.sin(angles[is_rotated])
        axes = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)  # columns: the crop's x and y
        aligned = compute_body_boxes(poses.keypoints[is_rotated] @ axes, poses.keypoint_scores[is_rotated])
        centers, half_sizes = (
            (axes @ compute_box_centers(aligned)[..., None])[..., 0],
            compute_box_sizes(aligned) / 2,
        )
        boxes[is_rotated] = np.hstack([centers - half_sizes, centers + half_sizes])
    return boxes


def tighten_boxes(poses: Poses, angles: Floats) -> Poses:
    """Trim the boxes from rotated crops, whose corners extend far past the body."""
    if not angles.any():
        return poses
    bodies = compute_body_boxes(poses.keypoints, poses.keypoint_scores)
    trimmed = bodies.clip(np.tile(poses.boxes[:, :2], 2), np.tile(poses.boxes[:, 2:], 2))
    return replace(poses, boxes=np.where(angles[:, None] != 0, trimmed, poses.boxes))
