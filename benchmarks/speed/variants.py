"""Weights, FLOPs and CPU latency of every 2D preset, untrained, at its own input size.

Exported files are kept in `--out`; `--export-only` makes them without timing anything.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import print_table
from poise.core.skeleton import COCO
from poise.export.quantization import save_graph
from poise.export.tracing import trace_model
from poise.media.image_buffer import RgbBuffer
from poise.runtime.engine import Hardware, open_engine
from poise.training.checkpoint import CheckpointMetadata
from poise.training.model_info import build_model_info
from poise.training.recipe import override_settings, select_fields
from poise.training.registry import NETWORKS

ENGINES = ("openvino", "onnxruntime")


def export_model(metadata: CheckpointMetadata, image: np.ndarray, path: Path) -> None:
    """Export with batch-norm statistics from `image`, since denormal activations would be slow."""
    torch.optim.swa_utils.update_bn([torch.tensor(image)], model := metadata.build_model())
    info = build_model_info(metadata, model)
    save_graph(trace_model(model.eval(), info), info, path)


def measure_size(metadata: CheckpointMetadata) -> list[str]:
    """Return millions of parameters, and GFLOPs of convolutions and matrix products (2 per multiply-add)."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model = metadata.build_model().eval()
        model.predict(torch.zeros(1, *metadata.config.size[::-1], 3))
    return [
        f"{build_model_info(metadata, model).weights / 1e6:.2f}",
        f"{counter.get_total_flops() / 1e9:.2f}",
    ]


def measure_latencies(paths: list[Path], images: list[np.ndarray], engine: str, rounds: int) -> list[float]:
    """Median milliseconds on one core. The models take turns, so that drift falls on all alike."""
    engines, times = [open_engine(path, Hardware(engine, threads=1)) for path in paths], [[] for _ in paths]
    for _ in range(rounds + 1):
        for model, image, durations in zip(engines, images, times, strict=True):
            start = time.perf_counter()
            model.run(image)
            durations.append(1000 * (time.perf_counter() - start))
    return [statistics.median(durations[1:]) for durations in times]


def compute_rows(network: str, options: argparse.Namespace):
    presets = NETWORKS[network].presets
    config = NETWORKS[network].config
    checkpoints = [
        CheckpointMetadata(network, override_settings(config, select_fields(config, p)), COCO, [])
        for p in presets.values()
    ]
    paths = [options.out / f"{network}_{name}.onnx" for name in presets]
    images = [
        RgbBuffer(options.image).warp_crops(np.eye(2, 3)[None], checkpoint.config.size)
        for checkpoint in checkpoints
    ]
    for metadata, image, path in zip(checkpoints, images, paths, strict=True):
        if not path.exists():
            export_model(metadata, image, path)
    timed = [
        measure_latencies(paths, images, engine, options.rounds)
        for engine in ENGINES
        if not options.export_only
    ]
    for name, metadata, *times in zip(presets, checkpoints, *timed, strict=True):
        yield [
            f"`{network}`",
            f"`{name}`",
            "{}x{}".format(*metadata.config.size),
            *measure_size(metadata),
            *times,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["efficient-rtmo", "fsem-pose", "cpmri-tpr"])
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--export-only", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    header = ["network", "preset", "input", "M parameters", "GFLOPs", "OpenVINO ms", "ONNX Runtime ms"]
    print_table(header, (row for network in options.networks for row in compute_rows(network, options)))
