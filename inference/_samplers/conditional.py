"""A linear block with standard normal weights and normal noise: exact draws and its evidence."""

import functools
import operator

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from scipy.linalg.blas import dtrsv  # pyright: ignore
from scipy.linalg.lapack import dpotrf, dpotrs  # pyright: ignore

from ...models._arrays import Array, namespace
from ...models._tensor.blocks import LinearBlock
from .._runtime.cholesky import factor_in_place
from .._runtime.streams import Streams


def prefers_weight_space(size: int, num_rows: int) -> bool:
    """Compare the multiplications of a draw in weight space with those in data space."""
    return size**2 * (3 * num_rows + size) <= num_rows**2 * (3 * size**0.5 + num_rows)


def draw_block(
    block: LinearBlock, y: np.ndarray, variance: np.ndarray, streams: Streams
) -> np.ndarray:
    """Draw each chain's weights, `(chains, size)`, given its noise `variance`, `(chains,)`."""
    if prefers_weight_space(block.size, y.shape[-1]):
        design = block.design()
        return draw_from_sums(
            design @ design.mT, (design @ y[..., None])[..., 0], variance, streams
        )
    # Matheron's rule: draw from the prior, then correct by the kernel regression of the misfit.
    matrix, variance = _add_noise(upper_gram(block), variance)
    prior, noise = streams.normal(block.size), streams.normal(y.shape[-1])
    misfit = y - block.apply(prior) - noise * np.sqrt(variance)[:, None]
    if y.shape[-1] <= _LARGEST_BATCHED:
        return prior + block.adjoint(np.linalg.solve(matrix, misfit[..., None])[..., 0])
    solutions = [dpotrs(_factor(m), v, lower=True)[0] for m, v in zip(matrix, misfit, strict=True)]
    return prior + block.adjoint(np.array(solutions))


def upper_gram(block: LinearBlock) -> np.ndarray:
    """`block.gram()`, of which a large one has only its upper triangle, made in cached strips."""
    count = block.factors[0].shape[-1]
    if count <= _STRIP:
        return block.gram()
    matrix = np.empty((*np.broadcast_shapes(*(f.shape[:-2] for f in block.factors)), count, count))
    for i in range(0, count, _STRIP):
        strips = (f[..., i : i + _STRIP].mT @ f[..., i:] for f in block.factors)
        matrix[..., i : i + _STRIP, i:] = functools.reduce(operator.mul, strips)
    return matrix


def draw_from_sums(
    products: np.ndarray, projection: np.ndarray, variance: np.ndarray, streams: Streams
) -> np.ndarray:
    """Draw in weight space from `design @ design.T`, which is overwritten, and `design @ y`."""
    matrix, variance = _add_noise(products, variance)
    noise = streams.normal(matrix.shape[-1]) * np.sqrt(variance)[:, None]
    if matrix.shape[-1] <= _LARGEST_BATCHED:
        vector = projection[..., None] + np.linalg.cholesky(matrix) @ noise[..., None]
        return np.linalg.solve(matrix, vector)[..., 0]
    parts = zip(map(_factor, matrix), np.broadcast_to(projection, noise.shape), noise, strict=True)
    return np.array([dtrsv(f, dtrsv(f, p, lower=1) + n, lower=1, trans=1) for f, p, n in parts])


def log_evidence(block: LinearBlock, y: Array, variance: Array) -> Array:
    """`log p(y)` with the block's weights integrated out, from NumPy or JAX arrays."""
    xp, num_rows = namespace(*block.factors, variance), y.shape[-1]
    if block.size < num_rows:
        design = block.design()
        matrix, variance = _add_noise(design @ design.mT, variance)
        vector, coefficient = (design @ y[..., None])[..., 0], -1 / variance
        outside = (num_rows - block.size) * xp.log(variance) + (y * y).sum(-1) / variance
    else:
        matrix, vector, coefficient, outside = _add_noise(block.gram(), variance)[0], y, 1.0, 0.0
    log_determinant, quadratic = (_numpy_terms if xp is np else _jax_terms)(matrix, vector)
    return -(log_determinant + coefficient * quadratic + outside + num_rows * np.log(2 * np.pi)) / 2


def log_evidence_from_sums(products: np.ndarray, projection: np.ndarray, variance: Array) -> float:
    """`log_evidence` for one chain, less the terms that depend only on `y` and the noise."""
    matrix, variance = _add_noise(products, np.asarray(variance))
    log_determinant, quadratic = _numpy_terms(matrix, projection)
    return float(quadratic / variance - log_determinant + len(matrix) * np.log(variance)) / 2


_STRIP = 64
_LARGEST_BATCHED = 20
"""Up to this size, NumPy's batched LU solve beats a Python loop over Cholesky factors."""


def _add_noise(matrix: Array, variance: Array) -> tuple[Array, Array]:
    """Add the variance to the diagonal, in place for NumPy, and return both.

    The variance is raised by the matrix's rounding error, so that almost no noise cannot break a
    factorisation.
    """
    if namespace(matrix, variance) is not np:
        variance = variance + 1e-14 * jax.lax.stop_gradient(jnp.trace(matrix))
        return matrix + variance * jnp.eye(len(matrix)), variance
    if matrix.shape[:-2] != variance.shape:  # One site's block is the same for every chain.
        matrix = np.broadcast_to(matrix, variance.shape + matrix.shape[-2:]).copy()
    diagonal = np.einsum("...ii->...i", matrix)
    variance = variance + 1e-14 * diagonal.sum(-1)
    diagonal += variance[..., None]
    return matrix, variance


def _factor(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor, in Fortran order. It may overwrite `matrix`."""
    if len(matrix) > _STRIP:
        return factor_in_place(matrix)
    factor, failure = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    if failure:
        raise ValueError("A conditional overflowed float64. Rescale the inputs and the targets.")
    return factor


def _numpy_terms(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`log det` and `v' M^-1 v` from one batched factor, of `matrix` bordered by `vector`."""
    size = matrix.shape[-1]
    bordered = np.full((*matrix.shape[:-2], size + 1, size + 1), 1e300)
    bordered[..., :size, :size], bordered[..., size, :size] = matrix, vector
    factor = np.linalg.cholesky(bordered)
    diagonal, whitened = factor.diagonal(0, -2, -1)[..., :size], factor[..., size, :size]
    return 2 * np.log(diagonal).sum(-1), (whitened * whitened).sum(-1)


@jax.custom_jvp
def _jax_terms(matrix: Array, vector: Array) -> tuple[Array, Array]:
    return _jax_terms_jvp((matrix, vector), (0 * matrix, 0 * vector))[0]


@_jax_terms.defjvp
def _jax_terms_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The closed-form derivative, which is cheaper than differentiating the factorisation."""
    (matrix, vector), (matrix_change, vector_change) = primals, tangents
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    whitener = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    whitened = whitener @ vector
    solution = whitened @ whitener
    values = 2 * jnp.log(factor.diagonal()).sum(), whitened @ whitened
    return values, (
        (whitener.T @ whitener * matrix_change).sum(),
        2 * solution @ vector_change - (jnp.outer(solution, solution) * matrix_change).sum(),
    )
