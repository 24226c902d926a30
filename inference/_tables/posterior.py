"""A posterior that reads rows as they stand in the user's table, and answers in its units."""

import abc
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd

from ...data._table.columns import listing
from ...data._table.labels import match_labels
from ...models._arrays import exact_products, is_traced
from ...models._checks import as_inputs, as_targets
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Latent, Normals, Parameters, Predictive, Rows
from ...models._likelihoods.recorded import Record
from .._posterior.base import Posterior
from .._posterior.prediction import Prediction
from .._posterior.schema import stored
from .noise.likelihood import TableNoise
from .preparation.encoding import (
    ColumnChoice,
    as_times,
    encode,
    encode_column,
    is_rounding,
    to_sites,
    used_columns,
)
from .preparation.frames import as_frame
from .preparation.target import as_codes

_FAR = 0.25
"""A value this share of the training range beyond it counts as far outside."""
_LOG_LIKE = 1.0
"""A larger warp stretches a column's low end several times as much as its high end."""
_UNSEEN = 0.1
"""With more than this chance beyond all follow-up, a mean rests on the tail that was assumed."""


@stored("TriedWidth", "width", "gain", "error", "num_rows", "is_averaged", "weight")
class TriedWidth(NamedTuple):
    """How a finite chain predicted rows that it had not seen, beside the limit."""

    width: int
    gain: float
    """The limit's score less the chain's. A gain of 0.02 is like errors that are 1% smaller."""
    error: float
    """Its standard error."""
    num_rows: int
    is_averaged: bool = False
    """Whether these figures are for the chain's stack with the limit."""
    weight: float | None = None
    """The chain's in that stack. Files of format 3 have none, since it was always a half."""


@stored(
    "FittedTable",
    "columns",
    "target",
    "classes",
    "named",
    "likelihood",
    "offset",
    "weights",
    "typical_noise",
    "notes",
    "widths",
    "estimator",
    "exposure",
    "follow_up",
    "num_sharded",
    "sharpness",
    "row_notes",
)
class Table(NamedTuple):
    """What a posterior knows of its table, beside the rows."""

    columns: tuple[ColumnChoice, ...]
    target: str
    classes: tuple[str, ...] | None
    named: bool
    """Whether the columns came with names, by which a frame is then matched."""
    likelihood: Likelihood
    offset: np.ndarray | float
    """The likelihood reads this plus the function: one number, or `(functions, 1)`."""
    weights: np.ndarray
    typical_noise: float
    """In the target's units."""
    notes: tuple[str, ...]
    widths: tuple[TriedWidth, ...] = ()
    estimator: dict[str, Any] | None = None
    """What the estimator that fitted it needs to come back: its settings and its labels."""
    exposure: str | None = None
    """The name of the exposure's column, if it had one."""
    follow_up: float | None = None
    """If some rows were censored above, about the greatest target that was recorded."""
    num_sharded: int | None = None
    """The number of rows, if they lay in shards."""
    sharpness: float = 1.0
    """The calibration's factor on the function. It is 1 but for classes on minibatches."""
    row_notes: tuple[str, ...] = ()
    """Those that name rows, which a file without rows leaves out."""


class Unusual(NamedTuple):
    """New rows whose values in one column the training rows say little about."""

    column: ColumnChoice
    rows: np.ndarray
    """A mask."""
    problem: str


