"""A table's posterior as a weighted average of a finite chain's function and its limit's.

The two have seen the same rows, so they are not taken to err independently. At each row the stack
has the weighted mean of their standard deviations, which is the most that it can have. A mixture of
the two would be wider than either, which leaves classes too unsure.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from ....models._arrays import Array
from ....models._likelihoods.base import Latent, Likelihood, Normals, Parameters
from ....models._likelihoods.noise.likelihood import Noise
from ..._gp.sparse import Blocks
from ..._posterior.schema import stored
from ..limit.posterior import GPTablePosterior, Kernels
from ..posterior import Table
from .posterior import ChainTablePosterior


def stack(chain: Normals, limit: Normals, weight: float) -> Normals:
    """With this weight on the chain, in NumPy or JAX."""
    stds = weight * chain.variances**0.5 + (1 - weight) * limit.variances**0.5
    return Normals(weight * chain.means + (1 - weight) * limit.means, stds**2)


def share_a_scale(first: Likelihood, second: Likelihood) -> bool:
    return first._scale_name == second._scale_name


def on_scale_of(
    chain: Likelihood, limit: Likelihood, parameters: Parameters, f: Normals, x: Array
) -> Normals:
    """The limit's function as the chain's likelihood reads one, in NumPy or JAX.

    If the limit is of a transformed target, that is its expected target.
    """
    if share_a_scale(chain, limit):
        return f
    assert isinstance(chain, Noise)
    limit = limit._at(x, f.means)
    variances = limit._widened(f.variances, parameters)
    expected = limit._function(f.means, parameters, variances)
    lower, upper = (limit._function(f.means + s * variances**0.5, parameters) for s in (-1, 1))
    stds = (upper - lower) / 2 / chain._unit
    return Normals(chain.transform.apply(expected), stds**2 + 1e-30)


@stored("StackedTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class StackedTablePosterior(ChainTablePosterior):
    """What is fitted where the two err differently.

    `model`, `cores()` and `numpyro_model()` are the chain's.
    """

    _weight: float = dataclasses.field(repr=False)
    """The chain's."""
    _limit_table: Table = dataclasses.field(repr=False)
    _kernels: Kernels = dataclasses.field(repr=False)
    _blocks: Blocks = dataclasses.field(repr=False)

    @functools.cached_property
    def _limit(self) -> GPTablePosterior:
        return GPTablePosterior(
            model=self.model,
            method="gp",
            diagnostics=self.diagnostics,
            _x=self._x,
            _y=self._y,
            _seed=self._seed,
            _table=self._limit_table,
            _shape=self._draws_shape,
            _kernels=self._kernels,
            _blocks=self._blocks,
            _prior=None,
        )

    @property
    def _has_one_scale(self) -> bool:
        return share_a_scale(self._table.likelihood, self._limit_table.likelihood)

    def _without_rows(self) -> Any:
        return self._limit._without_rows()

    def _of_limit(self, f: Normals, x: Array) -> Normals:
        """The limit's function, on the chain's scale and without the chain's offset."""
        own, other = self._table, self._limit_table
        f = f._replace(means=np.copy(other.offset) + f.means)
        f = on_scale_of(own.likelihood, other.likelihood, self._limit._typical_parameters, f, x)
        return f._replace(means=f.means - np.copy(own.offset))

    def _latent_mean(self, x: np.ndarray) -> np.ndarray:
        if not self._has_one_scale:
            return self._latent(x).pooled()[0]
        shift = self._limit_table.offset - self._table.offset
        limit = self._limit._latent_mean(x) + shift
        return self._weight * super()._latent_mean(x) + (1 - self._weight) * limit

    def _latent(self, x: np.ndarray) -> Latent:
        return self._beside(self._limit._latent(x), x)

    def _beside(self, limit: Latent, x: np.ndarray) -> Latent:
        """From the chain's draws and the limit's one normal. It has the chain's noise."""
        draws, weight = super()._latent(x), self._weight
        own, other = _moments(draws), self._of_limit(_moments(limit), x)
        both = stack(own, other, weight)
        factor = self._factor(own, other)
        spread = weight**2 * draws.variances + (1 - weight) ** 2 * other.variances
        means = both.means + factor * weight * (draws.means - own.means)
        return draws._replace(means=means, variances=factor**2 * spread)

    def _factor(self, own: Normals, other: Normals) -> np.ndarray:
        """It takes a weighted sum of independent errors to the stack's standard deviation."""
        apart = self._weight**2 * own.variances + (1 - self._weight) ** 2 * other.variances
        return np.sqrt(stack(own, other, self._weight).variances / apart)

    def _predict(self, x: np.ndarray) -> Any:
        return self._limit._in_stretches(
            x, lambda limit, rows: self._observing(self._beside(limit, rows), rows), self
        )

    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        own, raw = _moments(super()._latent(x)), _moments(self._limit._latent(x))
        other = self._of_limit(raw, x)
        of_chain = super()._function_draws(x) - own.means
        of_limit = self._limit._function_draws(x) - raw.means
        of_limit *= np.sqrt(other.variances / raw.variances)
        errors = self._weight * of_chain + (1 - self._weight) * of_limit
        return stack(own, other, self._weight).means + self._factor(own, other) * errors

    def _traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        own, raw = Normals(*super()._traced(x)), Normals(*self._limit._traced(x))  # pyright: ignore
        return stack(own, self._of_limit(raw, x), self._weight)  # pyright: ignore


def _moments(latent: Latent) -> Normals:
    return Normals(*latent.pooled()[:2])
