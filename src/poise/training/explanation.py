"""Visual explanations of a network's predictions: Grad-CAM++, and its keypoint heatmaps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, compute_iou
from poise.core.poses import Poses
from poise.draw.heatmaps import Heatmap
from poise.inference.model import Detector, Model, load
from poise.inference.one_stage import OneStageEstimator
from poise.inference.top_down import TopDownEstimator
from poise.media.image_buffer import RgbBuffer
from poise.models.cpmri_tpr.network import HEATMAP_STRIDE
from poise.models.efficient_rtmo.coordinate_classifier import BIN_SPAN
from poise.models.fsem_pose.network import PEAK_STRIDE, FsemOutputs
from poise.training.checkpoint import load_checkpoint
from poise.training.model_info import build_model_info
from poise.training.torch_engine import TorchEngine

_BACKBONE_LEVEL = -2  # stride 16: coarse enough to represent body parts, fine enough to separate people


@dataclass(frozen=True)
class Explanation:
    """The poses in an image, and heatmaps over it."""

    poses: Poses
    attention: list[Heatmap]
    heatmaps: list[Heatmap] | None  # None if the network only regresses its keypoints


def compute_grad_cam_plus_plus(activations: Tensor, gradients: Tensor) -> Tensor:
    """(H, W) from (C, H, W) activations and a logit's gradients there (Chattopadhay et al. 2018).

    The target is taken as the logit's exponential, whose higher derivatives are powers of the gradient. Its
    weights then have the form g^2 / (2 g^2 + g^3 sum(A)), and only positive gradients count.
    """
    positive_gradients = gradients.relu()
    totals = activations.relu().sum((1, 2), keepdim=True)  # some backbones end a stage without a ReLU
    weights = (positive_gradients / (2 + totals * positive_gradients)).sum((1, 2), keepdim=True)
    return (weights * activations.relu()).sum(0)


def explain_image(
    checkpoint: Path, image: RgbBuffer, detector: str | None, keypoint_names: Sequence[str], min_score: float
) -> Explanation:
    """Run `checkpoint` on `image`, and explain the keypoints whose names contain any of `keypoint_names`."""
    metadata, tensors = load_checkpoint(checkpoint)
    task, skeleton = metadata.task, metadata.skeleton
    if task == "lifter":
        raise PoiseError(f"{checkpoint} holds a lifter, which takes no images")
    if unknown := [name for name in keypoint_names if not skeleton.find(name)]:
        raise PoiseError(f"no keypoint is named {unknown[0]!r}: choose from {', '.join(skeleton.names)}")
    model, indices = metadata.build_model(tensors), skeleton.find(*keypoint_names)
    engine = TorchEngine(model, build_model_info(metadata, model))
    if task == "top-down":
        return _explain_top_down(engine, load(finder=detector).detector, image, indices, min_score)
    if detector is not None:
        raise PoiseError(f"{checkpoint} detects people itself, so it takes no --finder")
    return _explain_one_stage(engine, image, indices, min_score)


def _explain_top_down(
    engine: TorchEngine, detector: Detector, image: RgbBuffer, indices: Sequence[int], min_score: float
) -> Explanation:
    """The target is the height of each keypoint's peak above the mean of its log heatmap."""
    top_down, attention, heatmaps = TopDownEstimator(engine, feet=True), [], []
    boxes = Model(detector, top_down).estimate(image, min_score).boxes
    poses = top_down(image, boxes)  # again, so that the poses come from the explained crops
    for box in boxes:
        (transform,), (crop,), _ = top_down.preprocess(image, box[None], np.zeros(1))
        with _capture_outputs(engine.model.fusion) as captured:
            out = engine.model(torch.tensor(crop))
        presence = out.presence[0, indices].sigmoid().detach()
        log_heatmaps = out.heatmaps[0, indices].flatten(1).clamp(min=1e-30).log()
        attention.append(
            _compute_cam(
                (presence * (log_heatmaps.amax(1) - log_heatmaps.mean(1))).mean(),
                captured[0],
                engine.model.stride,
                transform,
            )
        )
        maps = out.heatmaps[0, indices].detach()
        maps = maps / maps.amax((1, 2), keepdim=True) * presence[:, None, None]
        heatmaps.append(Heatmap(maps.amax(0).numpy(), transform * (HEATMAP_STRIDE, HEATMAP_STRIDE, 1)))
    return Explanation(poses, attention, heatmaps)


