"""One factor's values as numbers: a category is its place among the column's labels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.labels import distinct_labels, label, match_labels
from ..preparation.encoding import ColumnChoice, encode_column
from .plan import Condition, Factor

_GRID, _DIGITS = 33, 4
"""The values of a range that a search starts from, and the digits of the range that a pick has."""
_ROUNDING = 1e-9
"""As a share of a value or of its range."""
_BELOW_LOG = 0.1
"""On a log scale, a run at 0 is read as this share of the least positive value."""


class Axis(NamedTuple):
    name: str
    lower: float
    upper: float
    levels: np.ndarray | None = None
    """In order, if they are listed."""
    step: float | None = None
    least: float | None = None
    """On a log scale, the least positive value of the space and of the runs."""
    labels: tuple[str, ...] | None = None
    """Of the space and the runs together."""
    originals: tuple = ()
    """The value that each label stands for."""

    @classmethod
    def of(cls, name: str, factor: Factor, cells: Sequence[pd.Series]) -> Self:
        if factor.is_categorical:
            values = [*(v for own in cells for v in own.dropna().unique()), *(factor.levels or ())]
            labels = distinct_labels(values)
            firsts = np.unique(match_labels(values, labels), return_index=True)[1]
            codes = np.unique(match_labels(factor.levels or (), labels)) + 0.0
            originals = tuple(values[first] for first in firsts)
            return cls(name, codes[0], codes[-1], codes, labels=labels, originals=originals)
        if factor.levels is not None or factor.lower == factor.upper:
            levels = np.unique(np.array(factor.levels or [factor.lower], float))
            axis = cls(name, levels[0], levels[-1], levels)
        else:
            axis = cls(name, factor.lower, factor.upper, step=factor.step)
            if factor.step:  # The last step may fall short of the range's end.
                axis = axis._replace(
                    upper=float(f"{axis.lower + (axis.size - 1) * factor.step:.15g}")
                )
        if not factor.log:
            return axis
        seen = np.concatenate([[axis.lower], *map(axis.read, cells)])
        return axis._replace(least=float(seen[seen > 0].min()))

    @property
    def size(self) -> float:
        if self.levels is not None:
            return len(self.levels)
        return math.floor(self.span / self.step + _ROUNDING) + 1 if self.step else math.inf

    @property
    def span(self) -> float:
        return self.upper - self.lower

    def read(self, cells: pd.Series) -> np.ndarray:
        """A column's numbers, with NaN where one is missing."""
        kind = "category" if self.labels else "number"
        return encode_column(cells, ColumnChoice(self.name, self.labels, 0, 0, kind=kind))

    def write(self, values: np.ndarray) -> Any:
        """The inverse of `read`."""
        if self.labels:
            return np.array([*self.originals, None], object)[
                np.nan_to_num(values, nan=-1).astype(int)
            ]
        grid = self.levels if self.levels is not None else np.array([self.lower, self.step or 0.5])
        is_whole = not (np.r_[grid, values] % 1).any() and abs(values).max(initial=0) < 2**53
        return values.astype(int) if is_whole else values

    def codes(self, values: Sequence[Any]) -> np.ndarray:
        """The numbers of a plan's values. An unknown label has -1."""
        return (
            match_labels(map(label, values), self.labels) + 0.0
            if self.labels
            else np.array(values, float)
        )

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """As the model reads them."""
        return np.log(np.maximum(values, _BELOW_LOG * self.least)) if self.least else values

    def shares(self, values: np.ndarray) -> np.ndarray:
        """How far along its scale each is, from 0 to 1."""
        lower, upper = self.scaled(np.array([self.lower, self.upper]))
        return (self.scaled(values) - lower) / (upper - lower or 1.0)

    def along(self, shares: np.ndarray) -> np.ndarray:
        """The inverse of `shares`."""
        lower, upper = self.scaled(np.array([self.lower, self.upper]))
        values = lower + shares * (upper - lower)
        return np.exp(values) if self.least else values

    def draw(self, shares: np.ndarray) -> np.ndarray:
        """Its values at uniform numbers. Each level or step has an even chance."""
        if self.levels is None and (self.least or not self.step):
            return self.snap(self.along(shares))
        places = np.minimum(shares * self.size, self.size - 1) // 1
        if self.levels is None:
            return self.snap(self.lower + places * (self.step or 0))
        return self.levels[places.astype(int)]

    def snap(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that can be set."""
        if self.levels is not None:
            return self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)]
        values = values.clip(self.lower, self.upper)
        if self.step:
            return self.tidy(self.lower + ((values - self.lower) / self.step).round() * self.step)
        if self.least:
            values = np.array([float(f"{value:.{_DIGITS}g}") for value in values])
        else:
            values = values.round(_DIGITS - math.floor(math.log10(self.span)))
        return values.clip(self.lower, self.upper) + 0.0

    def tidy(self, values: np.ndarray) -> np.ndarray:
        """Without the last digits that arithmetic leaves."""
        digits = max(0, 12 - math.floor(math.log10(max(abs(self.lower), abs(self.upper)) or 1)))
        return values.round(digits).clip(self.lower, self.upper) + 0.0

    def grid(self) -> np.ndarray:
        """All the values, or evenly spaced ones of a long range."""
        return (
            self.listed()
            if self.levels is not None or self.size <= 4 * _GRID
            else self.draw(np.linspace(0, 1, _GRID))
        )

    def listed(self) -> np.ndarray:
        if self.levels is not None:
            return self.levels
        return self.snap(self.lower + np.arange(self.size) * (self.step or 0))

    def allows(self, values: np.ndarray) -> np.ndarray:
        is_free = self.levels is None and not self.step
        known = np.nan_to_num(values)
        nearest = known.clip(self.lower, self.upper) if is_free else self.snap(known)
        return are_equal(values, nearest)

    def meets(self, condition: Condition, values: np.ndarray) -> np.ndarray:
        if condition.values is None:
            return (condition.above < values) & (values < condition.below)
        return np.asarray(are_equal(values[:, None], self.codes(condition.values)).any(1))

    def distances(self, values: np.ndarray, other: Any) -> np.ndarray:
        """From 0 to 1. An empty cell is as far from a value as two categories are."""
        gaps = abs(values - other) if self.labels else abs(self.shares(values) - self.shares(other))
        return np.where(np.isnan(gaps), np.isnan(values) != np.isnan(other), gaps.clip(0, 1))


def are_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, _ROUNDING, 0)
