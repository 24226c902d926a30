"""The kernel of a table: a product over its sites, plus a constant.

A site's kernel is `(1 - w) exp(-d**2 / (2 l**2)) + w exp(-d / m)`: a smooth part with lengthscale
`l`, and a rough share `w`. The distance `d` is taken after a warp, and is 1 between any two
categories. A missing value is an unknown draw from its column, so its kernel is the average over
that column, less a share that says how far being missing sets a row apart.

Each value also has a size `exp(a (rank - 1/2))`, which multiplies its site's kernel. With it, the
function can vary more at one end of a column than at the other.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy.spatial.distance
import scipy.special

from ...models._arrays import Array
from .axes import MASS, Axes

LENGTHSCALE, ROUGHNESS, ROUGH_LENGTHSCALE, WARP, APARTNESS, GROWTH = range(6)
"""A site's hyperparameters: the logs of `l` and `m`, the shares' logits, the warp, and `a`."""
SMOOTH = -40.0
"""A rough share with this logit is below float64's precision."""
CONSTANT = 1.0
"""The prior variance of the function's overall level."""
_TILE = 2**16
"""A few arrays of this many numbers stay in the processor's second-level cache."""
_STEP = 1e-5
"""Of the central differences in what is computed once a row. Their error is about 1e-10."""
_FLOOR = -30.0
"""Smaller exponents make no difference, and would slow the arithmetic down."""


class Located(NamedTuple):
    """Rows as the kernel sees them. The arrays are `(sites, rows)`."""

    positions: np.ndarray
    with_missing: np.ndarray
    """The kernel between each value and a missing one, apart from its size."""
    log_sizes: np.ndarray

    def select(self, rows: slice) -> "Located":
        return Located(*(values[:, rows] for values in self))

    def at(self, sites: list[int]) -> "Located":
        return Located(*(values[sites] for values in self))

    @property
    def num_rows(self) -> int:
        return self.positions.shape[1]


