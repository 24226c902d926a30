"""A GP on any number of rows, given a normal observation of each row.

A few thousand rows are one block, and the GP is exact. With more, the function is a global part,
spanned by the kernel at some inducing rows, plus a remainder that is independent between blocks of
neighbours (PIC: Snelson and Ghahramani, 2007). Time is then linear in the rows.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from scipy.linalg.lapack import dpstrf  # pyright: ignore

from ...models._likelihoods.forms import Normals
from .._runtime.container import num_cores
from .._runtime.kept import Kept
from .._runtime.linalg import ROUNDING, whitener
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .kernel import Kernel, Located
from .left_out import leave_out
from .mixture import Generators
from .partition import Partition, members

_ROWS_AT_ONCE = 1024
"""Of new rows, against one block."""
_FEW_ROWS = 100
"""A request for fewer rows is mostly factorisation, so its factors are kept for the next."""
_JOINT_ROWS = 2000
"""In one block, so many rows are drawn jointly, and any others given these."""
KEPT_FLOATS = 2**25
"""A solve keeps at most so many numbers, 256 MB, to spare its blocks a second factorisation."""


class Blocks(NamedTuple):
    """What a `SparseGP` holds beside its kernel, its rows and their observations."""

    partition: Partition
    inducing: np.ndarray
    coordinates: np.ndarray
    roots: np.ndarray


class _Block(NamedTuple):
    """One function's factorisation in one block."""

    whitener: np.ndarray
    """The inverse factor of the remainder's covariance plus the noise, `(rows, rows)`."""
    features: np.ndarray
    """The global part's, whitened, `(rows, inducing)`."""
    targets: np.ndarray
    """Whitened."""


class _Solved(NamedTuple):
    """What the left-out marginals need of a `_Block`: the inverse covariance's products."""

    diagonal: np.ndarray
    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, block: _Block) -> Self:
        inverse = block.whitener.T
        return cls(np.vecdot(inverse, inverse), inverse @ block.features, inverse @ block.targets)


