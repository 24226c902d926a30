"""Predictive distributions that average a likelihood over values of the function."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ..forms import Latent, Parameters

NUM_POINTS = 512
"""The least that stand for a mixture with variances. They give a probability to about 1e-3."""
_NUM_DRAWS, _DRAWN_ROWS = 2**14, 64
"""So many draws give a 90% interval's ends to 0.02 of a std. Those of so many rows take 8 MB."""


class Points(NamedTuple):
    """Values of the function, `(points, *latents, rows)`, each with its weight and parameters."""

    f: np.ndarray
    weights: np.ndarray
    parameters: Parameters

    @classmethod
    def of(cls, latent: Latent) -> "Points":
        """Spread each component's variance over evenly placed normal scores, alike in each row."""
        means, variances, weights, parameters = latent
        if not variances.any():
            return cls(means, weights, parameters)
        copies = math.ceil(NUM_POINTS / len(means))

        def repeat(values: np.ndarray) -> np.ndarray:
            return values.repeat(copies, 0) if len(values) == len(means) else values

        scores = normal_scores(copies * len(means), means.shape[1:-1])
        f = repeat(means) + repeat(np.sqrt(variances)) * scores
        return cls(f, repeat(weights) / copies, {n: repeat(v) for n, v in parameters.items()})

    def average(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights[:, 0], values, 1)

    def quantile(self, values: np.ndarray, probability: float) -> np.ndarray:
        weights = self.weights[:, 0]
        return np.quantile(values, probability, axis=0, weights=weights, method="inverted_cdf")

    def log_average(self, logs: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.special.logsumexp(logs, axis=0, b=self.weights))


@functools.lru_cache(maxsize=16)
def normal_scores(count: int, latents: tuple[int, ...]) -> np.ndarray:
    """`(count, *latents, 1)`, with mean 0 and variance 1 in each function."""
    from scipy.stats import qmc  # It is slow to import.

    uniform = qmc.Sobol(math.prod(latents), rng=0).random_base2(math.ceil(math.log2(count)))
    scores = scipy.special.ndtri((uniform[:count].argsort(0).argsort(0) + 0.5) / count)
    return (scores / scores.std(0)).reshape(count, *latents, 1)


class PointMixture(NamedTuple):
    """For a numeric target. The likelihood gives `moments`, and a continuous `cdf`."""

    likelihood: Any
    points: Points

    def moments(self) -> np.ndarray:
        means, variances = self.likelihood.moments(self.points.f, self.points.parameters)
        mean = self.points.average(means)
        variance = self.points.average((means - mean) ** 2)
        return np.stack([mean, variance, variance + self.points.average(variances)])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        f, _, parameters = self.points
        return self.points.log_average(self.likelihood.log_density(y, f, parameters))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._smooth_cdf(np.floor(y) if self.likelihood.is_discrete else y)

    def _smooth_cdf(self, y: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        f, _, parameters = self.points
        return self.points.average(self.likelihood.cdf(y, f[..., rows], parameters))

    def function_quantile(self, probability: float) -> np.ndarray:
        means = self.likelihood.moments(self.points.f, self.points.parameters)[0]
        return self.points.quantile(means, probability)

    def quantile(self, probability: float) -> np.ndarray:
        """For counts, the first whole number at which the distribution reaches `probability`."""
        from scipy.optimize import elementwise

        def excess(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return (
                self._smooth_cdf(y.ravel(), rows.ravel().astype(int)).reshape(y.shape) - probability
            )

        # One central value of f sets the first bracket, since far tails may have no variance.
        f, _, parameters = self.points
        typical = {name: np.median(values, 0) for name, values in parameters.items()}
        centre, variance = self.likelihood.moments(np.median(f, 0), typical)
        spread = np.sqrt(np.nan_to_num(variance, posinf=0.0) + 1e-12 * (1 + centre**2))
        guess = centre + scipy.special.ndtri(probability) * spread
        rows = (np.arange(len(centre)),)
        found = elementwise.bracket_root(excess, guess - spread, guess + spread, args=rows)
        tolerances = {"fatol": 1e-9 * min(probability, 1 - probability), "xrtol": 1e-12}
        root = elementwise.find_root(excess, found.bracket, args=rows, tolerances=tolerances).x
        return np.maximum(np.ceil(root), 0) + 0.0 if self.likelihood.is_discrete else root


class SimulatedMixture(PointMixture):
    """For a likelihood that states only its distribution. Quantiles come from seeded draws."""

    def quantile(self, probability: float) -> np.ndarray:
        return self._of_draws(lambda y, _: np.quantile(y, probability, 0, method="inverted_cdf"))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        try:
            return super().cdf(y)
        except NotImplementedError:
            return self._of_draws(lambda draws, rows: np.mean(draws <= y[rows], 0))

    def _of_draws(self, summarise: Callable[[np.ndarray, slice], np.ndarray]) -> np.ndarray:
        f, weights, parameters = self.points
        chosen = weights.cumsum().searchsorted((np.arange(_NUM_DRAWS) + 0.5) / _NUM_DRAWS)
        parameters = {name: values[chosen] for name, values in parameters.items()}
        rng = np.random.default_rng(0)
        found = []
        for start in range(0, f.shape[-1], _DRAWN_ROWS):
            rows = slice(start, start + _DRAWN_ROWS)
            draws = self.likelihood.simulate(f[chosen, rows], parameters, rng)
            found.append(summarise(draws, rows))
        return np.concatenate(found).astype(float)


class ClassMixture(NamedTuple):
    """For classes. `logs` holds each point's log probabilities, `(points, classes, rows)`."""

    likelihood: Any
    points: Points
    logs: np.ndarray

    def probabilities(self) -> np.ndarray:
        """`(classes, rows)`. Rounding can take the weights' sum past 1, which scorers refuse."""
        chances = self.points.average(np.exp(self.logs))
        return chances / chances.sum(0)

    def moments(self) -> np.ndarray:
        """Of each class's probability, or of the second's if one function gives both."""
        mean = self.probabilities()
        variance = self.points.average((np.exp(self.logs) - mean) ** 2)
        moments = np.stack([mean, variance, mean * (1 - mean).clip(0)])
        return moments if self.likelihood.latent_shape else moments[:, 1]

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.points.log_average(self.logs[:, y.astype(int), np.arange(len(y))])

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (self._in_order() * (np.arange(2)[:, None] <= y)).sum(0)

    def quantile(self, probability: float) -> np.ndarray:
        return (self._in_order()[0] < probability).astype(float)

    def function_quantile(self, probability: float) -> np.ndarray:
        ends = self.points.quantile(np.exp(self.logs), probability)
        return ends if self.likelihood.latent_shape else ends[1]

    def _in_order(self) -> np.ndarray:
        if self.likelihood.latent_shape:
            raise ValueError(
                "Classes have no order, and so no interval or quantile. Use probabilities."
            )
        return self.probabilities()
