"""What may be run: a list of candidates, or every combination of each column's values."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.columns import listing
from ....data._table.labels import distinct_labels, label, match_labels
from ..preparation.encoding import ColumnChoice, describe_columns, encode_column, used_columns

MOST_LISTED = 20_000
"""A space of more combinations is searched."""
_GRID, _DIGITS = 33, 4
"""The values of a range that a search starts from, and the digits of the range that a pick has."""
_BOOKKEEPING = re.compile(
    r"(?i)(run|trial|experiment|round|batch)[ _]?(no\.?|number|#)?|notes?|comments?|remarks?"
)


class Factor(NamedTuple):
    """The values that one column may take, as the model reads them."""

    lower: float
    upper: float
    levels: np.ndarray | None = None
    """If they are listed: categories, or one fixed number."""
    is_whole: bool = False

    @property
    def size(self) -> float:
        if self.levels is not None:
            return len(self.levels)
        return int(self.upper - self.lower) + 1 if self.is_whole else math.inf

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The values so far along, from 0 to 1, with an even share for each."""
        if self.size == math.inf:
            return self.rounded(self.lower + shares * (self.upper - self.lower))
        places = np.minimum(shares * self.size, self.size - 1) // 1
        return self.lower + places if self.levels is None else self.levels[places.astype(int)]

    def rounded(self, values: np.ndarray) -> np.ndarray:
        if self.levels is not None:
            return values
        span = self.upper - self.lower
        digits = 0 if self.is_whole else _DIGITS - math.floor(math.log10(span))
        return values.round(digits).clip(self.lower, self.upper) + 0.0

    def grid(self) -> np.ndarray:
        """All the values, or evenly spaced ones of a long range."""
        if self.levels is not None or self.size <= 4 * _GRID:
            return self.at((np.arange(self.size) + 0.5) / self.size)
        return self.at(np.linspace(0, 1, _GRID))


class Space(NamedTuple):
    """Its rows have a number for each of the used `columns`."""

    columns: tuple[ColumnChoice, ...]
    """Of the runs and the space together."""
    factors: list[Factor]
    candidates: pd.DataFrame | None
    rows: np.ndarray | None
    """All of them, if they are candidates or few."""
    constants: dict[str, Any]
    """The value of each column that the model does not read. A label has None."""

    @classmethod
    def of(
        cls, runs: pd.DataFrame, candidates: pd.DataFrame | None, ranges: Mapping, fixed: Mapping
    ) -> Self:
        ranges, fixed = ({str(name): v for name, v in own.items()} for own in (ranges, fixed))
        if unknown := [name for name in (*ranges, *fixed) if name not in runs]:
            raise ValueError(f"The runs have no column {unknown[0]!r}, only {listing([*runs])}.")
        if both := [name for name in ranges if name in fixed]:
            raise ValueError(f"Column {both[0]!r} has both a range and a fixed value. Give one.")
        limits = {name: _limit(name, value) for name, value in ranges.items()}
        limits |= {name: [value] for name, value in fixed.items()}
        described = [_described(runs, candidates, name, limits.get(name)) for name in runs]
        columns = tuple(column for column, _ in described)
        if not (used := used_columns(columns)):
            raise ValueError("No column can vary. Give candidates, or a range for some column.")
        constants = {column.name: value for column, value in described if not column.sites}
        if candidates is None:
            factors = [_factor(runs[c.name], c, limits.get(c.name)) for c in used]
            is_small = math.prod(factor.size for factor in factors) <= MOST_LISTED
            grids = itertools.product(*(factor.grid() for factor in factors))
            return cls(columns, factors, None, np.array([*grids]) if is_small else None, constants)
        kept: Any = candidates
        for column in (column for column in columns if column.name in limits):
            kept = kept.loc[_within(kept[column.name], column, limits[column.name])]
        if not len(kept):
            raise ValueError("The space is empty: no candidate has these ranges and fixed values.")
        factors = [
            Factor(c.lower, c.upper, np.zeros(len(c.categories)) if c.categories else None)
            for c in used
        ]
        return cls(columns, factors, kept, read(kept, used), constants)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random rows. Each range is a Latin hypercube's."""
        if self.rows is not None:
            return self.rows[rng.permutation(len(self.rows))[:count]]
        shares = ((rng.permutation(count) + rng.random(count)) / count for _ in self.factors)
        return np.transpose([f.at(own) for f, own in zip(self.factors, shares, strict=True)])

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """The mask of the rows that its factors allow."""
        inside = [
            (f.lower <= own) & (own <= f.upper) if f.levels is None else np.isin(own, f.levels)
            for f, own in zip(self.factors, rows.T, strict=True)
        ]
        return np.all(inside, 0)

    def distances(self, rows: np.ndarray, row: np.ndarray) -> np.ndarray:
        """In each column, from 0 to 1, `(rows, columns)`."""
        spans = [1 if f.levels is not None else f.upper - f.lower or 1 for f in self.factors]
        return np.nan_to_num(abs(rows - row) / spans, nan=1).clip(0, 1)

    def frame(self, rows: np.ndarray, runs: pd.DataFrame) -> pd.DataFrame:
        """Rows in the terms of the runs."""
        found = dict(self.constants)
        for column, factor, values in zip(
            used_columns(self.columns), self.factors, rows.T, strict=True
        ):
            if column.categories:
                seen = runs[column.name].dropna().unique()
                labels = np.array([*column.categories, None], object)
                labels[match_labels(seen, column.categories)] = np.array(seen, object)
                values = labels[np.nan_to_num(values, nan=-1).astype(int)]
            is_whole = factor.is_whole and not np.isnan(values).any()
            found[column.name] = values.astype(int) if is_whole else values
        return pd.DataFrame(found)[list(runs)].infer_objects()  # pyright: ignore


