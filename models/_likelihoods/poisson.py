"""Counts whose variance is their mean."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._priors import as_positive_parameter
from .base import Latent, Likelihood, NormalForm, Parameters, Terms, per_row, refuse_targets
from .point_mixture import PointMixture, Points

_MAX_LOG_RATE = 40.0
"""A larger count is not a whole number in float64, and NumPy would refuse to draw it."""


class Poisson(Likelihood):
    """`y` is a Poisson count with mean `base_rate * exp(f)`.

    Args:
        base_rate: The mean where `f` is 0: a number, or a NumPyro prior to infer it.
    """

    base_rate: Any = 1.0

    _is_discrete = True
    _bases = ("base_rate",)
    _description = "counts (Poisson)"
    _scale_name = "log of the mean of {}"

    def __post_init__(self) -> None:
        self.base_rate = as_positive_parameter(self.base_rate, "The counts'", "base_rate")

    def _parameters(self) -> dict[str, Any]:
        return {"base_rate": self.base_rate}

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        check_counts(y, name, "Poisson")

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        return dist.Poisson(parameters["base_rate"] * jnp.exp(f), validate_args=False)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return self._terms(y, f, parameters).value - scipy.special.gammaln(y + 1)

    def _terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        log_rate = log_mean(f, parameters)
        rate = np.exp(log_rate)
        return Terms(y * log_rate - rate, y - rate, rate)

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return count_form(y, parameters, y + 0.5)

    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return {"base_rate": (y.mean() + 0.5) * (0.5 + uniform)}

    def _exposed(self, exposure: Array) -> tuple[Array, Array]:
        return namespace(exposure).log(exposure), 1.0

    def _typical(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return np.exp(log_mean(f, parameters))

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.exp(log_mean(f, parameters)))

    def _predictive(self, latent: Latent) -> PointMixture:
        return PointMixture(self, Points.of(latent))

    def _moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(log_mean(f, parameters))
        return rate, rate

    def _cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return scipy.special.gammaincc(np.maximum(y + 1, 0), np.exp(log_mean(f, parameters)))


def log_mean(f: np.ndarray, parameters: Parameters) -> np.ndarray:
    return np.clip(f + np.log(per_row(parameters["base_rate"])), -700, _MAX_LOG_RATE)


def check_counts(y: np.ndarray, name: str, owner: str) -> None:
    refuse_targets(y, (y < 0) | (y != np.round(y)), name, f"{owner} takes whole numbers from 0")


def count_form(y: np.ndarray, parameters: Parameters, precision: np.ndarray) -> NormalForm:
    """The expansion about each count's own log. Half a count keeps that finite at 0."""
    return NormalForm(np.log((y + 0.5) / per_row(parameters["base_rate"])), np.ones(()), precision)
