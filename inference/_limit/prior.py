"""Draws of the function from a network's prior, or from its limit GP."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import tinygp

from ...models._arrays import row_products
from ...models._checks import as_count, as_inputs
from ...models._likelihoods.gaussian import Gaussian
from ...models._networks.base import Multilinear, Network, require_network
from .._posterior.draws import evaluate
from .._runtime.linalg import normal_root, require_finite
from .._runtime.memory import require_gp_size, require_memory, require_pointwise
from .._runtime.tasks import serial_blas

_BATCH_FLOATS = 2**18
"""2 MB of draws at a time, which stay in the processor's cache."""
_SMALL_STATE = 2**22
"""A Wishart chain of up to 32 MB is used even where the weights would be smaller."""

Drawer = Callable[[int, np.random.Generator], Iterator[np.ndarray]]
"""Yields a given number of draws as batches `(draws, rows)` of bounded size."""


def sample_prior(
    model: Network | tinygp.kernels.Kernel, x: Any, num_samples: int = 1000, *, seed: int = 0
) -> np.ndarray:
    """Draw the noise-free function from the prior, `(num_samples, rows)`, in float64.

    An open `PureMPS` with whole normal cores and fixed scales costs the same at any width. Models
    that differ only in their scales use the same random numbers for the same seed.

    Args:
        model: A network; or a kernel, such as `model.limit_kernel()`, to draw from its GP.
    """
    x = as_inputs(x)
    require_pointwise(as_count(num_samples, "num_samples"), len(x))
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    with jax.enable_x64(True), serial_blas():
        return np.concatenate(list(prior_drawer(model, x)(num_samples, rng)))


def prior_drawer(model: Any, x: np.ndarray) -> Drawer:
    """Check that `model` can be drawn at `x`, and choose how."""
    if isinstance(model, tinygp.kernels.Kernel):
        require_gp_size(len(x), "Draw at fewer rows.")
        root = normal_root(np.array(model(x, x)))  # pyright: ignore[reportArgumentType]
        return batched(lambda count, rng: rng.standard_normal((count, len(x))) @ root, len(x))
    require_network(model)
    model = dataclasses.replace(model, likelihood=Gaussian())  # One function is drawn.
    shapes = model.weights(x.shape[1])
    model.check_draws(x, np.float64)
    size = sum(weight.size for weight in shapes.values())
    structure = model.multilinear(x.shape[1])
    layout = structure.layout if structure and structure.feature_map else None
    if structure and layout and layout.has_wishart_bonds and not layout.scale_priors:
        features = model.encode(x)
        sizes = [shape[0] for shape in layout.shapes]
        rank = max(sizes) * min(math.prod(sizes[:-1]), max(layout.bonds), len(x))
        if rank * len(x) <= max(size, _SMALL_STATE):
            require_memory(4 * rank * len(x), "A draw", "Draw at fewer rows.")
            return batched(
                lambda n, rng: _wishart_chain(structure, features, x, n, rng), rank * len(x)
            )
    require_memory(6 * size, f"A draw of {size:,} weights", "Use a smaller width.")
    floats = max(size // 4, len(x))
    return batched(lambda count, rng: evaluate(model, draw_weights(shapes, count, rng), x), floats)


def batched(draw: Callable[[int, np.random.Generator], np.ndarray], floats_per_draw: int) -> Drawer:
    """Split a request for draws so that each batch stays small."""
    most = max(1, _BATCH_FLOATS // floats_per_draw)
    return lambda total, rng: (draw(min(most, total - done), rng) for done in range(0, total, most))


def draw_weights(shapes: dict[str, Any], count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Draw `count` sets of weights from their priors."""
    weights = {}
    for name, weight in shapes.items():
        shape = weight.shape
        prior = weight.prior
        if prior.is_normal:
            weights[name] = rng.standard_normal((count, *shape))
        else:
            key = jax.random.key(rng.integers(2**62))
            flat = prior.distribution.sample(key, (count * math.prod(shape),))
            weights[name] = np.array(flat).reshape(count, *shape)
    return weights


def _wishart_chain(
    structure: Multilinear,
    features: np.ndarray,
    x: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Follow a factor of the left state's Gram matrix, `G <- Wishart(D, G * g_k) / D`.

    The factor has at most as many entries as there are rows, and Bartlett's decomposition replaces
    the bond's `D` normal vectors. Each row's norm is kept apart, as a logarithm.
    """
    chain = structure.layout
    num_rows = len(x)
    factor = np.ones((1, num_rows))
    log_norm = math.log(structure.amplitude)
    for site, (_, _, bond) in enumerate(chain.shapes):
        factor = row_products(chain.site_features(features, site), factor)
        norm = np.sqrt(np.einsum("...in,...in->...n", factor, factor))
        with np.errstate(divide="ignore"):
            log_norm = log_norm + np.log(norm) - math.log(bond) / 2
        factor = factor / np.where(norm > 0, norm, 1)[..., None, :]
        if min(factor.shape[-2], bond) > num_rows:
            factor = np.linalg.cholesky(factor.mT @ factor + 1e-12 * np.eye(num_rows)).mT
        factor = _wishart_root(bond, factor.shape[-2], count, rng) @ factor
    with np.errstate(over="ignore", invalid="ignore"):
        f = factor[:, 0] * np.exp(log_norm)
    require_finite(f, x)
    return f


def _wishart_root(degrees: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`R` with `R'R ~ Wishart(degrees, I)`, `(count, min(degrees, size), size)`."""
    if degrees <= size:
        return rng.standard_normal((count, degrees, size))
    root = np.zeros((count, size, size))
    i, j = np.triu_indices(size, 1)
    k = np.arange(size)
    root[:, i, j] = rng.standard_normal((count, len(i)))
    root[:, k, k] = np.sqrt(rng.chisquare(degrees - k, (count, size)))
    return root
