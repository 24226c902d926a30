"""Slice sampling for a batch of chains: of normal weights, and of positive parameters."""

import dataclasses
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from .._runtime.streams import Streams

_MAX_SHRINKS = 100
"""Each roughly halves the bracket, so this many exhaust float64."""
_LOG_BRACKET = 3.0
"""A factor of twenty: wide enough to leave a poor start, at the cost of a few shrinks."""


def _shrink(
    log_density: Callable[[np.ndarray], np.ndarray], width: float, streams: Streams
) -> np.ndarray:
    """Move each chain from 0 to a point of its slice, by Neal's shrinking of a random bracket."""
    uniform = streams.uniform(2 + _MAX_SHRINKS).T
    found = np.zeros(len(streams))
    level = log_density(found) + np.log(uniform[0])
    lower = -width * uniform[1]
    searching = np.ones(len(streams), bool)
    upper = lower + width
    for fraction in uniform[2:]:
        point = lower + (upper - lower) * fraction
        inside = searching & (log_density(point) > level)
        found = np.where(inside, point, found)
        searching &= ~inside
        if not searching.any():
            break
        lower = np.where(point < 0, point, lower)
        upper = np.where(point < 0, upper, point)
    return found


def elliptical_slice(
    weights: np.ndarray, log_likelihood: Callable[[np.ndarray], np.ndarray], streams: Streams
) -> np.ndarray:
    """Update standard normal `weights`, `(chains, rows, columns)` (Murray and others, 2010)."""
    direction = streams.normal(*weights.shape[1:])

    def rotated(angle: np.ndarray) -> np.ndarray:
        return weights * np.cos(angle)[:, None, None] + direction * np.sin(angle)[:, None, None]

    return rotated(_shrink(lambda angle: log_likelihood(rotated(angle)), 2 * np.pi, streams))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Flattened:
    """A distribution's leaves. NumPyro takes longer to list them than to give a density."""

    leaves: list
    structure: Any = dataclasses.field(metadata={"static": True})


@jax.jit
def _log_prior(flat: _Flattened, value: jax.Array) -> jax.Array:
    prior = jax.tree.unflatten(flat.structure, flat.leaves)
    return jax.numpy.where(prior.support(value), prior.log_prob(value), -np.inf)


_CLOSED_FORMS: dict[type, Callable[..., float]] = {
    dist.LogNormal: lambda v, p: -math.log(v) - ((math.log(v) - p.loc) / p.scale) ** 2 / 2,
    dist.InverseGamma: lambda v, p: -(p.concentration + 1) * math.log(v) - p.rate / v,
}
"""The logs of a table's priors, up to constants. Calls to JAX took a third of a small sweep."""


def _prior_density(prior: Any, copies: int) -> Callable[[np.ndarray], np.ndarray]:
    """One chain at a time, since vectorised functions round differently with the batch's size."""
    if (form := _CLOSED_FORMS.get(type(prior))) and copies == 1:
        own = SimpleNamespace(**{n: float(getattr(prior, n)) for n in prior.arg_constraints})
        return lambda values: np.array([form(value, own) for value in values.tolist()])
    flat = _Flattened(*jax.tree.flatten(prior))
    return lambda values: np.concatenate(
        [np.asarray(_log_prior(flat, own)) for own in values.reshape(-1, copies)]
    )


def slice_positive(
    values: np.ndarray,
    prior: Any,
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    streams: Streams,
) -> np.ndarray:
    """Update a positive parameter, `(chains,)`, on the log scale and under any prior."""
    log_prior = _prior_density(prior, streams.copies)

    def log_density(shift: np.ndarray) -> np.ndarray:
        moved = values * np.exp(shift)
        return log_likelihood(moved) + log_prior(moved) + shift

    return values * np.exp(_shrink(log_density, _LOG_BRACKET, streams))
