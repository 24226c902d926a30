"""Counts that vary more than a Poisson's."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from .._arrays import Array, namespace
from .._priors import as_positive_parameter
from .base import Latent, Likelihood, NormalForm, Parameters, Terms, per_row
from .point_mixture import PointMixture, Points
from .poisson import check_counts, count_form, log_mean


class NegativeBinomial(Likelihood):
    """`y` is a count with mean `m = base_rate * exp(f)` and variance `m + m**2 / concentration`.

    Args:
        concentration: A number, or a NumPyro prior to infer it; `LogNormal(2, 1.5)` by default.
        base_rate: Likewise, the mean where `f` is 0.
    """

    concentration: Any = eqx.field(default_factory=lambda: dist.LogNormal(2.0, 1.5))
    base_rate: Any = 1.0

    _is_discrete = True
    _bases = ("base_rate",)
    _description = "counts (negative binomial)"
    _scale_name = "log of the mean of {}"

    def __post_init__(self) -> None:
        for name, value in self._parameters().items():
            setattr(self, name, as_positive_parameter(value, "The counts'", name))

    def _parameters(self) -> dict[str, Any]:
        return {"concentration": self.concentration, "base_rate": self.base_rate}

    def _check_targets(self, y: np.ndarray, name: str = "y") -> None:
        check_counts(y, name, "NegativeBinomial")

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        size = parameters["concentration"]
        logits = f + jnp.log(parameters["base_rate"] / size)
        return dist.NegativeBinomialLogits(size, logits, validate_args=False)

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        size = per_row(parameters["concentration"])
        ways = -np.log(size + y) - scipy.special.betaln(size, y + 1)
        return ways + self._terms(y, f, parameters).value

    def _terms(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> Terms:
        size = per_row(parameters["concentration"])
        logits = log_mean(f, parameters) - np.log(size)
        odds = np.exp(logits)
        expected = (y + size) * odds / (1 + odds)
        return Terms(y * logits - (y + size) * np.log1p(odds), y - expected, expected / (1 + odds))

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        variance = 1 / (y + 0.5) + 1 / per_row(parameters["concentration"])
        return count_form(y, parameters, 1 / variance)

    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return {"concentration": 2 + 8 * uniform, "base_rate": (y.mean() + 0.5) * (0.5 + uniform)}

    def _exposed(self, exposure: Array) -> tuple[Array, Array]:
        return namespace(exposure).log(exposure), 1.0

    def _typical(self, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        return np.exp(log_mean(f, parameters))

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        size = per_row(parameters["concentration"])
        return rng.poisson(rng.gamma(size, np.exp(log_mean(f, parameters)) / size))

    def _predictive(self, latent: Latent) -> PointMixture:
        return PointMixture(self, Points.of(latent))

    def _moments(self, f: np.ndarray, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(log_mean(f, parameters))
        return mean, mean + mean**2 / per_row(parameters["concentration"])

    def _cdf(self, y: np.ndarray, f: np.ndarray, parameters: Parameters) -> np.ndarray:
        size, mean = per_row(parameters["concentration"]), np.exp(log_mean(f, parameters))
        return scipy.special.betainc(size, np.maximum(y + 1, 1e-300), size / (size + mean)) * (
            y > -1
        )
