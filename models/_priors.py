"""Priors on weights: a shape of distribution, standardised to mean 0 and variance 1."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from ._arrays import is_traced


@dataclasses.dataclass(frozen=True)
class Prior:
    """A scalar distribution and the divisor of its draws. Equal distributions compare equal."""

    distribution: Any = dataclasses.field(compare=False)
    std: float
    identity: Hashable

    @property
    def is_normal(self) -> bool:
        return self.identity == "normal"


NORMAL = Prior(dist.Normal(0.0, 1.0, validate_args=False), 1.0, "normal")


class Weight(NamedTuple):
    """An array of independent weights."""

    shape: tuple[int, ...]
    prior: Prior = NORMAL

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def as_scalar_distribution(value: Any, name: str) -> Any:
    """Return a copy whose scalar parameters are Python floats, which suit either precision."""
    if not isinstance(value, dist.Distribution):
        raise ValueError(f"{name} must be a NumPyro distribution, but got {value!r}.")
    if value.shape() != () or value.is_discrete:
        raise ValueError(
            f"{name} must be a continuous distribution of one number, but got "
            f"{type(value).__name__} of shape {value.shape()}."
        )
    if is_traced(value):
        return value
    return jax.tree.map(lambda leaf: np.array(leaf).tolist() if np.ndim(leaf) == 0 else leaf, value)


def site_priors(core_prior: Any, num_sites: int) -> tuple[Prior, ...]:
    """Check `core_prior` (None, one distribution or one for each site) and give each site's."""
    if not isinstance(core_prior, tuple):
        return (_standardise(core_prior),) * num_sites
    if len(core_prior) != num_sites:
        raise ValueError(
            f"core_prior must be one distribution or one for each of the {num_sites} sites, "
            f"but got {len(core_prior)}."
        )
    return tuple(map(_standardise, core_prior))


def _standardise(distribution: Any) -> Prior:
    if distribution is None:
        return NORMAL
    distribution = as_scalar_distribution(distribution, "core_prior")
    name = type(distribution).__name__
    try:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            mean, variance = float(distribution.mean), float(distribution.variance)
    except NotImplementedError:
        raise ValueError(
            f"core_prior must state its mean and variance, and {name} does not."
        ) from None
    if not 0 < variance < math.inf:
        raise ValueError(f"core_prior must have a finite variance, but {name}'s is {variance}.")
    if not abs(mean) <= 1e-9 * math.sqrt(variance):
        raise ValueError(f"core_prior must have mean 0, but {name}'s is {mean}.")
    if type(distribution) is dist.Normal:
        return NORMAL
    leaves, structure = jax.tree.flatten(distribution)
    identity = (str(structure), *(np.asarray(leaf).tobytes() for leaf in leaves))
    return Prior(distribution, math.sqrt(variance), identity)
