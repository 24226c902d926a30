"""The limit GP under any likelihood: draws of the function at the training rows."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...models._likelihoods.base import Latent
from .._runtime.linalg import eigenbasis, normal_root
from .._runtime.memory import require_gp_size
from .draws import pooled, require_finite
from .sampled import DrawnPosterior
from .schema import stored

VALUES = "values"
"""The name of those draws, `(chains, draws, *latents, rows)`."""


@stored("LatentGPPosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class LatentGPPosterior(DrawnPosterior):
    """The posterior of `method="gp"` where it has no closed form. Each draw conditions the GP."""

    def leave_one_out(self) -> np.ndarray:
        """`log p(y_i | the other rows)` for each training row, by importance sampling."""
        return self._leave_one_out()[0]

    @functools.cached_property
    def _whitener(self) -> np.ndarray:
        """From values at the training rows to independent coordinates, `(coordinates, rows)`."""
        with jax.enable_x64(True):
            values, vectors = eigenbasis(self.model._kernel(self._x, self._x))
        return (vectors[:, values > 0] / np.sqrt(values[values > 0])).T

    @functools.cached_property
    def _coordinates(self) -> np.ndarray:
        return self._draws.weights[VALUES] @ self._whitener.T

    def _loadings(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            require_finite(self.model._kernel(x, None), x)
        return self._whitener @ self.model._kernel(self._x, x)

    def _latent(self, x: np.ndarray) -> Latent:
        loadings = self._loadings(x)
        unexplained = np.maximum(self.model._kernel(x, None) - (loadings**2).sum(0), 0)
        means = np.concatenate(np.tensordot(self._coordinates, loadings, 1))
        weights = np.full((len(means), 1), 1 / len(means))
        return Latent(means, unexplained[None], weights, pooled(self._parameters))

    def _sample(self, x: np.ndarray) -> np.ndarray:
        require_gp_size(len(x), "Draw at fewer rows, or use predict(x).")
        loadings = self._loadings(x)
        means = np.tensordot(self._coordinates, loadings, 1)
        root = normal_root(self.model._kernel(x, x) - loadings.T @ loadings)
        return means + np.tensordot(self._rng("new rows").standard_normal(means.shape), root, 1)

    def _mean(self, x: Any) -> jax.Array:
        coefficients = jnp.asarray(self._coordinates.mean((0, 1)) @ self._whitener)
        return coefficients @ self.model._kernel(jnp.array(self._x), jnp.asarray(x))
