"""Observation models."""

from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, Frozen, is_traced, namespace
from .._checks import as_scale
from .._priors import as_scalar_distribution


class Gaussian(Frozen):
    """`y = f + noise`, with independent normal noise.

    Args:
        std: The noise's standard deviation: a number, or a NumPyro prior to infer it.
    """

    std: Any

    def __post_init__(self) -> None:
        if not isinstance(self.std, dist.Distribution):
            self.std = as_scale(self.std, "The noise's std")
            return
        self.std = as_scalar_distribution(self.std, "The noise's prior")
        lowest = getattr(self.std.support, "lower_bound", -np.inf)
        if not is_traced(lowest) and lowest < 0:
            raise ValueError(
                "The noise's prior must be on positive numbers, such as HalfNormal or LogNormal, "
                f"but got {type(self.std).__name__}."
            )

    @property
    def _prior(self) -> Any:
        """The prior on the noise, or None when the noise is fixed."""
        return self.std if isinstance(self.std, dist.Distribution) else None

    def _observe(self, f: Array, y: Array | None) -> None:
        """Add the sites `noise_std` and `y` to the running NumPyro model."""
        if self._prior is None:
            std = numpyro.deterministic("noise_std", namespace(f).asarray(self.std, f.dtype))
        else:
            std = numpyro.sample("noise_std", self._prior)
        with numpyro.plate("row", f.shape[-1]):
            numpyro.sample("y", dist.Normal(f, std), obs=y)


def normal_log_density(residual: Array, variance: Array) -> Array:
    """The log density of `N(0, variance)` at `residual`, elementwise."""
    return -(residual**2 / variance + namespace(variance).log(2 * np.pi * variance)) / 2
