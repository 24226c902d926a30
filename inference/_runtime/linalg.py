"""The linear algebra of normal distributions."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from ...models._arrays import Array, namespace
from .cholesky import factor_in_place, invert_factor, square_factor

ROUNDING = 1e-14
"""A Gram matrix's rounding error, over its trace: some tens of float64's epsilon."""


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


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor of `covariance`, which is overwritten."""
    return invert_factor(factor_in_place(covariance))


def invert(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and the log determinant of `covariance`, which is overwritten."""
    inverse = whitener(covariance)
    log_determinant = -2 * float(np.log(inverse.diagonal()).sum())
    return square_factor(inverse), log_determinant


def add_noise(matrix: Array, variance: Array) -> tuple[Array, Array]:
    """Add the variance to the diagonal, in place for NumPy, and return both.

    The variance is raised by the matrix's rounding error, so that almost no noise cannot break a
    factorisation.
    """
    if namespace(matrix, variance) is not np:
        variance = variance + ROUNDING * jax.lax.stop_gradient(jnp.trace(matrix))
        return matrix + variance * jnp.eye(len(matrix)), variance
    if matrix.shape[:-2] != variance.shape:  # One site's block is the same for every chain.
        matrix = np.broadcast_to(matrix, variance.shape + matrix.shape[-2:]).copy()
    diagonal = np.einsum("...ii->...i", matrix)
    variance = variance + ROUNDING * diagonal.sum(-1)
    diagonal += variance[..., None]
    return matrix, variance


def determinant_and_quadratic(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """`log det M` and `v' M^-1 v`: for a batch in NumPy, or for one matrix in JAX."""
    return (_numpy_terms if namespace(matrix, vector) is np else _jax_terms)(matrix, vector)


def _numpy_terms(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From one factor, of `matrix` bordered by `vector` and by a corner that is large enough."""
    size = matrix.shape[-1]
    bordered = np.full((*matrix.shape[:-2], size + 1, size + 1), 1e300)
    bordered[..., :size, :size], bordered[..., size, :size] = matrix, vector
    factor = np.linalg.cholesky(bordered)
    diagonal = factor.diagonal(0, -2, -1)[..., :size]
    whitened = factor[..., size, :size]
    return 2 * np.log(diagonal).sum(-1), (whitened * whitened).sum(-1)


@jax.custom_jvp
def _jax_terms(matrix: Array, vector: Array) -> tuple[Array, Array]:
    return _jax_terms_jvp((matrix, vector), (0 * matrix, 0 * vector))[0]


@_jax_terms.defjvp
def _jax_terms_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The closed-form derivative, which is cheaper than differentiating the factorisation."""
    matrix, vector = primals
    matrix_change, vector_change = tangents
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    whitener = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    whitened = whitener @ vector
    solution = whitened @ whitener
    values = 2 * jnp.log(factor.diagonal()).sum(), whitened @ whitened
    return values, (
        (whitener.T @ whitener * matrix_change).sum(),
        2 * solution @ vector_change - (jnp.outer(solution, solution) * matrix_change).sum(),
    )


def require_finite(values: np.ndarray, x: np.ndarray) -> None:
    """Refuse results `(..., rows)` that overflowed."""
    if not np.isfinite(values).all():
        row = x[np.argwhere(~np.isfinite(values))[0, -1]]
        raise ValueError(
            f"The network's output at x = {np.array2string(row, threshold=8)} is outside the range "
            "of float64. Rescale the inputs, or use features of unit norm."
        )
