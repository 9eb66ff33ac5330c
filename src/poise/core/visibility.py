"""Which of the 3D skeleton's joints are visible in 2D. The lifter infers the others."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from poise.core.body import BODY
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.core.skeleton import Skeleton

# A joint that 2D skeletons lack counts as visible when one of these is.
PROXY_KEYPOINTS = {
    "pelvis": "hip",
    "spine": "hip",
    "thorax": "shoulder",
    "neck": "shoulder",
    "head": "shoulder",
}


def find_visible_joints(
    scores: Floats, skeleton: Skeleton, min_score: float = VISIBLE_SCORE
) -> NDArray[np.bool_]:
    """(..., K) scores of a 2D skeleton's keypoints -> (..., 17) visibility in `BODY`'s order."""
    visible: NDArray[np.bool_] = (scores >= min_score).astype(np.float32) @ _build_proxy_matrix(skeleton) > 0
    return visible


@cache
def _build_proxy_matrix(skeleton: Skeleton) -> Floats:
    """Return (K, 17), 1 where a visible 2D keypoint makes a 3D joint visible."""
    columns = [np.isin(range(len(skeleton)), skeleton.find(PROXY_KEYPOINTS.get(n, n))) for n in BODY.names]
    return np.stack(columns, 1).astype(np.float32)
