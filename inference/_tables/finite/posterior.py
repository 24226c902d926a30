"""A table's posterior as draws of a finite chain."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....models._arrays import Array
from ....models._likelihoods.forms import Latent, Normals, Parameters
from ..._posterior.draws import Draws, pooled
from ..._posterior.prediction import BLOCK_FLOATS
from ..._posterior.sampled import SampledPosterior
from ..._posterior.schema import POSTERIOR_FIELDS, stored
from ..._runtime.tasks import run_tasks
from ..kernel.axes import Axes
from ..noise.likelihood import TableNoise
from ..posterior import TablePosterior
from ..preparation.coarse import coarsen_columns, outer_range
from ..preparation.encoding import ColumnChoice, site_owners
from ..preparation.groups import are_new
from .features import SiteFeatures, on_knots

CHAIN_FIELDS = (*POSTERIOR_FIELDS, "_table", "_draws", "_lost", "_order")
_SMOOTHING = 0.2
"""The share of the draws' variance that smooths each: enough to close the gaps between hundreds."""
_NUM_QUANTILES = 256
"""Of each column. They stand in for the rows of a model that is saved without them."""


def smooth_draws(f: np.ndarray, lost: np.ndarray, parameters: Parameters) -> Latent:
    """Each draw is smoothed and drawn in, which keeps the mean and variance.

    Where the function is far less certain than the noise, bare draws leave gaps in the density.
    """
    mean = f.mean(0)
    weights = np.full((len(f), 1), 1 / len(f))
    means = mean + np.sqrt(1 - _SMOOTHING) * (f - mean)
    return Latent(means, (_SMOOTHING * f.var(0) + lost)[None], weights, parameters)


