"""Weights and resumable state, as safetensors files with JSON metadata. Nothing is pickled."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from poise.core.errors import PoiseError, format_error
from poise.core.skeleton import Skeleton
from poise.inference.codecs import SIDE_MULTIPLE
from poise.media.files import atomic_write
from poise.runtime.registry import FAMILIES, MODELS, Task
from poise.training.recipe import Recipe, override_settings
from poise.training.registry import get_network_spec

FORMAT_VERSION = 2  # 1 had no `Stage.teacher`
WEIGHTS_FILE = "weights.safetensors"
STATE_FILE = "state.safetensors"
_OPTIMIZER_PREFIX = "optimizer/"
_EMA_PREFIX = "average/"
_MIN_SIDE = 64


@dataclass
class Stage:
    """One run of `poise train`: its arguments and its progress."""

    data: list[str]
    repeats: list[float]
    split: str
    recipe: dict[str, Any]
    minutes: float | None
    epochs: float | None
    seconds: float = 0.0
    samples: int = 0
    teacher: str | None = None  # the name of its run or file


@dataclass
class CheckpointMetadata:
    """The network that a checkpoint belongs to, and the stages that trained it."""

    network: str
    config: Any
    skeleton: Skeleton
    stages: list[Stage]

    def __post_init__(self) -> None:
        if self.task == "lifter":
            return
        for size in self.config.sizes if len(self.config.size) == 2 else [self.config.size]:
            if len(size) != 2 or any(side < _MIN_SIDE or side % SIDE_MULTIPLE for side in size):
                raise PoiseError(
                    f"size must be WIDTHxHEIGHT in multiples of {SIDE_MULTIPLE}, at least {_MIN_SIDE}, "
                    f"got {'x'.join(map(str, size))}"
                )

    @property
    def task(self) -> Task:
        """The task of the network's family."""
        return FAMILIES[self.network].task

    @property
    def recipe(self) -> Recipe:
        """The last stage's recipe. A setting that is newer than the stage has its default."""
        return override_settings(get_network_spec(self.network).recipe, self.stages[-1].recipe)

    def build_model(self, tensors: dict[str, Tensor] | None = None, pretrained: bool = False) -> Any:
        """Return the network with the weights in `tensors`, or else newly initialized."""
        try:
            model = get_network_spec(self.network).build_model(self.skeleton, self.config, pretrained)
        except PoiseError:
            raise
        except Exception as error:  # such as an unknown backbone, or widths that do not divide
            raise PoiseError(
                f"cannot build {self.network} with these settings: {format_error(error)}"
            ) from error
        if tensors is not None:
            prefixes = _OPTIMIZER_PREFIX, _EMA_PREFIX
            model.load_state_dict(
                {name: value for name, value in tensors.items() if not name.startswith(prefixes)}
            )
        return model


def save_weights(path: Path, metadata: CheckpointMetadata, model: nn.Module) -> None:
    """Write the parameters in float16. Batch-norm statistics, which can exceed its range, keep their type."""
    parameters = {name: parameter.half() for name, parameter in model.named_parameters()}
    _write_file(path, metadata, model.state_dict() | parameters)


def save_state(
    path: Path,
    metadata: CheckpointMetadata,
    model: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    ema_model: nn.Module | None,
) -> None:
    """Write everything that resuming needs, in full precision."""
    optimizer_tensors = {
        f"{_OPTIMIZER_PREFIX}{optimizer_index}/{parameter_index}/{name}": torch.as_tensor(value)
        for optimizer_index, optimizer in enumerate(optimizers)
        for parameter_index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    ema_tensors = ema_model.state_dict(prefix=_EMA_PREFIX) if ema_model else {}
    _write_file(path, metadata, model.state_dict() | optimizer_tensors | ema_tensors)


def restore_optimizers(optimizers: list[torch.optim.Optimizer], tensors: dict[str, Tensor]) -> None:
    """Load the optimizer state that `save_state` stored in `tensors`."""
    parameters = [
        [p for group in optimizer.param_groups for p in group["params"]] for optimizer in optimizers
    ]
    for key, value in tensors.items():
        if key.startswith(_OPTIMIZER_PREFIX):
            _, optimizer_index, parameter_index, name = key.split("/")
            parameter = parameters[int(optimizer_index)][int(parameter_index)]
            # Fused optimizers need each moment in the memory layout of its parameter.
            is_moment = value.shape == parameter.shape
            restored = torch.empty_like(parameter).copy_(value) if is_moment else value.to(parameter.device)
            optimizers[int(optimizer_index)].state[parameter][name] = restored


def restore_ema(ema_model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Load the moving average that `save_state` stored in `tensors`, if there is one."""
    names = [name for name in tensors if name.startswith(_EMA_PREFIX)]
    if names:
        ema_model.load_state_dict({name.removeprefix(_EMA_PREFIX): tensors[name] for name in names})


def resolve_checkpoint_path(name: Path) -> Path:
    """Return the checkpoint file of a run directory or of a bundled model, or else `name` itself."""
    if name.is_dir():
        return name / WEIGHTS_FILE
    if name.exists() or str(name) not in MODELS:
        return name
    if (path := MODELS[str(name)].checkpoint) is None:
        choices = ", ".join(key for key, spec in MODELS.items() if spec.checkpoint)
        raise PoiseError(f"{name} has no PyTorch checkpoint; the bundled models that have one are {choices}")
    return path


def load_checkpoint(path: Path) -> tuple[CheckpointMetadata, dict[str, Tensor]]:
    """Read the metadata and tensors of a weights file, a state file, a run directory or a bundled model."""
    path = resolve_checkpoint_path(path)
    header = read_header(path)
    config = override_settings(get_network_spec(header["network"]).config, header["config"])
    stages = [Stage(**stage) for stage in header["stages"]]
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    return CheckpointMetadata(
        header["network"], config, Skeleton.from_json(header["skeleton"]), stages
    ), tensors


def read_header(path: Path) -> dict[str, Any]:
    """Return a checkpoint file's JSON metadata as stored."""
    try:
        with safe_open(path, "pt") as file:
            header: dict[str, Any] = json.loads(file.metadata()["poise"])
    except FileNotFoundError:
        raise PoiseError(f"{path}: no such file") from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise PoiseError(f"{path}: not a checkpoint from `poise train`") from error
    if header["format"] > FORMAT_VERSION:
        raise PoiseError(f"{path}: format {header['format']} is from a newer poise; upgrade to read it")
    return header


def _write_file(path: Path, metadata: CheckpointMetadata, tensors: dict[str, Tensor]) -> None:
    header = json.dumps({"format": FORMAT_VERSION, **asdict(metadata)})
    with atomic_write(path) as temporary_path:
        contiguous = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        save_file(contiguous, temporary_path, {"poise": header})
