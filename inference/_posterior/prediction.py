"""Predictive distributions: at each row, a mixture of normals over the posterior."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ...models._checks import as_fraction, as_targets
from ...models._likelihoods.gaussian import normal_log_density
from .._runtime.tasks import run_tasks

BLOCK_FLOATS = 2**20
"""The most components times rows in one block."""
_MOST_CACHED = 2**24


class Mixture(NamedTuple):
    """The function's distribution at some rows. Arrays broadcast to `(components, rows)`."""

    means: np.ndarray
    variances: np.ndarray
    noise_variances: np.ndarray
    weights: np.ndarray

    def average(self, values: np.ndarray) -> np.ndarray:
        return (self.weights * values).sum(0)

    def moments(self) -> np.ndarray:
        """The mean, the function's variance and a new observation's, `(3, rows)`."""
        mean = self.average(self.means)
        variance = self.average((self.means - mean) ** 2 + self.variances)
        return np.stack([mean, variance, variance + self.average(self.noise_variances)])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        terms = normal_log_density(y - self.means, self.variances + self.noise_variances)
        return np.asarray(scipy.special.logsumexp(terms, axis=0, b=self.weights))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        stds = np.sqrt(self.variances + self.noise_variances)
        return self.average(scipy.special.ndtr((y - self.means) / stds))

    def quantile(self, probability: float) -> np.ndarray:
        """A new observation's quantile, by Newton's method inside a shrinking bracket."""
        stds = np.sqrt(self.variances + self.noise_variances) + np.zeros_like(self.means)
        score = scipy.special.ndtri(probability)
        mean, _, variance = self.moments()
        own = self.means + score * stds
        lower, upper, means = own.min(0), own.max(0), self.means
        point = np.clip(mean + score * np.sqrt(variance), lower, upper)
        result, active = point.copy(), np.arange(len(point))
        for _ in range(200):
            z = (point - means) / stds
            excess = self.average(scipy.special.ndtr(z)) - probability
            slope = self.average(np.exp(-z * z / 2) / stds) / np.sqrt(2 * np.pi)
            lower, upper = np.where(excess < 0, point, lower), np.where(excess < 0, upper, point)
            newton = point - excess / np.maximum(slope, 1e-300)
            point = np.where((newton >= lower) & (newton <= upper), newton, (lower + upper) / 2)
            result[active] = point
            # Newton's error is the square of its last step, so this leaves about 1e-10.
            keep = (np.abs(excess) > 1e-5 * min(probability, 1 - probability)) & (lower < upper)
            if not keep.any():
                break
            active, point, lower, upper = active[keep], point[keep], lower[keep], upper[keep]
            means, stds = means[:, keep], stds[:, keep]
        return result


class Prediction:
    """The posterior predictive distribution at some rows, computed in blocks when asked for."""

    def __init__(
        self, mixture: Callable[[np.ndarray], Mixture], x: np.ndarray, num_components: int
    ) -> None:
        length = max(64, BLOCK_FLOATS // num_components)
        self._mixture, self._x = mixture, x
        self._starts, self._length = range(0, len(x), length), length
        self._cache: dict[int, Mixture] | None = (
            {} if len(x) * num_components <= _MOST_CACHED else None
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
        return self._map(lambda mixture, rows: mixture.log_density(y[rows]))

    def _summary(self, level: float) -> np.ndarray:
        """A new observation's mean, standard deviation and interval in one pass, `(4, rows)`."""

        def on_block(mixture: Mixture, _: slice) -> np.ndarray:
            mean, _function_variance, variance = mixture.moments()
            ends = [mixture.quantile((1 + side * level) / 2) for side in (-1, 1)]
            return np.stack([mean, np.sqrt(variance), *ends])

        return self._map(on_block)

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return self._map(lambda mixture, _: mixture.moments())

    def _map(self, function: Callable[[Mixture, slice], np.ndarray]) -> np.ndarray:
        def on_block(start: int) -> np.ndarray:
            rows = slice(start, start + self._length)
            mixture = (self._cache or {}).get(start) or self._mixture(self._x[rows])
            if self._cache is not None:
                self._cache[start] = mixture
            return function(mixture, rows)

        return np.concatenate(run_tasks(on_block, self._starts), axis=-1)
