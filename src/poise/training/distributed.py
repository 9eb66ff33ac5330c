"""Data-parallel training under `torchrun`, and device selection."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn

from poise.core.errors import PoiseError

_RESERVED_BYTES = 16 * 10**9  # of a GPU, for the network and its activations


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return `module`, with its gradients averaged over all processes."""
        if self.world_size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def reduce_mean(self, values: list[float]) -> list[float]:
        """Return each value's mean over all processes, so that all take the same decisions."""
        if self.world_size == 1:
            return values
        dist.all_reduce(total := torch.tensor(values, dtype=torch.float64, device=self.device))
        return (total / self.world_size).tolist()


def is_primary_process() -> bool:
    """Return whether this is the process that writes files and prints."""
    return int(os.environ.get("RANK", 0)) == 0


@contextmanager
def init_distributed(device: str) -> Iterator[DistributedContext]:
    """Join the process group, if `torchrun` started one, for the duration of the block."""
    target = _resolve_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield DistributedContext(target)
        return
    if target.type == "cuda":
        torch.cuda.set_device(target := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    dist.init_process_group("nccl" if target.type == "cuda" and dist.is_nccl_available() else "gloo")
    try:
        yield DistributedContext(target, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def _resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise PoiseError(f"unknown device {name!r}: choose auto, cpu or cuda")
    if name != "cpu" and not torch.cuda.is_available():
        raise PoiseError(f"--device is {name}, but PyTorch finds no CUDA device; use --device cpu")
    return torch.device(name)


def get_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that `device` supports natively, or None: emulation would be slower."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def get_spare_bytes(device: torch.device) -> int:
    """Return the memory of `device` that images may occupy. It is 0 on a CPU, where OpenCV renders faster."""
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    return max(free_bytes - _RESERVED_BYTES, free_bytes // 10)
