"""Features given by a table, which is how the regression pipeline hands its choices to a chain."""

import numpy as np

from .._arrays import Array, namespace
from .maps import ColumnwiseFeatures

MAX_LEVELS = 2000
"""Of a column's categories. Each has a block of its own, and their table grows with the square."""


class TabulatedFeatures(ColumnwiseFeatures):
    """Features that are linear between knots, and constant beyond the first and the last.

    Args:
        knots: For each column, at least two increasing positions, `(knots,)`.
        values: For each column, the features at those positions, `(features, knots)`.
    """

    knots: tuple[np.ndarray, ...]
    values: tuple[np.ndarray, ...]

    @property
    def has_levels(self) -> list[bool]:
        """For each column, whether its later features are indicators of different knots."""
        marks = [values[1:] != 0 for values in self.values]
        return [len(m) > 1 and bool((m.sum(1) == 1).all() and m.sum(0).max() == 1) for m in marks]

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        if len(self.values) != num_columns:
            raise ValueError(f"Expected {len(self.values)} columns in x, but got {num_columns}.")
        return tuple(map(len, self.values))

    def encode_column(self, t: Array, column: int) -> Array:
        xp = namespace(t, self.values[column])
        values = xp.array(self.values[column])
        interval, position = locate(xp.array(self.knots[column]), t)
        return values.take(interval, 1) + xp.diff(values).take(interval, 1) * position


def locate(knots: Array, t: Array) -> tuple[Array, Array]:
    """The interval between knots that holds each value, and its position there, from 0 to 1."""
    xp = namespace(knots, t)
    t = xp.clip(t, knots[0], knots[-1])
    interval = xp.searchsorted(knots[1:-1], t, side="right")
    return interval, (t - knots[interval]) / xp.diff(knots)[interval]
