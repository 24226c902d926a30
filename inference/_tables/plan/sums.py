"""Rows that keep a plan's sums, on their factors' steps."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from .axis import Axis
from .plan import Sum

_TOLERANCE = 1e-11
"""A projection ends within this share of a sum's greatest size."""
_KEPT = 1e-9
"""And a sum counts as kept within this share."""
_MOST_PASSES = 300


class Sums(NamedTuple):
    """`at_least <= weights @ row <= at_most`, on the columns that some sum reads."""

    places: np.ndarray
    axes: list[Axis]
    weights: np.ndarray
    """`(sums, columns)`."""
    at_least: np.ndarray
    at_most: np.ndarray

    @classmethod
    def of(cls, rules: Sequence[Sum], axes: Sequence[Axis]) -> Self:
        places = [k for k, axis in enumerate(axes) if any(axis.name in own.names for own in rules)]
        weights = [[own.weights.get(axes[k].name, 0.0) for k in places] for own in rules]
        return cls(
            places=np.array(places, int),
            axes=[axes[k] for k in places],
            weights=np.reshape(weights, (len(rules), len(places))),
            at_least=np.array([own.at_least for own in rules]),
            at_most=np.array([own.at_most for own in rules]),
        )

    @property
    def _box(self) -> np.ndarray:
        return np.reshape([(axis.lower, axis.upper) for axis in self.axes], (-1, 2)).T

    @property
    def _sizes(self) -> np.ndarray:
        return abs(self.weights) @ abs(self._box).max(0)

    def hold(self, rows: np.ndarray) -> np.ndarray:
        return self._hold(np.nan_to_num(rows[:, self.places]))

    def _hold(self, x: np.ndarray) -> np.ndarray:
        totals = x @ self.weights.T
        gaps = abs(totals.clip(self.at_least, self.at_most) - totals)
        return np.asarray((gaps <= _KEPT * self._sizes).all(1))

    def repair(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Near rows that keep the sums, where there are any. Empty cells stay so.

        Args:
            rng: With it, a row that broke a limit lands anywhere within, and not just on it.
        """
        if not len(self.weights):
            return rows
        is_set = ~np.isnan(rows[:, self.places])
        x = np.nan_to_num(rows[:, self.places])
        if rng is not None:
            x = self._project(x, is_set, *self._narrow(x, rng), passes=len(self.axes))
        x = self._project(x, is_set, self.at_least, self.at_most)

        # Each column in turn goes onto its steps, and those that are still free make up for it.
        is_free = is_set.copy()
        for column in np.argsort([axis.size for axis in self.axes], stable=True):
            axis = self.axes[column]
            moved = x.copy()
            moved[:, column] = np.where(is_set[:, column], axis.snap(x[:, column]), 0.0)
            still_free = is_free & (np.arange(len(self.axes)) != column)
            moved = self._project(moved, still_free, self.at_least, self.at_most)
            is_taken = (self._hold(moved) | (axis.size < np.inf))[:, None]
            x = np.where(is_taken, moved, x)
            is_free = np.where(is_taken, still_free, is_free)
        x = np.transpose([axis.tidy(own) for axis, own in zip(self.axes, x.T, strict=True)])
        rows = rows.copy()
        rows[:, self.places] = np.where(is_set, x, np.nan)
        return rows

    def _narrow(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each row, limits that lie inside the plan's as deep as a simplex's points do."""
        ends = self.weights * self._box[:, None]
        lower = np.maximum(self.at_least, ends.min(0).sum(1))
        upper = np.minimum(self.at_most, ends.max(0).sum(1))
        totals = x @ self.weights.T
        shares = rng.random(totals.shape) ** (1 / np.count_nonzero(self.weights, 1))
        depths = (1 - shares) * (upper - lower).clip(0)
        return lower + depths * (totals < lower), upper - depths * (totals > upper)

    def _project(
        self,
        x: np.ndarray,
        is_free: np.ndarray,
        at_least: np.ndarray,
        at_most: np.ndarray,
        passes: int = _MOST_PASSES,
    ) -> np.ndarray:
        """By turns onto each sum, in the cells that are free and have room to move."""
        x = x.copy()
        lower, upper = self._box
        limits = np.broadcast_arrays(at_least, at_most, np.zeros((len(x), 1)))
        tolerances = _TOLERANCE * self._sizes
        rows = np.arange(len(x))
        for _ in range(passes):
            own = x[rows]
            has_moved = np.zeros(len(rows), bool)
            for number, weights in enumerate(self.weights):
                totals = own @ weights
                gaps = totals.clip(limits[0][rows, number], limits[1][rows, number]) - totals
                has_room = np.where(gaps[:, None] * weights > 0, own < upper, own > lower)
                directions = (is_free[rows] & has_room) * weights * (upper - lower) ** 2
                rates = directions @ weights
                steps = np.divide(gaps, rates, np.zeros(len(rows)), where=rates > 0)
                moved = (own + steps[:, None] * directions).clip(lower, upper)
                own = np.where(directions != 0, moved, own)
                has_moved |= (rates > 0) & (abs(gaps) > tolerances[number])
            x[rows] = own
            if not len(rows := rows[has_moved]):
                break
        return x
