"""RTMPose's SimCC codec: each keypoint's x and y are classified separately."""

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, compute_body_boxes
from poise.core.skeleton import COCO, Skeleton
from poise.runtime.engine import Engine

SIMCC_CROP_PADDING = 1.25
_HALPE_FEET = [f"{side}_{part}" for part in ("big_toe", "small_toe", "heel") for side in ("left", "right")]
HALPE = Skeleton.named([*COCO.names, "head", "neck", "pelvis", *_HALPE_FEET])


def detect_simcc_skeleton(engine: Engine) -> Skeleton:
    """Return COCO or Halpe-26. The files leave their keypoint count dynamic, so this runs the model."""
    width, height = engine.info.input_sizes[0]
    keypoint_count = engine.run(np.zeros((1, height, width, 3), np.uint8))[0][0].shape[1]
    if keypoint_count not in (len(COCO), len(HALPE)):
        raise PoiseError(
            f"this RTMPose file has {keypoint_count} keypoints; expected COCO's 17 or Halpe's 26"
        )
    return COCO if keypoint_count == len(COCO) else HALPE


def decode_simcc(logits_x: Floats, logits_y: Floats, crop_width: int) -> list[Floats]:
    """Decode (N, K, bins) logits.

    Returns:
        (N, K, 2) keypoints in crop pixels, (N, K) their scores, and (N, 4) boxes and (N,) pose scores,
        which RTMPose does not predict and which are derived from COCO's 17 keypoints.
    """
    bins_per_pixel = logits_x.shape[2] / crop_width
    bins = np.stack([logits_x.argmax(2), logits_y.argmax(2)], 2)
    keypoints = (bins / bins_per_pixel + 0.5).astype(np.float32)
    peaks = np.minimum(logits_x.max(2), logits_y.max(2)).clip(0, 1).astype(np.float32)
    body = np.s_[:, : len(COCO)]
    upper_half = np.sort(peaks[body], 1)[:, len(COCO) // 2 :]  # the rest may be out of view
    return [keypoints, peaks, compute_body_boxes(keypoints[body], peaks[body]), upper_half.mean(1)]