@dataclasses.dataclass(frozen=True, eq=False)
class ProductKernel:
    """`CONSTANT + amplitude**2 * (the product of the sites' kernels)`.

    Attributes:
        hyperparameters: `(sites, 6)`.
    """

    axes: Axes
    hyperparameters: np.ndarray
    amplitude: float

    @property
    def variance(self) -> float:
        """That of a typical row."""
        return CONSTANT + self.amplitude**2

    def sizes(self, rows: Located) -> np.ndarray:
        return self.amplitude * np.exp(rows.log_sizes.sum(0))

    def variances(self, rows: Located) -> np.ndarray:
        return CONSTANT + self.sizes(rows) ** 2

    def select(self, sites: list[int]) -> Self:
        """The kernel of some sites, with unit amplitude."""
        return type(self)(self.axes.select(sites), self.hyperparameters[sites], 1.0)

    def units(self, x: np.ndarray) -> np.ndarray:
        """What `place` and `gradient` need of the rows. It is the same for all hyperparameters."""
        x = np.concatenate([self.axes.probes, x])
        return np.array([self.axes.unit(x), np.nan_to_num(self.axes.ranks(x) - 0.5)])

    def place(self, units: np.ndarray, sites: Array | None = None) -> Located:
        """Locate rows, for pairs in which only `sites` can be missing; by default, their own."""
        units, ranks = units
        positions = self.axes.positions(units, self.hyperparameters[:, WARP])
        probes, positions = np.split(positions, [len(MASS)], axis=1)
        averages = np.ones(positions.shape)
        for site in np.flatnonzero(np.isnan(units).any(1) if sites is None else sites).tolist():
            own = self.select([site])
            with_probes = own._present(probes[[site]], probes[[site]])[0] @ MASS
            together = 1 - scipy.special.expit(self.hyperparameters[site, APARTNESS])
            average = together * (MASS @ own._present(probes[[site]], positions[[site]])[0])
            averages[site] = np.where(np.isnan(average), MASS @ with_probes, average)
        return Located(
            positions, averages, self.hyperparameters[:, [GROWTH]] * ranks[:, len(MASS) :]
        )

    def locate(self, *tables: np.ndarray) -> list[Located]:
        """Locate sets of rows that will be paired with each other."""
        sites = np.any([np.isnan(x).any(0) for x in tables], axis=0)
        return [self.place(self.units(x), sites) for x in tables]

    def factors(self, first: Located, second: Located) -> np.ndarray:
        """Each site's kernel between different rows, without sizes, `(sites, first, second)`."""
        factors = self._present(first.positions, second.positions)
        for rows, others, view in ((first, second, factors), (second, first, factors.mT)):
            sites, missing = np.nonzero(np.isnan(rows.positions))
            view[sites, missing] = others.with_missing[sites]
        return factors

    def between(self, first: Located, second: Located) -> np.ndarray:
        """The kernel between different rows."""
        plain = self._plain(first, second)
        scales = np.exp(-self.hyperparameters[plain, LENGTHSCALE]) / np.sqrt(2)
        if plain.any():
            left, right = (rows.positions[plain].T * scales for rows in (first, second))
            matrix = -scipy.spatial.distance.cdist(left, right, "sqeuclidean")
            np.exp(np.maximum(matrix, _FLOOR, out=matrix), out=matrix)
        else:
            matrix = np.ones((first.num_rows, second.num_rows))
        if sites := np.flatnonzero(~plain).tolist():
            kernel, own, others = self.select(sites), first.at(sites), second.at(sites)
            height = max(1, _TILE // max(1, others.positions.size))
            for start in range(0, first.num_rows, height):
                rows = slice(start, start + height)
                matrix[rows] *= kernel.factors(own.select(rows), others).prod(0)
        matrix *= self.sizes(first)[:, None]
        matrix *= self.sizes(second)
        matrix += CONSTANT
        return matrix

    def _plain(self, first: Located, second: Located) -> np.ndarray:
        """The sites with an RBF kernel alone, whose product takes one exponential in all."""
        smooth = (self.hyperparameters[:, ROUGHNESS] <= SMOOTH) & ~self.axes.categorical
        return smooth & ~np.isnan(first.positions.sum(1) + second.positions.sum(1))

    def smoothed(self, least_variance: float) -> Self:
        """Without the rough parts that vary by less than this over two standard deviations."""
        hyperparameters, (_, _, rates, shares) = self.hyperparameters.copy(), self._constants
        variances = -(self.amplitude**2) * shares * np.expm1(2 * rates)
        hyperparameters[variances.ravel() < least_variance, ROUGHNESS] = SMOOTH
        return dataclasses.replace(self, hyperparameters=hyperparameters)

    def among(self, rows: Located, dtype: type = np.float64) -> np.ndarray:
        """The kernel matrix of some rows, from factors of this precision."""
        if self._plain(rows, rows).mean() > 0.5:  # That saves more than the symmetry does.
            matrix = self.between(rows, rows)
            np.fill_diagonal(matrix, self.variances(rows))
            return matrix
        sizes, rows = self.sizes(rows), Located(*(values.astype(dtype) for values in rows))
        matrix = np.empty((rows.num_rows, rows.num_rows))
        for strip, rest in _strips(*rows.positions.shape):
            matrix[strip, rest] = self.factors(rows.select(strip), rows.select(rest)).prod(0)
            matrix[rest, strip] = matrix[strip, rest].T
        np.fill_diagonal(matrix, 1)
        matrix *= sizes[:, None]
        matrix *= sizes
        matrix += CONSTANT
        return matrix

    def matrix(self, x: np.ndarray) -> np.ndarray:
        """`among`, for rows that are not yet located."""
        return self.among(self.locate(x)[0])

    def traced(self, known: np.ndarray, x: Array) -> Array:
        """`between` in JAX, for complete rows `x`."""
        (rows,), x = self.locate(known), jnp.concatenate([self.axes.probes.copy(), x])
        positions = self.axes.positions(self.axes.unit(x), self.hyperparameters[:, WARP])
        growths, count = self.hyperparameters[:, GROWTH].copy(), len(MASS)
        sizes = self.amplitude * jnp.exp(growths @ (self.axes.ranks(x[count:]) - 0.5))
        matrix = self.sizes(rows)[:, None] * sizes
        for site, (own, new) in enumerate(zip(rows.positions, positions, strict=True)):
            cap, smooth_rate, rough_rate, share = (float(v[site, 0, 0]) for v in self._constants)
            others = jnp.concatenate([new[:count], np.nan_to_num(own)])
            distance = jnp.minimum(abs(others[:, None] - new[count:]), cap)
            factor = (1 - share) * jnp.exp(smooth_rate * distance**2) + share * jnp.exp(
                rough_rate * distance
            )
            together = 1 - scipy.special.expit(self.hyperparameters[site, APARTNESS])
            with_missing = together * (jnp.array(MASS) @ factor[:count])
            matrix *= jnp.where(np.isnan(own)[:, None], with_missing, factor[count:])
        return CONSTANT + matrix

    def gradient(self, units: np.ndarray, by_log: np.ndarray, dtype: type) -> np.ndarray:
        """A function's gradient by the hyperparameters, from that by the log of each product.

        Args:
            by_log: Symmetric, `(rows, rows)`. Its diagonal is cleared.
            dtype: The precision of the terms that are summed.
        """
        gradient = np.zeros(self.hyperparameters.shape)
        gradient[:, GROWTH] = 2 * units[1, :, len(MASS) :] @ by_log.sum(0)
        np.fill_diagonal(by_log, 0)
        warps = self.hyperparameters[:, WARP]
        tripled = self.axes.select(np.tile(np.arange(len(warps)), 3).tolist())
        moved = tripled.positions(
            np.tile(units[0], (3, 1)), np.r_[warps - _STEP, warps, warps + _STEP]
        )
        below, positions, above = moved[:, len(MASS) :].reshape(3, len(warps), -1)
        missing = np.isnan(positions)
        positions, drifts = np.nan_to_num([positions, (above - below) / (2 * _STEP)]).astype(dtype)
        caps, smooth_rates, rough_rates, shares = (v.astype(dtype) for v in self._constants)
        sums = np.zeros((6, len(positions)))
        for strip, rest in _strips(*positions.shape):
            weights = 2 * by_log[strip, rest].astype(dtype)
            weights[:, : len(weights)] /= 2
            offsets = positions[:, strip, None] - positions[:, None, rest]
            stretch = (drifts[:, strip, None] - drifts[:, None, rest]) * np.sign(offsets)
            distance = np.minimum(abs(offsets), caps)
            smooth, rough = _parts(distance, smooth_rates, rough_rates)
            ratio = weights / ((1 - shares) * smooth + shares * rough)
            ratio[np.nonzero(missing[:, strip])] = 0
            ratio.mT[np.nonzero(missing[:, rest])] = 0
            smooth *= ratio
            rough *= ratio
            smooth, rough, distance, stretch = (
                v.reshape(len(v), -1) for v in (smooth, rough, distance, stretch)
            )
            sums[:2] += smooth.sum(1), rough.sum(1)
            smooth *= distance
            sums[2:] += [np.vecdot(a, b) for a in (smooth, rough) for b in (distance, stretch)]
        _, smooth_rate, rough_rate, share = (v.ravel() for v in self._constants)
        by_smooth, by_rough = 2 * smooth_rate * (1 - share), rough_rate * share
        gradient[:, LENGTHSCALE], gradient[:, ROUGH_LENGTHSCALE] = (
            -by_smooth * sums[2],
            -by_rough * sums[4],
        )
        gradient[:, ROUGHNESS] = share * (1 - share) * (sums[1] - sums[0])
        gradient[:, WARP] = by_smooth * sums[3] + by_rough * sums[5]
        for site in np.flatnonzero(missing.any(1)).tolist():
            weights = by_log[missing[site]].sum(0) * (2 - missing[site])
            gradient[site] += self.select([site])._missing_slopes(units[:, [site]]) @ weights
        return gradient

    def _missing_slopes(self, units: np.ndarray) -> np.ndarray:
        """For one site, the gradient of the log of `with_missing`, `(6, rows)`."""

        def logs(change: np.ndarray) -> np.ndarray:
            moved = dataclasses.replace(self, hyperparameters=self.hyperparameters + change)
            return np.log(moved.place(units).with_missing[0])

        here = logs(np.zeros(6))
        return np.array([(logs(step) - here) / 1e-7 for step in 1e-7 * np.eye(6)])

    @functools.cached_property
    def _constants(self) -> list[np.ndarray]:
        """The greatest distance, the two exponents' rates and the rough share, `(sites, 1, 1)`."""
        values = self.hyperparameters.T
        constants = (
            np.where(self.axes.categorical, 1.0, 1e6),
            -np.exp(-2 * values[LENGTHSCALE]) / 2,
            -np.exp(-values[ROUGH_LENGTHSCALE]),
            scipy.special.expit(values[ROUGHNESS]),
        )
        return [value[:, None, None] for value in constants]

    def _present(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        caps, smooth_rates, rough_rates, shares = (v.astype(first.dtype) for v in self._constants)
        distance = first[:, :, None] - second[:, None, :]
        np.minimum(np.abs(distance, out=distance), caps, out=distance)
        smooth, rough = _parts(distance, smooth_rates, rough_rates)
        rough -= smooth
        rough *= shares
        rough += smooth
        return rough


def _parts(distance: Array, smooth_rates: Array, rough_rates: Array) -> tuple[Array, Array]:
    smooth, rough = distance * distance, distance * rough_rates
    smooth *= smooth_rates
    return tuple(np.exp(np.maximum(v, _FLOOR, out=v), out=v) for v in (smooth, rough))  # pyright: ignore


def _strips(num_sites: int, num_rows: int) -> Iterator[tuple[slice, slice]]:
    """Strips of rows, each with the columns from its first on, that cover an upper triangle."""
    start = 0
    while start < num_rows:
        end = start + max(1, _TILE // (num_sites * (num_rows - start)))
        yield slice(start, end), slice(start, None)
        start = end