@dataclasses.dataclass(frozen=True, eq=False)
class TablePosterior(Posterior):
    """What `tngp fit` and the estimators fit.

    `numpyro_model()` is the whole model. `model` is only the open chain that was sampled, and is
    None for the limit GP.
    """

    table: Table = dataclasses.field(repr=False)

    @property
    def columns(self) -> tuple[ColumnChoice, ...]:
        """What was chosen for each input column."""
        return self.table.columns

    @property
    def target(self) -> str:
        """The target's name."""
        return self.table.target

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The labels of `probabilities`, as text. None for a numeric target."""
        return self.table.classes

    @property
    def likelihood(self) -> str:
        """The target's distribution, in words."""
        return self.table.likelihood.description

    @property
    def notes(self) -> tuple[str, ...]:
        """What the fit did about copies, outliers, identifiers and missing targets."""
        return self.table.notes + self.table.row_notes

    @property
    def widths(self) -> tuple[TriedWidth, ...]:
        """The finite widths that were tried, each with its `gain` over the limit."""
        return self.table.widths

    @property
    def noise_std(self) -> Any:
        """A typical row's noise in the target's units: draws `(chains, draws)`, or one number."""
        draws = self.parameters.get("noise_std", np.ones(1))
        typical = np.float64(self.table.typical_noise)
        return typical * draws / draws.mean() if np.ptp(draws) else typical

    def sample(self, x: Any) -> np.ndarray:
        """Joint draws of the expected target, in its own units, `(chains, draws, rows)`.

        For classes and for a negative binomial they are log odds and log means. They are for one
        unit of any exposure.
        """
        f, likelihood, parameters = self.calibrated_draws(self.read_inputs(x))
        values = likelihood.response(f, parameters)
        return values.mT if values.ndim > 3 else values

    def mean_function(self) -> Callable[[Any], jax.Array]:
        """The posterior mean of `sample`, as a JAX function.

        It takes complete rows of numbers in the table's order of columns. A category is its place
        in that column's `categories`, and a date counts days from 1970.
        """

        @exact_products()
        def mean(x: Any) -> jax.Array:
            x = to_sites(list(as_inputs(x, num_columns=len(self.columns)).T), self.columns)
            return self._mean(x).T

        return mean

    def numpyro_model(self) -> Callable[..., None]:
        """The fit as a NumPyro program, `model(x, y, weights, exposure, censored, entry)`.

        It takes rows as they stand in the table, and the rest is optional. Its sites are the
        kernel's or the cores', the likelihood's parameters, the function `f` on the likelihood's
        scale, and `y`. What the fit chose is held: the transform, and the noise's shape and size.
        """
        table = self.table

        @exact_products()
        def model(
            x: Any,
            y: Any = None,
            weights: Any = None,
            exposure: Any = None,
            censored: Any = None,
            entry: Any = None,
        ) -> None:
            x = self.read_inputs(x)
            if y is not None and not is_traced(y):
                y = self.read_targets(y, len(x))
            likelihood = table.likelihood.at_rows(x, self.marginals(x).pooled()[0])
            f = numpyro.deterministic("f", (table.offset + self._prior_function(x)).T)
            unknown = np.full(len(x), np.nan)
            record = Record.checked(unknown, exposure, censored, entry)
            powers = None
            if weights is not None:
                rows = Rows(x, unknown, np.asarray(weights, float), *record)
                powers = likelihood.weight_powers(rows)
                likelihood = likelihood.with_weights(rows.precisions)
            weighted = powers if record.censored is None else None
            record.on(likelihood, weighted, powers).observe(jnp.asarray(f).T, y)

        return model

    def save(self, path: str | os.PathLike[str], *, rows: bool = True) -> None:
        """Write one netCDF file, atomically, that `load` reads back.

        Args:
            rows: Whether it holds the training rows. A finite chain predicts without them.
        """
        Posterior.save(self if rows and len(self.y) else self.without_rows(), path)

    def without_rows(self) -> "TablePosterior":
        raise ValueError(
            "This fit uses the limit GP, which predicts from its training rows. To save a model "
            "without them, fit a finite chain: give bond_dim, or --bond-dim."
        )

    def require_rows(self, purpose: str) -> None:
        if not len(self.y):
            raise ValueError(
                f"{purpose} needs the training rows, and this model was saved without."
            )

    @property
    @abc.abstractmethod
    def bond_dim(self) -> float:
        """Of the chain, or `math.inf` for its limit."""

    @abc.abstractmethod
    def function_draws(self, x: np.ndarray) -> np.ndarray:
        """Joint draws of `f`, before calibration."""

    def population_draws(self, x: np.ndarray) -> Normals:
        """Those draws averaged over any new group, and the variances that one such group adds."""
        return Normals(self.function_draws(x), np.zeros(len(x)))

    @abc.abstractmethod
    def latent_mean(self, x: np.ndarray) -> np.ndarray:
        """The mean of the one function `f`, `(rows,)`."""

    @abc.abstractmethod
    def traced(self, x: Any) -> tuple[jax.Array, jax.Array]:
        """The mean and the variance of `f` in JAX, for complete rows."""

    @abc.abstractmethod
    def _prior_function(self, x: np.ndarray) -> jax.Array:
        """Add the prior's sites to the running NumPyro model, and return `f`."""

    @property
    def used_columns(self) -> list[ColumnChoice]:
        return used_columns(self.columns)

    @property
    def rows(self) -> Rows:
        """The training rows, encoded."""
        return Rows(self.x, self.y, self.table.weights, *self.record)

    def _frame(self, x: Any) -> pd.DataFrame:
        """New rows under the fitted columns' names."""
        frame, named = as_frame(x)
        numbered = isinstance(x, pd.DataFrame) and isinstance(x.columns, pd.RangeIndex)
        if (numbered or not (named and self.table.named)) and frame.shape[1] != len(self.columns):
            raise ValueError(
                f"Expected {len(self.columns)} columns in x, but got {frame.shape[1]}."
            )
        if named and self.table.named:
            return frame
        return frame.set_axis([column.name for column in self.columns], axis=1)

    def read_inputs(self, x: Any) -> np.ndarray:
        # Taking a column from a frame is slow beside one row's prediction, so it is done once.
        frame = dict(self._frame(x).items())
        for column, rows, problem in self.find_unusual(frame):
            where = f"{rows.sum():,} of {len(rows):,} rows"
            warnings.warn(f"In {where}, {column.name!r} {problem}", stacklevel=3)
        return encode(frame, self.columns)

    def find_unusual(self, frame: pd.DataFrame | dict) -> list[Unusual]:
        found = []
        for column in self.columns:
            if (
                column.name not in frame
                or column.is_group
                or column.kind in ("identifier", "empty")
            ):
                continue
            cells: Any = frame[column.name]
            if not column.sites and column.kind == "number":  # It need not even hold numbers.
                values = np.asarray(pd.to_numeric(cells, errors="coerce"), float)
            else:
                values = encode_column(cells, column)
            margin = 0 if column.categories else _FAR * (column.upper - column.lower)
            rows = (values < column.lower - margin) | (values > column.upper + margin)
            rows |= _far_below_on_log(column, values)
            if rows.any() and (rows := rows & ~is_rounding(values, column.lower)).any():
                found.append(Unusual(column, rows, _problem(column, pd.Series(cells[rows]))))
            found += _read_otherwise(column, cells, values)
        return found

    def read_targets(self, y: Any, num_rows: int) -> np.ndarray:
        y = as_codes(y, num_rows, self.classes) if self.classes else as_targets(y, num_rows)
        self.table.likelihood.check_targets(y)
        return y

    @property
    def new_row_likelihood(self) -> Likelihood:
        return self.table.likelihood

    @property
    def mean_end(self) -> float | None:
        """The target up to which a mean counts. Fits of format 3 count all of it."""
        likelihood = self.table.likelihood
        return likelihood.follow_up[1] if isinstance(likelihood, TableNoise) else None

    def follow_up_caveat(self, prediction: Prediction, exposure: Any) -> str | None:
        """A caveat, if some means depend on a tail that no training row could show."""
        if (end := self.table.follow_up) is None or self.mean_end is not None:
            return None
        ends = end * (1.0 if exposure is None else np.asarray(exposure, float))
        if not (rows := prediction.cdf(ends) < 1 - _UNSEEN).any():
            return None
        return (
            f"For {rows.sum():,} of {len(rows):,} rows, {self.target} has over a {_UNSEEN:.0%} "
            f"chance of exceeding {end:g}, beyond all follow-up. Their means rest on times that "
            "no row shows. Prefer the median, or the chance of exceeding a time."
        )

    def _predictive(self, x: np.ndarray) -> Predictive:
        return self._observing(self.marginals(x), x)

    def predict_mean(self, x: np.ndarray) -> np.ndarray:
        """A prediction's `mean` alone. It needs variances only where it is not linear in `f`."""
        likelihood = self.table.likelihood
        if likelihood.is_linear:
            return likelihood.to_explained_scale(self.table.offset + self.latent_mean(x))
        return self.predict_encoded(x).map_blocks(
            lambda predictive, _: likelihood.expected_target(predictive)
        )

    def _observing(self, latent: Latent, x: np.ndarray) -> Predictive:
        likelihood = self.table.likelihood
        latent = self._shift(latent)
        return likelihood.at_rows(x, latent.pooled()[0]).predictive(latent)

    def _shift(self, latent: Latent) -> Latent:
        """The function as the likelihood reads it, with all the likelihood's parameters."""
        fixed = {
            n: np.full(len(latent.means), v)
            for n, v in self.table.likelihood.fixed_parameters.items()
        }
        means = self.table.offset + latent.means + self._sharpening(latent)
        return latent._replace(means=means, parameters=fixed | dict(latent.parameters))

    def _sharpening(self, latent: Latent) -> np.ndarray | float:
        """What the calibration adds to the function."""
        excess = self.table.sharpness - 1
        return excess and excess * latent.pooled()[0]

    def _sample(self, x: np.ndarray) -> np.ndarray:
        return self.table.offset + self.function_draws(x)

    def calibrated_draws(self, x: np.ndarray) -> tuple[np.ndarray, Likelihood, Parameters]:
        """Draws of the function that `predictive` describes, with their likelihood."""
        return self.calibrate_draws(self._checked_sample(x), x)[:3]

    def calibrate_draws(
        self, f: np.ndarray, x: np.ndarray
    ) -> tuple[np.ndarray, Likelihood, Parameters, np.ndarray]:
        """With their likelihood, its parameters, and the factor by which they were widened."""
        latent = self.marginals(x)
        f = f + self._sharpening(latent)
        mean, variance, parameters = self._shift(latent).pooled()
        likelihood = self.table.likelihood.at_rows(x, mean)
        widening = np.sqrt(likelihood.widen(variance + 1e-300, parameters) / (variance + 1e-300))
        return mean + widening * (f - mean), likelihood, parameters, widening

    def _mean(self, x: Any) -> jax.Array:
        mean, variance = self.traced(jnp.asarray(x))
        mean = self.table.offset + self.table.sharpness * mean
        parameters = self.typical_parameters
        likelihood = self.table.likelihood.at_rows(x, mean)
        return likelihood.response(mean, parameters, likelihood.widen(variance, parameters))

    @functools.cached_property
    def typical_parameters(self) -> Parameters:
        return self._shift(self.marginals(self.x[:1])).pooled()[2]

    def _observed(self, shift: float) -> tuple[np.ndarray, ...]:
        self.require_rows("to_arviz")
        f, likelihood, typical = self.calibrated_draws(self.x)
        parameters = {n: np.full(self.draws_shape, v) for n, v in typical.items()} | self.parameters
        own = self.record.on(likelihood.with_weights(self.rows.precisions))
        replicated = own.simulate(f, parameters, self._rng("replicates"))
        return (
            self.y,
            likelihood.response(f, typical),
            own.log_density(self.y, f, parameters),
            replicated,
        )

    def _exported_parameters(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        drawn = {name: values for name, values in self.parameters.items() if np.ptp(values)}
        fixed = {
            name: values.flat[0] for name, values in self.parameters.items() if name not in drawn
        }
        if "noise_std" in drawn:
            drawn["noise_std"] = self.noise_std
        elif "noise_std" in fixed:
            fixed["noise_std"] = self.table.typical_noise
        return drawn, fixed


def _far_below_on_log(column: ColumnChoice, values: np.ndarray) -> np.ndarray:
    """Where the fit reads a positive column about as its log, a value near 0 is far outside."""
    if column.kind != "number" or column.lower <= 0 or (column.warp or 0) < _LOG_LIKE:
        return np.zeros(len(values), bool)
    return values < column.lower * (column.lower / column.upper) ** _FAR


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


def _read_otherwise(column: ColumnChoice, cells: pd.Series, values: np.ndarray) -> list[Unusual]:
    """Where a label's case or a time's zone is not as it was in training."""
    known = ~np.isnan(values)
    if column.categories:
        codes, distinct = pd.factorize(cells)
        is_other = np.append(match_labels(distinct, column.categories) < 0, False)[codes]
        if (rows := is_other & (values < len(column.categories))).any():
            given, fitted = cells[rows].iloc[0], column.categories[int(values[rows][0])]  # pyright: ignore
            problem = f"differs in letter case alone, so {given!r} is read as {fitted!r}."
            return [Unusual(column, rows, problem)]
    elif column.kind == "date" and known.any():
        first = pd.Series(cells.iloc[[known.argmax()]]) if cells.dtype.kind == "M" else cells
        if bool(as_times(first, column).tz) != bool(column.zone):
            has, had = ("no", "one") if column.zone else ("a", "none")
            problem = f"has {has} time zone, and the fit recorded {had}. It is read by its clock."
            return [Unusual(column, known, problem)]
    return []
