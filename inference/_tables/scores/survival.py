"""Scores of censored rows: their order, and their share that survives each time."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ....models._likelihoods.forms import Rows

_MOST_RIVALS = 5000
"""Each row is compared with at most so many others."""
_NUM_TIMES = 40


def concordance_terms(predicted: np.ndarray, rows: Rows) -> np.ndarray:
    """Values whose weighted mean is Harrell's concordance, and whose spread gives its error.

    It is the share of the pairs whose order is known that the prediction orders rightly. A row that
    entered after another's time was sure to outlast it, so that pair does not count.
    """
    y = rows.y
    censored = np.zeros(len(y)) if rows.censored is None else rows.censored
    entry = np.full(len(y), -np.inf) if rows.entry is None else rows.entry
    rivals = slice(None, None, -(-len(y) // _MOST_RIVALS))
    # A row that is censored at a time outlasts an event at that time.
    ranks = 3 * np.unique(y, return_inverse=True)[1] + censored
    lower = np.where(censored < 0, -np.inf, ranks)
    upper = np.where(censored > 0, np.inf, ranks)
    pairs, right = np.zeros((2, len(y)))
    for own in np.array_split(np.arange(len(y)), 1 + len(y) // 500):
        outlasts = (lower[own, None] > upper[rivals]) & (entry[own, None] < y[rivals])
        is_outlasted = (upper[own, None] < lower[rivals]) & (y[own, None] > entry[rivals])
        order = 1 * outlasts - is_outlasted
        agreement = order * np.sign(predicted[own, None] - predicted[rivals])
        pairs[own] = abs(order) @ rows.weights[rivals]
        right[own] = (pairs[own] + agreement @ rows.weights[rivals]) / 2
    usual = max(np.average(pairs, weights=rows.weights), 1e-300)
    share = np.average(right, weights=rows.weights) / usual
    return share + 2 * (right - share * pairs) / usual


def kaplan_meier(rows: Rows, times: np.ndarray) -> np.ndarray:
    """The share above each time. A row is at risk from its entry."""
    ends, places = np.unique(rows.y, return_inverse=True)
    is_event = True if rows.censored is None else rows.censored <= 0
    events = np.bincount(places, rows.weights * is_event)
    firsts = (
        0 * places
        if rows.entry is None
        else np.minimum(ends.searchsorted(rows.entry, "right"), places)
    )
    leaving = np.bincount(places, rows.weights)
    at_risk = np.cumsum(np.bincount(firsts, rows.weights, len(ends)) - leaving) + leaving
    return np.r_[1, np.cumprod(1 - events / at_risk)][ends.searchsorted(times, "right")]


class Survival(NamedTuple):
    """For the thirds of the rows by predicted median, the share above each time."""

    times: np.ndarray
    predicted: np.ndarray
    """`(thirds, times)`, like `observed`."""
    observed: np.ndarray
    """Kaplan and Meier's estimate, which is NaN after a third's last row."""

    @classmethod
    def of(cls, cdf: Callable[[float], np.ndarray], median: np.ndarray, rows: Rows) -> Self:
        """A row below a limit counts as at it, so the times begin at the highest such limit."""
        y = rows.y
        is_below = np.zeros(len(y), bool) if rows.censored is None else rows.censored < 0
        times = np.linspace(y[is_below].max(initial=y.min()), y.max(), _NUM_TIMES)
        above = 1 - np.array(list(map(cdf, times)))
        predicted = []
        observed = []
        for third in np.array_split(median.argsort(), min(3, len(y))):
            estimate = kaplan_meier(rows.select(third), times)
            observed.append(np.where(times <= y[third].max(), estimate, np.nan))
            predicted.append(np.average(above[:, third], 1, rows.weights[third]))
        return cls(times, np.array(predicted), np.array(observed))