def read(frame: pd.DataFrame, used: list[ColumnChoice]) -> np.ndarray:
    """`(rows, used columns)`."""
    cells: list[Any] = [frame[column.name] for column in used]
    return np.stack(list(map(encode_column, cells, used)), 1)


def row_keys(rows: np.ndarray) -> np.ndarray:
    """Equal for rows that are equal but for the last digits of a number."""
    mantissas, exponents = np.frexp(np.nan_to_num(rows, nan=np.pi * 1e300))
    plain = pd.DataFrame(np.ldexp(mantissas.round(9), exponents) + 0.0)
    return pd.util.hash_pandas_object(plain, index=False).to_numpy()  # pyright: ignore


def _limit(name: str, value: Any) -> tuple[float, float] | list:
    """Two numbers are the ends of a range, and anything else lists categories."""
    values = [value] if np.ndim(value) == 0 else list(value)
    if not values:
        raise ValueError(f"The space is empty: the range of {name!r} has no value.")
    if any(isinstance(each, str | bool) for each in values):
        return values
    if len(values) != 2 or not np.isfinite(values).all():
        raise ValueError(f"The range of {name!r} must be two finite numbers, but got {value!r}.")
    if values[0] > values[1]:
        raise ValueError(
            f"The range of {name!r} is upside down: {values[0]:g} is above {values[1]:g}."
        )
    return float(values[0]), float(values[1])


def _described(
    runs: pd.DataFrame, candidates: pd.DataFrame | None, name: str, limit: Any
) -> tuple[ColumnChoice, Any]:
    """The column over the runs and the space, and its value if it is constant."""
    is_listed = candidates is not None and name in candidates
    more = candidates[name] if candidates is not None and is_listed else pd.Series(limit or [])
    parts = [known for part in (runs[name], more) if len(known := part.dropna())]
    if len({part.dtype.kind in "iuf" for part in parts}) > 1:
        if not is_listed and runs[name].dtype.kind in "iuf":
            raise ValueError(f"Column {name!r} holds numbers, so it takes no {limit[0]!r}.")
        if isinstance(limit, tuple) and not is_listed:
            raise ValueError(f"Column {name!r} holds categories, so its range must list some.")
        parts = [part.map(label) for part in parts]
    cells: Any = pd.concat(parts, ignore_index=True) if parts else pd.Series([np.nan])
    if any(isinstance(part.dtype, pd.CategoricalDtype) for part in (runs[name], more)):
        cells = cells.astype("category")
    column = describe_columns(cells.to_frame(name))[0][0]
    if column.kind == "identifier" and limit:
        labels = distinct_labels(cells)
        column = ColumnChoice(name, labels, 0, len(labels) - 1, kind="category")
    is_label = column.kind == "date" or (not (limit or is_listed) and _BOOKKEEPING.fullmatch(name))
    if is_label or column.kind in ("identifier", "empty"):
        return dataclasses.replace(column, kind="identifier", sites=()), None
    if candidates is not None and not is_listed and (column.sites or limit):
        raise ValueError(f"The candidates lack the column {name!r}, which the runs have.")
    return column, cells.iloc[0]


def _factor(seen: Any, column: ColumnChoice, limit: Any) -> Factor:
    if column.categories:
        levels = np.unique(match_labels(limit or column.categories, column.categories)) + 0.0
        return Factor(levels[0], levels[-1], levels)
    lower, upper = (float(limit[0]), float(limit[-1])) if limit else (column.lower, column.upper)
    is_whole = bool(seen.count() and not (np.r_[seen.dropna(), lower, upper] % 1).any())
    return Factor(lower, upper, np.array([lower]) if lower == upper else None, is_whole)


def _within(cells: Any, column: ColumnChoice, limit: Any) -> np.ndarray:
    values = encode_column(cells, column)
    if column.categories:
        return np.isin(values, match_labels(limit, column.categories))
    if isinstance(limit, tuple):
        return (limit[0] <= values) & (values <= limit[1])
    return np.isclose(
        values, encode_column(pd.Series(limit[:1], name=column.name), column), 1e-9, 0
    )
