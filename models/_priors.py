"""Priors: on weights, standardised to mean 0 and variance 1, and on positive parameters."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any, Self

import jax
import numpy as np
import numpyro.distributions as dist

from ._arrays import Array, is_traced
from ._checks import as_count, as_scale

_MEDIAN_DRAWS = 255
"""Few distributions state their median. It only sets where chains start, and checks of range."""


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


@dataclasses.dataclass(frozen=True)
class ScalePrior(Prior):
    """The prior on a positive scale. Unlike a weight's, its draws are used as they are."""

    median: float

    @classmethod
    def of(cls, distribution: Any, name: str) -> Self:
        if not isinstance(distribution, dist.Distribution):
            raise ValueError(f"{name} must be a NumPyro distribution, but got {distribution!r}.")
        distribution = as_positive_parameter(distribution, f"The {name}'s", name)
        return cls(distribution, 1.0, _identity(distribution), typical_value(distribution))


def typical_value(parameter: Any) -> float:
    """A number itself, or a prior's median."""
    if not isinstance(parameter, dist.Distribution):
        return parameter
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return float(np.median(parameter.sample(jax.random.key(0), (_MEDIAN_DRAWS,))))


@dataclasses.dataclass(frozen=True)
class Weight:
    """An array of independent weights, each with mean 0 and variance 1.

    Args:
        shape: The array's shape.
        prior: A NumPyro distribution of one number; normal by default. It gives the shape only:
            a network receives its draws divided by its standard deviation.
    """

    shape: tuple[int, ...]
    prior: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list):
            raise ValueError(f"A Weight's shape must be a tuple, but got {self.shape!r}.")
        shape = tuple(as_count(size, "Each size of a Weight") for size in self.shape)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "prior", _standardise(self.prior, "A Weight's prior"))

    @property
    def size(self) -> int:
        """The number of weights."""
        return math.prod(self.shape)

    @property
    def distribution(self) -> dist.Distribution:
        """Of the whole array, as its sample site draws it."""
        return independent(self.prior.distribution, *self.shape)


def independent(prior: dist.Distribution, *shape: int) -> dist.Distribution:
    """An array of independent draws from `prior`, as one event."""
    return prior.expand(shape).to_event(len(shape))


def as_positive_parameter(value: Any, owner: str, name: str) -> Any:
    """Return a positive number, or a prior on positive numbers."""
    if not isinstance(value, dist.Distribution):
        return as_scale(value, f"{owner} {name}")
    prior = as_scalar_distribution(value, f"{owner} prior")
    lowest = getattr(prior.support, "lower_bound", -np.inf)
    if not is_traced(lowest) and lowest < 0:
        raise ValueError(
            f"{owner} prior must be on positive numbers, such as HalfNormal or LogNormal, "
            f"but got {type(prior).__name__}."
        )
    return prior


@jax.jit
def constrain(distribution: Any, free: Array) -> tuple[Array, Array]:
    """Map real numbers to the distribution's support, and give the log density of `free`."""
    transform = dist.biject_to(distribution.support)
    value = transform(free)
    return value, distribution.log_prob(value) + transform.log_abs_det_jacobian(free, value)


@jax.jit
def unconstrain(distribution: Any, value: Array) -> Array:
    """The inverse of `constrain`'s map."""
    return dist.biject_to(distribution.support).inv(value)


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


def _standardise(distribution: Any, what: str = "core_prior") -> Prior:
    if distribution is None:
        return NORMAL
    if isinstance(distribution, Prior):
        return distribution
    distribution = as_scalar_distribution(distribution, what)
    name = type(distribution).__name__
    try:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            mean = float(distribution.mean)
            variance = float(distribution.variance)
    except NotImplementedError:
        raise ValueError(f"{what} must state its mean and variance, and {name} does not.") from None
    if not 0 < variance < math.inf:
        raise ValueError(f"{what} must have a finite variance, but {name}'s is {variance}.")
    if not abs(mean) <= 1e-9 * math.sqrt(variance):
        raise ValueError(f"{what} must have mean 0, but {name}'s is {mean}.")
    if type(distribution) is dist.Normal:
        return NORMAL
    return Prior(distribution, math.sqrt(variance), _identity(distribution))


def _identity(distribution: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(distribution)
    return (str(structure), *(np.asarray(leaf).tobytes() for leaf in leaves))
