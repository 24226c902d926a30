"""The posterior predictive distribution at any number of rows, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...models._checks import as_fraction, as_targets
from ...models._likelihoods.base import Predictive
from .._runtime.tasks import run_tasks

BLOCK_FLOATS = 2**20
"""The most components times rows in one block: 8 MB, of which a quantile needs several."""
_MAX_CACHED = 2**24
"""Up to 128 MB of blocks are kept, so that asking for a second figure evaluates nothing again."""
_MIN_BLOCK_ROWS = 64
"""Fewer rows would leave NumPy's inner loops too short."""


class Prediction:
    """The posterior predictive distribution at some rows, computed in blocks when asked for."""

    def __init__(
        self, mixture: Callable[[np.ndarray], Predictive], x: np.ndarray, num_components: int
    ) -> None:
        length = max(_MIN_BLOCK_ROWS, BLOCK_FLOATS // num_components)
        self._predictive, self._x = mixture, x
        self._starts, self._length = range(0, len(x), length), length
        self._cache: dict[int, Predictive] | None = (
            {} if len(x) * num_components <= _MAX_CACHED else None
        )

    @property
    def mean(self) -> np.ndarray:
        """The mean of the function, `(rows,)`."""
        return self._moments[0].copy()

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of the noise-free function, `(rows,)`."""
        return np.sqrt(self._moments[1])

    @property
    def observation_std(self) -> np.ndarray:
        """The standard deviation of a new observation, noise included, `(rows,)`."""
        return np.sqrt(self._moments[2])

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval `(lower, upper)` that holds a new observation with this chance."""
        tail = (1 - as_fraction(level, "level")) / 2
        lower, upper = self._map(lambda m, _: np.stack([m.quantile(tail), m.quantile(1 - tail)]))
        return lower, upper

    def log_density(self, y: Any) -> np.ndarray:
        """The log density of new observations, noise included, `(rows,)`."""
        y = as_targets(y, len(self._x))
        return self._map(lambda predictive, rows: predictive.log_density(y[rows]))

    def _summary(self, level: float) -> np.ndarray:
        """A new observation's mean, standard deviation and interval in one pass, `(4, rows)`."""

        def on_block(predictive: Predictive, _: slice) -> np.ndarray:
            mean, _function_variance, variance = predictive.moments()
            ends = [predictive.quantile((1 + side * level) / 2) for side in (-1, 1)]
            return np.stack([mean, np.sqrt(variance), *ends])

        return self._map(on_block)

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return self._map(lambda predictive, _: predictive.moments())

    def _map(self, function: Callable[[Predictive, slice], np.ndarray]) -> np.ndarray:
        def on_block(start: int) -> np.ndarray:
            rows = slice(start, start + self._length)
            predictive = (self._cache or {}).get(start) or self._predictive(self._x[rows])
            if self._cache is not None:
                self._cache[start] = predictive
            return function(predictive, rows)

        return np.concatenate(run_tasks(on_block, self._starts), axis=-1)
