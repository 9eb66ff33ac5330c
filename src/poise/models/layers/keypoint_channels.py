"""Names for per-keypoint channels, so that weights can be transferred to another skeleton."""

from collections.abc import Sequence

from torch import Tensor

from poise.datasets.keypoint_names import normalize_name

Channel = tuple[str, str, int]  # role, keypoint name, and index within the two
KeypointAxes = dict[str, tuple[int, list[Channel]]]  # layer or parameter name -> keypoint axis, channels


def name_channels(names: Sequence[str], channels_per_keypoint: int, role: str = "") -> list[Channel]:
    """Return the channel names of each keypoint in turn. "Left Wrist" and "left_wrist" are equal."""
    return [(role, normalize_name(name), index) for name in names for index in range(channels_per_keypoint)]


def name_shared_channels(count: int) -> list[Channel]:
    """Return names for `count` channels that do not depend on the skeleton."""
    return name_channels([""], count, "shared")


def get_tensor_names(layer: str) -> set[str]:
    """Return the names that the tensors of a `KeypointAxes` entry can have."""
    return {layer, *(f"{layer}.{name}" for name in ("weight", "bias", "running_mean", "running_var"))}


def remap_keypoint_weights(
    source_weights: dict[str, Tensor],
    source: KeypointAxes,
    initial_weights: dict[str, Tensor],
    target: KeypointAxes,
) -> dict[str, Tensor]:
    """Return `source_weights` rearranged from the `source` channel layout to the `target` layout.

    A new keypoint's output channels come from `initial_weights`, and the weights that read them are zero.
    """
    remapped = dict(source_weights)
    for layer in source.keys() & target.keys():
        axis, channels = target[layer]
        source_indices = {channel: index for index, channel in enumerate(source[layer][1])}
        shared_indices = [index for index, channel in enumerate(channels) if channel in source_indices]
        for name in get_tensor_names(layer) & source_weights.keys() & initial_weights.keys():
            if axis < initial_weights[name].ndim:
                remapped[name] = initial_weights[name] * (axis == 0)
                values = source_weights[name].movedim(axis, 0)[
                    [source_indices[channels[index]] for index in shared_indices]
                ]
                remapped[name].movedim(axis, 0)[shared_indices] = values.to(initial_weights[name].dtype)
    return remapped
