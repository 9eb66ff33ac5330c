"""`poise predict --ray`: an archive distributed over a Ray cluster, one task for each file."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from poise.batch.console import create_progress_bar, print_note
from poise.batch.manifest import CompletionManifest, get_file_signature
from poise.batch.pipeline import Pipeline
from poise.batch.prediction_runner import PredictionRunner
from poise.batch.ray_cluster import connect_to_cluster, select_device
from poise.batch.routing import Routes
from poise.batch.settings import PredictionSettings
from poise.batch.summary import RunSummary
from poise.core.errors import PoiseError
from poise.formats.frame_output import FrameOutput
from poise.formats.leftovers import find_partial_files, find_recovery_logs, iterate_partial_paths
from poise.formats.staged_output import remove_path
from poise.media.addresses import get_public_name
from poise.media.inputs import Input

_MAX_RETRIES = 3  # of a file whose worker is lost
_QUEUED_TASKS_PER_CORE = 4


@dataclass(frozen=True)
class _Task:
    item: Input
    source_signature: str
    paths: list[Path]
    protected_paths: set[Path]  # named like leftovers, but an earlier run's, or another task's outputs


@dataclass(frozen=True)
class _TaskResult:
    summary: RunSummary = field(default_factory=RunSummary)
    errors: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)


def run_on_cluster(
    address: str, settings: PredictionSettings, runner: PredictionRunner, routes: Routes
) -> None:
    """Process the inputs whose outputs are not finished yet. Workers must see the same paths."""
    manifest, total = CompletionManifest(settings.compute_fingerprint()), RunSummary()
    tasks = [
        task
        for task in _create_tasks(routes)
        if not all(manifest.is_finished(task.source_signature, path) for path in task.paths)
    ]
    runner.open_outputs([])
    try:
        with create_progress_bar() as bar, closing(_run_tasks(address, settings, tasks)) as results:
            for task, result in bar.track(results, len(tasks), description="files"):
                total += result.summary
                for error in result.errors:
                    runner.report_error(PoiseError(error))
                for message in result.messages:
                    print_note(message)
                for path in [] if result.errors else task.paths:
                    manifest.mark_finished(task.source_signature, path)
    finally:
        if (skipped_count := len(routes.sinks) - len(tasks)) or total.source_count:
            skipped = f"; {skipped_count:,} were finished already" if skipped_count else ""
            print(total.format_total() + skipped)


class _WorkerRunner(PredictionRunner):
    """Leaves printing to the driver."""

    def _print_leftovers(self, lines: Sequence[str]) -> None:
        pass

    def _print_results(self) -> None:
        pass


def _create_tasks(routes: Routes) -> Iterator[_Task]:
    user_counts = Counter(sink for sinks in routes.sinks.values() for sink in sinks)
    targets = {sink.path.resolve() for sink in user_counts}
    for item, sinks in routes.sinks.items():
        if not isinstance(item.source, Path):
            raise PoiseError(f"--ray takes files, not {get_public_name(item.source)}")
        if not sinks or any(user_counts[sink] > 1 or not isinstance(sink, FrameOutput) for sink in sinks):
            raise PoiseError('with --ray each source needs its own files, as with --out "out/{name}.jsonl"')
        paths = [sink.path for sink in sinks]
        protected = _find_leftovers(paths) | {
            candidate
            for path in paths
            for candidate in islice(iterate_partial_paths(path.resolve()), _MAX_RETRIES + 1)
            if candidate in targets
        }
        yield _Task(item, get_file_signature(item.source), paths, protected)


def _find_leftovers(paths: list[Path]) -> set[Path]:
    targets = [path.resolve() for path in paths]
    return {path for target in targets for path in find_partial_files(target) + find_recovery_logs(target)}


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _run_tasks(
    address: str, settings: PredictionSettings, tasks: list[_Task]
) -> Generator[tuple[_Task, _TaskResult]]:
    """Yield each task and its result, in order of completion."""
    if not tasks:
        return
    # Whole files in parallel use a machine better than the threads of one file do.
    core_count, device = settings.model.threads or 1, select_device(address, settings.model.device)
    settings = replace(settings, model=replace(settings.model, threads=core_count, device=device))
    with connect_to_cluster(address) as ray:
        resources, gpu_count = ray.cluster_resources(), int(device != "cpu")
        if gpu_count and not resources.get("GPU"):
            raise PoiseError(f"the Ray cluster has no GPU for --device {device}")
        if core_count > max(node["Resources"].get("CPU", 0) for node in ray.nodes()) > 0:
            raise PoiseError(f"no machine of the Ray cluster has {core_count} cores for --threads")
        remote = ray.remote(num_cpus=core_count, num_gpus=gpu_count, max_retries=_MAX_RETRIES, max_calls=0)
        run_remote_task, queued = remote(_run_task), tasks[::-1]
        running: dict[Any, _Task] = {}
        while queued or running:
            while queued and len(running) < _QUEUED_TASKS_PER_CORE * max(resources.get("CPU", 0), 16):
                task = queued.pop()
                running[run_remote_task.remote(settings, Path.cwd(), task)] = task
            (reference,), _ = ray.wait(list(running))
            task = running.pop(reference)
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or f"its worker was lost {_MAX_RETRIES + 1} times"
                result = _TaskResult(errors=[f"{task.item.source}: {cause}"])
            if isinstance(result, PoiseError):
                raise result
            yield task, result


def _run_task(settings: PredictionSettings, directory: Path, task: _Task) -> _TaskResult | PoiseError:
    """Process one file on a worker. An error that is not the file's own is returned, and ends the run."""
    try:
        os.chdir(directory)
        pipeline = _get_pipeline(settings)
        pipeline.load_model_for([task.item])
    except OSError as error:
        return PoiseError(f"a worker cannot use {error.filename or directory}: {error.strerror}")
    except PoiseError as error:
        return error
    errors: list[PoiseError] = []
    summary, annotation = RunSummary(), settings.draw.to_annotation_options()
    outputs = [FrameOutput(path, settings.overwrite, annotation) for path in task.paths]
    try:
        with _WorkerRunner(pipeline, on_error=errors.append) as runner:
            for output in outputs:
                runner.outputs.register(output)
            summary = runner.run(Routes({task.item: [*outputs]}), quiet=True)
    except PoiseError as error:
        errors.append(error)
    # Anything new was left by an attempt whose worker was lost. After an error it may hold the only results.
    for path in _find_leftovers(task.paths) - task.protected_paths:
        if not errors or _is_empty_file(path):
            remove_path(path)
    for output in outputs:  # a committed output may be empty, as MOT text is without people
        if not output.committed and _is_empty_file(output.path):
            output.path.unlink()
    messages = [line for output in outputs if not output.committed and (line := output.describe_result())]
    return _TaskResult(summary, [str(error) for error in errors], messages)


@lru_cache(1)
def _get_pipeline(settings: PredictionSettings) -> Pipeline:
    """Return the worker's pipeline, which keeps its model from task to task."""
    import cv2

    cv2.setNumThreads(settings.model.threads)
    return settings.create_pipeline()
