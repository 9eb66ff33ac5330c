"""An infinite, deterministic sequence of training batches from several datasets."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset


class Samples(Protocol):
    """One dataset's samples for one network."""

    def __len__(self) -> int: ...

    def build_batch(
        self, indices: NDArray[np.intp], batch_index: int, rng: np.random.Generator, /
    ) -> dict[str, Any]:
        """Return the augmented samples at `indices`, for batch `batch_index` of the run."""
        ...


class BatchStream(Dataset[dict[str, Any]]):
    """Batch n depends only on `seed` and n, so a resumed run sees the same batches as an uninterrupted one.

    An epoch holds each source's samples `repeats` times, shuffled together. Process `rank` of `world_size`
    takes its own part of every batch.
    """

    def __init__(
        self,
        sources: Sequence[Samples],
        repeats: Sequence[float],
        batch_size: int,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.sources, self._batch_size, self._seed, self._rank = sources, batch_size, seed, rank
        self._positions = np.arange(batch_size)[rank::world_size]
        self._counts = [round(len(source) * repeat) for source, repeat in zip(sources, repeats, strict=True)]
        self.epoch_length = sum(self._counts)
        self._epoch, self._order = -1, np.empty((0, 2), int)

    def __getitem__(self, batch_index: int) -> dict[str, Any]:
        epochs, positions = np.divmod(batch_index * self._batch_size + self._positions, self.epoch_length)
        sources, indices = np.concatenate(
            [self._get_epoch_order(epoch)[positions[epochs == epoch]] for epoch in np.unique(epochs)]
        ).T
        rng = np.random.default_rng([self._seed, 1 + self._rank, batch_index])
        parts = [
            self.sources[source].build_batch(indices[sources == source], batch_index, rng)
            for source in np.unique(sources)
        ]
        return concatenate_batches(parts)

    def _get_epoch_order(self, epoch: int) -> Any:
        """Return the (epoch_length, 2) source and sample index at each position of `epoch`."""
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, 0, epoch])
            indices = [
                np.resize(rng.permutation(len(source)), count)
                for source, count in zip(self.sources, self._counts, strict=True)
            ]
            sources = np.repeat(np.arange(len(self.sources)), self._counts)
            self._epoch, self._order = epoch, rng.permutation(np.stack([sources, np.concatenate(indices)], 1))
        return self._order


def concatenate_batches(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Concatenate batches, padding the person axis with zeros."""
    batch = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        max_shape = max(array.shape[1:] for array in arrays)
        padded = [
            array
            if array.shape[1:] == max_shape
            else np.pad(array, [(0, 0), *((0, gap) for gap in np.subtract(max_shape, array.shape[1:]))])
            for array in arrays
        ]
        batch[name] = np.concatenate(padded)
    return batch
