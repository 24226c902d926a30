"""A finite chain's features for a table: each site's kernel, tabulated at some knots.

A chain's limit is one product over sites, so each trend is taken into its site's factor. With
`A**2 = a**2 + sum_s b_s**2`, the chain has the amplitude `A`, and site `s` the kernel

    1 + (a / A)**2 (g g' k_s - 1) + (b_s / A)**2 u . u'

That is the table's kernel if it has no trends, and otherwise agrees with it to first order.

A kernel that was tuned on a sample rules out whatever is too slight for the sample to show. So each
site then gains a smooth part of that size, which all the rows can still find.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ....models._arrays import Array, namespace
from ....models._features.tabulated import MAX_LEVELS, TabulatedFeatures, locate
from ..kernel.axes import Axes
from ..kernel.definition import CONSTANT, OFF
from ..kernel.product import ProductKernel
from ..preparation.coarse import coarsen, outer_range

_NUM_QUANTILES = 49
"""Knots where the rows are. With the even ones, twice a site's most features, to resolve them."""
_NUM_EVEN = 33
"""Knots at even spacing, so that sparse stretches have some too."""
_BEYOND = 2.0 ** np.arange(-5, 2)
"""Knots outside the training range, in its own length. At the last, nothing is known."""
_INNER_FEATURES, _OUTER_FEATURES = 12, 64
"""The most eigenfunctions that are chosen for a site. An end core has only one bond."""
_MOST_KNOTS = 128
"""Eigenfunctions are computed at so many of the commonest knots."""


class SiteFeatures(NamedTuple):
    """The sites' features. Each site's last knot stands for a missing value, and the one before it
    for an unseen category.
    """

    feature_map: TabulatedFeatures
    lost: tuple[np.ndarray, ...]
    """The share of the prior variance that the features lack at each knot, beyond what they lack
    at the training rows. That much has already been counted as noise."""

    @classmethod
    def of(
        cls,
        kernel: ProductKernel,
        x: np.ndarray,
        counts: Sequence[int | None],
        detectable: float,
        missed: float = 0.0,
    ) -> Self:
        """Without a count, features are kept until the rest's share is not `detectable`.

        Args:
            missed: The share of the variance that the kernel's search could have missed at a site.
        """
        sites = []
        total = chain_amplitude(kernel) ** 2
        for site, (column, count) in enumerate(zip(x.T, counts, strict=True)):
            factor = _Factor(kernel.select([site]), kernel.amplitude**2 / total, total, missed)
            knots = _knots(factor.kernel, column[~np.isnan(column)])
            mass = knot_mass(knots, column)
            if kernel.axes.categorical[site] and 2 < len(knots) - 2 <= MAX_LEVELS and not count:
                values = _indicators(factor, mass)
            else:
                most = _OUTER_FEATURES if site in (0, len(counts) - 1) else _INNER_FEATURES
                values = _eigenfunctions(factor, knots, mass, count, most, detectable)
            sites.append((knots, values, _lost(factor, knots, mass, values)))
        knots, values, lost = zip(*sites, strict=True)
        return cls(TabulatedFeatures(knots, values), lost)

    def lost_share(self, x: Array) -> Array:
        """Of the whole chain's prior variance, for rows that are `on_knots`, in NumPy or JAX."""
        kept = 1.0
        for values, knots, lost in zip(x.T, self.feature_map.knots, self.lost, strict=True):
            kept *= 1 - namespace(x).interp(values, knots.copy(), lost.copy())
        return 1 - kept


def chain_amplitude(kernel: ProductKernel) -> float:
    return float(np.sqrt(kernel.amplitude**2 + np.exp(2 * kernel.hyperparameters.trend).sum()))


def on_knots(feature_map: TabulatedFeatures, x: np.ndarray) -> np.ndarray:
    """Rows as these features read them."""
    *_, greatest, missing = np.transpose([knots[-2:] for knots in feature_map.knots])
    return np.where(np.isnan(x), missing, np.minimum(x, greatest))


