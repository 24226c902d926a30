"""A posterior that reads rows as they stand in the user's table, and answers in its units."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...data._table.columns import listing
from ...data._table.values import MAX_CATEGORIES
from ...models._checks import as_inputs
from .._posterior.base import SampledPosterior
from .._posterior.prediction import Mixture

_SMOOTHING = 0.2
_FAR = 0.25
"""A value this share of the training range beyond it counts as far outside."""


@dataclasses.dataclass(frozen=True)
class ColumnChoice:
    """What the pipeline made of one input column. A constant column has no features or kernel.

    Attributes:
        name: The column's name.
        categories: Its categories, or None if it is numeric.
        lower: Its least training value.
        upper: Its greatest.
        num_features: The size of its site.
        warp: Above 0, the low end of its range is stretched, as by a logarithm; below 0, the high.
        lengthscale: Of the kernel's smooth part, in standard deviations of the warped column.
        roughness: The share of the kernel's rough part.
    """

    name: str
    categories: tuple[str, ...] | None
    lower: float
    upper: float
    num_features: int = 0
    warp: float | None = None
    lengthscale: float | None = None
    roughness: float | None = None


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

    @property
    def _used(self) -> list[ColumnChoice]:
        return [column for column in self.columns if column.num_features]

    def _as_inputs(self, x: Any) -> np.ndarray:
        if self._named and isinstance(x, pd.DataFrame):
            if isinstance(x.columns, pd.RangeIndex) and x.shape[1] != len(self.columns):
                raise ValueError(
                    f"Expected {len(self.columns)} columns in x, but got {x.shape[1]}."
                )
            return self._from_named(x.rename(columns=str))
        x = encode(x, [column.categories for column in self.columns])
        used = [column.num_features > 0 for column in self.columns]
        return x if all(used) else x[:, used]

    def _from_named(self, x: Any) -> np.ndarray:
        if missing := [column.name for column in self._used if column.name not in x]:
            raise ValueError(f"x lacks the column {listing(missing)}, which the model needs.")
        return encode(x[[c.name for c in self._used]], [c.categories for c in self._used])

    def _far_outside(self, x: np.ndarray) -> np.ndarray:
        """Which checked values lie far outside the training range, `(rows, sites)`."""
        lower, upper = np.transpose([(column.lower, column.upper) for column in self._used])
        return (x < lower - _FAR * (upper - lower)) | (x > upper + _FAR * (upper - lower))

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

    def _mixture(self, x: np.ndarray) -> Mixture:
        """Each draw is smoothed and drawn in, which keeps the mean and variance.

        Where the function is far less certain than the noise, bare draws leave gaps in the density.
        """
        mixture = super()._mixture(x)
        mean, variance = mixture.means.mean(0), mixture.means.var(0)
        means = mean + np.sqrt(1 - _SMOOTHING) * (mixture.means - mean)
        variances = _SMOOTHING * variance + self._lost_variance(x)
        return mixture._replace(means=means, variances=variances[None])

    def _sample(self, x: np.ndarray) -> np.ndarray:
        f = self._function(x)
        shared = np.random.default_rng([self._seed, 4]).standard_normal((*f.shape[:2], 1))
        return f + shared * np.sqrt(self._lost_variance(x))


def find_categories(x: Any) -> list[tuple[str, ...] | None] | None:
    """For a DataFrame, each column's categories, or None where it is numeric."""
    if not isinstance(x, pd.DataFrame):
        return None
    found = []
    for name, column in x.items():
        column = column.infer_objects()
        if column.dtype.kind in "cmM":
            raise ValueError(f"Column {name!r} has type {column.dtype}. Turn it into real numbers.")
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            found.append(None)
            continue
        labels = pd.Series(column.dropna().unique()).astype(str)
        numeric = pd.Series(pd.to_numeric(labels, errors="coerce")).notna()
        if not isinstance(column.dtype, pd.CategoricalDtype) and numeric.mean() > 0.5:
            raise ValueError(
                f"Column {name!r} holds numbers as text{_example(labels[~numeric])}. Convert it to "
                'numbers, or with astype("category") to categories.'
            )
        if len(labels) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has {len(labels):,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Group them, or leave the column out."
            )
        found.append(tuple(sorted(set(labels))))
    return found


def _example(labels: Any) -> str:
    return f", and {labels.iloc[0]!r}" if len(labels) else ""


def encode(x: Any, categories: Sequence[Sequence[str] | None] | None) -> np.ndarray:
    """Checked numbers `(rows, columns)`, in which each category is its place in `categories`."""
    if categories is None or not (any(categories) or isinstance(x, pd.DataFrame)):
        return as_inputs(x, num_columns=None if categories is None else len(categories))
    frame = pd.DataFrame(x)
    if frame.shape[1] != len(categories):
        raise ValueError(f"Expected {len(categories)} columns in x, but got {frame.shape[1]}.")
    encoded = np.empty(frame.shape)
    for (name, column), known, values in zip(frame.items(), categories, encoded.T, strict=True):
        if known == ("False", "True") and column.dtype.kind in "iuf":
            column = column.astype(object).replace({0: "False", 1: "True"})
        if known is None and column.dtype.kind not in "cmM":
            values[:] = (
                pd.Series(pd.to_numeric(column, errors="coerce")).astype("Float64").fillna(np.inf)
            )
            problem = "is not a finite number"
        else:
            codes, labels = pd.factorize(column)
            places = pd.Index(known or []).get_indexer(pd.Index(labels).astype(str))
            values[:] = np.append(np.where(places < 0, np.nan, places), np.nan)[codes]
            problem = (
                f"is not a category that the fit saw: {listing(known)}"
                if known
                else "is not a number"
            )
        if not np.isfinite(values).all():
            row = np.isfinite(values).argmin()
            cell = column.iloc[row : row + 1].tolist()[0]
            found = "NaN marks a missing value" if pd.isna(cell) else f"{cell!r} {problem}"
            raise ValueError(f"Row {row} (counting from 0), column {name!r}: {found}.")
    return as_inputs(encoded)
