"""Exact sums over rows for an open chain with tabulated features, without a design matrix.

Between two knots the features are linear, so the rows there enter only through three weighted
sums of their environments' products. A row then costs `3 (D (D + 1) / 2)**2` multiplications for
any number `s` of features, against `(s D**2)**2 / 2`.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from ....models._features.tabulated import TabulatedFeatures, locate
from ....models._networks.base import Multilinear, Network
from ....models._tensor.blocks import LinearBlock
from .rows import Rows

_CHUNK = 1024
"""The most rows in one product, which keeps its operands in the processor's cache."""
_LEAST_WORK = 10**8
"""Below this many multiplications, the design matrix is faster than a loop over the intervals."""


@functools.cache
def _pairs(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The unordered pairs of indices, and each ordered pair's place among them."""
    first, second = np.triu_indices(size)
    places = np.empty((size, size), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


class Moments(NamedTuple):
    """One site's sums in the basis of hat functions, one at each knot."""

    products: np.ndarray
    """Each knot with itself, then with the next, interleaved: `(2 knots - 1, pairs, pairs)`."""
    projection: np.ndarray
    """`(knots, left bond, right bond)`."""

    def sums(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`design @ design.T` and `design @ y`, for features with these values at the knots."""
        (_, left, right), count = self.projection.shape, len(values)
        first, second, places = _pairs(count)
        a, b = values[first], values[second]
        coefficients = np.empty((len(a), len(self.products)))
        coefficients[:, ::2] = a * b
        coefficients[:, 1::2] = a[:, :-1] * b[:, 1:] + a[:, 1:] * b[:, :-1]
        packed = coefficients @ self.products.reshape(len(self.products), -1)
        spread = _pairs(left)[2][:, None, :, None] * self.products.shape[2]
        spread = (spread + _pairs(right)[2][:, None, :]).reshape(left * right, -1)
        matrix = np.empty((count, left * right, count, left * right))
        for row, place in zip(matrix, places, strict=True):
            row[...] = packed[place].take(spread, 1).swapaxes(0, 1)
        projection = values @ self.projection.reshape(len(self.projection), -1)
        return matrix.reshape(projection.size, -1), projection.reshape(-1)


class _Sorted(NamedTuple):
    order: np.ndarray
    position: np.ndarray
    chunks: list[tuple[int, slice]]


class BinnedRows(Rows):
    """Rows whose sums are taken interval by interval."""

    def __init__(self, model: Network, structure: Multilinear, x: np.ndarray) -> None:
        super().__init__(model, structure, x)
        self.knots = structure.feature_map.knots
        self._sorted: dict[int, list[_Sorted]] = {}

    def _floats_per_row(self) -> int:
        return max(32, *(shape[0] * max(shape[1:]) // 2 for shape in self.chain.shapes))

    def prefers_weight_space(self, size: int) -> bool:
        return size <= len(self.x)

    def replace_features(self, site: int, values: np.ndarray) -> None:
        """Give a site other values of the same shape. Its core must be redrawn next."""
        table = list(self.structure.feature_map.values)
        table[site] = values
        features = TabulatedFeatures(self.knots, tuple(table))
        self.structure = self.structure._replace(feature_map=features)
        self._cache.pop(site, None)

    def sums(
        self, site: int, blocks: list[LinearBlock], y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if blocks[0].size ** 2 * len(y) < _LEAST_WORK:
            return super().sums(site, blocks, y)
        values = self.structure.feature_map.values[site] * self.scales[site]
        sums = [moments.sums(values) for moments in self.moments(site, blocks, y)]
        if len(sums) == 1:
            return sums[0][0][None], sums[0][1][None]
        return np.stack([s[0] for s in sums]), np.stack([s[1] for s in sums])

    def moments(self, site: int, blocks: list[LinearBlock], y: np.ndarray) -> list[Moments]:
        """The site's moments, for each chain."""
        (_, left, right), count = self.chain.shapes[site], len(self.knots[site])
        shapes = (2 * count - 1, len(_pairs(left)[0]), len(_pairs(right)[0])), (count, left, right)
        num_chains = len(blocks[0].factors[-1]) if self.chain.num_sites > 1 else 1
        totals = [Moments(*map(np.zeros, shapes)) for _ in range(num_chains)]
        for block, part, rows in zip(blocks, self.slices, self._sort(site), strict=True):
            sides = [factor.take(rows.order, -1) for factor in block.factors[1:]]
            absent = np.ones((num_chains, 1, len(rows.order)))
            lefts = sides[0] if site > 0 else absent
            rights = sides[-1] if site < self.chain.num_sites - 1 else absent
            for total, before, after in zip(totals, lefts, rights, strict=True):
                _accumulate(total, rows, before, after, y[part][rows.order])
        return totals

    def _sort(self, site: int) -> list[_Sorted]:
        if site not in self._sorted:
            self._sorted[site] = [_sort(self.knots[site], self.x[p, site]) for p in self.slices]
        return self._sorted[site]


def _sort(knots: np.ndarray, values: np.ndarray) -> _Sorted:
    interval, position = locate(knots, values)
    order = interval.astype(np.int16).argsort(kind="stable")
    edges = interval[order].searchsorted(np.arange(len(knots)))
    chunks = [
        (number, slice(start, min(start + _CHUNK, high)))
        for number, (low, high) in enumerate(itertools.pairwise(edges))
        for start in range(low, high, _CHUNK)
    ]
    return _Sorted(order, position[order], chunks)


def _accumulate(
    total: Moments, rows: _Sorted, left: np.ndarray, right: np.ndarray, y: np.ndarray
) -> None:
    (a, b, _), (c, d, _) = _pairs(len(left)), _pairs(len(right))
    hats = np.stack([1 - rows.position, rows.position])[:, None]
    squares, targets = hats[[0, 0, 1]] * hats[[0, 1, 1]], hats * y
    for interval, chunk in rows.chunks:
        before, after = left[:, chunk], right[:, chunk]
        weighted = squares[..., chunk] * (before[a] * before[b])
        total.products[2 * interval : 2 * interval + 3] += weighted @ (after[c] * after[d]).T
        total.projection[interval : interval + 2] += (targets[..., chunk] * before) @ after.T
