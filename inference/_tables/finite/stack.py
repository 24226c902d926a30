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
from ....models._likelihoods.base import Likelihood
from ....models._likelihoods.forms import Latent, Normals, Parameters
from ..._gp.sparse import Blocks
from ..._posterior.schema import stored
from ..limit.posterior import NO_NETWORK, GPTablePosterior, Kernels
from ..noise.likelihood import TableNoise
from ..posterior import Table
from .posterior import CHAIN_FIELDS, ChainTablePosterior

STACK_FIELDS = (*CHAIN_FIELDS, "_weight", "_limit_table", "_kernels", "_blocks")


def stack(chain: Normals, limit: Normals, weight: float) -> Normals:
    """With this weight on the chain, in NumPy or JAX."""
    stds = weight * chain.variances**0.5 + (1 - weight) * limit.variances**0.5
    return Normals(weight * chain.means + (1 - weight) * limit.means, stds**2)


def share_a_scale(first: Likelihood, second: Likelihood) -> bool:
    return first.scale_name == second.scale_name


def on_scale_of(
    chain: Likelihood, limit: Likelihood, parameters: Parameters, f: Normals, x: Array
) -> Normals:
    """The limit's function as the chain's likelihood reads one, in NumPy or JAX.

    If the limit is of a transformed target, that is its expected target.
    """
    if share_a_scale(chain, limit):
        return f
    assert isinstance(chain, TableNoise)
    limit = limit.at_rows(x, f.means)
    variances = limit.widen(f.variances, parameters)
    expected = limit.response(f.means, parameters, variances)
    lower, upper = (limit.response(f.means + s * variances**0.5, parameters) for s in (-1, 1))
    stds = (upper - lower) / 2 / chain.target_unit
    return Normals(chain.transform.apply(expected), stds**2 + 1e-30)


@stored("StackedTablePosterior", *STACK_FIELDS)
@dataclasses.dataclass(frozen=True, eq=False)
class StackedTablePosterior(ChainTablePosterior):
    """What is fitted where the two err differently.

    `model`, `cores()` and `numpyro_model()` are the chain's.
    """

    chain_weight: float = dataclasses.field(repr=False)
    """The chain's."""
    limit_table: Table = dataclasses.field(repr=False)
    kernels: Kernels = dataclasses.field(repr=False)
    blocks: Blocks = dataclasses.field(repr=False)

    @functools.cached_property
    def limit(self) -> GPTablePosterior:
        return GPTablePosterior(
            model=NO_NETWORK,
            method="gp",
            diagnostics=self.diagnostics,
            x=self.x,
            y=self.y,
            seed=self.seed,
            table=self.limit_table,
            shape=self.draws_shape,
            kernels=self.kernels,
            blocks=self.blocks,
            kernel_prior=None,
        )

    @property
    def has_one_scale(self) -> bool:
        return share_a_scale(self.table.likelihood, self.limit_table.likelihood)

    def without_rows(self) -> Any:
        return self.limit.without_rows()

    def _of_limit(self, f: Normals, x: Array) -> Normals:
        """The limit's function, on the chain's scale and without the chain's offset."""
        own = self.table
        other = self.limit_table
        f = f._replace(means=np.copy(other.offset) + f.means)
        f = on_scale_of(own.likelihood, other.likelihood, self.limit.typical_parameters, f, x)
        return f._replace(means=f.means - np.copy(own.offset))

    def latent_mean(self, x: np.ndarray) -> np.ndarray:
        if not self.has_one_scale:
            return self.marginals(x).pooled()[0]
        shift = self.limit_table.offset - self.table.offset
        limit = self.limit.latent_mean(x) + shift
        return self.chain_weight * super().latent_mean(x) + (1 - self.chain_weight) * limit

    def marginals(self, x: np.ndarray) -> Latent:
        return self._beside(self.limit.marginals(x), x)

    def _beside(self, limit: Latent, x: np.ndarray) -> Latent:
        """From the chain's draws and the limit's one normal. It has the chain's noise."""
        draws = super().marginals(x)
        weight = self.chain_weight
        own = _moments(draws)
        other = self._of_limit(_moments(limit), x)
        both = stack(own, other, weight)
        factor = self._factor(own, other)
        spread = weight**2 * draws.variances + (1 - weight) ** 2 * other.variances
        means = both.means + factor * weight * (draws.means - own.means)
        return draws._replace(means=means, variances=factor**2 * spread)

    def _factor(self, own: Normals, other: Normals) -> np.ndarray:
        """It takes a weighted sum of independent errors to the stack's standard deviation."""
        apart = (
            self.chain_weight**2 * own.variances + (1 - self.chain_weight) ** 2 * other.variances
        )
        return np.sqrt(stack(own, other, self.chain_weight).variances / apart)

    def predict_encoded(self, x: np.ndarray) -> Any:
        return self.limit.predict_in_stretches(
            x, lambda limit, rows: self._observing(self._beside(limit, rows), rows), self
        )

    def function_draws(self, x: np.ndarray) -> np.ndarray:
        own = _moments(super().marginals(x))
        raw = _moments(self.limit.marginals(x))
        other = self._of_limit(raw, x)
        of_chain = super().function_draws(x) - own.means
        of_limit = self.limit.function_draws(x) - raw.means
        of_limit *= np.sqrt(other.variances / raw.variances)
        errors = self.chain_weight * of_chain + (1 - self.chain_weight) * of_limit
        return stack(own, other, self.chain_weight).means + self._factor(own, other) * errors

    def traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        own, raw = Normals(*super().traced(x)), Normals(*self.limit.traced(x))  # pyright: ignore
        return stack(own, self._of_limit(raw, x), self.chain_weight)  # pyright: ignore


def _moments(latent: Latent) -> Normals:
    return Normals(*latent.pooled()[:2])
