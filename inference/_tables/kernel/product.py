"""The kernel of a table in NumPy. It is a fast form of `definition.py`, which gives the formula."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import scipy.spatial.distance
import scipy.special

from ....models._arrays import Array
from .axes import MASS, Axes
from .definition import CONSTANT, OFF, Hyperparameters, covariance
from .levels import TILE, Levels
from .linear import LinearFeatures, squared_norms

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
    """A constant, plus linear trends, plus `amplitude**2` times a product over the sites."""

    axes: Axes
    hyperparameters: Hyperparameters
    amplitude: float

    @property
    def variance(self) -> float:
        """That of a typical row."""
        return CONSTANT + self.amplitude**2 + np.exp(2 * self.hyperparameters.trend).sum()

    def sizes(self, rows: Located) -> np.ndarray:
        return self.amplitude * np.exp(rows.log_sizes.sum(0))

    def variances(self, rows: Located) -> np.ndarray:
        trends = np.exp(2 * self.hyperparameters.trend) @ squared_norms(self.axes, rows.positions)
        return CONSTANT + trends + self.sizes(rows) ** 2

    def select(self, sites: list[int] | np.ndarray) -> Self:
        """The kernel of some sites, with unit amplitude."""
        own = Hyperparameters(*(values[sites] for values in self.hyperparameters))
        return type(self)(self.axes.select(sites), own, 1.0)

    def units(self, x: np.ndarray) -> np.ndarray:
        """What `place` and the gradient need of the rows, whatever the hyperparameters."""
        x = np.concatenate([self.axes.probes, x])
        return np.array([self.axes.unit(x), np.nan_to_num(self.axes.ranks(x) - 0.5)])

    def place(self, units: np.ndarray, sites: Array | None = None) -> Located:
        """Locate rows, for pairs in which only `sites` can be missing; by default, their own."""
        units, ranks = units
        positions = self.axes.positions(units, self.hyperparameters.warp)
        probes, positions = np.split(positions, [len(MASS)], axis=1)
        averages = np.ones(positions.shape)
        for site in np.flatnonzero(np.isnan(units).any(1) if sites is None else sites).tolist():
            own = self.select([site])
            with_probes = own.present(probes[[site]], probes[[site]])[0] @ MASS
            together = 1 - scipy.special.expit(self.hyperparameters.apartness[site])
            average = together * (MASS @ own.present(probes[[site]], positions[[site]])[0])
            averages[site] = np.where(np.isnan(average), MASS @ with_probes, average)
        log_sizes = self.hyperparameters.growth[:, None] * ranks[:, len(MASS) :]
        return Located(positions, averages, log_sizes)

    def located(self, x: np.ndarray, sites: np.ndarray) -> Located:
        return self.place(self.units(x), sites)

    def traced(self, x1: Array, x2: Array) -> Array:
        """The definition, in JAX."""
        return covariance(self.axes, self.hyperparameters, self.amplitude, x1, x2)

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
            kernel = self.select(sites)
            own = first.at(sites)
            others = second.at(sites)
            height = max(1, TILE // max(1, others.positions.size))
            for start in range(0, first.num_rows, height):
                rows = slice(start, start + height)
                matrix[rows] *= kernel.factors(own.select(rows), others).prod(0)
        return self._add_unknown_knots(matrix, first, second)

    def _add_unknown_knots(
        self, product: np.ndarray, first: Located, second: Located
    ) -> np.ndarray:
        """The kernel, in place of the product over its sites."""
        product *= self.sizes(first)[:, None]
        product *= self.sizes(second)
        product += self.linear_part(first, second)
        return product

    def linear_features(self, rows: Located) -> LinearFeatures:
        """Those that pairs with these rows need."""
        return LinearFeatures.of(self.axes, self.hyperparameters.trend > OFF, rows.positions)

    def linear_part(self, first: Located, second: Located) -> np.ndarray:
        """The kernel of the constant and the trends."""
        features = self.linear_features(first)
        variances = np.exp(2 * self.hyperparameters.trend[features.sites])
        part = (features(first.positions).T * variances) @ features(second.positions)
        part += CONSTANT
        return part

    def _quick_product(self, first: Located, second: Located) -> tuple[np.ndarray, list[int]]:
        """The product over the sites that can share one exponential, and the sites that cannot.

        Those that can have an RBF kernel alone, or few distinct values in the `first` rows.
        """
        plain = (self.hyperparameters.roughness <= OFF) & ~self.axes.categorical
        plain &= ~np.isnan(first.positions.sum(1) + second.positions.sum(1))
        levels = Levels.of(first.positions, ~plain)
        others = ~plain
        if plain.any():
            scales = np.exp(-self.hyperparameters.lengthscale[plain]) / np.sqrt(2)
            left, right = (rows.positions[plain].T * scales for rows in (first, second))
            logs = -scipy.spatial.distance.cdist(left, right, "sqeuclidean")
        else:
            logs = np.zeros((first.num_rows, second.num_rows))
        if levels:
            others[levels.sites] = False
            sites = levels.sites
            kernel = self.select(sites)
            own = Located(*(v[sites, levels.rows, None] for v in first))
            for tile in levels.tiles(second.num_rows):
                factors = kernel.factors(own, second.select(tile).at(sites))[:, 0]
                logs[:, tile] += levels.indicators @ np.log(factors, out=factors)
        np.exp(np.maximum(logs, _FLOOR, out=logs), out=logs)
        return logs, np.flatnonzero(others).tolist()

    def among(self, rows: Located, dtype: type = np.float64) -> np.ndarray:
        """The kernel matrix of some rows, from factors of this precision."""
        exact = rows
        rows = Located(*(values.astype(dtype) for values in rows))
        matrix, sites = self._quick_product(rows, rows)
        kernel = self.select(sites)
        rows = rows.at(sites)
        for strip, rest in strips(*rows.positions.shape):
            matrix[strip, rest] *= kernel.factors(rows.select(strip), rows.select(rest)).prod(0)
            matrix[rest, strip] = matrix[strip, rest].T
        np.fill_diagonal(matrix, 1)
        return self._add_unknown_knots(matrix, exact, exact)

    def matrix(self, x: np.ndarray) -> np.ndarray:
        """`among`, for rows that are not yet located."""
        return self.among(self.locate(x)[0])

    @functools.cached_property
    def constants(self) -> list[np.ndarray]:
        """The greatest distance, the two exponents' rates and the rough share, `(sites, 1, 1)`."""
        values = self.hyperparameters
        constants = (
            np.where(self.axes.categorical, 1.0, 1e6),
            -np.exp(-2 * values.lengthscale) / 2,
            -np.exp(-values.rough_lengthscale),
            scipy.special.expit(values.roughness),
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
    smooth = distance * distance
    rough = distance * rough_rates
    smooth *= smooth_rates
    return tuple(np.exp(np.maximum(v, _FLOOR, out=v), out=v) for v in (smooth, rough))  # pyright: ignore


def strips(num_sites: int, num_rows: int) -> Iterator[tuple[slice, slice]]:
    """Strips of rows, each with the columns from its first on, that cover an upper triangle."""
    start = 0
    while num_sites and start < num_rows:
        end = start + max(1, TILE // (num_sites * (num_rows - start)))
        yield slice(start, end), slice(start, None)
        start = end
