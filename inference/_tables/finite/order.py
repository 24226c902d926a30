"""The order of a chain's columns. Those that interact should be near each other."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..._runtime.linalg import invert
from ..limit.fit import Fit

_ROWS, _PROBES = 1000, 64
"""The limit's mean on so many rows is differenced at so many."""
_FLOOR = 1e-3
"""A cut with less than this share of the mean's variance is as good as one with none."""
_MOST_SEARCHED = 40
"""With more columns, the first order is not improved, since a pass costs their fourth power."""


def chain_order(fit: Fit, owners: np.ndarray) -> np.ndarray:
    """The sites, in the order that least cuts their interactions. It ignores the table's order.

    Args:
        owners: Each site's column, counted from 0. A column's sites stay together.
    """
    members = owners == np.arange(owners.max() + 1)[:, None]
    links = members @ _interactions(fit) @ members.T
    alone = links.diagonal().copy()
    np.fill_diagonal(links, 0)
    columns = _arranged(links, alone)
    return np.concatenate([np.flatnonzero(members[column]) for column in columns])


def _interactions(fit: Fit) -> np.ndarray:
    """The mean square of the mean's second difference in each pair of sites, over its variance."""
    fit = fit.select(np.random.default_rng(0).permutation(len(fit.rows.y))[:_ROWS])
    kernel = fit.kernel
    x = fit.rows.x
    (located,) = kernel.locate(x)
    covariance = kernel.matrix(x)
    noise = fit.noise + 1e-8 * kernel.variance
    coefficients = fit.pseudo.means @ invert(covariance + np.diag(noise))[0] * kernel.sizes(located)
    total = np.zeros((x.shape[1],) * 2)
    count = min(_PROBES, len(x) - 1)
    for row in range(count):  # Each value in turn is exchanged for the next row's.
        pair = located.select(slice(row, row + 2))
        here, there = (kernel.factors(pair, located) * np.exp(pair.log_sizes)[..., None]).swapaxes(
            0, 1
        )
        changes = 1 - there / (here + 1e-300)
        terms = coefficients * here.prod(0) * kernel.amplitude
        total += (((changes * terms[:, None]) @ changes.T) ** 2).sum(0)
    return total / count / (fit.left_out.means.var(1).sum() + 1e-300)


def _arranged(links: np.ndarray, alone: np.ndarray) -> list[int]:
    """The order with the least sum, over cuts, of the log of the links across the cut.

    It grows a path from the strongest column, and then moves columns and reverses runs.
    """
    order = []
    waiting = np.lexsort((-alone, -links.sum(0))).tolist()
    while waiting:
        order.append(max(waiting, key=lambda column: links[order[-2:], column].sum()))
        waiting.remove(order[-1])

    def cost(order: list[int]) -> float:
        upper = np.triu(links[np.ix_(order, order)])
        across = (upper.sum(1) - upper.sum(0)).cumsum()[:-1]
        return float(np.log(_FLOOR + np.maximum(across, 0)).sum())

    while 2 < len(order) <= _MOST_SEARCHED:
        best = min(_neighbours(order), key=cost)
        if cost(best) > cost(order) - 0.01:
            break
        order = best
    return order


def _neighbours(order: list[int]) -> Iterator[list[int]]:
    for start, end in itertools.combinations(range(len(order) + 1), 2):
        run = order[start:end]
        for changed in (run[::-1], run[1:] + run[:1], run[-1:] + run[:-1]):
            yield order[:start] + changed + order[end:]
