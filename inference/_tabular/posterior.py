"""A posterior that reads rows as they stand in the user's table, and answers in its units."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from ...models._checks import as_inputs
from ...models._likelihoods.base import Latent
from .._posterior.sampled import SampledPosterior
from .._posterior.schema import Record
from .encoding import ColumnChoice, drop_constants, encode, encode_by_name, used_columns

_SMOOTHING = 0.2
"""The share of the draws' variance that smooths each: enough to close the gaps between hundreds."""


@dataclasses.dataclass(frozen=True, eq=False)
class TablePosterior(SampledPosterior):
    """What `tngp fit` and `MPSRegressor` fit. `model` describes the target less its mean.

    Attributes:
        columns: What was chosen for each input column.
        target: The target's name.
    """

    columns: tuple[ColumnChoice, ...]
    target: str
    _shift: float = dataclasses.field(repr=False)
    _named: bool = dataclasses.field(repr=False)
    """Whether the columns came with names, by which a DataFrame is then matched."""
    _lost: tuple[np.ndarray, ...] = dataclasses.field(repr=False)
    """The share of the prior variance that each site's features lack, at each of its knots."""

    def mean_function(self) -> Callable[[Any], jax.Array]:
        """As for any posterior. It takes numbers in the table's order of columns, in which a
        category is its place in that column's `categories`.
        """

        def mean(x: Any) -> jax.Array:
            x = as_inputs(x, num_columns=len(self.columns))
            return self._shift + self._mean(drop_constants(x, self.columns))

        return mean

    @property
    def _used(self) -> list[ColumnChoice]:
        return used_columns(self.columns)

    def _as_inputs(self, x: Any) -> np.ndarray:
        if self._named and isinstance(x, pd.DataFrame):
            if isinstance(x.columns, pd.RangeIndex) and x.shape[1] != len(self.columns):
                raise ValueError(
                    f"Expected {len(self.columns)} columns in x, but got {x.shape[1]}."
                )
            return encode_by_name(x, self.columns)
        x = encode(x, [column.categories for column in self.columns])
        return drop_constants(x, self.columns)

    def _lost_variance(self, x: np.ndarray) -> np.ndarray:
        """The prior variance that the network lacks where it has seen no rows, `(rows,)`."""
        model: Any = self.model
        kept = np.ones(len(x))
        for values, knots, lost in zip(x.T, model.feature_map.knots, self._lost, strict=True):
            kept *= 1 - np.interp(values, knots, lost)
        return (1 - kept) * max(model.amplitude**2, self._spread)

    @functools.cached_property
    def _spread(self) -> float:
        return float(self._y.var())

    def _function(self, x: np.ndarray) -> np.ndarray:
        return super()._function(x) + self._shift

    def _latent(self, x: np.ndarray) -> Latent:
        """Each draw is smoothed and drawn in, which keeps the mean and variance.

        Where the function is far less certain than the noise, bare draws leave gaps in the density.
        """
        latent = super()._latent(x)
        mean, variance = latent.means.mean(0), latent.means.var(0)
        means = mean + np.sqrt(1 - _SMOOTHING) * (latent.means - mean)
        variances = _SMOOTHING * variance + self._lost_variance(x)
        return latent._replace(means=means, variances=variances[None])

    def _sample(self, x: np.ndarray) -> np.ndarray:
        f = self._function(x)
        shared = self._rng("lost variance").standard_normal((*f.shape[:2], 1))
        return f + shared * np.sqrt(self._lost_variance(x))

    def _record(self) -> Record:
        columns = [Record("ColumnChoice", dataclasses.asdict(column)) for column in self.columns]
        own = {
            "columns": columns,
            "target": self.target,
            "_shift": self._shift,
            "_named": self._named,
            "_lost": self._lost,
        }
        return Record("TablePosterior", super()._record().fields | own)
