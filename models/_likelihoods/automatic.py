"""What JAX derives from a likelihood's `distribution`, where there is no closed form."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from .._arrays import Array
from .forms import Parameters

_REACH, _NUM_ZOOMS, _NUM_HALVINGS = 32.0, 9, 48
"""Searches run over `asinh f`, to 1e13 on either side, and end within 1e-10 of their point."""
_GRID = np.linspace(-1, 1, 33)
_OPEN_RANGE = 4.0
"""The likely range of a row that bounds `f` on one side only, as a class bounds its log odds."""
_MOMENT_DRAWS = 1024
"""They stand in for a mean that the distribution does not state, to 3% of its std."""


def _in_float64(function: Callable) -> Callable:
    """Compiled, from NumPy arrays to NumPy arrays."""
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with jax.enable_x64(True):  # JAX must not see an array at two precisions, so it is copied.
            return jax.tree.map(np.array, compiled(*jax.tree.map(np.array, arguments)))

    return call


def _distribution(likelihood: Any, f: Array, parameters: Parameters) -> Any:
    """For parameters that have the batch axes of `f`."""
    return likelihood.distribution(f, **{n: v[..., None] for n, v in parameters.items()})


def _example(likelihood: Any) -> dist.Distribution:
    given = {name: np.ones(()) for name in likelihood.parameters()} | likelihood.fixed_parameters
    found = likelihood.distribution(jnp.zeros(1), **given)
    if not isinstance(found, dist.Distribution) or found.shape() != (1,):
        got = f"shape {found.shape()}" if isinstance(found, dist.Distribution) else repr(found)
        raise ValueError(
            f"{type(likelihood).__name__}.distribution must give a NumPyro distribution of one "
            f"number for each entry of f. For f of shape (1,), it gave {got}."
        )
    return found


def is_discrete(likelihood: Any) -> bool:
    return bool(_example(likelihood).is_discrete)


def support(likelihood: Any) -> Any:
    """It is taken not to depend on `f`."""
    return _example(likelihood).support


def _log_density(likelihood: Any, y: Array, f: Array, parameters: Parameters) -> Array:
    """Where the distribution overflows, the density counts as 0."""
    own = _distribution(likelihood, f, parameters)
    logs = own.log_prob(y.astype(int if own.is_discrete else float))
    return jnp.where(jnp.isfinite(logs), logs, -np.inf)


log_density = _in_float64(_log_density)


@_in_float64
def terms(likelihood: Any, y: Array, f: Array, parameters: Parameters) -> tuple[Array, ...]:
    """The log density, its slope, and minus its second derivative where that is positive."""
    ones = jnp.ones_like(f)

    def with_slope(f: Array) -> tuple[Array, ...]:
        return jax.jvp(lambda f: _log_density(likelihood, y, f, parameters), (f,), (ones,))

    (value, slope), (_, second) = jax.jvp(with_slope, (f,), (ones,))
    return value, jnp.nan_to_num(slope), jnp.nan_to_num(-second).clip(0)


@_in_float64
def likely_range(likelihood: Any, y: Array, parameters: Parameters) -> tuple[Array, Array]:
    """The ends of the `f` whose likelihood is within half a nat of each row's best.

    For a normal, they lie one standard deviation to either side.
    """

    def log_likelihood(places: Array) -> Array:
        return _log_density(likelihood, y, jnp.sinh(places), parameters)

    def zoom(step: Array, centre: Array) -> Array:
        reach = _REACH * (_GRID[1] - _GRID[0]) ** step
        grid = centre + reach * _GRID.reshape(-1, *[1] * centre.ndim)
        return jnp.take_along_axis(grid, log_likelihood(grid).argmax(0)[None], 0)[0]

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inner, outer = bracket
        middle = (inner + outer) / 2
        is_likely = log_likelihood(middle) >= best - 1 / 2
        return jnp.where(is_likely, middle, inner), jnp.where(is_likely, outer, middle)

    origin = jnp.zeros_like(log_likelihood(jnp.zeros(y.shape)))
    mode = jax.lax.fori_loop(0, _NUM_ZOOMS, zoom, origin)
    best = log_likelihood(mode)
    bracket = jnp.stack([mode, mode]), jnp.stack([origin - 2 * _REACH, origin + 2 * _REACH])
    ends = jax.lax.fori_loop(0, _NUM_HALVINGS, halve, bracket)[0]
    open_below, open_above = log_likelihood(ends) > best - 1 / 4
    lower, upper = jnp.sinh(ends)
    return (
        jnp.where(open_below & ~open_above, upper - _OPEN_RANGE, lower),
        jnp.where(open_above & ~open_below, lower + _OPEN_RANGE, upper),
    )


@_in_float64
def simulate(likelihood: Any, f: Array, parameters: Parameters, seed: Array) -> Array:
    return _distribution(likelihood, f, parameters).sample(jax.random.key(seed))


@_in_float64
def moments(likelihood: Any, f: Array, parameters: Parameters) -> tuple[Array, Array]:
    own = _distribution(likelihood, f, parameters)
    try:
        return own.mean + 0 * f, own.variance + 0 * f
    except NotImplementedError:
        return _simulate_moments(own)


def _simulate_moments(own: Any) -> tuple[Array, Array]:
    keys = jax.random.split(jax.random.key(0), _MOMENT_DRAWS + 1)
    centre = own.sample(keys[0]) * 1.0

    def add(sums: Array, key: Array) -> tuple[Array, None]:
        offset = own.sample(key) - centre
        return sums + jnp.stack([offset, offset**2]) / _MOMENT_DRAWS, None

    mean, square = jax.lax.scan(add, jnp.zeros((2, *centre.shape)), keys[1:])[0]
    return centre + mean, square - mean**2


@_in_float64
def cdf(likelihood: Any, y: Array, f: Array, parameters: Parameters) -> Array:
    """NumPyro's formulas hold only inside the support."""
    own = _distribution(likelihood, f, parameters)
    y = jnp.floor(y) if own.is_discrete else y
    is_above = y > own.support.feasible_like(y)
    return jnp.where(own.support(y), own.cdf(y), is_above)
