"""What a fit keeps of each draw, and the network's function for many draws at once."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ...models._networks.base import Network
from .._runtime.linalg import require_finite

MAX_PROBES, FEWEST_PROBES = 256, 20
"""More rows would seldom show a worse R-hat, and each is stored with every draw."""
_MOST_VALUES = 2048
"""Many classes get fewer of these rows."""
_CACHE_FLOATS = 2**17
"""A megabyte, which stays in a processor's second-level cache."""
_MIN_BATCH = 64
"""Fewer rows times draws would leave NumPy's inner loops too short."""


class Draws(NamedTuple):
    """Every array leads with `(chains, draws)`; `f` has the identified values at the probes."""

    weights: dict[str, np.ndarray]
    """Or the sites of a random kernel."""
    parameters: dict[str, np.ndarray]
    """The likelihood's, the fixed ones too."""
    f: np.ndarray
    log_likelihood: np.ndarray
    stats: dict[str, np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        num_chains, num_draws = self.log_likelihood.shape
        return num_chains, num_draws

    @property
    def divergences(self) -> int | None:
        return int(self.stats["diverging"].sum()) if "diverging" in self.stats else None

    def judged(self, model: Network) -> np.ndarray:
        """The quantities that convergence is judged on, `(chains, draws, quantities)`."""
        scales = [self.weights[name].reshape(*self.shape, -1) for name in model.inferred_scales]
        f = self.f[..., probe_rows(self.f.shape[-1])]
        return np.dstack([f, *self.parameters.values(), *scales, self.log_likelihood])


def probe_rows(num_rows: int, latents: tuple[int, ...] = ()) -> np.ndarray:
    """The evenly spread training rows whose function values judge convergence."""
    count = min(num_rows, MAX_PROBES, max(FEWEST_PROBES, _MOST_VALUES // math.prod(latents)))
    return np.linspace(0, num_rows - 1, count).round().astype(int)


def pooled(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Join the axes `(chains, draws)` into one."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in arrays.items()}


def evaluate(model: Network, weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The function, `(draws, *latents, rows)`, in batches that stay in the processor's cache."""
    num_draws = len(next(iter(weights.values())))
    latents = model.likelihood.latent_shape
    floats = model.floats_per_row(x.shape[1]) * (1 if model.has_label_leg else math.prod(latents))
    batch = max(_MIN_BATCH, _CACHE_FLOATS // floats)
    rows_at_once = min(len(x), batch)
    draws_at_once = batch // rows_at_once
    f = np.empty((num_draws, *latents, len(x)))
    with np.errstate(over="ignore", invalid="ignore"):
        for row in range(0, len(x), rows_at_once):
            rows = slice(row, row + rows_at_once)
            inputs = model.encode(x[rows])
            for draw in range(0, num_draws, draws_at_once):
                chosen = slice(draw, draw + draws_at_once)
                part = {name: values[chosen] for name, values in weights.items()}
                f[chosen, ..., rows] = model.forward(part, inputs)
    require_finite(f, x)
    return f


def core_norms(model: Network, draws: Draws, num_columns: int) -> np.ndarray | None:
    """Each core's root mean square, `(chains, draws, sites)`; None for a network without cores."""
    layout = model.layout(num_columns)
    if layout is None:
        return None
    flat = [core.reshape(*core.shape[:2], -1) for core in layout.cores(draws.weights)]
    return np.stack([np.sqrt(np.vecdot(core, core) / core.shape[-1]) for core in flat], -1)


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
