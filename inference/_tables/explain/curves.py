"""One column's effect, as draws of a curve. Some values stand apart from it, such as missing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..preparation.encoding import ColumnChoice, to_sites
from .networks import Marginal, Network

_MAX_CATEGORIES = 1000
"""An effect lists the commonest."""
_GRID, STEPS = 20, 20
"""The values of an average effect in each of three spacings, and the steps of a local one."""
_CODE_SHARE = 0.02
"""A value in this share of the rows is a code if it lies further off than the rest spread."""
_OTHER_TIMES = 48
"""A part of a date is averaged over so many quantiles of the other parts."""


class Curve(NamedTuple):
    values: np.ndarray
    """Rising, but for the last `num_apart`. A category is its level."""
    draws: np.ndarray
    """`(draws, functions, values)`."""
    method: str = "average"
    num_apart: int = 0

    def weights(self, own: np.ndarray) -> np.ndarray:
        """Those that interpolate between the values, `(values, rows)`."""
        count = len(self.values) - self.num_apart
        places = np.interp(own, self.values[:count], np.arange(count)) if count else 0 * own
        for place, value in enumerate(self.values[count:], count):
            places[_same(own, value)] = place
        return np.nan_to_num(1 - abs(places - np.arange(len(self.values))[:, None])).clip(0)

    def mean_over(self, own: np.ndarray) -> np.ndarray:
        """`(draws, functions, 1)`."""
        weights = self.weights(own).sum(1, keepdims=True)
        return self.draws @ weights / max(weights.sum(), 1)

    def at_rows(self, own: np.ndarray) -> np.ndarray:
        """At each row's own value, less the mean over them."""
        return (self.draws - self.mean_over(own)) @ self.weights(own)


def _same(values: np.ndarray, value: float) -> np.ndarray:
    return np.isnan(values) if np.isnan(value) else values == value


def as_levels(values: np.ndarray, column: ColumnChoice) -> np.ndarray:
    """Among categories, being missing is a level of its own, after that for an unseen one."""
    return np.nan_to_num(values, nan=len(column.categories) + 1) if column.categories else values


def as_read(levels: np.ndarray, column: ColumnChoice) -> np.ndarray:
    """The inverse of `as_levels`."""
    missing = len(column.categories) + 1 if column.categories else np.inf
    return np.where(levels == missing, np.nan, levels)


