"""Weighted averages over scored rows, with their standard errors."""

from typing import NamedTuple

import numpy as np

from ..._limit.check import Estimate


class Means(NamedTuple):
    """Rows of one group share their errors, so they count as one."""

    groups: np.ndarray
    weights: np.ndarray

    @property
    def num_effective(self) -> int:
        """Of the independent rows of equal weight that would say as much (Kish, 1965)."""
        totals = np.bincount(self.groups, self.weights)
        return round(totals.sum() ** 2 / (totals @ totals))

    def select(self, rows: np.ndarray | slice) -> "Means":
        return Means(np.unique(self.groups[rows], return_inverse=True)[1], self.weights[rows])

    def __call__(self, values: np.ndarray) -> Estimate:
        mean = np.average(values, weights=self.weights)
        sums = np.bincount(self.groups, self.weights * (values - mean))
        error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) if len(sums) > 1 else np.nan
        return Estimate(float(mean), float(error / self.weights.sum()))

    def share(self, events: np.ndarray) -> Estimate:
        """One that is 0 or 1 on these rows could still be off by about a row."""
        value, error = self(events.astype(float))
        return Estimate(value, error or 1 / self.num_effective)

    def root_square(self, errors: np.ndarray) -> Estimate:
        square = self(errors**2)
        root = square.value**0.5
        return Estimate(root, square.error / (2 * root) if root else 0.0)

    def log_ratio(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """Of two means of positive values."""
        a = self(first).value + 1e-300
        b = self(second).value + 1e-300
        return Estimate(float(np.log(a) - np.log(b)), self(first / a - second / b).error)

    def auc(self, stated: np.ndarray, positive: np.ndarray) -> Estimate:
        """With DeLong's standard error (1988)."""
        wins = np.empty(len(stated))
        for own, sign in ((positive, 1), (~positive, -1)):
            order = np.argsort(sign * stated[~own])
            others = (sign * stated[~own])[order]
            below = np.r_[0, self.weights[~own][order].cumsum()]
            ends = [others.searchsorted(sign * stated[own], side) for side in ("left", "right")]  # pyright: ignore
            wins[own] = (below[ends[0]] + below[ends[1]]) / 2 / below[-1]
        auc = np.average(wins[positive], weights=self.weights[positive])
        share = self(positive).value
        return self(auc + (wins - auc) / np.where(positive, share, 1 - share))
