"""Random numbers for a batch of chains."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_CHUNK = 2**16


class Streams:
    """Each chain has its own generators, so its draws do not depend on the rest of its batch.

    Normal numbers are a fifth of a wide sweep's work, so a second thread makes them ahead.

    Attributes:
        copies: The rows that each chain has in every result, one after another.
    """

    def __init__(self, seeds: Sequence[np.random.SeedSequence]) -> None:
        self._normal = [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]
        self._uniform = [np.random.default_rng(g.integers(2**63, size=2)) for g in self._normal]
        self._worker = ThreadPoolExecutor(1)
        self._ready, self._ahead = np.empty((len(seeds), 0)), self._worker.submit(self._make)
        self.copies = 1

    def __len__(self) -> int:
        return len(self._normal) * self.copies

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal numbers, `(chains * copies, *shape)`."""
        needed, parts = self.copies * math.prod(shape), []
        while needed > self._ready.shape[1]:
            parts.append(self._ready)
            needed -= self._ready.shape[1]
            self._ready, self._ahead = self._ahead.result(), self._worker.submit(self._make)
        values, self._ready = self._ready[:, :needed], self._ready[:, needed:]
        values = np.concatenate([*parts, values], axis=1) if parts else values
        return values.reshape(len(self), *shape)

    def uniform(self, *shape: int) -> np.ndarray:
        """Uniform numbers in `(0, 1]`, `(chains * copies, *shape)`."""
        return 1 - np.concatenate([g.random((self.copies, *shape)) for g in self._uniform])

    def _make(self) -> np.ndarray:
        chunk = np.empty((len(self._normal), _CHUNK))
        for generator, row in zip(self._normal, chunk, strict=True):
            generator.standard_normal(out=row)
        return chunk
