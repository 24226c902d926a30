"""The maxima of a posterior's draws, in a space that is too large to list.

A draw of the limit is a chain with diagonal cores: a sum of products, with one factor for each
column. So a beam can go along the columns, with those still open at their averages. Sweeps over the
columns then improve its best rows, and gradients move their numbers off the grid.
"""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from ..explain.networks import Diagonal
from ..plan.axis import Axis

_BEAM, _STARTS = 256, 64
"""The partial rows that are kept at each column, and the whole ones that are then swept."""
_MOST_SWEEPS, _MOST_STEPS = 10, 40
_STEP = 1e-5
"""Of a central difference, as a share of a column's range."""


def maxima(network: Diagonal, axes: Sequence[Axis]) -> np.ndarray:
    """The best row that is found for each draw, `(draws, columns)`. Its numbers are not rounded."""
    grids = [axis.grid() for axis in axes]
    tables = [network.factors(k, axis.scaled(grids[k])) for k, axis in enumerate(axes)]
    places = np.array([_on_grid(tables, own) for own in network.coefficients[:, 0]])
    rows = np.transpose([grid[own] for grid, own in zip(grids, places.T, strict=True)])
    free = [k for k, axis in enumerate(axes) if axis.size > len(grids[k])]
    return _climb(network, axes, rows, free) if free else rows


def _on_grid(tables: list[np.ndarray], coefficients: np.ndarray) -> np.ndarray:
    """Each table holds a column's factors, `(values, terms)`."""
    means = [np.ones(len(coefficients)), *(table.mean(0) for table in tables[:0:-1])]
    places = np.zeros((1, 0), int)
    products = coefficients[None]
    for table, rest in zip(tables, np.cumprod(means, 0)[::-1], strict=True):
        scores = products @ (table * rest).T
        kept, values = np.divmod(np.argsort(-scores, axis=None)[:_BEAM], len(table))
        places = np.c_[places[kept], values]
        products = products[kept] * table[values]
    places = places[:_STARTS]
    products = products[:_STARTS]
    for _ in range(_MOST_SWEEPS):
        before = places.copy()
        for column, table in enumerate(tables):
            others = products / table[places[:, column]]
            places[:, column] = (others @ table.T).argmax(1)
            products = others * table[places[:, column]]
        if (places == before).all():
            break
    return places[products.sum(1).argmax()]


def _climb(
    network: Diagonal, axes: Sequence[Axis], rows: np.ndarray, free: list[int]
) -> np.ndarray:
    """All draws climb in one search, since each has a row of its own."""
    lower, upper = np.transpose([axes[k].scaled(axes[k].along(np.arange(2.0))) for k in free])
    held = network.coefficients[:, 0].copy()
    for column in sorted({*range(len(axes))} - {*free}):
        held *= network.factors(column, axes[column].scaled(rows[:, column]))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shares = flat.reshape(len(rows), -1) + np.array([0, -_STEP, _STEP])[:, None, None]
        values = (lower + shares * (upper - lower)).reshape(-1, len(free))
        found = np.array([network.factors(k, own) for k, own in zip(free, values.T, strict=True)])
        at, below, above = np.split(found, 3, 1)
        terms = held * at.prod(0)
        slopes = (terms * (above - below) / at).sum(-1) / (2 * _STEP)
        return -terms.sum(), -slopes.T.ravel()

    start = np.transpose([axes[k].shares(rows[:, k]) for k in free]).ravel()
    options = {"bounds": [(0, 1)] * len(start), "options": {"maxfun": _MOST_STEPS, "ftol": 1e-12}}
    shares = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", **options).x
    rows = rows.copy()
    for column, own in zip(free, shares.reshape(len(rows), -1).T, strict=True):
        rows[:, column] = axes[column].along(own)
    return rows
