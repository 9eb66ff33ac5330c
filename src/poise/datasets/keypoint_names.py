"""Matching keypoints by name, whatever their order, case, separators or side abbreviation."""

import re
from collections.abc import Sequence
from dataclasses import replace

from poise.core.errors import PoiseError
from poise.core.poses import Poses
from poise.core.skeleton import COCO_WITH_FEET, Skeleton

_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}


def normalize_name(name: str) -> str:
    """Return the key that `left_eye`, `Left Eye`, `LEye` and `eye.L` share."""
    words = [word.lower() for word in _WORD_BOUNDARY.split(name) if word]
    for index in (0, -1):
        if len(words) > 1 and words[index] in _SIDES:
            side = _SIDES[words.pop(index)]
            return side + "".join(words)
    return "".join(words) or name


_STANDARD_NAMES = {normalize_name(name): name for name in COCO_WITH_FEET.names}


def build_skeleton(names: Sequence[str], limbs: Sequence[tuple[int, int]] = ()) -> Skeleton:
    """Return a skeleton in which COCO's keypoints have their standard spelling and sigmas."""
    names_by_key: dict[str, str] = {}
    for name in names:
        if (key := normalize_name(name)) in names_by_key:
            raise PoiseError(f"the keypoint names {names_by_key[key]!r} and {name!r} are duplicates")
        names_by_key[key] = name
    return Skeleton.named([_STANDARD_NAMES.get(key, name) for key, name in names_by_key.items()], limbs)


def match_keypoints(target: Skeleton, source: Skeleton) -> tuple[list[int], list[int]]:
    """Return the indices in `target` and in `source` of the keypoints that both have, in `target`'s order."""
    source_indices = {normalize_name(name): index for index, name in enumerate(source.names)}
    keys = [normalize_name(name) for name in target.names]
    shared = [index for index, key in enumerate(keys) if key in source_indices]
    return shared, [source_indices[keys[index]] for index in shared]


def find_missing_names(target: Skeleton, source: Skeleton) -> list[str]:
    """Return the names of the keypoints of `target` that `source` lacks."""
    shared = set(match_keypoints(target, source)[0])
    return [name for index, name in enumerate(target.names) if index not in shared]


def select_keypoints(poses: Poses, skeleton: Skeleton) -> Poses:
    """Return `poses` with the keypoints of `skeleton`, in its order. `poses` must have them all."""
    indices = match_keypoints(skeleton, poses.skeleton)[1]
    keypoints, scores = poses.keypoints[:, indices], poses.keypoint_scores[:, indices]
    return replace(poses, keypoints=keypoints, keypoint_scores=scores, skeleton=skeleton)


def merge_skeletons(skeletons: Sequence[Skeleton]) -> Skeleton:
    """Return the first of the largest skeletons, extended by the others' extra keypoints and their limbs."""
    merged = max(skeletons, key=len)
    for skeleton in skeletons:
        indices = dict(zip(*match_keypoints(skeleton, merged), strict=True))
        added = [index for index in range(len(skeleton)) if index not in indices]
        indices |= {index: len(merged) + offset for offset, index in enumerate(added)}
        merged = Skeleton(
            merged.names + tuple(skeleton.names[index] for index in added),
            merged.limbs + tuple((indices[a], indices[b]) for a, b in skeleton.limbs if {a, b} & {*added}),
            merged.sigmas + tuple(skeleton.sigmas[index] for index in added),
        )
    return merged
