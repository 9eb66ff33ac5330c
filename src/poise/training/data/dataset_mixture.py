"""Reading the datasets of one run, and giving them a common skeleton."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError
from poise.datasets.keypoint_names import match_keypoints, merge_skeletons
from poise.datasets.keypoint_reader import check_images
from poise.runtime.registry import FAMILIES
from poise.training.registry import get_network_spec


def read_datasets(network: str, paths: Sequence[Path], has_teacher: bool) -> list[Any]:
    """Read and check the datasets at `paths` for `network`.

    Keypoint datasets get the union of their keypoints, and those that one lacks are unknown in it. A dataset
    with only boxes is accepted with a teacher, or for a one-stage model beside a dataset with keypoints.
    """
    task, datasets = FAMILIES[network].task, [get_network_spec(network).read_dataset(path) for path in paths]
    first = datasets[0]
    for dataset in datasets:
        is_different = dataset.skeleton.names != first.skeleton.names
        if is_different and (task == "lifter" or not match_keypoints(dataset.skeleton, first.skeleton)[0]):
            raise PoiseError(
                f"{dataset.path} has the keypoints {', '.join(dataset.skeleton.names)}, "
                f"but {first.path} has {', '.join(first.skeleton.names)}"
            )
    if task == "lifter":
        return datasets
    accepts_boxes = has_teacher or (task == "one-stage" and any(dataset.person_count for dataset in datasets))
    for dataset in datasets:
        check_images(dataset)
        if not dataset.person_count and not (
            accepts_boxes and any(image.has_box.any() for image in dataset.images)
        ):
            raise PoiseError(f"{dataset.path}: no labeled person to train on")
    skeleton = merge_skeletons([dataset.skeleton for dataset in datasets])
    return [dataset.remap_keypoints(skeleton) for dataset in datasets]
