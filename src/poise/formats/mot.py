"""MOTChallenge text."""

import numpy as np

from poise.core.frame import Frame
from poise.core.geometry import compute_box_sizes
from poise.formats.provenance import MOT_MARK
from poise.formats.text_file import TextFile

_ROW_FORMAT = "{},{:.0f},{:.2f},{:.2f},{:.2f},{:.2f},{:.4f},-1,-1,{}\n"


class MotWriter(TextFile):
    """One row for each box. Frames and pixels count from 1."""

    _z = MOT_MARK

    def write(self, frame: Frame) -> None:
        """Add a frame's boxes."""
        poses = frame.poses
        assert poses.ids is not None
        columns = [poses.ids, poses.boxes[:, :2] + 1, compute_box_sizes(poses.boxes), poses.scores]
        lines = []
        for row in np.column_stack(columns).tolist():
            lines.append(_ROW_FORMAT.format(frame.index + 1, *row, self._z))
            self._z = "-1"
        self.append("".join(lines))
