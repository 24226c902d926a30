"""The few rows that are set aside: isolated, and grossly off in a fit that included them."""

import math

import numpy as np

from ..kernel.product import ProductKernel
from ..noise.likelihood import TableNoise
from .fit import Fit

_GROSS = 5.0
"""A gross error is this many times the largest one outside the handful, and more than the
other targets' standard deviation."""
_NEIGHBOURS, _WITNESSES = 6, 2
"""A row's error is at most the distance within which so many of its nearest rows' targets lie."""
_SUSPECTS = 5
"""So many handfuls of the worst predicted rows are compared with their neighbours."""
_MOST_NEIGHBOURS = 2**15
"""With more rows, neighbours are sought among the suspects and so many others."""
_PAIRS_AT_ONCE = 2**21


def handful(num_rows: int) -> int:
    """The most rows that are set aside. Whatever is commoner is the function or the noise.

    It is 1 in 50 up to ten, and then 1 in 2,000 up to a thousand.
    """
    if num_rows < 20:
        return 0
    return max(min(10, math.ceil(num_rows / 50)), min(1000, num_rows // 2000))


def count_suspects(most: int) -> int:
    return _SUSPECTS * (most + 1)


def can_find_outliers(fit: Fit) -> bool:
    """Only a noise that may have long tails is not itself bent by a gross error."""
    noise = fit.observed.likelihood
    return isinstance(noise, TableNoise) and noise.family != "normal" and fit.rows.censored is None


def find_outliers(fit: Fit, most: int) -> np.ndarray:
    """The places of at most so many rows."""
    if most <= 0 or not can_find_outliers(fit):
        return np.zeros(0, int)
    x, _, weights, *_ = fit.rows
    kernel = fit.kernel
    targets = fit.observed.first_pseudo_observations().means[0]
    residuals = targets - fit.left_out.means[0]
    residuals -= np.median(residuals)  # A gross error shifts what is predicted for all the others.
    order = np.argsort(-abs(residuals) * np.sqrt(weights), stable=True)
    spread = targets[order[most:]].std()
    suspects = order[: count_suspects(most)]
    if abs(residuals[suspects]).max() <= spread:
        return np.zeros(0, int)
    # A row beside a step or a gross error is badly predicted too, but is like its neighbours.
    gaps = np.sort(abs(targets[_nearest(kernel, x, suspects)] - targets[suspects, None]))
    errors = np.minimum(abs(residuals[suspects]), gaps[:, _WITNESSES - 1])
    for codes in x.T[kernel.axes.categorical]:  # Alone in its category, a row has no neighbours.
        levels, counts = np.unique(codes, return_counts=True)
        errors[np.isin(codes[suspects], levels[counts == 1])] = 0
    scores = errors * np.sqrt(weights[suspects])
    return suspects[(errors > spread) & (scores > _GROSS * np.sort(scores)[-most - 1])]


def _nearest(kernel: ProductKernel, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The other rows that each of these is most correlated with, `(rows, neighbours)`."""
    best = np.zeros((len(rows), 0))
    places = np.zeros((len(rows), 0), int)
    among = np.union1d(rows, np.arange(0, len(x), 1 + len(x) // _MOST_NEIGHBOURS))
    for part in np.array_split(among, 1 + len(among) * len(rows) // _PAIRS_AT_ONCE):
        own, others = kernel.locate(x[rows], x[part])
        correlations = kernel.between(own, others) / np.sqrt(kernel.variances(others))
        correlations[rows[:, None] == part] = -np.inf
        best = np.c_[best, correlations]
        places = np.c_[places, np.tile(part, (len(rows), 1))]
        kept = np.argpartition(-best, _NEIGHBOURS)[:, :_NEIGHBOURS]
        best, places = (np.take_along_axis(values, kept, 1) for values in (best, places))
    return places
