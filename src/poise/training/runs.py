"""Setting up a training run: from scratch, from a checkpoint, or resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from poise.core.errors import PoiseError
from poise.core.skeleton import Skeleton
from poise.datasets.keypoint_dataset import KeypointDataset, Split
from poise.datasets.keypoint_names import find_missing_names, match_keypoints
from poise.training.checkpoint import (
    STATE_FILE,
    WEIGHTS_FILE,
    CheckpointMetadata,
    Stage,
    load_checkpoint,
    read_header,
)
from poise.training.data.batch_stream import BatchStream
from poise.training.data.dataset_mixture import read_datasets
from poise.training.data.image_cache import ImageCache
from poise.training.data.preview import get_preview_sample_count, write_preview
from poise.training.recipe import Recipe, override_settings, select_fields
from poise.training.registry import get_network_spec
from poise.training.settings import check_settings_apply, resolve_settings
from poise.training.transfer import transfer_weights

_DEFAULT_DISTILLATION_FRACTION = 0.5
_FINE_TUNING_RATE_FACTOR = 0.05
_NEW_KEYPOINT_HEAD_RATE = 30.0
_FINE_TUNING_SETTINGS = ("rate", "head_rate", "frozen_statistics")


@dataclass
class Run:
    """A run that is ready for the training loop, which trains the last stage of `metadata`."""

    directory: Path
    metadata: CheckpointMetadata
    datasets: list[Any]
    validation_datasets: list[KeypointDataset]  # the images that `datasets` leaves out
    model: Any = None
    teacher: Any = None
    initial_model: Any = None  # the `--init` checkpoint as stored, in a run that is not resumed
    state: dict[str, Tensor] = field(default_factory=dict)  # the stored tensors of a resumed run
    messages: list[str] = field(default_factory=list)  # for the user, on the datasets and the initialization

    @property
    def recipe(self) -> Recipe:
        """The recipe of the stage to train."""
        return self.metadata.recipe

    @property
    def uses_images(self) -> bool:
        """Whether it trains on images rather than 3D data."""
        return self.metadata.task != "lifter"

    def build_stream(
        self, recipe: Recipe, cache: ImageCache, rank: int = 0, world_size: int = 1, validation: bool = False
    ) -> BatchStream:
        """Return the batches of the training datasets, or of the `validation` datasets."""
        datasets = self.validation_datasets if validation else self.datasets
        repeats = [1.0] * len(datasets) if validation else self.metadata.stages[-1].repeats
        build_samples = get_network_spec(self.metadata.network).build_samples
        sources = [build_samples(dataset, self.metadata.config, cache, recipe) for dataset in datasets]
        stream = BatchStream(sources, repeats, recipe.batch, recipe.seed, rank, world_size)
        if not stream.epoch_length:
            raise PoiseError(f"{self.datasets[0].path}: no labeled person to train on")
        return stream

    def write_preview(self, path: Path) -> None:
        """Write a contact sheet of augmented samples to the image file `path`."""
        if not self.uses_images:
            raise PoiseError(f"{self.metadata.network} takes no images, so it has no --preview")
        sizes = self.metadata.config.sizes
        stream = self.build_stream(
            replace(self.recipe, batch=get_preview_sample_count(sizes[-1][0])), ImageCache(0)
        )
        write_preview(path, stream[len(sizes) - 1], self.metadata.skeleton)


def prepare_run(
    network: str,
    data: Sequence[Path],
    directory: Path | None,
    *,
    minutes: float | None = None,
    epochs: float | None = None,
    repeats: Sequence[float] = (),
    split: Split | None = None,
    init: Path | None = None,
    teacher: Path | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Check the arguments of `poise train`, read the datasets and build the model.

    An unfinished run in `directory` is resumed. Without a `directory` no model is built, and the run can only
    write a preview. The other arguments are the command's options.
    """
    spec, overrides = get_network_spec(network), settings or {}
    values, preset_epochs = resolve_settings(network, preset, overrides)
    epochs = preset_epochs if epochs is None else epochs
    _check_arguments(directory, minutes, epochs, repeats, len(data))
    recipe_values, config_values = (select_fields(part, values) for part in (spec.recipe, spec.config))
    if teacher:
        recipe_values.setdefault("distil", _DEFAULT_DISTILLATION_FRACTION)
    recipe = override_settings(spec.recipe, recipe_values)
    if bool(recipe.distil) != bool(teacher):
        raise PoiseError(f"distil must be above 0 with a --teacher and 0 without one, got {recipe.distil}")

    datasets = read_datasets(network, data, has_teacher=bool(teacher))
    skeleton, image_datasets = datasets[0].skeleton, [d for d in datasets if isinstance(d, KeypointDataset)]
    names = [path.resolve().name for path in [dataset.path for dataset in image_datasets] or data]
    default_split = _choose_split(image_datasets, bool(init))
    stage = Stage(
        names, list(repeats) or [1.0] * len(data), split or default_split, asdict(recipe), minutes, epochs
    )
    stage.teacher = teacher.resolve().name if teacher else None
    metadata = CheckpointMetadata(network, override_settings(spec.config, config_values), skeleton, [stage])
    run = Run(
        directory or Path(), metadata, [], [], teacher=_load_teacher(teacher, metadata) if teacher else None
    )
    run.messages = [f"{dataset.path}: {text}" for dataset in image_datasets for text in dataset.warnings]
    uses_fine_tuning_defaults = bool(init) and "rate" not in recipe_values
    defaulted_names = [
        name for name in _FINE_TUNING_SETTINGS if uses_fine_tuning_defaults and name not in values
    ]
    torch.manual_seed(recipe.seed)

    if directory and (directory / STATE_FILE).exists():
        # A preset may have gained settings since the run started.
        stored_names = read_header(directory / STATE_FILE)["config"].keys() | overrides.keys()
        config_values = {name: value for name, value in config_values.items() if name in stored_names}
        _resume(run, config_values, defaulted_names, keep_split=bool(init) and split is None)
    elif init:
        _initialize_from_checkpoint(run, init, config_values, defaulted_names)
    if not run.state:
        check_settings_apply(run.metadata, preset, overrides)
    if directory and run.model is None:
        run.model = metadata.build_model(pretrained=recipe.pretrained)

    if image_datasets:  # a resumed run keeps its own keypoint order and spelling
        datasets = image_datasets = [
            dataset.remap_keypoints(run.metadata.skeleton) for dataset in image_datasets
        ]
    run.datasets = [dataset.split(stage.split) for dataset in datasets]
    run.validation_datasets = [
        dataset.split("validation") for dataset in image_datasets if stage.split == "train"
    ]
    return run


