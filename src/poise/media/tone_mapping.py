"""HDR to SDR by ITU-R BT.2408: reference white, 203 cd/m2, becomes SDR white, and brighter light clips.

FFmpeg's filter converts whole frames, which takes longer than tracking them. This converts only the crops.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

from poise.core.geometry import Pixels

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
_WHITE_CD, _HLG_PEAK_CD, _PQ_PEAK_CD = 203, 1000, 10000
_WHITE_LEVEL = 2**15  # in 16-bit linear light, which leaves room for colors outside BT.709
_HLG_GAMMA, _SDR_GAMMA = 1.2, 2.4
_BT2020_TO_LUMINANCE = np.tile([0.2627, 0.678, 0.0593], (3, 1))
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def tone_map(pixels: Pixels, transfer: int) -> Pixels:
    """Convert (H, W, 3) BT.2020 R'G'B', encoded with one of `HDR_TRANSFERS`, to SDR."""
    to_linear, hlg_gains, to_sdr = _build_tables(transfer)
    light = cv2.LUT(pixels, to_linear)
    if transfer == ColorTrc.ARIB_STD_B67:  # HLG's display gamma acts on luminance alone
        gains = cv2.LUT(cv2.transform(light, _BT2020_TO_LUMINANCE), hlg_gains)
        light = cv2.multiply(light, gains, scale=_HLG_PEAK_CD / _WHITE_CD * _WHITE_LEVEL / 65535**2)
    return np.asarray(cv2.LUT(cv2.transform(light, _BT2020_TO_BT709), to_sdr), np.uint8)


@cache
def _build_tables(transfer: int) -> tuple[NDArray[Any], ...]:
    """Return lookup tables from the signal to linear light, from luminance to HLG's gain, and to SDR."""
    signal, levels = np.arange(256) / 255, np.arange(2**16)
    if transfer == ColorTrc.ARIB_STD_B67:  # the constants are BT.2100's
        logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = 65535 * np.where(signal <= 0.5, signal**2 / 3, logarithmic)
    else:
        power = signal ** (1 / 78.84375)
        fraction = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
        linear = fraction * _PQ_PEAK_CD / _WHITE_CD * _WHITE_LEVEL
    return (
        linear.clip(0, 65535).round().astype(np.uint16),
        (65535 * (levels / 65535) ** (_HLG_GAMMA - 1)).round().astype(np.uint16),
        (255 * np.minimum(levels / _WHITE_LEVEL, 1) ** (1 / _SDR_GAMMA)).round().astype(np.uint8),
    )
