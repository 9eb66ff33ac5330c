"""One optimizer step, with mixed precision, gradient accumulation and a moving average."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor, nn

from poise.core.errors import PoiseError, format_error
from poise.models.cpmri_tpr.distillation import DistillationLoss
from poise.training.checkpoint import restore_ema, restore_optimizers
from poise.training.data.crop_rendering import ImageBank
from poise.training.distributed import DistributedContext, get_half_dtype
from poise.training.optimizers import build_optimizers
from poise.training.registry import get_network_spec
from poise.training.runs import Run


class _Objective(nn.Module):
    """A model with its loss, as one module: a loss may run layers of the model, which DDP must see."""

    def __init__(self, run: Run, half_dtype: torch.dtype | None) -> None:
        super().__init__()
        spec, skeleton = get_network_spec(run.metadata.network), run.metadata.skeleton
        self.model, self.loss = run.model, spec.build_loss(run.model, skeleton)
        if run.teacher is not None:
            teacher = run.teacher.to(memory_format=torch.channels_last)
            self.loss = DistillationLoss(self.loss, teacher, skeleton, run.recipe.distil, half_dtype)
        self.input_name, self.half_dtype = spec.input_name, half_dtype

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = batch[self.input_name]
        with torch.autocast(inputs.device.type, self.half_dtype, enabled=self.half_dtype is not None):
            outputs = self.model(inputs)
        losses: dict[str, Tensor] = self.loss(outputs, batch)
        return losses


class Trainer:
    """Takes optimizer steps, in mixed precision where the device supports it.

    With a `bank`, training batches hold rendering parameters instead of images. With `use_compiler`,
    rendering and the forward and backward passes are compiled for each input size; if that fails, training
    continues without the compiler.
    """

    def __init__(
        self, run: Run, context: DistributedContext, bank: ImageBank | None = None, use_compiler: bool = False
    ) -> None:
        recipe, device = run.recipe, context.device
        self.recipe, self.context = recipe, context
        torch.backends.cudnn.benchmark = True  # there are only a few input sizes
        self.model = run.model.to(device, memory_format=torch.channels_last)
        has_pretrained_backbone = recipe.pretrained and hasattr(self.model, "backbone")
        self._eval_layers = (
            self.model.backbone.get_early_layers(recipe.frozen_stride) if has_pretrained_backbone else []
        )
        for layer in self._eval_layers:
            layer.requires_grad_(False)
        if recipe.frozen_statistics:
            self._eval_layers += [
                m for m in self.model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)
            ]
        self._set_training_mode()
        half_dtype = get_half_dtype(device) if recipe.mixed_precision else None
        self._objective = _Objective(run, half_dtype).to(device)
        self._eager_functions = bank.render_crops if bank else None, context.wrap_module(self._objective)
        self._compiled_functions = self._compile_functions() if use_compiler else None
        self._compiled_shapes: set[torch.Size] = set()
        self.compilation_seconds = 0.0  # of the last step
        self._scaler = torch.amp.GradScaler(device.type, enabled=half_dtype == torch.float16)
        self.optimizers = build_optimizers(self.model, recipe)
        restore_optimizers(self.optimizers, run.state)
        self.ema = ModelEmaV3(self.model) if recipe.ema else None
        if self.ema is not None:
            restore_ema(self.ema.module, run.state)

    @property
    def final_model(self) -> nn.Module:
        """The model to evaluate and save: the moving average, if there is one."""
        model: nn.Module = self.ema.module if self.ema else self.model
        return model

    def step(
        self, batch: dict[str, Tensor], step_index: int, progress: float, rate_factor: float
    ) -> dict[str, float]:
        """Take one step at `rate_factor` times the peak rate, and return the mean losses of all processes."""
        self.compilation_seconds = 0.0
        means = self._try_compiled_gradients(batch, progress) or self._compute_gradients(
            batch, progress, *self._eager_functions
        )
        for optimizer in self.optimizers:
            self._scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.gradient_limit, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["base_rate"] * rate_factor
            self._scaler.step(optimizer)
        self._scaler.update()
        if self.ema is not None:  # the decay warms up, or the average would retain the initial weights
            self.ema.decay = min(self.recipe.ema, (1 + step_index) / (10 + step_index))
            self.ema.update(self.model)
        # Reading the losses waits for the device, so it comes after all of the step's work is queued.
        values = self.context.reduce_mean(torch.stack(list(means.values())).tolist())
        if not math.isfinite(loss := sum(values)):
            raise PoiseError(
                f"loss is {loss} at step {step_index}; lower --set rate (currently {self.recipe.rate})"
            )
        return dict(zip(means, values, strict=True))

    @torch.no_grad()
    def validate(self, batches: Sequence[dict[str, Tensor]], progress: float) -> float:
        """Return the mean loss on `batches`, in evaluation mode."""
        self.model.eval()
        micro_batches = [part for batch in batches for part in self._split_batch(batch, progress)]
        total = sum(float(term) for part in micro_batches for term in self._objective(part).values())
        self._set_training_mode()
        return total / len(micro_batches)

    def _compile_functions(self) -> tuple[Any, Any]:
        """Return `_eager_functions` under `torch.compile`. The objective also replays as CUDA graphs."""
        render_crops, objective = self._eager_functions
        # A replay overwrites the previous gradients, so graphs cannot accumulate micro-batches. Rendering
        # stays outside them because they copy their inputs, which would include the whole bank.
        mode = None if 0 < self.recipe.micro_batch < self.recipe.batch else "reduce-overhead"
        return (
            render_crops and torch.compile(render_crops, dynamic=False),
            torch.compile(objective, dynamic=False, mode=mode),
        )

    def _try_compiled_gradients(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor] | None:
        """Return `_compute_gradients` of the compiled functions, or None if there are none or they fail."""
        if self._compiled_functions is None:
            return None
        start_time, shape, means = time.monotonic(), batch[self._objective.input_name].shape, None
        try:
            torch.compiler.cudagraph_mark_step_begin()
            means = self._compute_gradients(batch, progress, *self._compiled_functions)
        except Exception as error:  # compilers and CUDA have no common error class
            warnings.warn(f"compilation failed, so training is slower: {format_error(error)}", stacklevel=1)
            self._compiled_functions = None
        if shape not in self._compiled_shapes:
            self._compiled_shapes.add(shape)
            self.compilation_seconds = time.monotonic() - start_time
        return means

    def _compute_gradients(
        self,
        batch: dict[str, Tensor],
        progress: float,
        render_crops: Callable[..., Tensor] | None,
        objective: Callable[..., dict[str, Tensor]],
    ) -> dict[str, Tensor]:
        """Replace the model's gradients by those of `batch`, and return the mean of each loss term."""
        self.model.zero_grad()
        if render_crops:
            batch = {name: value.to(self.context.device, non_blocking=True) for name, value in batch.items()}
            batch["image"] = render_crops(batch, *batch.pop("image").shape[1:3])
        micro_batches, means = self._split_batch(batch, progress), defaultdict[str, Any](float)
        for micro_batch in micro_batches:
            losses = objective(micro_batch)
            total: Any = torch.stack(list(losses.values())).sum() / len(micro_batches)
            self._scaler.scale(total).backward()
            for name, value in losses.items():
                means[name] += value.detach() / len(micro_batches)
        return means

    def _set_training_mode(self) -> None:
        self.model.train()
        for layer in self._eval_layers:
            layer.eval()

    def _split_batch(self, batch: dict[str, Tensor], progress: float) -> list[dict[str, Tensor]]:
        """Return `batch` on the device, in parts of at most `micro_batch` samples."""
        size = len(batch[self._objective.input_name])
        count = min(math.ceil(size / (self.recipe.micro_batch or size)), max(1, size // 2))
        parts = {
            name: value.to(self.context.device, non_blocking=True).tensor_split(count)
            for name, value in batch.items()
        }
        phase = {"second_phase": torch.tensor(progress >= self.recipe.second_phase)}
        return [{name: values[index] for name, values in parts.items()} | phase for index in range(count)]
