"""A linear block with standard normal weights and normal noise: exact draws and its evidence."""

import functools
import operator

import numpy as np
from scipy.linalg.blas import dtrsv  # pyright: ignore
from scipy.linalg.lapack import dpotrs  # pyright: ignore

from ...models._arrays import Array, namespace
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import NormalForm, Parameters
from ...models._tensor.blocks import LinearBlock
from .._runtime.cholesky import factor_in_place
from .._runtime.linalg import add_noise, determinant_and_quadratic
from .._runtime.streams import Streams

_STRIP = 64
"""So many rows of a Gram matrix stay in the cache while their factors are multiplied."""
_LARGEST_BATCHED = 20
"""Up to this size, NumPy's batched LU solve beats a Python loop over many Cholesky factors."""


def prefers_weight_space(size: int, num_rows: int) -> bool:
    """Compare the multiplications of a draw in weight space with those in data space."""
    return size**2 * (3 * num_rows + size) <= num_rows**2 * (3 * size**0.5 + num_rows)


def draw_block(
    block: LinearBlock, form: NormalForm, streams: Streams, spread: float = 1.0
) -> np.ndarray:
    """Draw each chain's weights from their normal conditional, `(chains, size)`.

    Args:
        spread: Multiplies the draw's distance from the conditional's mean.
    """
    block, y = form.whiten(block)
    if prefers_weight_space(block.size, y.shape[-1]):
        return draw_from_sums(*design_sums(block, y), form.variance, streams, spread)
    # Matheron's rule: draw from the prior, then correct by the kernel regression of the misfit.
    matrix, variance = add_noise(upper_gram(block), form.variance)
    prior = spread * streams.normal(block.size)
    noise = streams.normal(y.shape[-1])
    misfit = y - block.apply(prior) - noise * (spread * np.sqrt(variance))[:, None]
    return prior + block.adjoint(_solve(matrix, misfit, streams))


def design_sums(block: LinearBlock, y: Array) -> tuple[Array, Array]:
    """`design @ design.T` and `design @ y`."""
    design = block.design()
    return design @ design.mT, (design @ y[..., None])[..., 0]


def draw_from_sums(
    products: np.ndarray,
    projection: np.ndarray,
    variance: np.ndarray,
    streams: Streams,
    spread: float = 1.0,
) -> np.ndarray:
    """Draw in weight space from `design @ design.T`, which is overwritten, and `design @ y`."""
    matrix, variance = add_noise(products, variance)
    noise = streams.normal(matrix.shape[-1]) * (spread * np.sqrt(variance))[:, None]
    if _is_batched(matrix, streams):
        vector = projection[..., None] + np.linalg.cholesky(matrix) @ noise[..., None]
        return np.linalg.solve(matrix, vector)[..., 0]
    drawn = np.empty_like(noise)
    for chain, vector in enumerate(np.broadcast_to(projection, noise.shape)):
        factor = factor_in_place(matrix[chain])
        whitened = dtrsv(factor, vector, lower=1) + noise[chain]
        drawn[chain] = dtrsv(factor, whitened, lower=1, trans=1)
    return drawn


def log_evidence(
    likelihood: Likelihood, y: Array, parameters: Parameters, block: LinearBlock, power: Array = 1.0
) -> Array:
    """`log p(y)` with the block's weights integrated out, from NumPy or JAX arrays.

    Several functions each have weights of their own, and share the block.
    """
    form = likelihood.normal_form(y, parameters).tempered(power)
    perfect_fit = power * likelihood.log_density(y, form.target, parameters).sum(-1)
    if not likelihood.latent_shape:
        return perfect_fit + log_fit(block, form)
    (count,) = likelihood.latent_shape
    return perfect_fit + sum(log_fit(block, form.of_function(k)) for k in range(count))


def log_fit(block: LinearBlock, form: NormalForm) -> Array:
    """The log of the likelihood's mean over the block's prior, relative to a perfect fit."""
    block, y = form.whiten(block)
    if block.size < y.shape[-1]:
        return log_fit_from_sums(*design_sums(block, y), (y * y).sum(-1), form.variance)
    return log_fit_from_gram(block.gram(), y, form.variance)


def log_fit_from_gram(gram: Array, y: Array, variance: Array) -> Array:
    """`log_fit` in data space, which serves any GP."""
    matrix, variance = add_noise(gram, variance)
    log_determinant, quadratic = determinant_and_quadratic(matrix, y)
    return (y.shape[-1] * namespace(variance).log(variance) - log_determinant - quadratic) / 2


def log_fit_from_sums(products: Array, projection: Array, squares: Array, variance: Array) -> Array:
    """`log_fit` in weight space, given also the targets' sum of `squares`."""
    matrix, variance = add_noise(products, variance)
    log_determinant, explained = determinant_and_quadratic(matrix, projection)
    occam = matrix.shape[-1] * namespace(variance).log(variance) - log_determinant
    return (occam - (squares - explained) / variance) / 2


def upper_gram(block: LinearBlock) -> np.ndarray:
    """`block.gram()`, of which a large one has only its upper triangle, made in cached strips."""
    count = block.factors[0].shape[-1]
    if count <= _STRIP:
        return block.gram()
    batch = np.broadcast_shapes(*(factor.shape[:-2] for factor in block.factors))
    matrix = np.empty((*batch, count, count))
    for i in range(0, count, _STRIP):
        strips = (factor[..., i : i + _STRIP].mT @ factor[..., i:] for factor in block.factors)
        matrix[..., i : i + _STRIP, i:] = functools.reduce(operator.mul, strips)
    return matrix


def _is_batched(matrices: np.ndarray, streams: Streams) -> bool:
    """It counts a chain's copies and not the chains, whose draws must not depend on their batch."""
    return streams.copies > 1 and matrices.shape[-1] <= _LARGEST_BATCHED


def _solve(matrices: np.ndarray, vectors: np.ndarray, streams: Streams) -> np.ndarray:
    if _is_batched(matrices, streams):
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    pairs = zip(map(factor_in_place, matrices), vectors, strict=True)
    return np.array([dpotrs(factor, vector, lower=True)[0] for factor, vector in pairs])