@stored("FiniteTablePosterior", *CHAIN_FIELDS)
@dataclasses.dataclass(frozen=True, eq=False)
class ChainTablePosterior(TablePosterior):
    """What is fitted where a finite chain is asked for, or predicts better than its limit."""

    draws: Draws = dataclasses.field(repr=False)
    lost_shares: tuple[np.ndarray, ...] = dataclasses.field(repr=False)
    """The share of the prior variance that each site's features lack, at each of its knots."""
    site_order: np.ndarray = dataclasses.field(repr=False)
    """The table's site at each of the chain's."""

    _least_variance = 1.0
    """Far from the rows, `f` has at least this variance."""

    @property
    def site_columns(self) -> tuple[str, ...]:
        """The column that each site of `model` reads, which is the order of `cores()`."""
        owners = site_owners(self.columns)
        return tuple(owners[site].name for site in self.site_order)

    def _on_knots(self, x: np.ndarray) -> np.ndarray:
        model: Any = self.model
        return on_knots(model.feature_map, x[:, self.site_order])

    def without_rows(self) -> "ChainTablePosterior":
        """Each column keeps coarse quantiles, shuffled apart, for `explain` to average over."""
        table = self.table._replace(weights=self.y[:0], row_notes=())
        if not len(self.y):
            return dataclasses.replace(self, table=table)
        categorical = np.array([bool(column.categories) for column in site_owners(self.columns)])
        coarse = coarsen_columns(self.x, categorical)
        count = min(_NUM_QUANTILES, len(coarse))
        places = ((np.arange(count) + 0.5) / count * len(coarse)).astype(int)
        table = table._replace(columns=tuple(self._coarse_columns()))
        if isinstance(table.likelihood, TableNoise):
            noise = dataclasses.replace(table.likelihood, axes=Axes.of(coarse, categorical))
            table = table._replace(likelihood=noise)
        return dataclasses.replace(
            self,
            x=np.random.default_rng(0).permuted(np.sort(coarse, 0)[places], axis=0),
            y=self.y[:0],
            record=self.record.select(slice(0)),
            table=table,
            draws=self.draws._replace(f=self.draws.f[..., :0]),
        )

    def _coarse_columns(self) -> Iterator[ColumnChoice]:
        """A column's least and greatest values are rows' own."""
        site = 0
        for column in self.columns:
            if column.sites and not column.categories:
                lower, upper = outer_range(self.x[:, site])
                column = dataclasses.replace(column, lower=lower, upper=upper)
            site += len(column.sites)
            yield column

    @functools.cached_property
    def _chain(self) -> SampledPosterior:
        return SampledPosterior(
            self.model, self.method, self.diagnostics, self.x, self.y, self.seed, self.draws
        )

    @property
    def target_unit(self) -> float:
        return self.table.likelihood.target_unit

    @property
    def bond_dim(self) -> int:
        return self.model.smallest_width

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        drawn = dict(self.draws.parameters)
        for name in self.model.likelihood.base_names:  # The table has them, as its offset.
            drawn.pop(name)
        for name in drawn.keys() & {"noise_std", "noise_scale"}:
            drawn["noise_std"] = drawn.pop(name) / self.target_unit
        return drawn

    @property
    def draws_shape(self) -> tuple[int, int]:
        return self.draws.shape

    @property
    def floats_per_row(self) -> int:
        return self._chain.floats_per_row

    def weights(self) -> dict[str, np.ndarray]:
        return self._chain.weights()

    def _weights(self) -> dict[str, np.ndarray]:
        return self.draws.weights

    def _weights_to_export(self) -> dict[str, np.ndarray]:
        return self.draws.weights

    def sample_stats(self) -> dict[str, np.ndarray]:
        return self._chain.sample_stats()

    def lost_variance(self, x: np.ndarray) -> np.ndarray:
        """The prior variance that the network lacks where it has seen no rows, `(rows,)`."""
        return self._lost_at(self._on_knots(x))

    def _lost_at(self, x: Any) -> Any:
        """The same for rows as the features read them, in NumPy or in JAX."""
        model: Any = self.model
        share = SiteFeatures(model.feature_map, self.lost_shares).lost_share(x)
        return share * max((model.typical_amplitude / self.target_unit) ** 2, self._least_variance)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        f = self._chain.evaluate(self._on_knots(x)) / self.target_unit
        return self.identified_part(np.concatenate(f)).reshape(f.shape)

    def identified_part(self, f: Array) -> Array:
        """The part of some draws, `(draws, *latents, rows)`, that the likelihood depends on."""
        return self.model.likelihood.identified_part(f)

    def latent_mean(self, x: np.ndarray) -> np.ndarray:
        parts = np.array_split(x, 1 + len(x) * self.floats_per_row // BLOCK_FLOATS)
        return np.concatenate(run_tasks(lambda rows: self.evaluate(rows).mean((0, 1)), parts))

    def marginals(self, x: np.ndarray) -> Latent:
        f = np.concatenate(self.evaluate(x))
        return smooth_draws(f, self.lost_variance(x), pooled(self.parameters))

    def function_draws(self, x: np.ndarray) -> np.ndarray:
        f = self.evaluate(x)
        shared = self._rng("lost variance").standard_normal((*f.shape[:-1], 1))
        return f + shared * np.sqrt(self.lost_variance(x))

    def population_draws(self, x: np.ndarray) -> Normals:
        """A new group has only the feature that all share."""
        if not are_new(x, self.columns).any():
            return super().population_draws(x)
        return Normals(self.evaluate(x), self.lost_variance(x))

    def traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        model: Any = self.model
        knots = model.feature_map.knots
        x = jnp.minimum(x[:, self.site_order], np.array([own[-2] for own in knots]))
        f = self.identified_part(self._chain.traced_draws(x) / self.target_unit)
        return f.mean(0), f.var(0) + self._lost_at(x)

    def _prior_function(self, x: np.ndarray) -> jax.Array:
        inputs = self.model.check_and_encode(self._on_knots(x))
        return self.model.sample_each_function(inputs) / self.target_unit
