"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_convert

from poise.core.errors import PoiseError
from poise.training.checkpoint import STATE_FILE, WEIGHTS_FILE, save_state, save_weights
from poise.training.data.batch_stream import BatchStream
from poise.training.data.crop_rendering import ImageBank
from poise.training.data.image_cache import WORKER_START_METHOD, ImageCache
from poise.training.distributed import DistributedContext, get_spare_bytes, init_distributed
from poise.training.metrics_logger import MetricsLogger
from poise.training.runs import Run
from poise.training.trainer import Trainer
from poise.training.validation import BestCheckpointTracker, format_report

SAMPLES_FILE = "samples.jpg"
_SAVE_INTERVAL_S = 60
_MIN_LOG_ROW_COUNT = 50
_AP_EVALUATION_COUNT = 4
_VALIDATION_BATCH_COUNT = 2
_MIN_COMPILED_MINUTES, _MIN_COMPILED_SAMPLES = 15, 1e6  # a shorter run would not repay the compilation


@dataclass(frozen=True)
class Step:
    """The state of a run after one optimizer step."""

    progress: float  # from 0 to 1
    losses: dict[str, float]
    summary: str = ""  # validation AP before and after, on the last step of a fine-tuning run


def train(run: Run, device: str = "auto", workers: int | None = None) -> Iterator[Step]:
    """Train until the stage's minutes or epochs are used up, saving every minute and at the end.

    Args:
        run: From `prepare_run`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: Data loader processes. By default none on a CPU and up to 8 with a GPU.

    Yields:
        The result of each step.
    """
    with init_distributed(device) as context:
        _check_processes(run, context)
        yield from _run_steps(run, context, workers)


