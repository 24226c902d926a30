"""A posterior that reads rows as they stand in the user's table, and answers in its units."""

import abc
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ...data._table.columns import listing
from ...models._checks import as_inputs, as_targets
from ...models._likelihoods.base import Predictive
from .._posterior.base import Posterior
from .._posterior.schema import stored
from .encoding import ColumnChoice, encode, encode_column, to_sites, used_columns
from .frames import as_frame
from .response import Response, Rows
from .target import as_codes

_FAR = 0.25
"""A value this share of the training range beyond it counts as far outside."""


@stored("Table")
class Table(NamedTuple):
    """What a posterior knows of its table, beside the rows."""

    columns: tuple[ColumnChoice, ...]
    target: str
    classes: tuple[str, ...] | None
    named: bool
    """Whether the columns came with names, by which a frame is then matched."""
    response: Response
    weights: np.ndarray
    typical_noise: float
    """In the target's units."""
    notes: tuple[str, ...]


class Unusual(NamedTuple):
    """New rows whose values in one column the training rows say little about."""

    column: ColumnChoice
    rows: np.ndarray
    """A mask."""
    problem: str
    is_far: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class TablePosterior(Posterior):
    """What `tngp fit` and the estimators fit.

    `model` is the open chain that was sampled, or one whose limit the GP is. Its output describes
    the target, after any transform, less its mean.
    """

    _table: Table = dataclasses.field(repr=False)

    @property
    def columns(self) -> tuple[ColumnChoice, ...]:
        """What was chosen for each input column."""
        return self._table.columns

    @property
    def target(self) -> str:
        """The target's name."""
        return self._table.target

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The labels of `probabilities`, as text. None for a numeric target."""
        return self._table.classes

    @property
    def likelihood(self) -> str:
        """The target's distribution, in words."""
        return self._table.response.description

    @property
    def notes(self) -> tuple[str, ...]:
        """What the fit did about copies, outliers, identifiers and missing targets."""
        return self._table.notes

    @property
    def noise_std(self) -> np.ndarray:
        """Draws of a typical row's noise in the target's units, `(chains, draws)`."""
        draws = self._parameters.get("noise_std", np.ones(self._draws_shape))
        return self._table.typical_noise * (draws / draws.mean() if np.ptp(draws) else draws**0)

    def sample(self, x: Any) -> np.ndarray:
        """Joint draws of the noise-free function in the target's units, `(chains, draws, rows)`.

        For classes and for a negative binomial they are log odds and log means.
        """
        f = self._table.response.function(self._checked_sample(self._as_inputs(x)))
        return self.model._rows_first(f)

    def mean_function(self) -> Callable[[Any], jax.Array]:
        """The posterior mean of `sample`, or its median under a transform, as a JAX function.

        It takes complete rows of numbers in the table's order of columns. A category is its place
        in that column's `categories`, and a date counts days from 1970.
        """

        def mean(x: Any) -> jax.Array:
            x = to_sites(list(as_inputs(x, num_columns=len(self.columns)).T), self.columns)
            return self._table.response.function(self._mean(x)).T

        return mean

    @property
    @abc.abstractmethod
    def _bond_dim(self) -> int:
        """Of the chain that holds the function."""

    @abc.abstractmethod
    def _function_draws(self, x: np.ndarray) -> np.ndarray:
        """Joint draws of `f`, before calibration."""

    @property
    def _used(self) -> list[ColumnChoice]:
        return used_columns(self.columns)

    def _frame(self, x: Any) -> pd.DataFrame:
        """New rows under the fitted columns' names."""
        frame, named = as_frame(x)
        numbered = isinstance(x, pd.DataFrame) and isinstance(x.columns, pd.RangeIndex)
        if (numbered or not (named and self._table.named)) and frame.shape[1] != len(self.columns):
            raise ValueError(
                f"Expected {len(self.columns)} columns in x, but got {frame.shape[1]}."
            )
        if named and self._table.named:
            return frame
        return frame.set_axis([column.name for column in self.columns], axis=1)

    def _as_inputs(self, x: Any) -> np.ndarray:
        frame = self._frame(x)
        for column, rows, problem, is_far in self._unusual(frame):
            if not is_far:
                where = f"{rows.sum():,} of {len(rows):,} rows"
                warnings.warn(f"In {where}, {column.name!r} {problem}", stacklevel=3)
        return encode(frame, self.columns)

    def _unusual(self, frame: pd.DataFrame) -> list[Unusual]:
        found = []
        for column in self.columns:
            if column.name not in frame or column.kind in ("identifier", "empty"):
                continue
            cells = pd.Series(frame[column.name])
            if not column.sites and column.kind == "number":  # It need not even hold numbers.
                values = np.asarray(pd.to_numeric(cells, errors="coerce"), float)
            else:
                values = encode_column(cells, column)
            margin = 0 if column.categories else _FAR * (column.upper - column.lower)
            if (rows := (values < column.lower - margin) | (values > column.upper + margin)).any():
                is_far = bool(column.sites and not column.categories)
                found.append(
                    Unusual(column, rows, _problem(column, pd.Series(cells[rows])), is_far)
                )
        return found

    def _as_targets(self, y: Any, num_rows: int) -> np.ndarray:
        y = as_codes(y, num_rows, self.classes) if self.classes else as_targets(y, num_rows)
        self._table.response.check_targets(y)
        return y

    def _predictive(self, x: np.ndarray) -> Predictive:
        return self._table.response.predictive(self._latent(x), x)

    def _sample(self, x: np.ndarray) -> np.ndarray:
        f = self._function_draws(x)
        mean = f.mean((0, 1))
        return mean + (f - mean) * self._table.response.widening(mean, x)

    def _observed(self, shift: float) -> tuple[np.ndarray, ...]:
        response, f = self._table.response, self._checked_sample(self._x)
        rows = Rows(self._x, self._y, self._table.weights)
        return (
            self._y,
            response.function(f),
            *response.pointwise(rows, f, self._parameters, self._rng("replicates")),
        )

    def _exported_parameters(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        drawn = {name: values for name, values in self._parameters.items() if np.ptp(values)}
        fixed = {
            name: values.flat[0] for name, values in self._parameters.items() if name not in drawn
        }
        if "noise_std" in drawn:
            drawn["noise_std"] = self.noise_std
        elif "noise_std" in fixed:
            fixed["noise_std"] = self._table.typical_noise
        return drawn, fixed


def _problem(column: ColumnChoice, cells: pd.Series) -> str:
    def shown(value: float) -> str:
        if column.kind == "date":
            return str(np.datetime64(int(value), "D"))
        return repr(column.categories[0]) if column.categories else f"{value:g}"

    if not column.sites:
        return (
            f"differs from {shown(column.lower)}, which it always was in training. The prediction "
            "takes no account of it."
        )
    if column.categories:
        unseen = listing([str(cell) for cell in cells.unique()], 5)
        return f"has a category that the fit did not see: {unseen}. Those rows get a wider band."
    return (
        f"is far outside the training range, {shown(column.lower)} to {shown(column.upper)}. The "
        "data say little there."
    )
