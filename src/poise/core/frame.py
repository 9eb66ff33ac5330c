"""The result for one video frame or image."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from poise.core.geometry import Floats, Pixels, Size
from poise.core.poses import LiftedPoses, Poses, TrackedPoses

if TYPE_CHECKING:
    from poise.media.source_options import SourceOptions


@dataclass(frozen=True, eq=False)
class Frame:
    """The poses in one video frame, with its timestamp. An image is a source with one frame."""

    index: int  # in the source, from 0
    time: float  # seconds of real time since the source's first frame
    poses: Poses
    size: Size  # width and height of the upright frame
    source: str = ""  # a path, a camera, or a URL without its secrets
    dropped: int = 0  # live frames skipped just before this one
    gap: float = 0.0  # seconds just before this frame during which a live source was disconnected
    image: Pixels | None = field(default=None, repr=False)  # (H, W, 3) RGB, if requested
    up: Floats | None = None  # (3,) unit vector against gravity, in camera axes, if lifted
    mirrored: bool = False  # the source is flipped horizontally; keypoint names and 3D are anatomical
    slow_motion_factor: float = 1.0  # seconds of playback per second of real time
    no_signal: bool = False  # the image is black, covered or frozen, so it says nothing about the scene
    source_options: SourceOptions | None = field(default=None, repr=False)  # to decode the source again
    camera_moving: bool = False  # the background moves, so a change of `poses.root` is not travel
    camera_height: float | None = None  # meters above the ground plane whose normal is `up`, in lifted video
    stature: float | None = None  # the given meters that the 3D is scaled to; None if the default is assumed

    @property
    def playback_time(self) -> float:
        """Seconds since the first frame as a video player shows them: `time`, except in slow motion."""
        return self.time * self.slow_motion_factor

    def to_pandas(self) -> Any:
        """Return `poses.to_pandas()` with leading `source`, `frame` and `time` columns.

        Example:
            >>> pandas.concat(frame.to_pandas() for frame in poise.track("clip.mp4"))  # doctest: +SKIP
        """
        table = self.poses.to_pandas()
        for name, value in (("time", self.time), ("frame", self.index), ("source", self.source)):
            table.insert(0, name, value)
        return table


# Static types for the frames of `track`. At run time each is `Frame`.
if TYPE_CHECKING:

    class TrackedFrame(Frame):
        poses: TrackedPoses

    class LiftedFrame(TrackedFrame):
        poses: LiftedPoses
        up: Floats

else:
    TrackedFrame = LiftedFrame = Frame
