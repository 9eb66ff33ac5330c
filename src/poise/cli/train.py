"""`poise train`."""

from collections import deque
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from poise.batch.console import create_progress_bar
from poise.batch.options import Overwrite
from poise.core.errors import PoiseError


def train(
    network: str,
    /,
    *,
    data: list[Path],
    out: Path | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    repeat: list[float] | None = None,
    split: Literal["all", "train"] | None = None,
    init: Path | None = None,
    teacher: Path | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    preview: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a network on your data. Repeat the command to resume a stopped run.

    For several GPUs or machines, start it as `torchrun --nproc-per-node N -m poise train ...`.

    Parameters
    ----------
    network
        A trainable network from `poise models`.
    data
        A COCO, CrowdPose or YOLO-pose dataset (its directory, or its JSON or YAML file), or 3D data for a
        lifter. May be given several times.
    out
        The run's directory, for its weights, log and curves.
    preset
        `paper` is the paper's network and recipe, and `baseline` what it compares with. The 2D networks also
        have `small` and `small-baseline`.
    minutes
        Stop after this long. The learning rate is scheduled to fit.
    epochs
        Stop after this many passes over the data, if that comes first.
    repeat
        How often an epoch holds each --data, in the same order; 0.5 is a random half.
    split
        `train` holds out the dataset's own validation images, or else one image in 25. It is the default with
        --init, or if the dataset has its own.
    init
        Fine-tune this run, weights file or bundled model, such as `default`, at a low learning rate. Prints
        validation AP before and after, and keeps the best weights. Its skeleton may differ.
    teacher
        A better top-down model to distill: a run, a weights file or the bundled `default`. It fills in
        unknown keypoints, so people with only a box are trained on too.
    settings
        NAME=VALUE: change the architecture or the recipe, such as batch=64.
    preview
        Only check the annotations, and draw augmented samples into this image file.
    device
        auto, cpu, cuda or cuda:N.
    workers
        Data loader processes. By default none on a CPU and up to 8 with a GPU.
    """
    from poise.formats.staged_output import stage_output
    from poise.media.images import WRITABLE_SUFFIXES
    from poise.training import loop
    from poise.training.distributed import is_primary_process
    from poise.training.runs import prepare_run

    if out is None and preview is None:
        raise PoiseError("give --out for the run's directory, or --preview to only draw samples")
    if preview and preview.suffix.lower() not in WRITABLE_SUFFIXES:
        raise PoiseError(f"--preview must be an image file, such as samples.jpg, got {preview}")
    pairs = [setting.partition("=") for setting in settings or []]
    if malformed := [name for name, equals, _ in pairs if not equals]:
        raise PoiseError(f"--set takes NAME=VALUE, got {malformed[0]!r}")
    run = prepare_run(
        network,
        data,
        None if preview else out,
        minutes=minutes,
        epochs=epochs,
        repeats=repeat or (),
        split=split,
        init=init,
        teacher=teacher,
        preset=preset,
        settings={name.strip().replace("-", "_"): value.strip() for name, _, value in pairs},
    )
    steps, stage = loop.train(run, device, workers), run.metadata.stages[-1]
    if not is_primary_process():
        deque(() if preview else steps, 0)
        return
    for message in run.messages:
        print(message, flush=True)
    if preview:
        datasets = [*run.datasets, *run.validation_datasets] if run.uses_images else []
        image_paths = [image.path for dataset in datasets for image in dataset.images]
        with stage_output(preview, overwrite=overwrite, inputs=image_paths) as working_path:
            run.write_preview(working_path)
        print(f"the annotations passed the checks: {preview}")
        return
    with create_progress_bar() as bar:
        task = bar.add_task(network, total=1)
        for step in steps:
            bar.update(task, completed=step.progress, description=f"loss {sum(step.losses.values()):.2f}")
    print(f"trained on {stage.samples:,} samples in {stage.seconds / 60:.1f} minutes: {out}")
    if step.summary:
        print(step.summary)
    elif init and run.uses_images:
        print("no validation images were held out, so AP was not measured and the final weights are kept")