def _explain_one_stage(
    engine: TorchEngine, image: RgbBuffer, indices: Sequence[int], min_score: float
) -> Explanation:
    """The target is each person's score or, for a subset of the keypoints, their visibility logits."""
    detector = OneStageEstimator(engine)
    poses = detector(image, min_score)
    transform, inputs = detector.preprocess(image, np.array([0, 0, *image.size], np.float32))
    with _capture_outputs(engine.model.backbone) as captured:
        outputs = engine.model(torch.tensor(inputs))
    out = outputs.one_to_one if isinstance(outputs, FsemOutputs) else outputs
    boxes = (out.boxes[0].detach().numpy() * transform[0, 0]).clip(0, image.size * 2)
    cells = compute_iou(poses.boxes, boxes).argmax(1).tolist()
    targets = out.scores[0] if len(indices) == len(poses.skeleton) else out.visibility[0, :, indices].mean(1)
    level, stride = captured[0][_BACKBONE_LEVEL], engine.model.backbone.strides[_BACKBONE_LEVEL]
    attention = [_compute_cam(targets[cell], level, stride, transform) for cell in cells]
    heatmaps = None
    with torch.no_grad():
        if isinstance(outputs, FsemOutputs) and outputs.heatmaps is not None:
            maps = outputs.heatmaps[0, indices].sigmoid().amax(0).numpy()
            heatmaps = [Heatmap(maps, transform * (PEAK_STRIDE, PEAK_STRIDE, 1))]
        elif out.vectors is not None:
            heatmaps = [_compute_bin_heatmap(engine.model.classifier, out, cell, indices) for cell in cells]
            heatmaps = [
                replace(heatmap, transform=heatmap.transform * transform[0, 0]) for heatmap in heatmaps
            ]
    return Explanation(poses, attention, heatmaps)


def _compute_bin_heatmap(classifier: Any, out: Any, cell: int, indices: Sequence[int]) -> Heatmap:
    """Return the outer product of the coordinate classifier's x and y distributions, in input pixels."""
    box = out.boxes[0, cell]
    logits = classifier(out.vectors[0, cell, None], box[None], out.centers[cell, None]).logits
    x_probabilities, y_probabilities = (
        (axis[0, indices] - axis[0, indices].amax(1, keepdim=True)).exp() for axis in logits
    )
    maps = (
        y_probabilities[:, :, None]
        * x_probabilities[:, None]
        * out.visibility[0, cell, indices, None, None].sigmoid()
    )
    counts = np.array(classifier.bins)
    steps = BIN_SPAN * (box[2:] - box[:2]).numpy() / (counts - 1)
    corner = (box[2:] + box[:2]).numpy() / 2 - steps * counts / 2
    return Heatmap(maps.amax(0).numpy(), np.column_stack([np.diag(steps), corner]))


@contextmanager
def _capture_outputs(layer: nn.Module) -> Iterator[list[Any]]:
    """Collect the outputs of `layer` while the block runs."""
    captured: list[Any] = []
    with layer.register_forward_hook(lambda _layer, _inputs, output: captured.append(output)):
        yield captured


def _compute_cam(target: Tensor, activations: Tensor, stride: int, transform: Floats) -> Heatmap:
    (gradients,) = torch.autograd.grad(target, activations, retain_graph=True)
    cam = compute_grad_cam_plus_plus(activations[0].detach(), gradients[0])
    # Its channel weights are global, so alone it would also highlight every other person and keypoint.
    cam = cam * gradients[0].norm(dim=0)
    return Heatmap((cam / (cam.max() + 1e-30)).numpy(), transform * (stride, stride, 1))