class _Factor(NamedTuple):
    """One site's kernel in the chain."""

    kernel: ProductKernel
    share: float
    total: float
    missed: float

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        kernel = self.kernel
        both = self.kernel.locate(first[:, None], second[:, None])
        product = np.outer(*map(kernel.sizes, both)) * kernel.factors(*both)[0]
        own = 1 + self.share * (product - 1) + (kernel.linear_part(*both) - CONSTANT) / self.total
        sites = kernel.hyperparameters._replace(lengthscale=np.zeros(1), roughness=np.full(1, OFF))
        smooth = dataclasses.replace(kernel, hyperparameters=sites)
        return (
            own + self.missed * smooth.factors(*smooth.locate(first[:, None], second[:, None]))[0]
        )

    def variances(self, values: np.ndarray) -> np.ndarray:
        (rows,) = self.kernel.locate(values[:, None])
        squares = self.kernel.sizes(rows) ** 2
        trend = self.kernel.variances(rows) - CONSTANT - squares
        return 1 + self.share * (squares - 1) + trend / self.total + self.missed


def _knots(kernel: ProductKernel, known: np.ndarray) -> np.ndarray:
    if kernel.axes.categorical[0]:
        return np.arange(max(2, known.max() + 1) + 2)
    lower, upper = outer_range(known)
    coarse = np.r_[lower, coarsen(known), upper]  # The knots stay in a model that has no rows.
    inner = np.unique(coarse)
    span = upper - lower or 1.0
    if len(inner) > _NUM_QUANTILES:
        inner = np.quantile(coarse, np.linspace(0, 1, _NUM_QUANTILES), method="nearest")
    even = np.linspace(*Axes.of(coarse[:, None], np.zeros(1)).whiskers, _NUM_EVEN)[:, 0]
    knots = np.unique(np.r_[inner[0] - _BEYOND * span, inner, even, inner[-1] + _BEYOND * span])
    return np.r_[knots, knots[-1] + np.ptp(knots)]


def _values_at(knots: np.ndarray) -> np.ndarray:
    return np.r_[knots[:-1], np.nan]


def knot_mass(knots: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The share of the rows at each knot."""
    interval, position = locate(knots, np.nan_to_num(column, nan=knots[-1]))
    mass = np.bincount(np.r_[interval, interval + 1], np.r_[1 - position, position], len(knots))
    return mass / mass.sum()


def _commonest(mass: np.ndarray) -> np.ndarray:
    return np.argsort(-mass, stable=True)[: min(_MOST_KNOTS, np.count_nonzero(mass))]


def _indicators(factor: _Factor, mass: np.ndarray) -> np.ndarray:
    """A constant, and one feature for each level. If some rows lack a value, that is a level."""
    ((same, different),) = factor.between(np.zeros(1), np.arange(2.0))
    levels = np.flatnonzero(mass)
    own = np.sqrt(max(same - different, 0)) * (levels[:, None] == np.arange(len(mass)))
    return np.r_[np.full((1, len(mass)), np.sqrt(max(different, 0))), own]


def _eigenfunctions(
    factor: _Factor,
    knots: np.ndarray,
    mass: np.ndarray,
    count: int | None,
    most: int,
    detectable: float,
) -> np.ndarray:
    """The leading ones over the rows, by Nystrom's formula."""
    seen = _commonest(mass)
    points = _values_at(knots)
    roots = np.sqrt(mass[seen])
    across = roots[:, None] * factor.between(points[seen], points)
    values, vectors = np.linalg.eigh(across[:, seen] * roots)
    values = np.maximum(values, 1e-14)
    count = count or int(np.clip((values.cumsum() > detectable).sum(), 2, most))
    values = values[::-1][:count]
    vectors = vectors[:, ::-1][:, :count]
    return (vectors * np.where(roots @ vectors < 0, -1, 1) / np.sqrt(values)).T @ across


def _lost(factor: _Factor, knots: np.ndarray, mass: np.ndarray, values: np.ndarray) -> np.ndarray:
    kept = (values**2).sum(0) / factor.variances(_values_at(knots))
    known = mass[:-1] / mass[:-1].sum()
    usual = max(kept[:-1][known > 0].min(), 0.9 * known @ kept[:-1])  # Outliers may keep none.
    lost = np.clip(1 - kept / usual, 0, 1)
    if not factor.kernel.axes.categorical[0]:
        lost[[0, -2]] = 1
    elif mass[-1]:  # The rows that share this level still differ as categories do.
        lost[-1] = lost[-2]
    return lost
