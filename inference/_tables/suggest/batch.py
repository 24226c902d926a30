"""Three ways to choose a batch from a pool of rows. Each adds one row at a time."""

import numpy as np

from .space import Space

_NEAR = 0.01
"""Two rows of a batch differ by more than this share of some column's range, if any rows do."""
_GROUP = 5
"""So many rows at a time complement each other. If a large batch were one group, its first rows
would cover the likely gains, and all the others would go to long shots."""


def most_improving(
    space: Space, pool: np.ndarray, values: np.ndarray, best: np.ndarray, count: int
) -> list[int]:
    """The places of the rows that most raise the expected maximum (noisy expected improvement).

    Args:
        pool: Its most promising row comes first, which settles ties.
        values: Joint draws there, `(draws, rows)`.
        best: Each draw's maximum over the runs, those under way too.
    """
    picks = []
    penalties = np.zeros(len(pool))
    for step in range(count):
        reached = np.c_[best, values[:, picks[step - step % _GROUP :]]].max(1)
        gains = np.maximum(values - reached[:, None], 0).mean(0)
        picks.append(int(np.lexsort((-gains, penalties))[0]))
        penalties[space.distances(pool, pool[picks[-1]]).max(1) <= _NEAR] += 1
        penalties[picks[-1]] = np.inf
    return picks


def most_informative(f: np.ndarray, noise: float, num_pending: int, count: int) -> list[int]:
    """The places of the rows that most lower the function's summed variance (Cohn, 1996).

    Args:
        f: Joint draws at the runs under way and then at the pool, `(draws, rows)`.
        noise: The variance of an observation.
    """
    covariance = np.atleast_2d(np.cov(f.T))
    taken = []
    noise += 1e-9 * covariance.diagonal().max() + 1e-300
    for step in range(num_pending + count):
        gains = np.vecdot(covariance, covariance) / (covariance.diagonal() + noise)
        gains[taken] = -np.inf
        taken.append(row := step if step < num_pending else int(gains.argmax()))
        covariance -= np.outer(covariance[row], covariance[row] / (covariance[row, row] + noise))
    return [row - num_pending for row in taken[num_pending:]]


def most_spread(space: Space, pool: np.ndarray, runs: np.ndarray, count: int) -> list[int]:
    """The places of a design that fills each column and each set of them.

    It lowers the maximum projection criterion of Joseph, Gul and Ba (2020), given the runs.
    """
    slack = 1 / np.minimum([factor.size for factor in space.factors], 2 * (count + len(runs)))
    crowding = np.full(len(pool), -np.inf)
    picks = []
    for step in range(len(runs) + count):
        if step >= len(runs):
            crowding[picks] = np.inf
            picks.append(int(crowding.argmin()))
        distances = space.distances(pool, runs[step] if step < len(runs) else pool[picks[-1]])
        crowding = np.logaddexp(crowding, -2 * np.log(distances + slack).sum(1))
    return picks