def _run_steps(run: Run, context: DistributedContext, worker_count: int | None) -> Iterator[Step]:
    stage, recipe, is_primary = run.metadata.stages[-1], run.recipe, context.rank == 0
    cache = ImageCache(recipe.cache_gb * 1e9)
    stream = run.build_stream(recipe, cache, context.rank, context.world_size)
    epoch_length, bank = stream.epoch_length, _move_rendering_to_device(run, stream, context.device)
    loader = _build_loader(run, context, stream, None if bank else cache, worker_count)
    trainer = Trainer(run, context, bank, _should_compile(run, context, epoch_length))
    logger = MetricsLogger(run.directory, stage.samples)
    validation_batches = _build_validation_batches(run) if is_primary else []
    tracks_best = BestCheckpointTracker.applies_to(run)
    tracker = BestCheckpointTracker(run) if tracks_best and is_primary else None
    if is_primary and run.uses_images and not stage.samples:
        run.write_preview(run.directory / SAMPLES_FILE)
    if is_primary and run.state:  # a kill during a save leaves its temporary file
        for path in {*run.directory.glob(".poise-*")} - {*run.directory.glob("*.onnx")}:
            path.unlink()

    def get_progress() -> float:
        by_time = stage.seconds / (60 * stage.minutes) if stage.minutes else 0.0
        by_epochs = stage.samples / (epoch_length * stage.epochs) if stage.epochs else 0.0
        return min(1.0, max(by_time, by_epochs))

    request_time = time.monotonic()
    start_time, last_save_s, last_plot_s = request_time - stage.seconds, stage.seconds, stage.seconds
    for batch in loader:
        batch_time, previous_progress = time.monotonic(), get_progress()
        rate_factor = recipe.get_rate_factor(previous_progress, stage.samples // epoch_length)
        losses = trainer.step(batch, stage.samples // recipe.batch, previous_progress, rate_factor)
        now = time.monotonic()
        start_time += trainer.compilation_seconds  # which does not count as training time
        stage.samples += recipe.batch
        (stage.seconds,) = context.reduce_mean([now - start_time])
        progress = get_progress()
        is_finished = progress >= 1
        if tracks_best and int(_AP_EVALUATION_COUNT * progress) > int(
            _AP_EVALUATION_COUNT * previous_progress
        ):
            if tracker:
                tracker.evaluate(trainer.final_model)
            context.reduce_mean([0])  # wait for the primary process
            start_time += time.monotonic() - now  # evaluation does not count as training time
        should_save = is_finished or stage.seconds - last_save_s >= _SAVE_INTERVAL_S
        wait_fraction = (batch_time - request_time) / (now - request_time)
        logger.record(losses | {"rate": recipe.rate * rate_factor, "waiting": wait_fraction})
        if should_save and validation_batches:
            logger.record({"validation": trainer.validate(validation_batches, previous_progress)})
        if should_save or int(_MIN_LOG_ROW_COUNT * progress) > int(_MIN_LOG_ROW_COUNT * previous_progress):
            logger.end_row(stage.seconds, stage.samples)
        if should_save and is_primary:
            logger.write()
            _save_run(run, trainer, tracker, is_finished)
            if is_finished or stage.seconds - last_plot_s >= max(60, last_plot_s / 10):
                logger.plot_curves()
                last_plot_s = stage.seconds
        last_save_s = stage.seconds if should_save else last_save_s
        yield Step(progress, losses, format_report(tracker.report) if tracker and is_finished else "")
        if is_finished:
            return
        request_time = time.monotonic()


def _move_rendering_to_device(run: Run, stream: BatchStream, device: torch.device) -> ImageBank | None:
    """Decode a top-down run's images into `device`, if they fit, and stop `stream` from rendering them."""
    if run.metadata.task != "top-down" or not (capacity_bytes := get_spare_bytes(device)):
        return None
    datasets: Any = stream.sources
    bank = ImageBank.load(
        [source for dataset in datasets for source in dataset.sources], device, capacity_bytes
    )
    if bank:
        for index, dataset in enumerate(datasets):
            dataset.bank_offset = sum(len(earlier.sources) for earlier in datasets[:index])
    return bank


def _should_compile(run: Run, context: DistributedContext, epoch_length: int) -> bool:
    """Return whether `run` is a long top-down run on one GPU. Other losses have data-dependent shapes."""
    stage = run.metadata.stages[-1]
    return (
        (context.device.type, context.world_size, run.metadata.task) == ("cuda", 1, "top-down")
        and (stage.minutes or math.inf) >= _MIN_COMPILED_MINUTES
        and (stage.epochs or math.inf) * epoch_length >= _MIN_COMPILED_SAMPLES
    )


def _build_loader(
    run: Run,
    context: DistributedContext,
    stream: BatchStream,
    cache: ImageCache | None,
    worker_count: int | None,
) -> DataLoader[dict[str, Tensor]]:
    """Return a loader that starts at the stage's next batch. `cache` is None if `stream` reads no pixels."""
    recipe, uses_gpu = run.recipe, context.device.type != "cpu"
    if worker_count is None:
        worker_count = min(8, torch.get_num_threads() if context.world_size == 1 else 4) * uses_gpu
    if worker_count and run.uses_images and cache:
        cache.prepare_workers([image for dataset in run.datasets for image in dataset.images], worker_count)
    return DataLoader(
        stream,
        None,
        sampler=itertools.count(run.metadata.stages[-1].samples // recipe.batch),
        num_workers=worker_count,
        pin_memory=uses_gpu,
        worker_init_fn=_init_worker,
        multiprocessing_context=WORKER_START_METHOD if worker_count else None,
    )


def _init_worker(_worker_index: int) -> None:
    cv2.setNumThreads(0)


def _check_processes(run: Run, context: DistributedContext) -> None:
    batch_size, world_size = run.recipe.batch, context.world_size
    if batch_size % world_size or batch_size < 2 * world_size:
        raise PoiseError(
            f"batch must give each of {world_size} processes an equal 2 or more, got {batch_size}"
        )
    samples = run.metadata.stages[-1].samples
    if context.reduce_mean([abs(context.reduce_mean([samples])[0] - samples)])[0]:
        raise PoiseError(f"the machines would resume at different steps: all must share {run.directory}")
    if context.rank:  # so that dropout differs between processes
        torch.manual_seed(run.recipe.seed + context.rank)


def _build_validation_batches(run: Run) -> list[dict[str, Tensor]]:
    """Return a few unaugmented batches of the validation images."""
    if not any(dataset.person_count for dataset in run.validation_datasets):
        return []
    recipe = replace(run.recipe, augment=False, batch=min(run.recipe.batch, 48))
    stream = run.build_stream(recipe, ImageCache(0), validation=True)
    return [default_convert(stream[index]) for index in range(_VALIDATION_BATCH_COUNT)]


def _save_run(run: Run, trainer: Trainer, tracker: BestCheckpointTracker | None, is_finished: bool) -> None:
    # Weights without a state file mark a finished run, so the state is written first and removed last.
    if tracker:
        tracker.write_report()
    if not is_finished:
        ema_model = trainer.final_model if trainer.ema else None
        save_state(run.directory / STATE_FILE, run.metadata, run.model, trainer.optimizers, ema_model)
    metadata, model = (tracker and tracker.best) or (run.metadata, trainer.final_model)
    save_weights(run.directory / WEIGHTS_FILE, metadata, model)
    if is_finished:
        (run.directory / STATE_FILE).unlink(missing_ok=True)
