"""Normal noise of one size."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
import numpyro.distributions as dist

from .._arrays import Array
from .._priors import as_positive_parameter
from .base import Latent, Likelihood, NormalForm, Parameters
from .normal_mixture import NormalMixture, normal_log_density


class Gaussian(Likelihood):
    """`y = f + noise`, with independent normal noise.

    Args:
        std: The noise's standard deviation: a number, or a NumPyro prior to infer it. By default
            it is inferred, under `HalfNormal(1)`.
    """

    std: Any = eqx.field(default_factory=lambda: dist.HalfNormal(1.0))

    _has_normal_form = _can_be_censored = True

    def __post_init__(self) -> None:
        self.std = as_positive_parameter(self.std, "The noise's", "std")

    def _parameters(self) -> dict[str, Any]:
        return {"noise_std": self.std}

    def _distribution(self, f: Array, parameters: Parameters) -> dist.Distribution:
        return dist.Normal(f, parameters["noise_std"])

    def _log_density(self, y: Array, f: Array, parameters: Parameters) -> Array:
        return normal_log_density(y - f, _variance(parameters)[..., None])

    def _simulate(
        self, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(f, parameters["noise_std"][..., None])

    def _predictive(self, latent: Latent) -> NormalMixture:
        noise = _variance(latent.parameters)[:, None]
        return NormalMixture(latent.means, latent.variances, noise, latent.weights)

    def _guess(self, y: np.ndarray, uniform: np.ndarray) -> dict[str, np.ndarray]:
        return {"noise_std": guess_noise(y, uniform)}

    def _normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return NormalForm(y, _variance(parameters))

    def _given(self, y: np.ndarray, f: np.ndarray) -> Callable[[Parameters], np.ndarray]:
        residual, count = y - f, y.shape[-1]
        typical = np.sqrt(np.vecdot(residual, residual) / count)  # All that the rows contribute.
        return lambda parameters: count * normal_log_density(typical, _variance(parameters))


def guess_noise(y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Well below the targets' size, or a chain would start by reading them all as noise."""
    return (np.sqrt(np.mean(y**2)) or 1.0) * (0.1 + 0.3 * uniform)


def _variance(parameters: Parameters) -> Array:
    std = parameters["noise_std"]
    return np.square(std) if isinstance(std, float) else std * std
