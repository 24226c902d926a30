"""The nodes at which the exact GP integrates over a prior on its noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...models._priors import constrain

_NUM_NODES = 160
"""On a stretch of some twelve posterior standard deviations, far more than the error needs."""
_NUM_ZOOMS = 4
"""Each narrows the stretch up to eightyfold, which resolves even a prior that all but fixes it."""
_NEGLIGIBLE = 20
"""The quadrature leaves out what lies this many nats below the mode."""


def noise_nodes(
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
