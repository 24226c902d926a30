"""The exact GP under noise of one size (Eq. 3 and 4), in the eigenbasis of its kernel matrix.

There the function's coordinates are independent given the noise. That is stable for kernels of low
rank and for no noise at all, and one decomposition serves every size of noise.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ...models._likelihoods.averages.normal_mixture import normal_log_density
from ...models._likelihoods.forms import Normals
from ...models._networks.base import Network
from .._runtime.linalg import eigenbasis, normal_root, require_finite
from .._runtime.memory import require_gp_size
from .left_out import leave_out
from .mixture import Generators


class Eigenbasis(NamedTuple):
    """Of a network's limit kernel at the training rows."""

    model: Network
    x: np.ndarray
    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, model: Network, x: np.ndarray) -> Self:
        with jax.enable_x64(True):
            return cls(model, x, *eigenbasis(model.kernel_matrix(x, x)))

    def log_marginal_likelihood(self, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Eq. 4, for each of these variances of the noise."""
        return normal_log_density(y @ self.vectors, self.values + noise[..., None]).sum(-1)

    def whitener(self) -> np.ndarray:
        """From the kernel at the training rows to the loadings, `(coordinates, rows)`."""
        kept = self.values > 0
        return (self.vectors[:, kept] / np.sqrt(self.values[kept])).T

    def loadings(self, x: np.ndarray) -> np.ndarray:
        """How the function at `x` depends on the whitened coordinates, `(coordinates, rows)`."""
        with np.errstate(over="ignore", invalid="ignore"):
            require_finite(self.model.kernel_matrix(x, None), x)
        return self.whitener() @ self.model.kernel_matrix(self.x, x)


@dataclasses.dataclass(frozen=True, eq=False)
class EigenGP:
    """A `Solver` of observations `(sets, functions, rows)`, with one noise in each set."""

    basis: Eigenbasis
    observed: Normals

    @property
    def num_sets(self) -> int:
        return max(map(len, self.observed))

    def predict(self, x: np.ndarray) -> Normals:
        loadings = self.basis.loadings(x)
        prior = self.basis.model.kernel_matrix(x, None)
        unexplained = np.maximum(prior - (loadings**2).sum(0), 0)
        means = np.tensordot(self._coordinates.means, loadings, 1)
        explained = np.tensordot(self._coordinates.variances, loadings**2, 1)
        return Normals(means, unexplained + explained)

    def left_out(self) -> Normals:
        inverse = 1 / (self.basis.values + self.observed.variances)
        solution = np.tensordot(inverse * self._projections, self.basis.vectors.T, 1)
        return leave_out(self.observed, solution, np.tensordot(inverse, self.basis.vectors.T**2, 1))

    def draw_sets(self, x: np.ndarray, sets: np.ndarray, generators: Generators) -> np.ndarray:
        require_gp_size(len(x), "Draw at fewer rows, or use predict(x).")
        means, variances = np.broadcast_arrays(*self._coordinates)
        coordinates = generators.coordinates.normal(means[sets], np.sqrt(variances[sets]))
        loadings = self.basis.loadings(x)
        explained = np.tensordot(coordinates, loadings, 1)
        root = normal_root(self.basis.model.kernel_matrix(x, x) - loadings.T @ loadings)
        normal = generators.new_rows.standard_normal(explained.shape)
        return explained + np.tensordot(normal, root, 1)

    def traced_mean(self, x: Any, weights: np.ndarray) -> jax.Array:
        coefficients = np.tensordot(weights, self._coordinates.means, 1) @ self.basis.whitener()
        across = self.basis.model.kernel_matrix(jnp.array(self.basis.x), jnp.asarray(x))
        return jnp.asarray(coefficients) @ across

    @functools.cached_property
    def _projections(self) -> np.ndarray:
        return np.tensordot(self.observed.means, self.basis.vectors, 1)

    @functools.cached_property
    def _coordinates(self) -> Normals:
        """The posterior of the whitened coordinates."""
        kept = self.basis.values > 0
        values = self.basis.values[kept]
        total = values + self.observed.variances
        means = np.sqrt(values) * self._projections[..., kept] / total
        return Normals(means, self.observed.variances / total)
