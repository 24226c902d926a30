"""From a user's rows to the numbers that the chain's sites read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...data._table.columns import listing
from ...data._table.values import MAX_CATEGORIES
from ...models._checks import as_inputs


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


def used_columns(columns: Sequence[ColumnChoice]) -> list[ColumnChoice]:
    """Those that have a site."""
    return [column for column in columns if column.lower < column.upper]


def encode_by_name(frame: Any, columns: Sequence[ColumnChoice]) -> np.ndarray:
    """The sites' values, `(rows, sites)`, from a DataFrame whose columns come in any order."""
    used, frame = used_columns(columns), frame.rename(columns=str)
    if missing := [column.name for column in used if column.name not in frame]:
        raise ValueError(f"x lacks the column {listing(missing)}, which the model needs.")
    return encode(frame[[column.name for column in used]], [c.categories for c in used])


def drop_constants(x: Any, columns: Sequence[ColumnChoice]) -> Any:
    """The sites' values, from numbers in the table's order."""
    used = np.array([column.lower < column.upper for column in columns])
    return x if used.all() else x[:, used]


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
