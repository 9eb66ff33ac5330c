"""From an image to poses: a detector and a top-down model, or a one-stage model alone."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels
from poise.core.matching import apply_oks_nms
from poise.core.poses import Poses
from poise.core.skeleton import FOOT_NAMES, Skeleton
from poise.inference.callable_detector import CallableDetector, parse_boxes
from poise.inference.crop_rotation import estimate_with_rotation
from poise.inference.one_stage import OneStageEstimator
from poise.inference.top_down import TopDownEstimator
from poise.media.image_buffer import ImageBuffer, RgbBuffer
from poise.media.images import ColorOrder, ImageLike
from poise.runtime.download import resolve_model_path
from poise.runtime.engine import open_engine
from poise.runtime.hardware import Hardware
from poise.runtime.registry import MODELS

MIN_SCORE = 0.4
MAX_TILES = 16
_CONFIDENT_BOX_SCORE = MIN_SCORE

ModelName = str | os.PathLike[str]
Detector = OneStageEstimator | CallableDetector


@dataclass(frozen=True)
class Model:
    """Call it on an image to get `Poses`. Made by `load`. It is thread-safe, fork-safe and picklable."""

    detector: Detector
    top_down: TopDownEstimator | None
    lifter: Path | None = None  # in place of the bundled ones
    hardware: Hardware = Hardware()  # noqa: RUF009 (it is frozen)

    @property
    def skeleton(self) -> Skeleton:
        """The keypoints that it estimates."""
        return (self.top_down or self.detector).skeleton

    def enable_feet(self) -> Model:
        """Return the model with its optional foot keypoints, if it has any. No file is loaded."""
        return replace(self, top_down=self.top_down and self.top_down.enable_feet())

    def __call__(
        self,
        image: ImageLike,
        min_score: float = MIN_SCORE,
        *,
        boxes: ArrayLike | None = None,
        color_order: ColorOrder = "rgb",
    ) -> Poses:
        """Estimate the poses in one image.

        Args:
            image: A path, encoded bytes, an open file, a PIL image or an (H, W, 3) array.
            min_score: The lowest person score to report, from 0 to 1.
            boxes: (N, 4) corners. A top-down model then gives one pose for each, in their order,
                whatever its score.
            color_order: The channel order of an array: "rgb", or "bgr" as from OpenCV.

        Returns:
            The people, by descending score.

        Example:
            >>> poses = poise.load()("team.jpg")  # doctest: +SKIP
        """
        buffer = RgbBuffer(image, color_order)
        if boxes is None:
            return self.estimate(buffer, check_min_score(min_score), low_latency=True)
        if self.top_down is None:
            raise PoiseError("a one-stage model detects people itself, so it takes no boxes")
        return self.top_down(buffer, parse_boxes(boxes)[0])

    def predict_batch(
        self, images: Iterable[ImageLike], min_score: float = MIN_SCORE, *, color_order: ColorOrder = "rgb"
    ) -> list[Poses]:
        """Estimate the poses in many images, decoding and running several at once.

        Args:
            images: Any iterable of what the model takes, in any sizes, or an (N, H, W, 3) array.
            min_score: The lowest person score to report, from 0 to 1.
            color_order: The channel order of arrays.

        Returns:
            For each image, in order, the `Poses` that calling the model gives.

        Example:
            >>> results = poise.load().predict_batch(["a.jpg", "b.jpg"])  # doctest: +SKIP
        """
        if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", 4) < 4:
            raise PoiseError(f"images must be a list of images, got one {type(images).__name__}")
        results: list[Poses] = []
        with closing(self.estimate_stream(images, check_min_score(min_score), color_order)) as stream:
            for result in stream:
                if isinstance(result, PoiseError):
                    raise PoiseError(f"images[{len(results)}]: {result}") from result
                results.append(result[1])
        return results

    def estimate_stream(
        self, images: Iterable[ImageLike], min_score: float, color_order: ColorOrder = "rgb"
    ) -> Generator[tuple[RgbBuffer, Poses] | PoiseError]:
        """Yield, in order and with bounded memory, each decoded image and its poses, or its error."""

        def process_image(image: ImageLike) -> tuple[RgbBuffer, Poses] | PoiseError:
            try:
                buffer = RgbBuffer(image, color_order)
                return buffer, self.estimate(buffer, min_score)
            except PoiseError as error:
                return error

        # The caller's own detector may not be thread-safe.
        worker_count = 1 if isinstance(self.detector, CallableDetector) else self.hardware.stream_count + 1
        executor = ThreadPoolExecutor(worker_count, "poise-predict")
        pending: deque[Future[tuple[RgbBuffer, Poses] | PoiseError]] = deque()
        try:
            for image in images:
                pending.append(executor.submit(process_image, image))
                if len(pending) >= 2 * worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)

    def estimate(self, image: ImageBuffer, min_score: float, low_latency: bool = False) -> Poses:
        """Return the poses in a decoded image. For `low_latency`, see `Engine.run`."""
        if self.top_down is None:
            return self.detector(image, min_score, low_latency)
        detections = self.detector(image, get_min_box_score(min_score), low_latency)
        poses = estimate_with_rotation(self.top_down, image, detections)
        poses = replace(poses, scores=combine_scores(detections.scores, poses.scores))
        poses = poses[poses.scores >= min_score]
        return poses[apply_oks_nms(poses, poses.scores)]


def combine_scores(box_scores: Floats, pose_scores: Floats) -> Floats:
    """Return (N,) person scores. The top-down model ranks poses best, so it has most weight.

    A low-confidence box's result never exceeds its own score, so such boxes below a threshold need no crop.
    """
    limits = np.where(box_scores < _CONFIDENT_BOX_SCORE, box_scores, 1)
    return np.minimum(limits, pose_scores * box_scores**0.25)


def get_min_box_score(min_score: float) -> float:
    """Return the lowest detector score at which a pose can reach `min_score`."""
    return min(min_score, _CONFIDENT_BOX_SCORE)


def check_min_score(min_score: float) -> float:
    """Return `min_score`, or raise PoiseError if it is out of range."""
    if not 0 <= min_score <= 1:
        raise PoiseError(f"min_score must be between 0 and 1, got {min_score}")
    return min_score


def load(
    model: ModelName = "default",
    *,
    feet: bool = False,
    finder: ModelName | Callable[[Pixels], ArrayLike] | None = None,
    lifter: ModelName | None = None,
    tiles: int = 1,
    engine: str = "auto",
    device: str = "cpu",
    precision: str = "auto",
    threads: int = 0,
    models_dir: ModelName | None = None,
) -> Model:
    """Load a model.

    Args:
        model: A name from `poise models`, or an ONNX file. A lifter goes with the default 2D model.
        feet: Give 23 keypoints: COCO's 17, then each foot's big toe, small toe and heel.
        finder: The person detector of a top-down model: a name, a file, or a function from an RGB array
            to (N, 4) boxes. By default the bundled one.
        lifter: A 3D model's file, in place of the bundled ones.
        tiles: Also detect in a grid of this many tiles per side, for distant people.
        engine: On a CPU, "auto", "openvino" or "onnxruntime".
        device: "cpu", "cuda" or "tensorrt", optionally with an index such as "cuda:1".
        precision: For TensorRT, "fp32", "fp16" or "int8".
        threads: CPU cores for inference; 0 is all.
        models_dir: The directory of downloaded models, in place of the cache.

    Returns:
        A `Model`, to call on images or to pass to `track`.

    Example:
        >>> model = poise.load("default", feet=True)  # doctest: +SKIP
    """
    if tiles not in range(1, MAX_TILES + 1):
        raise PoiseError(f"tiles must be a whole number from 1 to {MAX_TILES}, got {tiles}")
    hardware, directory = (
        Hardware(engine, device, precision, threads),
        Path(models_dir) if models_dir else None,
    )
    lifter_path = resolve_model_path(lifter, directory) if lifter else None
    spec = MODELS.get(model) if isinstance(model, str) else None
    path = resolve_model_path(spec.feet_variant if feet and spec and spec.feet_variant else model, directory)
    pose_engine = open_engine(path, hardware)
    if pose_engine.info.task == "lifter":
        pose_engine, lifter_path = open_engine(resolve_model_path("default"), hardware), lifter_path or path
    if pose_engine.info.task == "boxes":
        raise PoiseError(f"{model} gives only boxes: pass it as the finder of a top-down model")

    detector: Detector
    if pose_engine.info.task == "one-stage":
        if finder is not None:
            raise PoiseError(f"{model} detects people itself, so it takes no finder")
        detector, top_down = OneStageEstimator(pose_engine, tiles), None
    else:
        top_down = TopDownEstimator(pose_engine, feet, bool(spec and spec.test_time_augmentation))
        if callable(finder):
            detector = CallableDetector(finder)
        else:
            box_engine = open_engine(resolve_model_path(finder or "finder", directory), hardware)
            if box_engine.info.task not in ("one-stage", "boxes"):
                raise PoiseError(f"{finder} is a {box_engine.info.family} model, which cannot detect people")
            detector = OneStageEstimator(box_engine, tiles)
    loaded = Model(detector, top_down, lifter_path, hardware)
    if feet and not set(FOOT_NAMES) <= set(loaded.skeleton.names):
        raise PoiseError(f"{model} has no foot keypoints; for feet use a bundled model or an RTMPose by name")
    return loaded
