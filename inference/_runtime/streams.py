"""Random numbers for a batch of chains."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

_CHUNK = 2**16
"""About half a millisecond of normal numbers, which is worth handing to another thread."""


class Streams:
    """Each chain has its own generators, so its draws do not depend on the rest of its batch.

    Attributes:
        copies: The rows that each chain has in every result, one after another.
    """

    def __init__(self, seeds: Sequence[np.random.SeedSequence]) -> None:
        generators = [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]
        self._uniform = [np.random.default_rng(g.integers(2**63, size=2)) for g in generators]
        self._normal = _NormalsAhead(generators)
        self.copies = 1

    def __len__(self) -> int:
        return len(self._uniform) * self.copies

    def repeated(self, copies: int) -> Self:
        """The same generators, serving each of this batch's rows `copies` times."""
        view = copy.copy(self)
        view.copies *= copies
        return view

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal numbers, `(chains * copies, *shape)`."""
        return self._normal.take(self.copies * math.prod(shape)).reshape(len(self), *shape)

    def uniform(self, *shape: int) -> np.ndarray:
        """Uniform numbers in `(0, 1]`, `(chains * copies, *shape)`."""
        return 1 - np.concatenate([g.random((self.copies, *shape)) for g in self._uniform])

    def jax_keys(self) -> np.ndarray:
        """A JAX random key for each row."""
        return (self.uniform(2) * (2**32 - 1)).astype(np.uint32)


class _NormalsAhead:
    """Normal numbers are a fifth of a wide sweep's work, so a second thread makes them ahead."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self._generators = generators
        self._worker = ThreadPoolExecutor(1)
        self._ready = np.empty((len(generators), 0))
        self._ahead = self._worker.submit(self._make)

    def take(self, count: int) -> np.ndarray:
        parts = []
        while count > self._ready.shape[1]:
            parts.append(self._ready)
            count -= self._ready.shape[1]
            self._ready, self._ahead = self._ahead.result(), self._worker.submit(self._make)
        values = self._ready[:, :count]
        self._ready = self._ready[:, count:]
        return np.concatenate([*parts, values], axis=1) if parts else values

    def _make(self) -> np.ndarray:
        chunk = np.empty((len(self._generators), _CHUNK))
        for generator, row in zip(self._generators, chunk, strict=True):
            generator.standard_normal(out=row)
        return chunk
