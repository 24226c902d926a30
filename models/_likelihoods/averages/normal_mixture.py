"""The predictive distribution under normal noise: at each row, a mixture of normals."""

from typing import NamedTuple

import jax.scipy.special
import numpy as np
import scipy.special

from ..._arrays import Array, namespace

_MAX_ITERATIONS = 200
"""Bisection alone would exhaust float64 in fewer."""


def normal_log_density(residual: Array, variance: Array) -> Array:
    """The log density of `N(0, variance)` at `residual`, elementwise."""
    return -(residual**2 / variance + namespace(variance).log(2 * np.pi * variance)) / 2


def normal_log_tail(score: Array) -> Array:
    """The log chance that a standard normal exceeds `score`."""
    return (scipy if namespace(score) is np else jax.scipy).special.log_ndtr(-score)


def normal_score_of_tail(chance: Array) -> Array:
    """The score that a standard normal exceeds with this chance."""
    return -(scipy if namespace(chance) is np else jax.scipy).special.ndtri(chance)


def normal_log_between(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The log chance that a standard normal lies between two scores."""
    # The upper tail is mirrored, since a distribution function is precise only near 0.
    ends = scipy.special.log_ndtr(np.where(lower > 0, [-upper, -lower], [lower, upper]))
    return ends[1] + np.log(np.maximum(-np.expm1(ends[0] - ends[1]), 1e-300))


class NormalMixture(NamedTuple):
    """A function plus noise at some rows. Arrays broadcast to `(components, rows)`."""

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

    def function_quantile(self, probability: float) -> np.ndarray:
        """A trace of noise makes a mixture of points continuous."""
        trace = 1e-6 * self.moments()[1] + 1e-300
        return self._replace(noise_variances=trace[None]).quantile(probability)

    def quantile(self, probability: Array) -> np.ndarray:
        """A new observation's quantile, by Newton's method inside a shrinking bracket."""
        stds = np.sqrt(self.variances + self.noise_variances) + np.zeros_like(self.means)
        score = scipy.special.ndtri(probability)
        mean, _, variance = self.moments()
        own = self.means + score * stds
        lower = own.min(0)
        upper = own.max(0)
        means = self.means
        point = np.clip(mean + score * np.sqrt(variance), lower, upper)
        result = point.copy()
        active = np.arange(len(point))
        probability = np.broadcast_to(probability, point.shape)
        for _ in range(_MAX_ITERATIONS):
            z = (point - means) / stds
            excess = self.average(scipy.special.ndtr(z)) - probability
            slope = self.average(np.exp(-z * z / 2) / stds) / np.sqrt(2 * np.pi)
            lower = np.where(excess < 0, point, lower)
            upper = np.where(excess < 0, upper, point)
            newton = point - excess / np.maximum(slope, 1e-300)
            point = np.where((newton >= lower) & (newton <= upper), newton, (lower + upper) / 2)
            result[active] = point
            # Newton's error is the square of its last step, so this leaves about 1e-10.
            tolerance = 1e-5 * np.minimum(probability, 1 - probability)
            keep = (np.abs(excess) > tolerance) & (lower < upper)
            if not keep.any():
                break
            active = active[keep]
            point = point[keep]
            probability = probability[keep]
            lower = lower[keep]
            upper = upper[keep]
            means = means[:, keep]
            stds = stds[:, keep]
        return result
