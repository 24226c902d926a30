"""The exact posterior of a network's limit GP (Eq. 3 and 4).

Everything is done in the eigenbasis of the kernel matrix, where the function's coordinates are
independent given the noise. That is stable for kernels of low rank and for almost no noise, and
makes quadrature over the noise cheap.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from ...models._likelihoods.base import Latent, Parameters
from ...models._likelihoods.normal_mixture import normal_log_density
from ...models._priors import constrain
from .._runtime.linalg import eigenbasis, normal_root
from .._runtime.memory import require_gp_size
from .base import Posterior
from .draws import require_finite
from .schema import stored

_NUM_NODES = 160
"""On a stretch of some twelve posterior standard deviations, far more than the error needs."""
_NUM_ZOOMS = 4
"""Each narrows the stretch up to eightyfold, which resolves even a prior that all but fixes it."""
_NEGLIGIBLE = 20
"""The quadrature leaves out what lies this many nats below the mode."""


class _Solution(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    projections: np.ndarray  # Of y on the eigenvectors.
    nodes: dict[str, np.ndarray]  # The likelihood's parameters at the quadrature's nodes,
    weights: np.ndarray  # and their posterior weights.
    log_marginal_likelihood: float


@stored("GPPosterior")
@dataclasses.dataclass(frozen=True, eq=False)
class GPPosterior(Posterior):
    """The posterior of `fit(..., method="gp")`. Its draws are independent."""

    _shape: tuple[int, int] = dataclasses.field(repr=False)

    @property
    def log_marginal_likelihood(self) -> float:
        """`log p(y)`, Eq. 4, with a noise prior integrated out."""
        return self._solution.log_marginal_likelihood

    def leave_one_out(self) -> np.ndarray:
        """`log p(y_i | the other rows)` for each training row, in closed form."""
        solution = self._solution
        inverse = 1 / (solution.values + self._noise(solution.nodes))
        precision = inverse @ solution.vectors.T**2
        residual = (inverse * solution.projections) @ solution.vectors.T / precision
        given_noise = normal_log_density(residual, 1 / precision)
        return -np.asarray(scipy.special.logsumexp(-given_noise, 0, b=solution.weights[:, None]))

    def _leave_one_out(self) -> tuple[np.ndarray, None]:
        return self.leave_one_out(), None

    @functools.cached_property
    def _parameters(self) -> dict[str, np.ndarray]:  # pyright: ignore
        nodes, weights = self._solution.nodes, self._solution.weights
        chosen = self._rng("parameters").choice(len(weights), self._shape, p=weights)
        return {name: values[chosen] for name, values in nodes.items()}

    @property
    def _draws_shape(self) -> tuple[int, int]:
        return self._shape

    def _noise(self, parameters: Parameters) -> np.ndarray:
        """The noise variance, with an axis to broadcast against coordinates or rows."""
        return self.model.likelihood._normal_form(self._y, parameters).variance[..., None]

    @functools.cached_property
    def _solution(self) -> _Solution:
        likelihood = self.model.likelihood
        with jax.enable_x64(True):
            values, vectors = eigenbasis(self.model._kernel(self._x, self._x))
            projections = self._y @ vectors

            def log_likelihood(nodes: Parameters) -> np.ndarray:
                return normal_log_density(projections, values + self._noise(nodes)).sum(-1)

            nodes, log_weights = _quadrature(likelihood._priors, likelihood._fixed, log_likelihood)
        log_weights = log_weights + log_likelihood(nodes)
        total = float(np.asarray(scipy.special.logsumexp(log_weights)))
        weights = scipy.special.softmax(log_weights)
        return _Solution(values, vectors, projections, nodes, weights, total)

    def _whitener(self) -> np.ndarray:
        """From the kernel at the training rows to the loadings, `(coordinates, rows)`."""
        values, vectors = self._solution[:2]
        return (vectors[:, values > 0] / np.sqrt(values[values > 0])).T

    def _loadings(self, x: np.ndarray) -> np.ndarray:
        """How the function at `x` depends on the whitened coordinates, `(coordinates, rows)`."""
        with np.errstate(over="ignore", invalid="ignore"):
            require_finite(self.model._kernel(x, None), x)
        return self._whitener() @ self.model._kernel(self._x, x)

    def _coordinates(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The whitened coordinates' posterior mean and variance, for each noise."""
        values, _, projections = self._solution[:3]
        kept, noise = values > 0, self._noise(parameters)
        total = values[kept] + noise
        return (np.sqrt(values) * projections)[kept] / total, noise / total

    @property
    def _floats_per_row(self) -> int:
        return max(len(self._solution.weights), len(self._x) // 4)  # The loadings take room too.

    def _latent(self, x: np.ndarray) -> Latent:
        nodes, loadings = self._solution.nodes, self._loadings(x)
        mean, variance = self._coordinates(nodes)
        unexplained = np.maximum(self.model._kernel(x, None) - (loadings**2).sum(0), 0)
        variances = unexplained + variance @ loadings**2
        return Latent(mean @ loadings, variances, self._solution.weights[:, None], nodes)

    def _sample(self, x: np.ndarray) -> np.ndarray:
        require_gp_size(len(x), "Draw at fewer rows, or use predict(x).")
        mean, variance = self._coordinates(self._parameters)
        coordinates = self._rng("coordinates").normal(mean, np.sqrt(variance))
        loadings = self._loadings(x)
        unexplained = self.model._kernel(x, x) - loadings.T @ loadings
        normal = self._rng("new rows").standard_normal((*self._shape, len(x)))
        return coordinates @ loadings + normal @ normal_root(unexplained)

    def _mean(self, x: Any) -> jax.Array:
        solution = self._solution
        coefficients = solution.weights @ self._coordinates(solution.nodes)[0] @ self._whitener()
        return jnp.asarray(coefficients) @ self.model._kernel(jnp.array(self._x), jnp.asarray(x))


def _quadrature(
    priors: dict[str, Any], fixed: dict[str, float], log_likelihood: Callable[..., np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Nodes and log weights for at most one prior, where the posterior has its mass."""
    if not priors:
        return {name: np.array([value]) for name, value in fixed.items()}, np.zeros(1)
    ((inferred, prior),) = priors.items()

    def on_grid(free: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        values, log_prior = map(np.array, constrain(prior, free))
        nodes = {name: np.full(len(free), value) for name, value in fixed.items()}
        return nodes | {inferred: values}, np.where(np.isfinite(log_prior), log_prior, -np.inf)

    grid = np.linspace(-60, 60, _NUM_NODES)  # Scales from 1e-26 to 1e26.
    for _ in range(_NUM_ZOOMS):
        nodes, log_prior = on_grid(grid)
        density = log_prior + log_likelihood(nodes)
        held = np.flatnonzero(density >= density.max() - _NEGLIGIBLE)
        ends = np.clip([held[0] - 1, held[-1] + 1], 0, _NUM_NODES - 1)
        grid = np.linspace(grid[ends[0]], grid[ends[1]], _NUM_NODES)
    nodes, log_prior = on_grid(grid)
    return nodes, log_prior + np.log(grid[1] - grid[0])
