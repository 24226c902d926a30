"""Exact sums over rows for an open chain with tabulated features, without a design matrix.

Between two knots the features are linear, so the rows there enter only through three weighted
sums of their environments' products. A row then costs `3 (D (D + 1) / 2)**2` multiplications for
any number `s` of features, against `(s D**2)**2 / 2`.
"""

import functools
import itertools
import math
from typing import NamedTuple, Self

import numpy as np

from ....models._features.tabulated import locate
from ....models._likelihoods.forms import NormalForm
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

    @classmethod
    def zeros(cls, num_knots: int, left: int, right: int) -> Self:
        pairs = (len(_pairs(left)[0]), len(_pairs(right)[0]))
        return cls(np.zeros((2 * num_knots - 1, *pairs)), np.zeros((num_knots, left, right)))

    def add(
        self,
        rows: "Sorted",
        left: np.ndarray,
        right: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Take in more rows. All the arrays are in their sorted order."""
        a, b, _ = _pairs(len(left))
        c, d, _ = _pairs(len(right))
        hats = np.stack([1 - rows.position, rows.position])[:, None]
        weighted_hats = hats * weights
        squares = weighted_hats[[0, 0, 1]] * hats[[0, 1, 1]]
        targets = weighted_hats * y
        for interval, chunk in rows.chunks:
            before = left[:, chunk]
            after = right[:, chunk]
            weighted = squares[..., chunk] * (before[a] * before[b])
            products = weighted.reshape(3 * len(a), -1) @ (after[c] * after[d]).T
            self.products[2 * interval : 2 * interval + 3] += products.reshape(3, len(a), -1)
            self.projection[interval : interval + 2] += (targets[..., chunk] * before) @ after.T

    def sums(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`design @ design.T` and `design @ y`, for features with these values at the knots."""
        _, left, right = self.projection.shape
        count = len(values)
        first, second, places = _pairs(count)
        a = values[first]
        b = values[second]
        coefficients = np.empty((len(a), len(self.products)))
        coefficients[:, ::2] = a * b
        coefficients[:, 1::2] = a[:, :-1] * b[:, 1:] + a[:, 1:] * b[:, :-1]
        # Rows are unordered pairs of features, and columns are a left pair with a right pair.
        packed = coefficients @ self.products.reshape(len(self.products), -1)
        columns = self._unpacking()
        matrix = np.empty((count, left * right, count, left * right))
        for feature, with_each in enumerate(places):
            matrix[feature] = packed[with_each].take(columns, 1).swapaxes(0, 1)
        projection = values @ self.projection.reshape(len(self.projection), -1)
        return matrix.reshape(projection.size, -1), projection.reshape(-1)

    def at_knots(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums for each knot's indicator, if every row lies on a knot."""
        count = len(self.projection)
        packed = self.products[::2].reshape(count, -1)
        return packed.take(self._unpacking(), 1), self.projection.reshape(count, -1)

    def _unpacking(self) -> np.ndarray:
        """For two entries of a slice, the place of their product among the packed ones."""
        _, left, right = self.projection.shape
        left_pair = _pairs(left)[2][:, None, :, None]
        right_pair = _pairs(right)[2][:, None, :]
        return (left_pair * self.products.shape[2] + right_pair).reshape(left * right, -1)


class Sorted(NamedTuple):
    """Rows in the order of their intervals between one site's knots."""

    order: np.ndarray
    position: np.ndarray
    chunks: list[tuple[int, slice]]
    """Each has an interval, and some of its rows."""

    @classmethod
    def of(cls, interval: np.ndarray, position: np.ndarray) -> Self:
        order = interval.astype(np.int16).argsort(kind="stable")
        edges = [0, *np.bincount(interval).cumsum().tolist()]
        chunks = [
            (number, slice(start, min(start + _CHUNK, high)))
            for number, (low, high) in enumerate(itertools.pairwise(edges))
            for start in range(low, high, _CHUNK)
        ]
        return cls(order, position[order], chunks)


class BinnedRows(Rows):
    """Rows whose sums are taken interval by interval."""

    def __init__(self, model: Network, structure: Multilinear, x: np.ndarray) -> None:
        super().__init__(model, structure, x)
        self.knots = structure.feature_map.knots
        sites = zip(structure.feature_map.has_levels, x.T, self.knots, strict=True)
        self.has_levels = [marked and bool(np.isin(v, knots).all()) for marked, v, knots in sites]
        self._sorted: dict[int, list[Sorted]] = {}

    @classmethod
    def working_floats(cls, structure: Multilinear, num_rows: int) -> int:
        """Beside the rest: each site's order of the rows, and one site's moments."""
        shapes = structure.layout.shapes
        knots = structure.feature_map.knots
        moments = (
            2 * len(knots[site]) * math.comb(left + 1, 2) * math.comb(right + 1, 2)
            for site, (size, left, right) in enumerate(shapes)
            if size * left * right <= num_rows or structure.feature_map.has_levels[site]
        )
        extra = 2 * num_rows * len(shapes) + max(moments, default=0)
        return super().working_floats(structure, num_rows) + extra

    def _floats_per_row(self) -> int:
        """No design matrix is formed, only the features' products with one environment."""
        return max(32, *(shape[0] * max(shape[1:]) // 2 for shape in self.layout.shapes))

    def prefers_weight_space(self, size: int) -> bool:
        return size <= len(self.x)

    def table(self, site: int, multipliers: np.ndarray, num_chains: int) -> np.ndarray:
        """The site's scaled features at its knots, `(chains, features, knots)`."""
        values = self.structure.feature_map.values[site] * self.scales[site]
        return np.broadcast_to(multipliers[..., None] * values, (num_chains, *values.shape))

    def sums(
        self, site: int, blocks: list[LinearBlock], form: NormalForm, multipliers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if blocks[0].size ** 2 * len(self.x) < _LEAST_WORK:
            return super().sums(site, blocks, form, multipliers)
        tables = self.table(site, multipliers, len(form.variance))[:, self.layout.residual[site] :]
        sums = list(map(Moments.sums, self.moments(site, blocks, form), tables))
        if len(sums) == 1:  # Stacking would copy a large matrix.
            return sums[0][0][None], sums[0][1][None]
        return np.stack([s[0] for s in sums]), np.stack([s[1] for s in sums])

    def moments(self, site: int, blocks: list[LinearBlock], form: NormalForm) -> list[Moments]:
        """The site's moments, for each chain."""
        _, left, right = self.layout.shapes[site]
        shape = (len(form.variance), len(self.x))
        targets = np.broadcast_to(form.target, shape)
        weights = np.broadcast_to(1.0 if form.weights is None else form.weights, shape)
        totals = [Moments.zeros(len(self.knots[site]), left, right) for _ in targets]
        for block, part, rows in zip(blocks, self.slices, self._sort(site), strict=True):
            sides = [factor.take(rows.order, -1) for factor in block.factors[1:]]
            absent = np.ones((len(totals), 1, len(rows.order)))
            lefts = sides[0] if site > 0 else absent
            rights = sides[-1] if site < self.layout.num_sites - 1 else absent
            for chain, total in enumerate(totals):
                y, weight = (values[chain, part][rows.order] for values in (targets, weights))
                total.add(rows, lefts[chain], rights[chain], y, weight)
        return totals

    def _sort(self, site: int) -> list[Sorted]:
        if site not in self._sorted:
            located = (locate(self.knots[site], self.x[rows, site]) for rows in self.slices)
            self._sorted[site] = [Sorted.of(*own) for own in located]
        return self._sorted[site]
