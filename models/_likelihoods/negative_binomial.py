"""Counts that vary more than a Poisson's."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array
from .forms import NormalForm, Parameters, Terms, per_row
from .poisson import Counts, count_form, log_mean


class NegativeBinomial(Counts):
    """`y` is a count with mean `m = base_rate * exp(f)` and variance `m + m**2 / concentration`.

    Args:
        concentration: A number, or a NumPyro prior to infer it; `LogNormal(2, 1.5)` by default.
        base_rate: Likewise, the mean where `f` is 0.
    """

    concentration: Any = eqx.field(default_factory=lambda: dist.LogNormal(2.0, 1.5))
    base_rate: Any = 1.0

    description = "counts (negative binomial)"

    def distribution(self, f: Array, concentration: Array, base_rate: Array) -> dist.Distribution:
        logits = f + jnp.log(base_rate / concentration)
        return dist.NegativeBinomialLogits(concentration, logits, validate_args=False)

    def log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        size = per_row(parameters["concentration"])
        ways = -np.log(size + y) - scipy.special.betaln(size, y + 1)
        return ways + self.terms(y, f, parameters).value

    def terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        size = per_row(parameters["concentration"])
        logits = log_mean(f, parameters) - np.log(size)
        odds = np.exp(logits)
        expected = (y + size) * odds / (1 + odds)
        return Terms(y * logits - (y + size) * np.log1p(odds), y - expected, expected / (1 + odds))

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        variance = 1 / (y + 0.5) + 1 / per_row(parameters["concentration"])
        return count_form(y, parameters, 1 / variance)

    def guess_parameters(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return {"concentration": 2 + 8 * uniform, "base_rate": (y.mean() + 0.5) * (0.5 + uniform)}

    def simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        size = per_row(parameters["concentration"])
        return rng.poisson(rng.gamma(size, np.exp(log_mean(f, parameters)) / size))

    def moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(log_mean(f, parameters))
        return mean, mean + mean**2 / per_row(parameters["concentration"])

    def cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        size = per_row(parameters["concentration"])
        mean = np.exp(log_mean(f, parameters))
        return scipy.special.betainc(size, np.maximum(y + 1, 1e-300), size / (size + mean)) * (
            y > -1
        )
