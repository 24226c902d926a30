"""A pass over a block of rows for an open chain with tabulated features, which forms no feature.

Between two knots a site's matrix is linear in the input. So a row costs `2 D**2` multiplications at
a site, for any number of features. Blocks hold their inputs as fractional numbers of knots, which
saves each pass the search among the knots.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ....models._features.tabulated import locate
from ....models._networks.base import Multilinear, Network
from ..gibbs.binned import BinnedRows, Moments, Sorted
from ..gibbs.sweeps import rows_for


def is_tabulated(model: Network, num_columns: int) -> bool:
    structure = model.multilinear(num_columns)
    return structure is not None and rows_for(structure, num_columns) is BinnedRows


def count_knots(model: Any, x: np.ndarray) -> np.ndarray:
    """Each input as the number of the knot below it, plus its position towards the next."""
    located = map(locate, model.feature_map.knots, x.T)
    return np.array([interval + position for interval, position in located]).T


class TabulatedCore:
    """One core of each chain in a batch, with its environments at a block's rows.

    Attributes:
        values: The function, `(chains, rows)`.
        offset: The part of it that does not depend on the core.
    """

    def __init__(
        self, structure: Multilinear, weights: dict[str, np.ndarray], x: np.ndarray, site: int
    ) -> None:
        layout = structure.layout
        tables = structure.feature_map.values
        cores = layout.whole_cores(weights, structure.amplitude)
        matrices = list(map(_at_knots, cores, tables))
        self._x = x
        self._num_knots = [table.shape[1] for table in tables]
        self._num_chains = len(cores[0])
        self._rows = self._sort(site)
        self._left = self._environment((k, matrices[k].mT) for k in range(site))
        self._right = self._environment((k, matrices[k]) for k in range(len(cores) - 1, site, -1))
        self._places = _inverse(self._rows.order)

        factors = layout.multipliers(weights) * layout.scales(structure.amplitude)[:, None]
        table = factors[..., site, : len(tables[site]), None] * tables[site]
        self._tables = np.broadcast_to(table, (self._num_chains, *tables[site].shape))
        self._tables = self._tables[:, layout.residual[site] :]
        self._has_levels = structure.feature_map.has_levels[site]

        through = _multiply(matrices[site], self._rows, self._right, np.arange(len(x)))
        self.values = (self._left * through).sum(1).take(self._places, -1)
        self.offset: np.ndarray | float = 0.0
        if layout.residual[site]:
            first = np.interp(x[:, site], np.arange(self._num_knots[site]), tables[site][0])
            passed = (self._left * self._right).sum(1).take(self._places, -1)
            self.offset = cores[site][:, 0, 0, :1] * first * passed

    def sums(self, target: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `core_sums` gives."""
        sums = []
        order = self._rows.order
        for chain, table in enumerate(self._tables):
            left = self._left[chain]
            right = self._right[chain]
            moments = Moments.zeros(table.shape[1], len(left), len(right))
            moments.add(self._rows, left, right, target[chain, order], precision[chain, order])
            sums.append(moments.at_knots() if self._has_levels else moments.sums(table))
        products, projections = zip(*sums, strict=True)
        return np.array(products), np.array(projections)

    def _sort(self, site: int) -> Sorted:
        values = self._x[:, site]
        interval = np.minimum(values.astype(np.int16), self._num_knots[site] - 2)
        return Sorted.of(interval, values - interval)

    def _environment(self, sites: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
        """The product of these sites' matrices, `(chains, bond, rows)`, in the core's own order."""
        product = np.ones((self._num_chains, 1, len(self._x)))
        places = np.arange(len(self._x))
        for site, matrices in sites:
            rows = self._sort(site)
            product = _multiply(matrices, rows, product, places[rows.order])
            places = _inverse(rows.order)
        return product.take(places[self._rows.order], -1, mode="clip")


def _at_knots(core: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A site's matrices, `(chains, knots, left bond, right bond)`."""
    return np.tensordot(table, core, (0, 1)).swapaxes(0, 1)


def _multiply(
    matrices: np.ndarray, rows: Sorted, vectors: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Each sorted row's matrix, from those at the knots, times the vector at its place."""
    size = vectors.shape[1]
    lines = np.concatenate([matrices[:, :-1], np.diff(matrices, axis=1)], -1)
    both = np.empty((len(matrices), 2 * size, len(places)))
    for own, target in zip(vectors, both, strict=True):
        own.take(places, -1, target[:size], "clip")
    np.multiply(both[:, :size], rows.position, both[:, size:])
    product = np.empty((*matrices.shape[::2], len(places)))
    for interval, chunk in rows.chunks:
        np.matmul(lines[:, interval], both[..., chunk], product[..., chunk])
    return product


def _inverse(order: np.ndarray) -> np.ndarray:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
