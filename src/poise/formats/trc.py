"""OpenSim's marker files, with the marker names and axes of its Rajagopal full-body model."""

from typing import TextIO

import numpy as np

from poise.core.body import BODY, JOINT_INDICES, normalize_vectors
from poise.core.geometry import Floats
from poise.core.skeleton import FOOT_NAMES
from poise.formats.skeleton_animation import Animation, AnimationWriter

# OpenSim crashes on a marker that has the name of a body, such as "pelvis".
_PAIRED_MARKERS = {
    **{"hip": "HJC", "knee": "KJC", "ankle": "AJC", "shoulder": "SJC", "elbow": "EJC", "wrist": "WJC"},
    **{"big_toe": "TOE", "small_toe": "MT5", "heel": "CAL"},
}
MARKER_NAMES = {"pelvis": "MidHip", "spine": "Spine", "thorax": "Thorax", "neck": "Neck", "head": "Head"} | {
    f"{side}_{part}": side[0].upper() + marker
    for side in ("left", "right")
    for part, marker in _PAIRED_MARKERS.items()
}


class TrcWriter(AnimationWriter):
    """A marker at each joint and, if the track has feet, at the heels and toes."""

    def save(self, file: TextIO, animation: Animation) -> None:
        rate, points, count = animation.rate, animation.joints, len(animation.times)
        names = BODY.names
        if animation.feet is not None:
            names, points = names + FOOT_NAMES, np.hstack([points, animation.feet])
        header = {
            "DataRate": rate,
            "CameraRate": rate,
            "NumFrames": count,
            "NumMarkers": len(names),
            "Units": "m",
        }
        header |= {"OrigDataRate": rate, "OrigDataStartFrame": 1, "OrigNumFrames": count}
        lines = [
            ["PathFileType", 4, "(X/Y/Z)", f"poise_{animation.stature_label}.trc"],
            header,
            header.values(),
            ["Frame#", "Time", *(f"{MARKER_NAMES[name]}\t\t" for name in names)],
            ["", "", *(f"{axis}{number}" for number in range(1, len(names) + 1) for axis in "XYZ")],
            [],
        ]
        file.writelines("\t".join(map(str, line)) + "\n" for line in lines)
        columns = _convert_to_model_axes(points).reshape(count, -1)
        table = np.column_stack([1 + np.arange(count), animation.times, columns])
        np.savetxt(file, table, ["%d", "%.6f"] + ["%.4f"] * (3 * len(names)), "\t")


def _convert_to_model_axes(points: Floats) -> Floats:
    """Rotate (T, J, 3) y-up `points` so that the person faces x on average, and center their path.

    The model's pelvis can rotate only 90 degrees from x, and move only a few meters from the origin.
    """
    hip_axes = points[:, JOINT_INDICES["right_hip"]] - points[:, JOINT_INDICES["left_hip"]]
    x, _, z = normalize_vectors(hip_axes).mean(0)
    sine, cosine = np.sin(angle := np.arctan2(x, z)), np.cos(angle)
    rotated = points @ np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])
    return rotated - (rotated[:, 0].min(0) + rotated[:, 0].max(0)) * (0.5, 0, 0.5)
