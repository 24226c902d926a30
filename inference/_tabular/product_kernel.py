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
from .levels import TILE, Levels

LENGTHSCALE, ROUGHNESS, ROUGH_LENGTHSCALE, WARP, APARTNESS, GROWTH = range(6)
"""A site's hyperparameters: the logs of `l` and `m`, the shares' logits, the warp, and `a`."""
SMOOTH = -40.0
"""A rough share with this logit is below float64's precision."""
CONSTANT = 1.0
"""The prior variance of the function's overall level."""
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

    def at(self, sites: list[int] | np.ndarray) -> "Located":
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

    def select(self, sites: list[int] | np.ndarray) -> Self:
        """The kernel of some sites, with unit amplitude."""
        return type(self)(self.axes.select(sites), self.hyperparameters[sites], 1.0)

    def units(self, x: np.ndarray) -> np.ndarray:
        """What `place` and the gradient need of the rows, whatever the hyperparameters."""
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
            with_probes = own.present(probes[[site]], probes[[site]])[0] @ MASS
            together = 1 - scipy.special.expit(self.hyperparameters[site, APARTNESS])
            average = together * (MASS @ own.present(probes[[site]], positions[[site]])[0])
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
        factors = self.present(first.positions, second.positions)
        for rows, others, view in ((first, second, factors), (second, first, factors.mT)):
            sites, missing = np.nonzero(np.isnan(rows.positions))
            view[sites, missing] = others.with_missing[sites]
        return factors

    def between(self, first: Located, second: Located) -> np.ndarray:
        """The kernel between different rows."""
        matrix, sites = self._quick_product(first, second)
        if sites:
            kernel, own, others = self.select(sites), first.at(sites), second.at(sites)
            height = max(1, TILE // max(1, others.positions.size))
            for start in range(0, first.num_rows, height):
                rows = slice(start, start + height)
                matrix[rows] *= kernel.factors(own.select(rows), others).prod(0)
        return _scaled(matrix, self.sizes(first), self.sizes(second))

    def _quick_product(self, first: Located, second: Located) -> tuple[np.ndarray, list[int]]:
        """The product over the sites that can share one exponential, and the sites that cannot.

        Those that can have an RBF kernel alone, or few distinct values in the `first` rows.
        """
        plain = (self.hyperparameters[:, ROUGHNESS] <= SMOOTH) & ~self.axes.categorical
        plain &= ~np.isnan(first.positions.sum(1) + second.positions.sum(1))
        levels, others = Levels.of(first.positions, ~plain), ~plain
        if plain.any():
            scales = np.exp(-self.hyperparameters[plain, LENGTHSCALE]) / np.sqrt(2)
            left, right = (rows.positions[plain].T * scales for rows in (first, second))
            logs = -scipy.spatial.distance.cdist(left, right, "sqeuclidean")
        else:
            logs = np.zeros((first.num_rows, second.num_rows))
        if levels:
            others[levels.sites], sites = False, levels.sites
            kernel, own = self.select(sites), Located(*(v[sites, levels.rows, None] for v in first))
            for tile in levels.tiles(second.num_rows):
                factors = kernel.factors(own, second.select(tile).at(sites))[:, 0]
                logs[:, tile] += levels.indicators @ np.log(factors, out=factors)
        np.exp(np.maximum(logs, _FLOOR, out=logs), out=logs)
        return logs, np.flatnonzero(others).tolist()

    def smoothed(self, least_variance: float) -> Self:
        """Without the rough parts that vary by less than this over two standard deviations."""
        hyperparameters, (_, _, rates, shares) = self.hyperparameters.copy(), self.constants
        variances = -(self.amplitude**2) * shares * np.expm1(2 * rates)
        hyperparameters[variances.ravel() < least_variance, ROUGHNESS] = SMOOTH
        return dataclasses.replace(self, hyperparameters=hyperparameters)

    def among(self, rows: Located, dtype: type = np.float64) -> np.ndarray:
        """The kernel matrix of some rows, from factors of this precision."""
        sizes, rows = self.sizes(rows), Located(*(values.astype(dtype) for values in rows))
        matrix, sites = self._quick_product(rows, rows)
        kernel, rows = self.select(sites), rows.at(sites)
        for strip, rest in strips(*rows.positions.shape):
            matrix[strip, rest] *= kernel.factors(rows.select(strip), rows.select(rest)).prod(0)
            matrix[rest, strip] = matrix[strip, rest].T
        np.fill_diagonal(matrix, 1)
        return _scaled(matrix, sizes, sizes)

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
            cap, smooth_rate, rough_rate, share = (float(v[site, 0, 0]) for v in self.constants)
            others = jnp.concatenate([new[:count], np.nan_to_num(own)])
            distance = jnp.minimum(abs(others[:, None] - new[count:]), cap)
            factor = (1 - share) * jnp.exp(smooth_rate * distance**2) + share * jnp.exp(
                rough_rate * distance
            )
            together = 1 - scipy.special.expit(self.hyperparameters[site, APARTNESS])
            with_missing = together * (jnp.array(MASS) @ factor[:count])
            matrix *= jnp.where(np.isnan(own)[:, None], with_missing, factor[count:])
        return CONSTANT + matrix

    @functools.cached_property
    def constants(self) -> list[np.ndarray]:
        """The greatest distance, the two exponents' rates and the rough share, `(sites, 1, 1)`."""
        values = self.hyperparameters.T
        constants = (
            np.where(self.axes.categorical, 1.0, 1e6),
            -np.exp(-2 * values[LENGTHSCALE]) / 2,
            -np.exp(-values[ROUGH_LENGTHSCALE]),
            scipy.special.expit(values[ROUGHNESS]),
        )
        return [value[:, None, None] for value in constants]

    def present(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """`factors`, for positions that are not missing."""
        caps, smooth_rates, rough_rates, shares = (v.astype(first.dtype) for v in self.constants)
        distance = first[:, :, None] - second[:, None, :]
        np.minimum(np.abs(distance, out=distance), caps, out=distance)
        smooth, rough = smooth_and_rough(distance, smooth_rates, rough_rates)
        rough -= smooth
        rough *= shares
        rough += smooth
        return rough


def smooth_and_rough(
    distance: Array, smooth_rates: Array, rough_rates: Array
) -> tuple[Array, Array]:
    """The two parts of a site's kernel, before their shares."""
    smooth, rough = distance * distance, distance * rough_rates
    smooth *= smooth_rates
    return tuple(np.exp(np.maximum(v, _FLOOR, out=v), out=v) for v in (smooth, rough))  # pyright: ignore


def _scaled(product: np.ndarray, first_sizes: np.ndarray, second_sizes: np.ndarray) -> np.ndarray:
    """The kernel, in place of the product over its sites."""
    product *= first_sizes[:, None]
    product *= second_sizes
    product += CONSTANT
    return product


def strips(num_sites: int, num_rows: int) -> Iterator[tuple[slice, slice]]:
    """Strips of rows, each with the columns from its first on, that cover an upper triangle."""
    start = 0
    while num_sites and start < num_rows:
        end = start + max(1, TILE // (num_sites * (num_rows - start)))
        yield slice(start, end), slice(start, None)
        start = end