@dataclasses.dataclass(frozen=True, eq=False)
class SparseGP:
    """Independent functions with one kernel, each observed as `targets` with variance `noise`.

    Attributes:
        targets: `(functions, rows)`, like `noise`.
        inducing: The numbers of the inducing rows.
        coordinates: The global part's posterior mean, `(functions, inducing)`.
        roots: The roots of its covariance, `(functions, inducing, inducing)`.
    """

    kernel: Kernel
    x: np.ndarray
    targets: np.ndarray
    noise: np.ndarray
    partition: Partition
    inducing: np.ndarray
    coordinates: np.ndarray
    roots: np.ndarray

    num_sets = 1
    """As a `Solver`, it has one set of observations."""

    @classmethod
    def local(
        cls, kernel: Kernel, x: np.ndarray, targets: np.ndarray, noise: np.ndarray, of: Partition
    ) -> Self:
        """With no global part. On one block, that is the exact GP."""
        empty = np.zeros(0, int), np.zeros((len(targets), 0)), np.zeros((len(targets), 0, 0))
        return cls(kernel, x, targets, noise, of, *empty)

    @classmethod
    def solve(
        cls,
        kernel: Kernel,
        x: np.ndarray,
        targets: np.ndarray,
        noise: np.ndarray,
        partition: Partition,
        num_inducing: int = 0,
    ) -> tuple[Self, Normals]:
        """The GP, and its `left_out` marginals."""
        inducing = _choose_inducing(kernel, x, num_inducing)
        local = cls.local(kernel, x, targets, noise, partition)
        prior = dataclasses.replace(local, inducing=inducing)
        count = len(inducing)
        if not count:
            return prior, prior.left_out()
        blocks = list(prior.block_rows)
        total = np.zeros((len(targets), count, count + 1))
        kept = {block: [] for block in blocks[: len(blocks) * KEPT_FLOATS // targets.size // count]}

        def sums(block: int) -> np.ndarray:
            found = []
            for part in prior.factorise(block)[2]:
                found.append(np.c_[part.features.T @ part.features, part.targets @ part.features])
                if block in kept:
                    kept[block].append(_Solved.of(part))
            return np.stack(found)

        for start in range(0, len(blocks), step := 4 * num_cores()):
            for part in run_tasks(sums, blocks[start : start + step]):
                total += part
        roots = np.stack([whitener(part[:, :-1] + np.eye(count)) for part in total])
        coordinates = (roots.mT @ (roots @ total[..., -1:]))[..., 0]
        gp = dataclasses.replace(prior, coordinates=coordinates, roots=roots)
        return gp, gp.left_out(kept)

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.partition, self.inducing, self.coordinates, self.roots)

    def left_out(self, kept: dict[int, list[_Solved]] | None = None) -> Normals:
        """The functions at each training row, given the other rows.

        An inducing row has no remainder, and so learns nothing from its block. Its marginal can
        be far off, and does not show how a new row would fare.
        """
        found = np.empty((2, *self.targets.shape))

        def fill(block: int) -> None:
            rows = self.block_rows[block]
            parts = (kept or {}).pop(block, None) or map(_Solved.of, self.factorise(block)[2])
            for index, (diagonal, features, targets) in enumerate(parts):
                shared = features @ self.roots[index].T
                precision = diagonal - np.vecdot(shared, shared)
                solution = targets - features @ self.coordinates[index]
                observed = Normals(self.targets[index, rows], self.noise[index, rows])
                found[:, index, rows] = leave_out(observed, solution, precision)

        run_tasks(fill, list(self.block_rows))
        return Normals(found[0], np.maximum(found[1], self._nugget))

    def predict(self, x: np.ndarray) -> Normals:
        found = np.empty((2, len(self.targets), len(x)))

        def fill(item: tuple[int, np.ndarray]) -> None:
            for rows, located, features, parts in self._conditionals(x, *item):
                prior = self.kernel.variances(located) - np.vecdot(features.T, features.T)
                for index, (mean, local, shared) in enumerate(parts):
                    variance = prior - np.vecdot(local.T, local.T) + np.vecdot(shared.T, shared.T)
                    found[:, index, rows] = mean, np.maximum(variance, 0) + self._nugget

        run_tasks(fill, list(members(self.partition.find(x)).items()))
        return Normals(*found)

    def means(self, x: np.ndarray) -> np.ndarray:
        """Those of `predict`. For each row they cost a block's rows, and not their square."""
        found = np.empty((len(self.targets), len(x)))
        sites = _lacking(x) | self._lacking

        def expansion(block: int) -> tuple[Located, np.ndarray]:
            known, coefficients = self.expansion(block)
            return self.kernel.located(known, np.ones(len(sites), bool)), coefficients

        def fill(item: tuple[int, np.ndarray]) -> None:
            known, coefficients = self._kept.get(("mean", item[0]), lambda: expansion(item[0]))
            for rows in np.array_split(item[1], 1 + len(item[1]) // _ROWS_AT_ONCE):
                raise_if_cancelled()
                across = self.kernel.between(self.kernel.located(x[rows], sites), known)
                found[:, rows] = coefficients @ across.T

        run_tasks(fill, list(members(self.partition.find(x)).items()))
        return found

    def draw(self, x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws, `(count, functions, rows)`."""
        f = np.empty((count, len(self.targets), len(x)))
        shared_normals = rng.standard_normal((len(self.targets), count, len(self.inducing)))
        for block, inside in members(self.partition.find(x)).items():
            spread = np.argsort(
                np.arange(len(inside)) % -(-len(inside) // _JOINT_ROWS), stable=True
            )
            first: list = []
            for rows, located, features, parts in self._conditionals(
                x, block, inside[spread], _JOINT_ROWS
            ):
                if is_first := not first:
                    leading = located
                    leading_features = features
                    prior = self.kernel.among(located) - features.T @ features
                else:
                    prior = self.kernel.between(leading, located) - leading_features.T @ features  # pyright: ignore
                for index, (mean, local, shared) in enumerate(parts):
                    if is_first:
                        covariance = prior - local.T @ local
                        jitter = (
                            self._nugget
                            + ROUNDING * len(rows) * self.kernel.variances(located).max()
                        )
                        inverse = _loose_whitener(covariance, jitter)
                        first.append((local, inverse, rng.standard_normal((count, len(rows)))))
                    leading_local, inverse, normals = first[index]
                    loadings = inverse @ (prior - leading_local.T @ local)
                    explained = sum(np.vecdot(v.T, v.T) for v in (features, local, loadings))
                    rest = np.sqrt(np.maximum(self.kernel.variances(located) - explained, 0))
                    own = rest * rng.standard_normal((count, len(rows)))
                    f[:, index, rows] = (
                        mean + shared_normals[index] @ shared + normals @ loadings + own
                    )
        return f

    def draw_sets(self, x: np.ndarray, sets: np.ndarray, generators: Generators) -> np.ndarray:
        return self.draw(x, len(sets), generators.new_rows)

    def traced_mean(self, x: Any, weights: np.ndarray) -> Any:
        return float(weights[0]) * self.traced(x).means

    def traced(self, x: Any) -> Normals:
        """`predict` in JAX, for complete rows. What is not used is left out under `jit`."""
        kernel = self.kernel
        found = 0.0

        def across(known: np.ndarray) -> Any:
            return kernel.traced(known, x)

        features = jnp.zeros((0, len(x)))
        if len(self.inducing):
            features = jnp.array(self._inducing_whitener) @ across(self.x[self.inducing])
        prior = kernel.traced(None, x)
        for block, (lower, upper) in self.partition.limits(self.x.shape[1]).items():
            parts = self.factorise(block)[2]
            with_rows = across(self.x[self.block_rows[block]])
            moments = [
                (mean, prior - _squares(features) - _squares(local) + _squares(shared))
                for mean, local, shared in self._condition(parts, features, with_rows)
            ]
            found += ((x > lower) & (x <= upper)).all(1) * jnp.array(moments).swapaxes(0, 1)
        means, variances = jnp.asarray(found)
        return Normals(means, jnp.maximum(variances, 0) + self._nugget)  # pyright: ignore

    def expansion(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and their coefficients `(functions, rows)` in the posterior mean in a block."""
        _, features, parts = self.factorise(block)
        pairs = zip(parts, self.coordinates, strict=True)
        local = np.array([(b.targets - b.features @ c) @ b.whitener for b, c in pairs])
        shared = (self.coordinates - local @ features.T) @ self._inducing_whitener
        return self.x[np.r_[self.block_rows[block], self.inducing]], np.c_[local, shared]

    @functools.cached_property
    def block_rows(self) -> dict[int, np.ndarray]:
        return members(self.partition.blocks)

    @functools.cached_property
    def _kept(self) -> Kept:
        return Kept()

    @functools.cached_property
    def _lacking(self) -> np.ndarray:
        return _lacking(self.x)

    @functools.cached_property
    def _nugget(self) -> float:
        """The variance that rounding leaves unresolved."""
        some = self.x[:: 1 + len(self.x) // 5000]
        largest = self.kernel.variances(self.kernel.located(some, _lacking(some))).max()
        return ROUNDING * largest * max(map(len, self.block_rows.values()))

    @functools.cached_property
    def _inducing_whitener(self) -> np.ndarray:
        return whitener(self.kernel.matrix(self.x[self.inducing]))

    @functools.cached_property
    def _located_inducing(self) -> Located:
        """Ready for rows that lack any site."""
        return self.kernel.located(self.x[self.inducing], np.ones(self.x.shape[1], bool))

    def _features(self, rows: Located) -> np.ndarray:
        """The global part's, `(inducing, rows)`."""
        if not len(self.inducing):
            return np.zeros((0, rows.num_rows))
        return self._inducing_whitener @ self.kernel.between(rows, self._located_inducing).T

    def factorise(
        self, block: int, sites: bool = False
    ) -> tuple[Located, np.ndarray, Iterator[_Block]]:
        raise_if_cancelled()
        rows = self.block_rows[block]
        located = self.kernel.located(self.x[rows], self._lacking | sites)
        features = self._features(located)
        remainder = self.kernel.among(located)
        if len(features):
            remainder -= features.T @ features

        def one(targets: np.ndarray, noise: np.ndarray) -> _Block:
            covariance = remainder.copy()
            covariance.flat[:: len(rows) + 1] += noise + self._nugget
            inverse = whitener(covariance)
            return _Block(inverse, inverse @ features.T, inverse @ targets)

        return located, features, map(one, self.targets[:, rows], self.noise[:, rows])

    def _conditionals(
        self, x: np.ndarray, block: int, inside: np.ndarray, length: int = _ROWS_AT_ONCE
    ) -> Iterator[tuple[np.ndarray, Located, np.ndarray, list]]:
        """For a few new rows at a time: each function's mean, the loadings of what the block's rows
        explain, and those of what the global part leaves uncertain.
        """

        def factors() -> tuple[Located, list[_Block]]:
            placed, _, parts = self.factorise(block, True)
            return placed, list(parts)

        placed, parts = self._kept.get(block, factors, len(x) < _FEW_ROWS)
        sites = self._lacking | _lacking(x[inside])
        for start in range(0, len(inside), length):
            raise_if_cancelled()
            rows = inside[start : start + length]
            located = self.kernel.located(x[rows], sites)
            features = self._features(located)
            across = self.kernel.between(located, placed).T
            yield rows, located, features, list(self._condition(parts, features, across))

    def _condition(self, parts: Iterable[_Block], features: Any, across: Any) -> Iterator[tuple]:
        for part, coordinates, root in zip(parts, self.coordinates, self.roots, strict=True):
            local = part.whitener @ across - part.features @ features
            unexplained = features - part.features.T @ local
            yield part.targets @ local + coordinates @ unexplained, local, root @ unexplained


def _loose_whitener(covariance: np.ndarray, jitter: float) -> np.ndarray:
    """With almost no noise, a conditional covariance loses more to rounding than its prior does."""
    try:
        return whitener(covariance + jitter * np.eye(len(covariance)))
    except ValueError:
        lacking = -2 * np.linalg.eigvalsh(covariance)[0]
        return whitener(covariance + (jitter + lacking) * np.eye(len(covariance)))


def _squares(loadings: Any) -> Any:
    return (loadings * loadings).sum(0)


def _lacking(x: np.ndarray) -> np.ndarray:
    """The mask of the sites with a missing value."""
    return np.asarray(np.isnan(x).any(0))


def unspanned_variance(kernel: Kernel, x: np.ndarray, num_inducing: int) -> float:
    """What so many inducing rows leave to the blocks, of a typical row's prior variance."""
    inducing = x[_choose_inducing(kernel, x, num_inducing)]
    matrix = kernel.matrix(np.r_[inducing, x[:: 1 + len(x) // _FEW_ROWS]])
    count = len(inducing)
    features = whitener(matrix[:count, :count].copy()) @ matrix[:count, count:]
    return float(np.median(matrix.diagonal()[count:] - _squares(features)))


def _choose_inducing(kernel: Kernel, x: np.ndarray, most: int) -> np.ndarray:
    """The first pivots of a Cholesky factorisation, among twice as many random rows.

    Complete rows lead, since an inducing row with a missing value spans less.
    """
    if not most:
        return np.zeros(0, int)
    rows = np.random.default_rng(0).permutation(len(x))
    rows = rows[np.isnan(x[rows]).any(1).argsort(stable=True)][: 2 * most]
    matrix = kernel.matrix(x[rows])
    _, pivots, rank, _ = dpstrf(matrix, tol=1e-8 * kernel.variance)
    return rows[pivots[: min(rank, most)] - 1]
