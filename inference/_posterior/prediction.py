"""The posterior predictive distribution at any number of rows, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...models._checks import as_fraction, as_targets
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Predictive
from ...models._likelihoods.recorded import as_censored, censored_log_density, exposed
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
        self,
        mixture: Callable[[np.ndarray], Predictive],
        x: np.ndarray,
        num_components: int,
        read_targets: Callable[[Any, int], np.ndarray] = as_targets,
    ) -> None:
        self._read_targets = read_targets
        self._num_components = num_components
        length = max(_MIN_BLOCK_ROWS, BLOCK_FLOATS // num_components)
        self._predictive = mixture
        self._x = x
        self._starts = range(0, len(x), length)
        self._length = length
        self._cache: dict[int, Predictive] | None = (
            {} if len(x) * num_components <= _MAX_CACHED else None
        )

    @property
    def mean(self) -> np.ndarray:
        """The expected response, such as a probability or a rate, `(rows,)`.

        With several classes or outputs, this and the other figures have a last axis for them.
        """
        return self._moments[0].T.copy()

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of the expected response, which has no noise, `(rows,)`."""
        return np.sqrt(self._moments[1].T)

    @property
    def observation_std(self) -> np.ndarray:
        """The standard deviation of a new observation, noise included, `(rows,)`."""
        return np.sqrt(self._moments[2].T)

    @property
    def probabilities(self) -> np.ndarray:
        """Each class's probability, `(rows, classes)`, for any likelihood of classes."""

        def on_block(predictive: Any, _: slice) -> np.ndarray:
            if not hasattr(predictive, "probabilities"):
                raise AttributeError("Only classes have probabilities. Use mean or log_density.")
            return predictive.probabilities()

        return self.map_blocks(on_block).T

    def interval(
        self, level: float = 0.9, *, noise_free: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval `(lower, upper)` that holds a new observation with this chance.

        For counts its ends are whole numbers, and it holds at least that chance.

        Args:
            noise_free: Bound the expected response instead, as `std` describes it.
        """
        level = as_fraction(level, "level")
        lower, upper = self.map_blocks(lambda predictive, _: _ends(predictive, level, noise_free))
        return lower.T, upper.T

    def quantile(self, probability: float) -> np.ndarray:
        """The least value that a new observation is at or below with this chance, `(rows,)`."""
        probability = as_fraction(probability, "probability")
        return self.map_blocks(lambda predictive, _: predictive.quantile(probability)).T

    def cdf(self, y: Any) -> np.ndarray:
        """The chance that a new observation is at most `y`: one number, or one for each row."""
        y = np.full(len(self._x), y) if np.ndim(y) == 0 else y
        has_outputs = np.ndim(y) == 2 and np.shape(y)[1] > 1
        y = (self._read_targets if has_outputs else as_targets)(y, len(self._x))
        return self.map_blocks(lambda predictive, rows: predictive.cdf(y[rows])).T

    def log_density(self, y: Any, *, censored: Any = None) -> np.ndarray:
        """The log density of new observations, noise included, `(rows,)`.

        Args:
            censored: As for `fit`. A censored row gets the log chance of lying beyond `y`.
        """
        y = self._read_targets(y, len(self._x))
        sides = None if censored is None else as_censored(censored, len(y))
        return self.map_blocks(
            lambda predictive, rows: censored_log_density(
                predictive, y[rows], None if sides is None else sides[rows]
            )
        )

    def with_exposure(self, likelihood: Likelihood, exposure: np.ndarray | None) -> "Prediction":
        """At these exposures, in place of 1."""
        if exposure is None:
            return self

        def predictive(rows: np.ndarray) -> Predictive:
            return exposed(self._predictive(self._x[rows]), likelihood, exposure[rows])

        rows = np.arange(len(self._x))
        return Prediction(predictive, rows, self._num_components, self._read_targets)

    def summarise(self, level: float, noise_free: bool = False) -> np.ndarray:
        """The mean, standard deviation and interval in one pass, `(4, rows)`."""

        def on_block(predictive: Predictive, _: slice) -> np.ndarray:
            moments = predictive.moments()
            ends = _ends(predictive, level, noise_free)
            return np.stack([moments[0], np.sqrt(moments[1 if noise_free else 2]), *ends])

        return self.map_blocks(on_block)

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return self.map_blocks(lambda predictive, _: predictive.moments())

    def map_blocks(self, function: Callable[[Predictive, slice], np.ndarray]) -> np.ndarray:
        def on_block(start: int) -> np.ndarray:
            rows = slice(start, start + self._length)
            predictive = (self._cache or {}).get(start) or self._predictive(self._x[rows])
            if self._cache is not None:
                self._cache[start] = predictive
            return function(predictive, rows)

        return np.concatenate(run_tasks(on_block, self._starts), axis=-1)


def _ends(predictive: Predictive, level: float, noise_free: bool) -> np.ndarray:
    quantile = predictive.function_quantile if noise_free else predictive.quantile
    return np.stack([quantile((1 - level) / 2), quantile((1 + level) / 2)])
