"""The posterior as a density on one unconstrained vector, for the methods that use gradients."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to
from numpyro.distributions.transforms import IdentityTransform

from ...models._arrays import Array, Frozen
from ...models._likelihoods.gaussian import normal_log_density
from ...models._networks.base import Network
from ...models._priors import Weight
from .._runtime.streams import Streams
from .conditional import draw_block, log_evidence
from .runner import State


def can_collapse(model: Network, num_columns: int) -> bool:
    """The linear block can be integrated out only if its prior is normal."""
    return model._weights(num_columns)[model._linear].prior.is_normal


def collapsing_pays(model: Network, num_rows: int, num_columns: int) -> bool:
    """Say whether the factorisation costs at most a small multiple of a plain gradient."""
    shapes = model._weights(num_columns)
    side = min(shapes[model._linear].size, num_rows)
    cheap = side <= 64 or side**2 <= 32 * sum(weight.size for weight in shapes.values())
    return cheap and can_collapse(model, num_columns)


def initial_noise(model: Network, y: np.ndarray, streams: Streams) -> np.ndarray:
    """A start for each chain's noise: a fraction of the targets' spread, if the prior allows."""
    prior = model.likelihood._prior
    if prior is None:
        return np.full(len(streams), model.likelihood.std)
    spread = (np.sqrt(np.mean(y**2)) or 1.0) * (0.1 + 0.3 * streams.uniform())
    lower = float(getattr(prior.support, "lower_bound", 0))
    upper = float(getattr(prior.support, "upper_bound", np.inf))
    inside = (spread > lower) & (spread < upper)
    return np.where(inside, spread, (lower + min(upper, 3 * lower or upper)) / 2)


class Target(Frozen):
    """The weights that are not collapsed, flattened in order, and then the noise if inferred.

    Everything numerical is a leaf, so one compilation serves all problems of the same shape.
    """

    model: Network
    inputs: Array
    y: Array
    num_columns: int = eqx.field(static=True)
    collapse: bool = eqx.field(static=True)

    @classmethod
    def build(cls, model: Network, x: np.ndarray, y: np.ndarray, collapse: bool) -> Self:
        return cls(model, model._encode(x), y, x.shape[1], collapse)

    @property
    def shapes(self) -> dict[str, Weight]:
        shapes = self.model._weights(self.num_columns)
        return {n: w for n, w in shapes.items() if not (self.collapse and n == self.model._linear)}

    @property
    def size(self) -> int:
        inferred = self.model.likelihood._prior is not None
        return sum(weight.size for weight in self.shapes.values()) + inferred

    def initial(self, streams: Streams) -> np.ndarray:
        """Dispersed starting points, `(chains, size)`."""
        z, prior = streams.normal(self.size), self.model.likelihood._prior
        if prior is not None:
            start = initial_noise(self.model, self.y, streams)
            z[:, -1] = np.array(_unconstrain(prior, start)) / self._noise_scale
        return z

    @property
    def _noise_scale(self) -> float:
        """About the posterior spread of the log noise, so that all coordinates move alike."""
        return min(1.0, 2 / math.sqrt(len(self.y)))

    def unpack(self, z: Array) -> tuple[dict[str, Array], Array, Array]:
        """The weights, the noise, and the log prior density of `z`."""
        weights, start, log_prior = {}, 0, 0.0
        for name, weight in self.shapes.items():
            values = z[..., start : start + weight.size]
            start += weight.size
            if weight.prior.is_normal:
                log_prior -= (values * values).sum(-1) / 2
            else:
                values, log_density = constrain(weight.prior.distribution, values, weight.prior.std)
                log_prior += log_density.sum(-1)
            weights[name] = values.reshape(*z.shape[:-1], *weight.shape)
        prior = self.model.likelihood._prior
        if prior is None:
            return weights, self.model.likelihood.std, log_prior
        noise_std, log_density = constrain(prior, z[..., -1] * self._noise_scale)
        return weights, noise_std, log_prior + log_density

    def potential(self, z: Array) -> Array:
        """The negative log posterior density, up to a constant."""
        weights, noise_std, log_prior = self.unpack(z)
        if self.collapse:
            block = self.model._block(weights, self.inputs)
            return -log_prior - log_evidence(block, self.y, noise_std**2)
        residual = self.y - self.model._forward(weights, self.inputs)
        return -log_prior - normal_log_density(residual, noise_std**2).sum()

    def complete(self, z: np.ndarray, streams: Streams, stats: dict[str, np.ndarray]) -> State:
        """Turn points `(chains, size)` into states, redrawing a collapsed block exactly."""
        weights, noise_std, _ = jax.tree.map(np.asarray, self.unpack(z))
        noise_std = np.broadcast_to(noise_std, len(z))
        block, linear = self.model._block(weights, self.inputs), self.model._linear
        if self.collapse:
            shape = self.model._weights(self.num_columns)[linear].shape
            weights[linear] = draw_block(block, self.y, noise_std**2, streams).reshape(-1, *shape)
        return State(weights, noise_std, block.apply(weights[linear].reshape(len(z), -1)), stats)


def batch_length(target: Target) -> int:
    """How many draws to complete at once: enough to hide Python's overhead, in little memory."""
    rows, model = len(target.y), target.model
    side = min(rows, model._weights(target.num_columns)[model._linear].size)
    floats = target.size + rows * (model._floats_per_row(target.num_columns) + side)
    return int(np.clip(2**19 // floats, 1, 25))


@jax.jit
def constrain(distribution: Any, free: Array, std: float = 1.0) -> tuple[Array, Array]:
    """Map to the distribution's support, and give the log density of `free`, up to a constant."""
    transform = biject_to(distribution.support)
    if isinstance(transform, IdentityTransform):
        free = free * std  # Unit variance, like every other coordinate.
    value = transform(free)
    return value, distribution.log_prob(value) + transform.log_abs_det_jacobian(free, value)


@jax.jit
def _unconstrain(distribution: Any, value: Array) -> Array:
    return jnp.asarray(biject_to(distribution.support).inv(value))
