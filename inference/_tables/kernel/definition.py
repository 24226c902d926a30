"""The kernel of a table, written plainly in JAX. docs/table-model.md has it as equations.

    k(x, x') = 1 + sum_s b_s**2 (u_s . u'_s) + amplitude**2 * prod_s g_s g'_s k_s(u_s, u'_s)
    k_s = (1 - w) exp(-d**2 / (2 l**2)) + w exp(-d / m)

`u_s` is site `s`'s value after a warp, in standard deviations, or a category's indicators. The
distance `d` is `|u - u'|`, or 1 between any two categories. The size
`g = exp(growth * (rank - 1/2))` lets the function vary more at one end of a column. Only kernels
from files of formats 2 and 3 have any growth.

A missing value is an unknown draw from its column, so its kernels are averages over that column.
Its `k_s` also loses a share that says how far being missing sets a row apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....models._arrays import Array, namespace
from ..._posterior.schema import stored
from .axes import MASS, Axes

CONSTANT = 1.0
"""The prior variance of the function's overall level."""
OFF = -40.0
"""A part of the kernel with this log or logit is below float64's precision."""
_TREND_REACH = 20.0
"""In standard deviations. The ends' share of `MASS` keeps every training row within it."""


@stored(
    "Hyperparameters",
    "lengthscale",
    "roughness",
    "rough_lengthscale",
    "warp",
    "apartness",
    "growth",
    "trend",
)
class Hyperparameters(NamedTuple):
    """One unconstrained number of each kind for each site, `(sites,)`."""

    lengthscale: Array
    """The log of `l`."""
    roughness: Array
    """The logit of `w`."""
    rough_lengthscale: Array
    """The log of `m`."""
    warp: Array
    """The log of how much more the low end is stretched than the high end."""
    apartness: Array
    """The logit of the share that sets a missing value apart."""
    growth: Array
    trend: Array
    """The log of `b`."""


def capped(positions: Array) -> Array:
    """As a trend reads them. It levels off some five ranges past a uniform column's ends."""
    return positions.clip(-_TREND_REACH, _TREND_REACH)


def covariance(
    axes: Axes, sites: Hyperparameters, amplitude: Array, first: Array | None, second: Array
) -> Array:
    """The kernel between different rows, or each of the `second` rows' variance if `first` is None.

    Both are `(rows, sites)`, with NaN for a missing value.
    """

    def described(x: Array) -> tuple[Array, ...]:
        """What no hyperparameter changes. The units begin with the probes'."""
        xp = namespace(x)
        filled = xp.where(missing := xp.isnan(x), axes.probes[0].copy(), x)
        ranks = xp.where(missing.T, 0, axes.ranks(filled) - 0.5)
        return axes.unit(xp.vstack([axes.probes.copy(), filled])), ranks, missing.T

    own = jax.tree.map(lambda v: v.copy() if isinstance(v, np.ndarray) else v, (axes, sites))
    return _covariance(
        *own, amplitude, None if first is None else described(first), described(second)
    )


@jax.jit
def _covariance(
    axes: Axes, sites: Hyperparameters, amplitude: Array, first: tuple | None, second: tuple
) -> Array:
    def locate(units: Array, ranks: Array, missing: Array) -> tuple[Array, ...]:
        probes, positions = jnp.split(axes.positions(units, sites.warp), [len(MASS)], 1)
        return amplitude * jnp.exp(sites.growth @ ranks), probes, positions, missing

    def include(so_far: tuple, site: tuple) -> tuple:
        trends, product = so_far
        own, is_category, *points = site

        def trend(a: Array, b: Array) -> Array:
            return jnp.exp(2 * own.trend) * jnp.where(
                is_category, a[:, None] == b, jnp.outer(capped(a), capped(b))
            )

        def factor(a: Array, b: Array) -> Array:
            distance = abs(a[:, None] - b)
            distance = jnp.where(is_category, jnp.minimum(distance, 1), distance)
            smooth = jnp.exp(-((distance * jnp.exp(-own.lengthscale)) ** 2) / 2)
            rough = jnp.exp(-distance * jnp.exp(-own.rough_lengthscale))
            return smooth + jax.nn.sigmoid(own.roughness) * (rough - smooth)

        trends += _averaged(trend, 1.0, *points)
        return (trends, product * _averaged(factor, jax.nn.sigmoid(-own.apartness), *points)), None

    sizes, probes, positions, missing = locate(*second)
    if first is None:
        alike = (
            (probes[:, :, None] == probes[:, None])
            @ jnp.array(MASS.copy())
            @ jnp.array(MASS.copy())
        )
        of_category = jnp.where(missing, alike[:, None], 1)
        norms = jnp.where(axes.categorical[:, None], of_category, ~missing * capped(positions) ** 2)
        return CONSTANT + jnp.exp(2 * sites.trend) @ norms + sizes**2
    first_sizes, _, *placed = locate(*first)
    sizes = jnp.outer(first_sizes, sizes)
    each = (sites, axes.categorical, probes, *placed, positions, missing)
    trends, product = jax.lax.scan(include, (0 * sizes, sizes), each)[0]
    return CONSTANT + trends + product


def _averaged(kernel: Callable, together: Array, probes: Array, *rows: Array) -> Array:
    """One site's `kernel`, with each missing value averaged over the column's `probes`."""
    a, a_missing, b, b_missing = rows
    mass = jnp.array(MASS.copy())
    with_a, with_b = (together * mass @ kernel(probes, values) for values in (a, b))
    return jnp.where(
        a_missing[:, None],
        jnp.where(b_missing, mass @ kernel(probes, probes) @ mass, with_b),
        jnp.where(b_missing, with_a[:, None], kernel(a, b)),
    )
