"""The exact posterior of a network's limit GP (Eq. 3 and 4).

Everything is done in the eigenbasis of the kernel matrix, where the function's coordinates are
independent given the noise. That is stable for kernels of low rank and for almost no noise, and
makes quadrature over the noise cheap.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ...models._likelihoods.gaussian import normal_log_density
from .._samplers.target import constrain
from .base import Posterior, require_finite
from .prediction import Mixture

MOST_ROWS = 5000
"""The most rows of an exact GP, and of one joint draw from it. Time grows with their cube."""
_NUM_NODES = 160


def require_gp_size(num_rows: int, remedy: str) -> None:
    """Refuse a kernel matrix that is too large, before it is formed."""
    if num_rows > MOST_ROWS:
        raise ValueError(
            f"The exact GP takes at most {MOST_ROWS:,} rows, but got {num_rows:,}. {remedy}"
        )


def eigenbasis(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of a covariance, with those lost in rounding set to 0."""
    values, vectors = np.linalg.eigh(matrix)
    return np.where(values > 10 * np.finfo(float).eps * values[-1], values, 0), vectors


def normal_root(matrix: np.ndarray) -> np.ndarray:
    """The symmetric root of a covariance that may be singular. It varies smoothly with the matrix,
    so the same random numbers give like draws from like kernels.
    """
    values, vectors = eigenbasis(matrix)
    return (vectors * np.sqrt(values)) @ vectors.T


class _Solution(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    projections: np.ndarray  # Of y on the eigenvectors.
    noise_stds: np.ndarray  # The quadrature's nodes,
    weights: np.ndarray  # and their posterior weights.
    log_marginal_likelihood: float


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
        inverse = 1 / (solution.values + solution.noise_stds[:, None] ** 2)
        precision = inverse @ solution.vectors.T**2
        residual = (inverse * solution.projections) @ solution.vectors.T / precision
        given_noise = normal_log_density(residual, 1 / precision)
        return -np.asarray(scipy.special.logsumexp(-given_noise, 0, b=solution.weights[:, None]))

    @functools.cached_property
    def noise_std(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleMethodOverride]
        rng = np.random.default_rng([self._seed, 0])
        return rng.choice(self._solution.noise_stds, self._shape, p=self._solution.weights)

    @functools.cached_property
    def _solution(self) -> _Solution:
        with jax.enable_x64(True):
            values, vectors = eigenbasis(self.model._kernel(self._x, self._x))
            projections = self._y @ vectors

            def log_likelihood(stds: np.ndarray) -> np.ndarray:
                terms = (normal_log_density(projections, values + s * s).sum() for s in stds)
                return np.fromiter(terms, float)

            prior = self.model.likelihood._prior
            if prior is None:
                stds, log_weights = np.array([self.model.likelihood.std]), np.zeros(1)
            else:
                stds, log_weights = _noise_quadrature(prior, log_likelihood)
        log_weights = log_weights + log_likelihood(stds)
        total = float(np.asarray(scipy.special.logsumexp(log_weights)))
        weights = scipy.special.softmax(log_weights)
        return _Solution(values, vectors, projections, stds, weights, total)

    def _loadings(self, x: np.ndarray) -> np.ndarray:
        """How the function at `x` depends on the whitened coordinates, `(coordinates, rows)`."""
        values, vectors = self._solution[:2]
        with np.errstate(over="ignore", invalid="ignore"):
            require_finite(self.model._kernel(x, None), x)
        return (vectors[:, values > 0] / np.sqrt(values[values > 0])).T @ self.model._kernel(
            self._x, x
        )

    def _coordinates(self, noise_std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitened coordinates' posterior mean and variance, for each noise."""
        values, _, projections = self._solution[:3]
        total = values[values > 0] + noise_std[..., None] ** 2
        return (np.sqrt(values) * projections)[values > 0] / total, noise_std[
            ..., None
        ] ** 2 / total

    @property
    def _num_components(self) -> int:
        return max(len(self._solution.weights), len(self._x) // 4)  # The loadings take room too.

    def _mixture(self, x: np.ndarray) -> Mixture:
        stds, loadings = self._solution.noise_stds, self._loadings(x)
        mean, variance = self._coordinates(stds)
        unexplained = np.maximum(self.model._kernel(x, None) - (loadings**2).sum(0), 0)
        variances = unexplained + variance @ loadings**2
        return Mixture(
            mean @ loadings, variances, stds[:, None] ** 2, self._solution.weights[:, None]
        )

    def _coordinate_draws(self) -> np.ndarray:
        mean, variance = self._coordinates(self.noise_std)
        return np.random.default_rng([self._seed, 1]).normal(mean, np.sqrt(variance))

    def _sample(self, x: np.ndarray) -> np.ndarray:
        require_gp_size(len(x), "Draw at fewer rows, or use predict(x).")
        loadings = self._loadings(x)
        unexplained = self.model._kernel(x, x) - loadings.T @ loadings
        normal = np.random.default_rng([self._seed, 2]).standard_normal((*self._shape, len(x)))
        return self._coordinate_draws() @ loadings + normal @ normal_root(unexplained)

    def _stats(self) -> dict[str, np.ndarray]:
        coordinates = self._coordinate_draws()
        residual = self._y - coordinates @ self._loadings(self._x)
        log_likelihood = normal_log_density(residual, self.noise_std[..., None] ** 2).sum(-1)
        return {"energy": (coordinates**2).sum(-1) / 2 - log_likelihood}


def _noise_quadrature(prior: Any, log_likelihood: Any) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for the prior, on the stretch where the posterior has its mass."""

    def on_grid(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stds, log_prior = map(np.array, constrain(prior, free))
        return stds, np.nan_to_num(log_prior, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    grid = np.linspace(-60, 60, _NUM_NODES)
    for _ in range(4):
        stds, log_prior = on_grid(grid)
        density = log_prior + log_likelihood(stds)
        held = np.flatnonzero(density >= density.max() - 20)
        ends = np.clip([held[0] - 1, held[-1] + 1], 0, _NUM_NODES - 1)
        grid = np.linspace(grid[ends[0]], grid[ends[1]], _NUM_NODES)
    stds, log_prior = on_grid(grid)
    return stds, log_prior + np.log(grid[1] - grid[0])
