"""Counts whose variance is their mean."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .averages.point_mixture import PointMixture, Points
from .base import Likelihood, refuse_targets
from .forms import Latent, NormalForm, Parameters, Terms, per_row

_MAX_LOG_RATE = 40.0
"""A larger count is not a whole number in float64, and NumPy would refuse to draw it."""


class Counts(Likelihood):
    """`y` is a count with mean `base_rate * exp(f)`."""

    base_names = ("base_rate",)
    scale_name = "log of the mean of {}"

    @property
    def is_discrete(self) -> bool:
        return True

    def check_targets(self, y: np.ndarray, name: str = "y") -> None:
        rule = f"{type(self).__name__} takes whole numbers from 0"
        refuse_targets(y, (y < 0) | (y != np.round(y)), name, rule)

    def exposure_effects(self, exposure: Array) -> tuple[Array, Array]:
        return namespace(exposure).log(exposure), 1.0

    def typical_target(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return np.exp(log_mean(f, parameters))

    def predictive(self, latent: Latent) -> PointMixture:
        return PointMixture(self, Points.of(latent))


class Poisson(Counts):
    """`y` is a Poisson count with mean `base_rate * exp(f)`.

    Args:
        base_rate: The mean where `f` is 0: a number, or a NumPyro prior to infer it.
    """

    base_rate: Any = 1.0

    description = "counts (Poisson)"

    def distribution(self, f: Array, base_rate: Array) -> dist.Distribution:
        return dist.Poisson(base_rate * jnp.exp(f), validate_args=False)

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return self.terms(y, f, parameters).value - scipy.special.gammaln(y + 1)

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        log_rate = log_mean(f, parameters)
        rate = np.exp(log_rate)
        return Terms(y * log_rate - rate, y - rate, rate)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return count_form(y, parameters, y + 0.5)

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return {"base_rate": (y.mean() + 0.5) * (0.5 + uniform)}

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.exp(log_mean(f, parameters)))

    def moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(log_mean(f, parameters))
        return rate, rate

    def cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return scipy.special.gammaincc(np.maximum(y + 1, 0), np.exp(log_mean(f, parameters)))


def log_mean(f: np.ndarray, parameters: Parameters) -> np.ndarray:
    return np.clip(f + np.log(per_row(parameters["base_rate"])), -700, _MAX_LOG_RATE)


def count_form(y: np.ndarray, parameters: Parameters, precision: np.ndarray) -> NormalForm:
    """The expansion about each count's own log. Half a count keeps that finite at 0."""
    return NormalForm(np.log((y + 0.5) / per_row(parameters["base_rate"])), np.ones(()), precision)