def _check_arguments(
    directory: Path | None,
    minutes: float | None,
    epochs: float | None,
    repeats: Sequence[float],
    dataset_count: int,
) -> None:
    limits = [limit for limit in (minutes, epochs) if limit is not None]
    if directory and (not limits or not all(limit > 0 for limit in limits)):
        raise PoiseError(f"give a positive --minutes or --epochs, got {minutes} and {epochs}")
    if repeats and (len(repeats) != dataset_count or not min(repeats) > 0):
        raise PoiseError(
            f"give a positive --repeat for each of {dataset_count} --data, or none; got {repeats}"
        )
    if directory and (directory / WEIGHTS_FILE).exists() and not (directory / STATE_FILE).exists():
        raise PoiseError(
            f"{directory} holds a finished run; to continue it, pass it as --init with another --out"
        )


def _choose_split(datasets: list[KeypointDataset], is_fine_tuning: bool) -> Split:
    """Hold validation images out if a dataset marks its own, or if fine-tuning can be validated on them."""
    splits: tuple[Split, ...] = ("train", "validation")
    can_validate = is_fine_tuning and all(
        any(d.split(name).person_count for d in datasets) for name in splits
    )
    return "train" if can_validate or any(dataset.has_own_split for dataset in datasets) else "all"


def _load_teacher(path: Path, student: CheckpointMetadata) -> Any:
    metadata, tensors = load_checkpoint(path)
    if {student.task, metadata.task} != {"top-down"}:
        raise PoiseError(f"--teacher needs two top-down models, got {student.network} and {metadata.network}")
    if not match_keypoints(student.skeleton, metadata.skeleton)[0]:
        raise PoiseError(f"the teacher {path} has none of the keypoints {', '.join(student.skeleton.names)}")
    return metadata.build_model(tensors)


def _initialize_from_checkpoint(
    run: Run, path: Path, config_values: dict[str, Any], defaulted_names: list[str]
) -> None:
    """Give `run` a checkpoint's config, stages and weights, and fine-tuning values for `defaulted_names`."""
    source, tensors = load_checkpoint(path)
    network, skeleton, stage = run.metadata.network, run.metadata.skeleton, run.metadata.stages[-1]
    if source.network != network:
        raise PoiseError(f"{path} holds {source.network}, not {network}")
    config = override_settings(source.config, config_values)
    run.metadata = CheckpointMetadata(network, config, skeleton, [*source.stages, stage])
    run.model, messages = transfer_weights(run.metadata, source, tensors, path)
    run.initial_model, run.messages = source.build_model(tensors), run.messages + messages
    defaults = {
        "rate": _FINE_TUNING_RATE_FACTOR * stage.recipe["rate"],
        "head_rate": _NEW_KEYPOINT_HEAD_RATE if find_missing_names(skeleton, source.skeleton) else 1.0,
        "frozen_statistics": config == source.config,  # another architecture or input size needs new ones
    }
    stage.recipe |= {name: defaults[name] for name in defaulted_names}


def _resume(run: Run, config_values: dict[str, Any], defaulted_names: list[str], keep_split: bool) -> None:
    """Load the state in the run's directory. Defaults that `--init` chose keep their stored values."""
    stored, state = load_checkpoint(run.directory / STATE_FILE)
    requested, stage, stored_stage = run.metadata, run.metadata.stages[-1], stored.stages[-1]
    stage.recipe |= {name: getattr(stored.recipe, name) for name in defaulted_names}
    stage.split = stored_stage.split if keep_split else stage.split
    stage.seconds, stage.samples = stored_stage.seconds, stored_stage.samples
    stored_recipe = asdict(stored.recipe) | {"cache_gb": stage.recipe["cache_gb"]}  # it changes no result
    if (
        stored.network != requested.network
        or override_settings(stored.config, config_values) != stored.config
        or replace(stored_stage, recipe=stored_recipe) != stage
        or not _have_same_keypoints(stored.skeleton, requested.skeleton)
    ):
        raise PoiseError(f"{run.directory} holds another, unfinished run; repeat its command or change --out")
    stored.stages[-1] = stage
    run.metadata, run.state, run.model = stored, state, stored.build_model(state)
    run.messages.append(f"resuming {run.directory} after {stage.samples:,} samples")


def _have_same_keypoints(first: Skeleton, second: Skeleton) -> bool:
    return len(first) == len(second) and not find_missing_names(first, second)