def split_apart(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' ordinary values, and the distinct others: a far code such as 999, then NaN."""
    known = own[~np.isnan(own)]
    values, counts = np.unique(known, return_counts=True)
    codes = []
    for end, inward in ((0, 1), (-1, -1)):
        rest = np.delete(values, end) if len(values) > 3 else values
        is_far = len(rest) < len(values) and abs(values[end] - values[end + inward]) > np.ptp(rest)
        codes += [values[end]] if is_far and counts[end] >= max(3, _CODE_SHARE * len(own)) else []
    return known[~np.isin(known, codes)], np.array(
        codes + ([np.nan] if len(known) < len(own) else [])
    )


def _grid(known: np.ndarray) -> np.ndarray:
    """Even values, and more where the rows lie and where their distinct values do."""
    if len(distinct := np.unique(known)) <= STEPS:
        return distinct
    levels = np.linspace(0.01, 0.99, _GRID)
    ends = np.quantile(distinct, [0.002, 0.998], method="nearest")
    each = [np.quantile(values, levels, method="nearest") for values in (known, distinct)]
    return np.unique(np.r_[np.linspace(ends[0], ends[1], _GRID), *each])


def average_effect(
    networks: Sequence[Network],
    marginals: Sequence[Marginal],
    number: int,
    column: ColumnChoice,
    own: np.ndarray,
) -> Curve:
    """The mean over the other columns, for one whose rows have the levels `own`."""
    if column.categories:
        values, counts = np.unique(own, return_counts=True)
        values = np.sort(values[np.argsort(-counts, stable=True)[:_MAX_CATEGORIES]])
        apart = ()
    else:
        known, apart = split_apart(own)
        values = _grid(known)
        values = (
            np.unique(values.round()) if column.kind == "date" and not (known % 1).any() else values
        )
    read = as_read(values := np.r_[values, apart], column)
    draws = np.concatenate([network.averaged(marginals, number, read) for network in networks])
    return Curve(values, draws, "average", len(apart))


def date_effects(
    networks: Sequence[Network],
    marginals: Sequence[Marginal],
    number: int,
    column: ColumnChoice,
    own: np.ndarray,
) -> dict[str, tuple[Curve, np.ndarray]]:
    """For the trend and each cycle: its curve, with the others averaged out, and its values."""
    parts = to_sites([own[~np.isnan(own)]], [column])
    found = {}
    others = np.quantile(parts, (np.arange(_OTHER_TIMES) + 0.5) / _OTHER_TIMES, 0, method="nearest")
    others = np.random.default_rng(0).permuted(others, axis=0)
    for site, name in enumerate(column.sites):
        values = np.unique(parts[:, site])
        values = (
            values
            if len(values) <= 24
            else np.unique(np.quantile(values, np.linspace(0, 1, 37), method="nearest"))
        )
        rows = np.tile(others, (len(values), 1))
        rows[:, site] = values.repeat(_OTHER_TIMES)
        rows = np.r_[rows, np.full((1, len(column.sites)), np.nan)]
        each = np.concatenate([network.averaged(marginals, number, rows) for network in networks])
        curve = Curve(values, each[..., :-1].reshape(*each.shape[:2], -1, _OTHER_TIMES).mean(-1))
        if site == 0 and len(parts) < len(own):
            curve = Curve(
                np.r_[values, np.nan],
                np.concatenate([curve.draws, each[..., -1:]], -1),
                "average",
                1,
            )
        found[name] = curve, own if site == 0 else parts[:, site]
    return found


def local_effect(
    along: Sequence[Callable[[int, np.ndarray], np.ndarray]], number: int, own: np.ndarray
) -> Curve:
    """The accumulated local effect (Apley and Zhu, 2020), from rows with the values `own`.

    Each row moves only between two neighbouring quantiles, so it stays near the data. A row whose
    value stands apart moves to it from the median.
    """
    known, apart = split_apart(own)
    edges = np.unique(np.quantile(known, np.linspace(0.002, 0.998, STEPS + 1), method="nearest"))
    edges = edges if len(edges) > 1 else np.array([known.min(), known.max()])
    steps = np.clip(np.searchsorted(edges, own) - 1, 0, len(edges) - 2)
    middle = len(edges) // 2
    start = edges[steps]
    end = edges[steps + 1]
    for step, value in enumerate(apart, len(edges) - 1):
        rows = _same(own, value)
        steps[rows] = step
        start[rows] = edges[middle]
        end[rows] = value
    members = steps == np.arange(len(edges) - 1 + len(apart))[:, None]
    changes = np.concatenate([f(number, end) - f(number, start) for f in along])
    means = changes @ (members / np.maximum(members.sum(1, keepdims=True), 1)).T
    curve = np.concatenate([0 * means[..., :1], means[..., : len(edges) - 1].cumsum(-1)], -1)
    beside = curve[..., middle, None] + means[..., len(edges) - 1 :]
    return Curve(np.r_[edges, apart], np.concatenate([curve, beside], -1), "local", len(apart))


def joint_effect(rest: np.ndarray, own: np.ndarray) -> Curve:
    """The mean of `rest`, the function less the other columns' effects, among like rows."""
    known, apart = split_apart(own)
    edges = np.quantile(known, np.linspace(0, 1, min(STEPS, 2 + len(known) // 10) + 1)[1:-1])
    steps = np.searchsorted(edges, own)
    for step, value in enumerate(apart, STEPS + 1):
        steps[_same(own, value)] = step
    members = steps == np.unique(steps)[:, None]
    values = np.array([own[rows].mean() for rows in members])
    values[len(values) - len(apart) :] = apart
    return Curve(values, rest @ (members.T / members.sum(1)), "joint", len(apart))
