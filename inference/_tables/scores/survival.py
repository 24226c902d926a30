"""Scores of censored rows: their order, and their share that survives each time."""

from typing import NamedTuple, Self

import numpy as np
import scipy.stats

from ..._posterior.prediction import Prediction

_MOST_RIVALS = 5000
"""Each row is compared with at most so many others."""
_NUM_TIMES = 40


def concordance_terms(predicted: np.ndarray, y: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Values whose mean is Harrell's concordance, and whose spread gives its standard error.

    It is the share of the pairs whose order is known that the prediction orders rightly.
    """
    step = -(-len(y) // _MOST_RIVALS)
    # A row that is censored at a time outlasts an event at that time.
    ranks = 3 * np.unique(y, return_inverse=True)[1] + censored
    lower = np.where(censored < 0, -np.inf, ranks)
    upper = np.where(censored > 0, np.inf, ranks)
    pairs, right = np.zeros((2, len(y)))
    for rows in np.array_split(np.arange(len(y)), 1 + len(y) // 500):
        order = 1 * (lower[rows, None] > upper[::step]) - (upper[rows, None] < lower[::step])
        agreement = order * np.sign(predicted[rows, None] - predicted[::step])
        pairs[rows] = np.count_nonzero(order, axis=1)
        right[rows] = (pairs[rows] + agreement.sum(1)) / 2
    share = right.sum() / max(pairs.sum(), 1)
    return share + 2 * (right - share * pairs) / max(pairs.mean(), 1e-300)


class Survival(NamedTuple):
    """For the thirds of the rows by predicted median, the share above each time."""

    times: np.ndarray
    predicted: np.ndarray
    """`(thirds, times)`, like `observed`."""
    observed: np.ndarray
    """Kaplan and Meier's estimate, which is NaN after a third's last row."""

    @classmethod
    def of(
        cls, prediction: Prediction, median: np.ndarray, y: np.ndarray, censored: np.ndarray
    ) -> Self:
        """A row below a limit counts as at it, so the times begin at the highest such limit."""
        times = np.linspace(y[censored < 0].max(initial=y.min()), y.max(), _NUM_TIMES)
        above = 1 - np.array([prediction.cdf(time) for time in times])
        predicted = []
        observed = []
        for rows in np.array_split(median.argsort(), min(3, len(y))):
            sample = scipy.stats.CensoredData.right_censored(y[rows], censored[rows] > 0)
            estimate = scipy.stats.ecdf(sample).sf.evaluate(times)
            observed.append(np.where(times <= y[rows].max(), estimate, np.nan))
            predicted.append(above[:, rows].mean(1))
        return cls(times, np.array(predicted), np.array(observed))
