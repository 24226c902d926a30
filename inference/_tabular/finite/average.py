"""A table's posterior as the average of a finite chain's function and its limit's.

The two have seen the same rows, so they are not taken to err independently. At each row the average
has the mean of their standard deviations, which is the most that it can have. A mixture of the two
would be wider than either, which leaves classes too unsure.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....models._likelihoods.base import Latent
from ..._gp.sparse import Blocks
from ..._posterior.schema import stored
from ..gp_posterior import GPTablePosterior, Kernels
from .posterior import ChainTablePosterior


def averaged(chain: Latent, limit: Latent) -> Latent:
    """From a chain's draws and the limit's one normal. It has the chain's noise."""
    (first, own, _), (second, other, _) = chain.pooled(), limit.pooled()
    factor = _factor(own, other)
    means = (first + second) / 2 + factor * (chain.means - first)
    return chain._replace(means=means, variances=factor**2 * (chain.variances + other))


def _factor(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """On the sum of two independent errors with these variances."""
    return (np.sqrt(own) + np.sqrt(other)) / np.sqrt(own + other) / 2


@stored("AveragedTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class AveragedTablePosterior(ChainTablePosterior):
    """What is fitted where the two err differently.

    `model`, `cores()` and `numpyro_model()` are the chain's.
    """

    _kernels: Kernels | None = dataclasses.field(default=None, repr=False)
    _blocks: Blocks | None = dataclasses.field(default=None, repr=False)
    _shift: np.ndarray | float = dataclasses.field(default=0.0, repr=False)
    """The limit's offset, less the chain's."""

    @functools.cached_property
    def _limit(self) -> GPTablePosterior:
        assert self._kernels is not None
        assert self._blocks is not None
        known = (self.model, "gp", self.diagnostics, self._x, self._y, self._seed, self._table)
        return GPTablePosterior(*known, self._draws_shape, self._kernels, self._blocks, None)

    def _without_rows(self) -> Any:
        return self._limit._without_rows()

    def _latent_mean(self, x: np.ndarray) -> np.ndarray:
        return (super()._latent_mean(x) + self._limit._latent_mean(x) + self._shift) / 2

    def _latent(self, x: np.ndarray) -> Latent:
        return self._beside(self._limit._latent(x), x)

    def _beside(self, limit: Latent, x: np.ndarray) -> Latent:
        return averaged(super()._latent(x), limit._replace(means=limit.means + self._shift))

    def _predict(self, x: np.ndarray) -> Any:
        return self._limit._in_stretches(
            x, lambda limit, rows: self._observing(self._beside(limit, rows), rows), self
        )

    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        first, own, _ = super()._latent(x).pooled()
        second, other, _ = self._limit._latent(x).pooled()
        errors = super()._function_draws(x) - first + self._limit._function_draws(x) - second
        return (first + second + self._shift) / 2 + _factor(own, other) * errors

    def _traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        (first, own), (second, other) = super()._traced(x), self._limit._traced(x)
        second = second + jnp.asarray(np.copy(self._shift))
        return (first + second) / 2, (jnp.sqrt(own) + jnp.sqrt(other)) ** 2 / 4
