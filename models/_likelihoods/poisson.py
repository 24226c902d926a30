"""Counts whose variance is their mean."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array
from .counts import Counts, count_form, log_mean
from .forms import NormalForm, Parameters, Terms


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
