"""A guide whose covariance is a Kronecker product within each array of weights."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import autoguide

LONGEST_AXIS = 256
"""A factor has the square of its axis in parameters, so a longer axis stays uncorrelated."""


def correlated_axes(shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, int, int]]:
    """For each factor: the number of its array, its axis there, and that axis' length."""
    return [
        (number, axis, length)
        for number, shape in enumerate(shapes)
        for axis, length in enumerate(shape)
        if 1 < length <= LONGEST_AXIS
    ]


class KroneckerNormal(dist.Distribution):
    """Independent normals, mixed along each axis of each array by a unit lower triangle.

    Neighbouring sites read like inputs, and the rows pin only a few directions of each bond. So
    the posterior's correlations run along the axes, which a mean-field guide cannot follow.

    Args:
        loc, scale: Of the whole vector, which holds arrays of these `shapes` one after another.
        factors: For each of `correlated_axes`, a square matrix whose lower triangle is used.
    """

    support = dist.constraints.real_vector  # pyright: ignore
    pytree_data_fields = ("loc", "scale", "factors")
    pytree_aux_fields = ("shapes",)

    def __init__(self, loc: Any, scale: Any, factors: list, shapes: tuple) -> None:
        self.loc = loc
        self.scale = scale
        self.factors = factors
        self.shapes = shapes
        super().__init__((), jnp.shape(loc), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        white = jax.random.normal(key, sample_shape + self.event_shape, self.loc.dtype)
        return self.loc + self._mixed(self.scale * white, inverse=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        white = self._mixed(value - self.loc, inverse=True) / self.scale
        return (white**2).sum(-1) / -2 + len(self.loc) / 2 - self.entropy()

    def entropy(self) -> Any:
        """A unit triangle leaves volumes as they are."""
        return jnp.log(self.scale).sum() + len(self.loc) * math.log(2 * math.pi * math.e) / 2

    def _mixed(self, values: Any, inverse: bool) -> Any:
        batch = values.shape[:-1]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        parts = zip(jnp.split(values, ends[:-1], -1), self.shapes, strict=True)
        arrays = [part.reshape(batch + shape) for part, shape in parts]
        for (number, axis, length), factor in zip(
            correlated_axes(self.shapes), self.factors, strict=True
        ):
            matrix = jnp.eye(length) + jnp.tril(factor, -1)
            axis = len(batch) + axis
            matrix = jnp.linalg.inv(matrix) if inverse else matrix
            arrays[number] = jnp.moveaxis(jnp.tensordot(matrix, arrays[number], (1, axis)), 0, axis)
        return jnp.concatenate([array.reshape(*batch, -1) for array in arrays], -1)


class AutoKroneckerNormal(autoguide.AutoContinuous):
    """NumPyro's autoguide of that distribution, for a model whose one site is the vector."""

    def __init__(self, model: Any, *, init_loc_fn: Any, init_scale: float, shapes: tuple) -> None:
        self._init_scale = init_scale
        self._shapes = shapes
        super().__init__(model, init_loc_fn=init_loc_fn)

    def _get_posterior(self) -> KroneckerNormal:
        scale = jnp.full(self.latent_dim, self._init_scale)
        factors = [jnp.zeros((length, length)) for *_, length in correlated_axes(self._shapes)]
        return self.get_posterior(
            {
                "loc": numpyro.param("loc", self._init_latent),
                "scale": numpyro.param("scale", scale, constraint=dist.constraints.positive),
                **{f"factor{i}": numpyro.param(f"factor{i}", v) for i, v in enumerate(factors)},
            }
        )

    def get_posterior(self, params: Any) -> KroneckerNormal:  # pyright: ignore
        factors = [params[f"factor{i}"] for i in range(len(correlated_axes(self._shapes)))]
        return KroneckerNormal(params["loc"], params["scale"], factors, self._shapes)
