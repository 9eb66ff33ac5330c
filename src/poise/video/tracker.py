"""Frame by frame: detect, propagate, associate, smooth and lift."""

import warnings
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.poses import Poses, TrackedPoses
from poise.inference.model import MIN_SCORE, Model, ModelName, check_min_score, load
from poise.lifting.causal_refiner import CausalRefiner
from poise.lifting.frame_lifter import FrameLifter
from poise.lifting.lifter import Lifter, open_lifter
from poise.lifting.sequence import Lifting
from poise.media.camera_motion import CameraMotionMonitor
from poise.media.image_buffer import RgbBuffer
from poise.media.images import ColorOrder, ImageLike
from poise.tracking.association import MAX_TRACK_AGE_S, TrackAssociator
from poise.tracking.box_propagation import BoxPropagator, PropagatedFrame
from poise.tracking.detection_scheduler import ScheduledFrame
from poise.tracking.interpolation import AssociatedFrame, interpolate_frames
from poise.tracking.motion_model import EXTRAPOLATION_POLICY, INTERPOLATION_POLICY
from poise.tracking.smoothing import OneEuroFilter
from poise.tracking.swap_filter import LeftRightSwapFilter

_LONG_STEP_WARNING_COUNT = 2  # consecutive steps above MAX_TRACK_AGE_S that suggest milliseconds


def enable_lifter_keypoints(model: Model, lifter: Lifter | None) -> Model:
    """Return `model`, with its feet enabled if `lifter` takes them."""
    return model.enable_feet() if lifter and lifter.skeleton.has_feet else model


class _LiftingStage:
    """Causal lifting and refinement, one frame at a time."""

    def __init__(self, lifter: Lifter, scene: Lifting) -> None:
        self._lifter, self._refiner = FrameLifter(lifter, scene), CausalRefiner(scene)
        self._motion_monitor = CameraMotionMonitor()

    def lift_poses(self, poses: Poses, frame: ScheduledFrame) -> Frame:
        is_moving = self._motion_monitor.update(frame.image, frame.time, poses.boxes)
        tracked = Frame(0, frame.time, poses, frame.image.size, camera_moving=is_moving)
        return self._refiner.refine_frame(*self._lifter.push([tracked]))


class Tracker:
    """Tracks people through frames that the caller holds. Use one for each video.

    Args:
        model: A loaded model, a name or a path.
        min_score: The lowest person score to report, from 0 to 1.
        smooth: False gives the keypoints without temporal filtering.
        lift: True or a `Lifting` adds 3D from the causal lifter; `up` is then the last frame's.
        every_frame: Run the network on every person in every frame, also on those who barely move.
        color_order: The channel order of arrays: "rgb", or "bgr" as from OpenCV.

    Example:
        >>> tracker = poise.Tracker()  # doctest: +SKIP
        >>> poses = tracker.update(image, time=0.0)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: Model | ModelName | None = None,
        *,
        min_score: float = MIN_SCORE,
        smooth: bool = True,
        lift: bool | Lifting = False,
        every_frame: bool = False,
        color_order: ColorOrder = "rgb",
    ) -> None:
        self.model = model if isinstance(model, Model) else load(model or "default")
        self._smooth, self._color_order = smooth, color_order
        lifter = open_lifter(self.model.lifter, True) if lift else None
        self._lifting_stage = lifter and _LiftingStage(lifter, Lifting.from_argument(lift))
        tracked_model = enable_lifter_keypoints(self.model, lifter)
        self._skeleton = tracked_model.skeleton
        self._propagator = BoxPropagator(tracked_model, check_min_score(min_score), every_frame)
        self.scheduler, self._associator = self._propagator.scheduler, TrackAssociator(self._skeleton)
        self._swap_filter, self._smoother = LeftRightSwapFilter(self._skeleton), OneEuroFilter()
        self._previous: AssociatedFrame | None = None
        self._long_step_count = 0
        self.up: Floats | None = None

    def update(self, image: ImageLike, time: float, *, color_order: ColorOrder | None = None) -> TrackedPoses:
        """Track the next frame.

        Args:
            image: The frame, in any form that a model takes.
            time: Its timestamp in seconds, which must not decrease.
            color_order: In place of the tracker's.

        Returns:
            The people, in order of track ID.
        """
        (frame,) = self.scheduler([RgbBuffer(image, color_order or self._color_order)], [float(time)])
        self._check_time_unit(frame.time)
        poses = self._filter_poses(self._associate(self.propagate(frame, live=True)))
        if self._lifting_stage:
            lifted = self._lifting_stage.lift_poses(poses, frame)
            poses, self.up = lifted.poses.select_skeleton(self.model.skeleton), lifted.up
        return cast("TrackedPoses", poses)

    def propagate(self, frame: ScheduledFrame, live: bool) -> PropagatedFrame:
        """Estimate the poses in the next frame from `scheduler`. It may run ahead on another thread."""
        return self._propagator.step(frame, EXTRAPOLATION_POLICY if live else INTERPOLATION_POLICY)

    def track_frames(self, frames: Iterable[PropagatedFrame], live: bool) -> Generator[Poses]:
        """Yield the tracked 2D poses of frames from `propagate`. Unless `live`, it reads a few ahead."""
        tracked = map(self._associate, frames)
        for frame in tracked if live else interpolate_frames(tracked):
            yield self._filter_poses(frame)

    def _associate(self, propagated: PropagatedFrame) -> AssociatedFrame:
        frame = propagated.source
        if propagated.is_keyframe or self._previous is None:
            poses = self._associator.assign_ids(propagated.poses, frame.image, frame.time)
        else:
            poses = replace(propagated.poses, ids=self._previous.poses.ids)
        self._previous = AssociatedFrame(
            frame.time, frame.is_reset, poses, propagated.is_extrapolated, propagated.has_swapped
        )
        return self._previous

    def _filter_poses(self, frame: AssociatedFrame) -> Poses:
        poses = frame.poses
        if self._smooth:
            if frame.is_reset:
                self._swap_filter, self._smoother = LeftRightSwapFilter(self._skeleton), OneEuroFilter()
            poses = self._smoother(self._swap_filter(poses, frame.time), frame.time)
        assert poses.ids is not None
        return poses[np.argsort(poses.ids)]  # also a copy, which the caller may change

    def _check_time_unit(self, time: float) -> None:
        step = time - self._previous.time if self._previous else 0.0
        self._long_step_count = self._long_step_count + 1 if step > MAX_TRACK_AGE_S else 0
        if self._long_step_count == _LONG_STEP_WARNING_COUNT:
            warnings.warn(
                f"time advanced by {step:g} seconds between frames, and track IDs expire after "
                f"{MAX_TRACK_AGE_S:g}; if it is in milliseconds, divide it by 1000",
                stacklevel=3,
            )
