"""Normal noise of one size."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
import numpyro.distributions as dist

from .._arrays import Array
from .averages.normal_mixture import normal_log_density
from .forms import NormalForm, Parameters
from .noise import Noise


class Gaussian(Noise):
    """`y = f + noise`, with independent normal noise.

    Args:
        std: The noise's standard deviation: a number, or a NumPyro prior to infer it. By default
            it is inferred, under `HalfNormal(1)`.
    """

    std: Any = eqx.field(default_factory=lambda: dist.HalfNormal(1.0))

    def distribution(self, f: Array, noise_std: Array) -> dist.Distribution:
        return dist.Normal(f, noise_std)

    def normal_form(self, y: Array, parameters: Parameters) -> NormalForm:
        return NormalForm(y, _variance(parameters))

    def log_likelihood_given(
        self, y: np.ndarray, f: np.ndarray
    ) -> Callable[[Parameters], np.ndarray]:
        residual = y - f
        count = y.shape[-1]
        typical = np.sqrt(np.vecdot(residual, residual) / count)  # All that the rows contribute.
        return lambda parameters: count * normal_log_density(typical, _variance(parameters))


def _variance(parameters: Parameters) -> Array:
    std = parameters["noise_std"]
    return np.square(std) if isinstance(std, float) else std * std
