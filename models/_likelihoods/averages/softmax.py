"""How one row's class moves independent normal log odds. Sampling it is too noisy for many classes.

The chance of a class is that of its log odds being the largest once Gumbel noise is added to each.
With that noise as a mixture of normals, one integral over the winner's value is left.
"""

import numpy as np
import scipy.special

_SHARES, _MEANS, _VARIANCES = np.array(
    [
        [0.2924, 0.2599, 0.2480, 0.1525, 0.0472],
        [-0.0982, 1.5320, 0.7433, -0.8303, 3.1428],
        [0.2401, 1.1872, 0.3782, 0.1920, 3.2375],
    ]
)[..., None]
"""Gumbel's distribution, after Frühwirth-Schnatter and Wagner (2006)."""
_NODES, _WEIGHTS = (v[:, None, None] for v in np.polynomial.hermite_e.hermegauss(12))
_VALUES_AT_ONCE = 512
"""Of classes times rows, so that the nodes' arrays stay in the processor's cache."""


def tilted(means: np.ndarray, variances: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """The log chance of the class `y`, and its slopes and curvatures by the means."""
    parts = np.array_split(np.arange(len(y)), min(len(y), -(-means.size // _VALUES_AT_ONCE)))
    found = [_tilted(means[:, rows], variances[:, rows], y[rows]) for rows in parts]
    return [np.concatenate(values, -1) for values in zip(*found, strict=True)]


def _tilted(means: np.ndarray, variances: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    won = y.astype(int), np.arange(len(y))
    spreads = np.sqrt(variances[won] + _VARIANCES)
    tops = (means[won] + _MEANS + spreads * _NODES).reshape(-1, 1, len(y))
    below, density, bend = np.zeros((3, len(tops), *means.shape))
    for share, mean, variance in zip(_SHARES, _MEANS, _VARIANCES, strict=True):
        spread = np.sqrt(variances + variance)
        scores = ((tops - means - mean) / spread).clip(-30, 30)
        own = share * np.exp(-(scores**2) / 2) / (spread * np.sqrt(2 * np.pi))
        below += share * scipy.special.ndtr(scores)
        density += own
        bend -= own * scores / spread
    # The chance's first and second derivatives by each mean, over the chance, at each node.
    first = -density / below
    second = bend / below
    first[:, *won] = (_NODES / spreads).reshape(-1, len(y))
    second[:, *won] = ((_NODES**2 - 1) / spreads**2).reshape(-1, len(y))
    below[:, *won] = (_WEIGHTS * _SHARES).reshape(-1, 1)
    logs = np.log(below).sum(1, keepdims=True)
    total = np.logaddexp.reduce(logs)
    weights = np.exp(logs - total)
    slope = (weights * first).sum(0)
    curvature = (weights * second).sum(0)
    return total[0] - np.log(2 * np.pi) / 2, slope, slope**2 - curvature
