"""Draws of the function from a network's prior, or from its limit GP."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import tinygp

from ..models._checks import as_count, as_inputs
from ..models._network import Network
from ._fit import require_network
from ._gp import draw_normal, require_gp_size
from ._memory import require_memory, require_pointwise
from ._posterior import evaluate

_BATCH_FLOATS = 2**21


def sample_prior(
    model: Network | tinygp.kernels.Kernel, x: Any, num_samples: int = 1000, *, seed: int = 0
) -> np.ndarray:
    """Draw the noise-free function from the prior, `(num_samples, rows)`, in float64.

    Args:
        model: A network; or a kernel, such as `model.limit_kernel()`, to draw from its GP.
    """
    x = as_inputs(x)
    require_pointwise(as_count(num_samples, "num_samples"), len(x))
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    with jax.enable_x64(True):
        return np.concatenate(list(prior_batches(model, x, num_samples, rng)))


def prior_batches(
    model: Any, x: np.ndarray, num_samples: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield draws `(batch, rows)` in bounded memory."""
    if isinstance(model, tinygp.kernels.Kernel):
        require_gp_size(len(x), "Draw at fewer rows.")
        matrix = np.array(model(x, x))
        for count in batch_sizes(num_samples, max(len(x), _BATCH_FLOATS // len(x))):
            yield draw_normal(matrix, (count,), rng)
        return
    require_network(model)
    shapes = model._weights(x.shape[1])
    model._check_draws(x, np.float64)
    size = sum(weight.size for weight in shapes.values())
    require_memory(3 * size, f"A draw of {size:,} weights", "Use a smaller width.")
    for count in batch_sizes(num_samples, _BATCH_FLOATS // max(size, len(x))):
        yield evaluate(model, draw_weights(shapes, count, rng), x)


def batch_sizes(total: int, most: int) -> Iterator[int]:
    """Split `total` into counts of at most `most`, and at least 1."""
    return (min(max(most, 1), total - start) for start in range(0, total, max(most, 1)))


def draw_weights(shapes: dict[str, Any], count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Draw `count` sets of weights from their priors."""
    weights = {}
    for name, (shape, prior) in shapes.items():
        if prior.is_normal:
            weights[name] = rng.standard_normal((count, *shape))
        else:
            key = jax.random.key(rng.integers(2**31))
            flat = prior.distribution.sample(key, (count * int(np.prod(shape)),))
            weights[name] = np.array(flat).reshape(count, *shape)
    return weights
