"""The names that annotation tools give to a dataset's subsets."""

import re
from typing import Literal

Subset = Literal["train", "validation", "test"]

_SUBSETS: dict[str, Subset] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def identify_subset(name: str) -> Subset | None:
    """Return the subset that a word of `name` stands for, as in `Train` or `keypoints_val2017.json`."""
    return next((_SUBSETS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SUBSETS), None)
