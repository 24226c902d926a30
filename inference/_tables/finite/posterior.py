"""A table's posterior as draws of a finite chain."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....models._arrays import Array
from ....models._likelihoods.base import Latent, Parameters
from ....models._networks.sites import sample_weights
from ..._posterior.draws import Draws, pooled
from ..._posterior.prediction import BLOCK_FLOATS
from ..._posterior.sampled import SampledPosterior
from ..._posterior.schema import stored
from ..._runtime.tasks import run_tasks
from ..posterior import TablePosterior
from ..preparation.encoding import site_owners
from .features import SiteFeatures, on_knots

_SMOOTHING = 0.2
"""The share of the draws' variance that smooths each: enough to close the gaps between hundreds."""
_NUM_QUANTILES = 256
"""Of each column. They stand in for the rows of a model that is saved without them."""


def smoothed(f: np.ndarray, lost: np.ndarray, parameters: Parameters) -> Latent:
    """Each draw is smoothed and drawn in, which keeps the mean and variance.

    Where the function is far less certain than the noise, bare draws leave gaps in the density.
    """
    mean, weights = f.mean(0), np.full((len(f), 1), 1 / len(f))
    means = mean + np.sqrt(1 - _SMOOTHING) * (f - mean)
    return Latent(means, (_SMOOTHING * f.var(0) + lost)[None], weights, parameters)


@stored("FiniteTablePosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class ChainTablePosterior(TablePosterior):
    """What is fitted where a finite chain is asked for, or predicts better than its limit."""

    _draws: Draws = dataclasses.field(repr=False)
    _lost: tuple[np.ndarray, ...] = dataclasses.field(repr=False)
    """The share of the prior variance that each site's features lack, at each of its knots."""
    _order: np.ndarray = dataclasses.field(repr=False)
    """The table's site at each of the chain's."""

    _least_variance = 1.0
    """Far from the rows, `f` has at least this variance."""

    @property
    def site_columns(self) -> tuple[str, ...]:
        """The column that each site of `model` reads, which is the order of `cores()`."""
        owners = site_owners(self.columns)
        return tuple(owners[site].name for site in self._order)

    def _on_knots(self, x: np.ndarray) -> np.ndarray:
        model: Any = self.model
        return on_knots(model.feature_map, x[:, self._order])

    def _without_rows(self) -> "ChainTablePosterior":
        """Each column keeps its quantiles, shuffled apart, for `explain` to average over."""
        if not len(self._y):
            return self
        count, rng = min(_NUM_QUANTILES, len(self._x)), np.random.default_rng(0)
        places = ((np.arange(count) + 0.5) / count * len(self._x)).astype(int)
        return dataclasses.replace(
            self,
            _x=rng.permuted(np.sort(self._x, 0)[places], axis=0),
            _y=self._y[:0],
            _record=self._record.select(slice(0)),
            _table=self._table._replace(weights=self._y[:0]),
            _draws=self._draws._replace(f=self._draws.f[..., :0]),
        )

    @functools.cached_property
    def _chain(self) -> SampledPosterior:
        known = (self.model, self.method, self.diagnostics, self._x, self._y, self._seed)
        return SampledPosterior(*known, self._draws)

    @property
    def _scale(self) -> float:
        return self._table.likelihood._unit

    @property
    def _bond_dim(self) -> int:
        return self.model._width

    @property
    def _parameters(self) -> dict[str, np.ndarray]:
        drawn = dict(self._draws.parameters)
        for name in self.model.likelihood._bases:  # The table has them, as its offset.
            drawn.pop(name)
        for name in drawn.keys() & {"noise_std", "noise_scale"}:
            drawn["noise_std"] = drawn.pop(name) / self._scale
        return drawn

    @property
    def _draws_shape(self) -> tuple[int, int]:
        return self._draws.shape

    @property
    def _floats_per_row(self) -> int:
        return self._chain._floats_per_row

    def weights(self) -> dict[str, np.ndarray]:
        return self._chain.weights()

    def _weights(self) -> dict[str, np.ndarray]:
        return self._draws.weights

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        return self._draws.weights

    def _stats(self) -> dict[str, np.ndarray]:
        return self._chain._stats()

    def _lost_variance(self, x: np.ndarray) -> np.ndarray:
        """The prior variance that the network lacks where it has seen no rows, `(rows,)`."""
        return self._lost_at(self._on_knots(x))

    def _lost_at(self, x: Any) -> Any:
        """The same for rows as the features read them, in NumPy or in JAX."""
        model: Any = self.model
        share = SiteFeatures(model.feature_map, self._lost).lost_share(x)
        return share * max((model._amplitude / self._scale) ** 2, self._least_variance)

    def _function(self, x: np.ndarray) -> np.ndarray:
        f = self._chain._function(self._on_knots(x)) / self._scale
        return self._identified(np.concatenate(f)).reshape(f.shape)

    def _identified(self, f: Array) -> Array:
        """The part of some draws, `(draws, *latents, rows)`, that the likelihood depends on."""
        return self.model.likelihood._identified(f)

    def _latent_mean(self, x: np.ndarray) -> np.ndarray:
        parts = np.array_split(x, 1 + len(x) * self._floats_per_row // BLOCK_FLOATS)
        return np.concatenate(run_tasks(lambda rows: self._function(rows).mean((0, 1)), parts))

    def _latent(self, x: np.ndarray) -> Latent:
        f = np.concatenate(self._function(x))
        return smoothed(f, self._lost_variance(x), pooled(self._parameters))

    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        f = self._function(x)
        shared = self._rng("lost variance").standard_normal((*f.shape[:-1], 1))
        return f + shared * np.sqrt(self._lost_variance(x))

    def _traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        model: Any = self.model
        knots = model.feature_map.knots
        x = jnp.minimum(x[:, self._order], np.array([own[-2] for own in knots]))
        f = self._identified(self._chain._traced_draws(x) / self._scale)
        return f.mean(0), f.var(0) + self._lost_at(x)

    def _prior_function(self, x: np.ndarray) -> jax.Array:
        model: Any = self.model
        inputs = model._checked_inputs(self._on_knots(x))
        return model._outputs(sample_weights(model._sites(x.shape[1])), inputs) / self._scale
