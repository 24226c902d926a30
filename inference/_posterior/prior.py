"""Draws from a network's prior, or from its limit GP's."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import tinygp

from ...models._arrays import row_products
from ...models._checks import NoFormula, as_count, as_inputs
from ...models._likelihoods.base import OWN_WEIGHTS, Likelihood
from ...models._likelihoods.gaussian import Gaussian
from ...models._networks.base import Multilinear, Network, require_network
from ...models._networks.parts.random_kernel import Whitened
from .._runtime.linalg import normal_root, require_finite
from .._runtime.memory import require_gp_size, require_memory, require_pointwise
from .._runtime.tasks import serial_blas
from . import bartlett
from .draws import draw_weights, evaluate

_BATCH_FLOATS = 2**18
"""2 MB of draws at a time, which stay in the processor's cache."""
_SMALL_STATE = 2**22
"""A Wishart chain of up to 32 MB is used even where the weights would be smaller."""
_LARGEST_LOG_VARIANCE = 300
"""A Gram matrix carries no log scale, so it needs room within the range of float64."""

NUM_EXPORTED = 500
"""The prior draws of `to_arviz`."""

Drawer = Callable[[int, np.random.Generator], Iterator[np.ndarray]]
"""Yields a given number of draws as batches `(draws, rows)` of bounded size."""


def sample_prior(
    model: Network | tinygp.kernels.Kernel, x: Any, num_samples: int = 1000, *, seed: int = 0
) -> np.ndarray:
    """Draw the noise-free function from the prior, `(num_samples, rows)`, in float64.

    In an open chain or a tree with whole normal cores, a bond costs the same at any size. Models
    that differ only in their scales use the same random numbers for the same seed.

    Args:
        model: A network; or a kernel, such as `model.limit_kernel()`, to draw from its GP.
    """
    x = as_inputs(x)
    require_pointwise(as_count(num_samples, "num_samples"), len(x))
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    with jax.enable_x64(True), serial_blas():
        return np.concatenate(list(prior_drawer(model, x)(num_samples, rng)))


class PriorDraws(NamedTuple):
    """Each array leads with the draws."""

    f: np.ndarray
    """`(draws, *latent_shape, rows)`."""
    scales: dict[str, np.ndarray]
    """Those that have a prior."""


def draw_network(model: Network, x: np.ndarray, count: int, rng: np.random.Generator) -> PriorDraws:
    """Every function that the likelihood reads."""
    if not model.inferred_scales and not model.likelihood.latent_shape:
        return PriorDraws(np.concatenate(list(prior_drawer(model, x)(count, rng))), {})
    model.check_draws(x, np.float64)
    sites = model.sample_sites(x.shape[1])
    size = sum(weight.size for weight in sites.values())
    require_memory(6 * size, f"A draw of {size:,} weights", "Use a smaller width.")

    def draw(count: int, rng: np.random.Generator) -> Any:
        weights = draw_weights(sites, count, rng)
        return PriorDraws(
            evaluate(model, weights, x), {n: weights[n] for n in model.inferred_scales}
        )

    parts = batched(draw, max(size // 4, len(x)))(count, rng)
    return jax.tree.map(lambda *values: np.concatenate(values), *parts)


def draw_limit(model: Network, x: np.ndarray, count: int, rng: np.random.Generator) -> PriorDraws:
    """The same from the limit GP, under each draw of any scales."""
    latents = model.likelihood.latent_shape
    sites = model.sample_sites(x.shape[1])
    scales = draw_weights({name: sites[name] for name in model.inferred_scales}, count, rng)
    f = rng.standard_normal((count, *latents, len(x)))
    if not scales:
        return PriorDraws(np.tensordot(f, normal_root(model.kernel_matrix(x, x)), 1), {})
    for place in np.ndindex(f.shape[: 1 if model.has_label_leg else -1]):
        own = model.with_scales({name: values[place] for name, values in scales.items()})
        f[place] = f[place] @ normal_root(own.kernel_matrix(x, x))
    return PriorDraws(f, scales)


def draw_parameters(
    likelihood: Likelihood, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """All of them, the fixed ones too."""
    drawn = {name: np.full(count, value) for name, value in likelihood.fixed_parameters.items()}
    for name, prior in likelihood.priors.items():
        drawn[name] = np.array(prior.sample(jax.random.key(rng.integers(2**62)), (count,)))
    if likelihood.num_own_weights:
        drawn[OWN_WEIGHTS] = rng.standard_normal((count, likelihood.num_own_weights))
    return drawn


def prior_drawer(model: Any, x: np.ndarray) -> Drawer:
    """Check that `model` can be drawn at `x`, and choose how."""
    if isinstance(model, tinygp.kernels.Kernel):
        require_gp_size(len(x), "Draw at fewer rows.")
        root = normal_root(np.array(model(x, x)))  # pyright: ignore[reportArgumentType]
        return batched(lambda count, rng: rng.standard_normal((count, len(x))) @ root, len(x))
    require_network(model)
    model = dataclasses.replace(model, likelihood=Gaussian(), num_outputs=1)  # One function.
    shapes = model.weights_and_scales(x.shape[1])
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
    if (floats := _kernel_floats(model, x)) < size:
        require_memory(6 * int(floats), f"A draw of {model.width_label}", "Use a smaller width.")
        return batched(lambda count, rng: draw_through_kernel(model, x, count, rng).f, int(floats))
    require_memory(6 * size, f"A draw of {size:,} weights", "Use a smaller width.")
    floats = max(size // 4, len(x))
    return batched(lambda count, rng: evaluate(model, draw_weights(shapes, count, rng), x), floats)


def _kernel_floats(model: Network, x: np.ndarray) -> float:
    """About how many numbers a draw through the random kernel takes. Infinite if there is none."""
    try:
        sources = model.randomness(x.shape[1]).values()
    except NoFormula:
        return math.inf
    if not (abs(model.log_variance(x)) < _LARGEST_LOG_VARIANCE).all():
        return math.inf
    return len(x) * (len(x) ** 2 + sum(bartlett.site(source, len(x)).size for source in sources))


def draw_through_kernel(
    model: Network, x: np.ndarray, count: int, rng: np.random.Generator
) -> PriorDraws:
    """Draw the random kernel, and then the function from its GP."""
    sources = model.randomness(x.shape[1])
    sites = bartlett.draw_sites(sources, len(x), count, rng)
    kernel = model.random_kernel(bartlett.assemble(sources, sites, len(x)), model.encode(x), len(x))
    f, _ = Whitened(rng.standard_normal((count, 1, len(x)))).colour(kernel)
    return PriorDraws(f[:, 0], {name: sites[name] for name in model.inferred_scales})


def batched(draw: Callable[[int, np.random.Generator], Any], floats_per_draw: int) -> Drawer:
    """Split a request for draws so that each batch stays small."""
    most = max(1, _BATCH_FLOATS // floats_per_draw)
    return lambda total, rng: (draw(min(most, total - done), rng) for done in range(0, total, most))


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
