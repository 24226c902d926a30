"""Three ways to choose a batch from a pool of rows. Each adds one row at a time."""

import math
from collections.abc import Sequence

import numpy as np

from ..plan.space import Space, row_keys

_NEAR = 0.01
"""Two rows of a batch differ by more than this share of some column's range, if any rows do."""
_ROWS_PER_FIND = 5
"""A batch is worth its best find, and one more for so many rows. If only the best counted, a large
batch's first rows would cover the likely gains, and all the others would go to long shots."""


def most_improving(
    space: Space, pool: np.ndarray, values: np.ndarray, best: np.ndarray, count: int
) -> tuple[list[int], float]:
    """The places of the rows that most raise the sum of the best finds, and that expected sum.

    For a batch of up to five this is noisy expected improvement.

    Args:
        pool: Its most promising row comes first, which settles ties.
        values: Joint draws of the utility there, `(draws, rows)`.
        best: Each draw's maximum over the runs, those under way too.
    """
    picks = []
    penalties = np.zeros(len(pool))
    finds = np.tile(best[:, None], math.ceil(count / _ROWS_PER_FIND))  # In rising order.
    for _ in range(count):
        gains = np.maximum(values - finds[:, :1], 0).mean(0)
        picks.append(int(np.lexsort((-gains, penalties))[0]))
        finds = np.sort(np.c_[finds, values[:, picks[-1]]])[:, 1:]
        penalties[space.distances(pool, pool[picks[-1]]).max(1) <= _NEAR] += 1
        penalties[picks[-1]] = np.inf
    return picks, float((finds - best[:, None]).sum(1).mean())


def most_informative(
    f: Sequence[np.ndarray], noises: Sequence[float], num_pending: int, count: int, num_open: int
) -> tuple[list[int], float]:
    """The places of the rows that most lower the summed variance (Cohn, 1996), and by what share.

    Args:
        f: For each result, joint draws at the runs under way, at the `num_open` rows of the pool,
            and at any other rows whose variance counts, `(draws, rows)`.
        noises: The variance of an observation of each.
    """
    covariances = np.array([np.atleast_2d(np.cov(own.T)) for own in f])
    totals = np.trace(covariances, axis1=1, axis2=2) + 1e-300
    covariances /= totals[:, None, None]
    noise = (noises / totals + 1e-9)[:, None]
    taken = []
    for step in range(num_pending + count):
        variances = covariances.diagonal(0, 1, 2) + noise
        gains = (np.vecdot(covariances, covariances) / variances).sum(0)[: num_pending + num_open]
        gains[taken] = -np.inf
        taken.append(row := step if step < num_pending else int(gains.argmax()))
        column = covariances[:, row] / np.sqrt(variances[:, [row]])
        covariances -= column[:, :, None] * column[:, None]
    left = np.trace(covariances, axis1=1, axis2=2).mean()
    return [row - num_pending for row in taken[num_pending:]], float(1 - left)


def most_spread(
    space: Space, pool: np.ndarray, runs: np.ndarray, count: int
) -> tuple[list[int], float]:
    """The places of a design that fills each column and each set of them, and how well it does.

    It lowers the maximum projection criterion of Joseph, Gul and Ba (2020), given the runs.
    """
    slack = 1 / np.minimum([axis.size for axis in space.axes], 2 * (count + len(runs)))
    crowding = np.full(len(pool), -np.inf)
    total = -np.inf
    picks = []
    for step in range(len(runs) + count):
        if step >= len(runs):
            crowding[picks] = np.inf
            picks.append(int(crowding.argmin()))
            total = np.logaddexp(total, crowding.min())
        distances = space.distances(pool, runs[step] if step < len(runs) else pool[picks[-1]])
        crowding = np.logaddexp(crowding, -2 * np.log(distances + slack).sum(1))
    return picks, -float(total)


def reach_ends(
    space: Space, picks: np.ndarray, runs: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A design that shows each category and each end of a range, as far as its rows can.

    The sheet then shows the whole space to the next round.
    """
    wanted = [
        (place, value)
        for place, axis in enumerate(space.axes)
        for value in (axis.listed() if axis.labels else (axis.lower, axis.upper))
        if place not in space.shared
    ]
    places, values = np.reshape(wanted, (-1, 2)).T

    def shown(picks: np.ndarray) -> np.ndarray:
        return (np.r_[runs, picks][:, places.astype(int)] == values).any(0)

    for number, (place, value) in enumerate(wanted):
        before = shown(picks)
        if before[number]:
            continue
        moved = picks.copy()
        moved[:, place] = value
        moved, holds = space.repair(moved, rng)
        holds &= ~np.isin(row_keys(moved), row_keys(np.r_[runs, picks]))
        for row in space.axes[place].distances(picks[:, place], np.float64(value)).argsort():
            trial = np.where(np.arange(len(picks))[:, None] == row, moved, picks)
            if holds[row] and shown(trial).sum() > before.sum():
                picks = trial
                break
    return picks
