"""A table's posterior as the even mixture of a finite chain's and its limit's."""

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
from .posterior import ChainTablePosterior, averaged


@stored("AveragedTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class AveragedTablePosterior(ChainTablePosterior):
    """What is fitted where the two err differently. Every other draw of `f` is the limit's.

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

    @property
    def _floats_per_row(self) -> int:
        return 2 * super()._floats_per_row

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
        f = super()._function_draws(x)
        f[:, 1::2] = self._limit._function_draws(x)[:, 1::2] + self._shift
        return f

    def _traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        (first, own), (second, other) = super()._traced(x), self._limit._traced(x)
        second = second + jnp.asarray(np.copy(self._shift))
        return (first + second) / 2, (own + other) / 2 + ((first - second) / 2) ** 2
