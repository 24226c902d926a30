"""Draws of a function as tensor networks, whose averages over independent columns are exact.

A `Chain` has a matrix for each column. The limit GP is a `Diagonal` network: a sum of products of
one factor for each column. Both hold `(draws, functions)` of them. What is explained is the
likelihood's contrasts of those: each class against their average, or the sum of a hurdle's two.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

_ROWS_AT_ONCE = 2**17
"""Rows times terms or draws, in one step of the Shapley values."""


class Marginal(NamedTuple):
    """A column's distribution."""

    values: np.ndarray
    weights: np.ndarray


class Network(Protocol):
    def select(self, draws: slice) -> Self: ...

    def scaled(self, factor: float) -> Self: ...

    def second_moments(
        self, marginals: Sequence[Marginal], subsets: Sequence[frozenset]
    ) -> np.ndarray:
        """`E[E[f | the subset's columns]**2]`, summed over the functions, `(subsets, draws)`.

        A subset has at most two columns, or lacks at most one.
        """
        ...

    def averaged(
        self, marginals: Sequence[Marginal], column: int, values: np.ndarray
    ) -> np.ndarray:
        """`E[f | column]` at these values, `(draws, functions, values)`."""
        ...

    def along(self, x: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        """`f` at the rows, given a column and other values for it, `(draws, functions, rows)`."""
        ...

    def shapley(
        self, marginals: Sequence[Marginal], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the mean over draws: `E[f]`, and the Shapley values `(functions, columns, rows)`."""
        ...


@functools.cache
def _nodes(num_columns: int) -> list[tuple[float, float]]:
    """Gauss and Legendre's rule on 0 to 1, which is exact for the Shapley integral."""
    nodes, weights = np.polynomial.legendre.leggauss((num_columns + 1) // 2)
    return list(zip((nodes + 1) / 2, weights / 2, strict=True))


@dataclasses.dataclass(frozen=True)
class Chain:
    """An open chain.

    Attributes:
        cores: For each column, its sites' cores, each `(draws, functions, features, left, right)`.
        features: From a column's number and values to its sites' features, each `(features, rows)`.
        contrasts: `(explained, functions)`.
    """

    cores: Sequence[Sequence[np.ndarray]]
    features: Callable[[int, np.ndarray], Sequence[np.ndarray]]
    contrasts: np.ndarray

    def select(self, draws: slice) -> Self:
        return dataclasses.replace(
            self, cores=[[core[draws] for core in own] for own in self.cores]
        )

    def scaled(self, factor: float) -> Self:
        (first, *others), *rest = self.cores
        return dataclasses.replace(self, cores=[[factor * first, *others], *rest])

    def _matrices(self, column: int, values: np.ndarray) -> np.ndarray:
        """`(draws, functions, values, left, right)`."""
        sites = zip(self.cores[column], self.features(column, values), strict=True)
        flat = ((phi.T @ c.reshape(*c.shape[:3], -1), c.shape[-2:]) for c, phi in sites)
        return functools.reduce(np.matmul, (m.reshape(*m.shape[:3], *bonds) for m, bonds in flat))

    def _means(self, marginals: Sequence[Marginal]) -> list[np.ndarray]:
        pairs = enumerate(marginals)
        return [
            np.einsum("dfqlr,q->dflr", self._matrices(k, v), w)[:, :, None] for k, (v, w) in pairs
        ]

    def _around(self, matrices: Sequence[np.ndarray]) -> tuple[list, list]:
        """The products to the left and to the right of each column."""
        lefts = [np.ones((1, 1))]
        rights = [np.ones((1, 1))]
        for before, after in zip(matrices[:-1], matrices[:0:-1], strict=True):
            lefts.append(lefts[-1] @ before)
            rights.append(after @ rights[-1])
        return lefts, rights[::-1]

    def _contrast_of(self, products: np.ndarray) -> np.ndarray:
        return self.contrasts @ products[..., 0, 0]

    def second_moments(
        self, marginals: Sequence[Marginal], subsets: Sequence[frozenset]
    ) -> np.ndarray:
        means = self._means(marginals)
        count = len(marginals)

        def cross(state: np.ndarray, column: int, known: bool, leftwards: bool) -> np.ndarray:
            """`X <- E[A' X A]` for each pair of functions; with the mean for an unknown column."""
            values, weights = marginals[column]
            own = (
                self._matrices(column, values) * weights[:, None, None] ** 0.5
                if known
                else means[column]
            )
            own = own.mT if leftwards else own
            moved = state[:, :, :, None] @ own[:, None]
            stacked = own.reshape(*own.shape[:2], 1, -1, own.shape[-1])
            return stacked.mT @ moved.reshape(*moved.shape[:3], -1, moved.shape[-1])

        @functools.cache
        def side(known: tuple[bool, ...], leftwards: bool) -> np.ndarray:
            if not known:
                return np.ones((1, 1, 1, 1, 1))
            column = count - len(known) if leftwards else len(known) - 1
            return cross(side(known[:-1], leftwards), column, known[-1], leftwards)

        found = []
        pairs = self.contrasts.T @ self.contrasts
        for subset in subsets:  # Cut at the last exception, so that subsets share both sides.
            known = tuple(column in subset for column in range(count))
            cut = max((k for k in range(count) if known[k] == (len(subset) <= 2)), default=0)
            both = side(known[:cut], False) * side(known[cut:][::-1], True)
            found.append(np.einsum("dfglr,fg->d", both, pairs))
        return np.array(found)

    def averaged(
        self, marginals: Sequence[Marginal], column: int, values: np.ndarray
    ) -> np.ndarray:
        lefts, rights = self._around(self._means(marginals))
        return self._contrast_of(lefts[column] @ self._matrices(column, values) @ rights[column])

    def along(self, x: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        lefts = [np.ones((1, 1))]
        rights = [np.ones((1, 1))]
        for before, after in zip(range(x.shape[1] - 1), range(x.shape[1] - 1, 0, -1), strict=True):
            lefts.append(lefts[-1] @ self._matrices(before, x[:, before]))
            rights.append(self._matrices(after, x[:, after]) @ rights[-1])
        return lambda k, values: self._contrast_of(
            lefts[k] @ self._matrices(k, values) @ rights[-1 - k]
        )

    def shapley(
        self, marginals: Sequence[Marginal], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means = self._means(marginals)
        values = np.zeros((len(self.contrasts), len(means), len(x)))
        length = max(1, 32 * _ROWS_AT_ONCE // sum(mean.size for mean in means))
        for start in range(0, len(x), length):
            rows = slice(start, start + length)
            changes = [self._matrices(k, x[rows, k]) - mean for k, mean in enumerate(means)]
            for node, weight in _nodes(len(means)):
                blends = [mean + node * change for mean, change in zip(means, changes, strict=True)]
                for k, (left, right) in enumerate(zip(*self._around(blends), strict=True)):
                    values[:, k, rows] += weight * self._contrast_of(
                        left @ changes[k] @ right
                    ).mean(0)
        return self._contrast_of(functools.reduce(np.matmul, means)).mean(0)[:, 0], values


@dataclasses.dataclass(frozen=True)
class Reordered:
    """A network whose column `k` is the table's column `order[k]`."""

    network: Network
    order: list[int]

    def select(self, draws: slice) -> Self:
        return type(self)(self.network.select(draws), self.order)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.network.scaled(factor), self.order)

    def _own(self, marginals: Sequence[Marginal]) -> list[Marginal]:
        return [marginals[column] for column in self.order]

    def second_moments(
        self, marginals: Sequence[Marginal], subsets: Sequence[frozenset]
    ) -> np.ndarray:
        subsets = [frozenset(map(self.order.index, subset)) for subset in subsets]
        return self.network.second_moments(self._own(marginals), subsets)

    def averaged(
        self, marginals: Sequence[Marginal], column: int, values: np.ndarray
    ) -> np.ndarray:
        return self.network.averaged(self._own(marginals), self.order.index(column), values)

    def along(self, x: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        function = self.network.along(x[:, self.order])
        return lambda column, values: function(self.order.index(column), values)

    def shapley(
        self, marginals: Sequence[Marginal], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        baseline, values = self.network.shapley(self._own(marginals), x[:, self.order])
        return baseline, values[:, np.argsort(self.order)]


@dataclasses.dataclass(frozen=True)
class Diagonal:
    """`f = sum over terms of (coefficient * product over columns of factors)`.

    Attributes:
        coefficients: `(draws, functions, terms)`, of the explained functions.
        factors: From a column's number and values to `(values, terms)`. They are never negative.
    """

    coefficients: np.ndarray
    factors: Callable[[int, np.ndarray], np.ndarray]

    def select(self, draws: slice) -> Self:
        return type(self)(self.coefficients[draws], self.factors)

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.coefficients, self.factors)

    def raised(self, amount: np.ndarray | float) -> Self:
        """With more of the last term, which is the constant."""
        last = np.arange(self.coefficients.shape[-1]) == self.coefficients.shape[-1] - 1
        return type(self)(self.coefficients + amount * last, self.factors)

    def _means(self, marginals: Sequence[Marginal]) -> np.ndarray:
        return np.array([w @ self.factors(k, v) for k, (v, w) in enumerate(marginals)]) + 1e-300

    def second_moments(
        self, marginals: Sequence[Marginal], subsets: Sequence[frozenset]
    ) -> np.ndarray:
        means = self._means(marginals)
        everything = frozenset(range(len(marginals)))
        roots = [self.factors(k, v) * w[:, None] ** 0.5 for k, (v, w) in enumerate(marginals)]

        @functools.lru_cache(9)
        def gram(column: int) -> np.ndarray:
            return roots[column].T @ roots[column]

        @functools.cache
        def whole() -> np.ndarray:
            return functools.reduce(np.multiply, map(gram, everything))

        found = []
        for subset in subsets:
            others = list(everything - subset)
            weighted = np.concatenate(self.coefficients) * means[others].prod(0)
            if len(subset) < 2:
                root = roots[min(subset)] if subset else np.ones((1, means.shape[1]))
                squares = ((weighted @ root.T) ** 2).sum(-1)
            else:
                if len(subset) == 2:
                    matrix = gram(min(subset)) * gram(max(subset))
                else:
                    matrix = whole() / gram(others[0]) if others else whole()
                squares = np.vecdot(weighted @ matrix, weighted)
            found.append(squares.reshape(len(self.coefficients), -1).sum(1))
        return np.array(found)

    def _sum(self, terms: np.ndarray) -> np.ndarray:
        return np.tensordot(self.coefficients, terms, (-1, -1))

    def averaged(
        self, marginals: Sequence[Marginal], column: int, values: np.ndarray
    ) -> np.ndarray:
        return self._sum(
            self.factors(column, values) * np.delete(self._means(marginals), column, 0).prod(0)
        )

    def along(self, x: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        product = functools.reduce(np.multiply, (self.factors(k, v) for k, v in enumerate(x.T)))
        return lambda k, values: self._sum(
            product / self.factors(k, x[:, k]) * self.factors(k, values)
        )

    def shapley(
        self, marginals: Sequence[Marginal], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means = self._means(marginals)
        coefficients = self.coefficients.mean(0)
        values = np.zeros((len(coefficients), len(means), len(x)))
        length = max(1, 32 * _ROWS_AT_ONCE // means.size)
        for start in range(0, len(x), length):
            block = np.stack(
                [self.factors(k, v) - means[k] for k, v in enumerate(x[start : start + length].T)],
                1,
            )
            for row, changes in enumerate(block, start):  # One row's arrays stay in the cache.
                total = np.zeros(changes.shape)
                for node, weight in _nodes(len(means)):
                    blends = means + node * changes
                    total += weight * blends.prod(0) / blends
                values[..., row] = coefficients @ (total * changes).T
        return coefficients @ means.prod(0), values
