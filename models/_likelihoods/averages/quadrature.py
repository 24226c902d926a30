"""Numerical forms of a likelihood's derivatives, and of its average over a normal."""

from collections.abc import Callable

import numpy as np

from .normal_mixture import normal_log_density

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A log-likelihood, its slope, and minus its second derivative."""

_NODES, _WEIGHTS = (v[:, None] for v in np.polynomial.hermite_e.hermegauss(20))
"""Gauss and Hermite's rule, for one row's likelihood times a normal."""
_NEWTON_STEPS = 8
"""These find that product's mode well enough to centre the rule on it."""


def differenced(log_density: Callable, f: np.ndarray, step: np.ndarray | float) -> Triple:
    """By central differences. A negative curvature counts as 0."""
    below, value, above = (log_density(f + sign * step) for sign in (-1, 0, 1))
    return value, (above - below) / (2 * step), np.maximum(2 * value - above - below, 0) / step**2


def tilted(
    terms: Callable[[np.ndarray], Triple], cavity: tuple, rough: tuple[np.ndarray, np.ndarray]
) -> Triple:
    """A log-concave likelihood, averaged over a normal cavity, as a function of the cavity's mean.

    Args:
        cavity: Means and variances, each `(1, rows)`.
        rough: Those of a normal that resembles the likelihood, where the search for a mode starts.
    """
    means, variances = cavity
    mode = means + (rough[0] - means) * variances / (variances + rough[1])
    for _ in range(_NEWTON_STEPS):
        _, gradient, curvature = terms(mode)
        step = (variances * gradient + means - mode) / (1 + variances * curvature)
        mode = mode + step.clip(-1, 1)
    spread = np.sqrt(variances / (1 + variances * terms(mode)[2]))
    f = mode + spread * _NODES
    logs, gradient, curvature = terms(f)
    logs = logs + normal_log_density(f - means, variances) + np.log(_WEIGHTS * spread)
    logs += _NODES**2 / 2
    largest = logs.max(0)
    shares = np.exp(logs - largest)
    value = largest + np.log(shares.sum(0))
    shares = shares / shares.sum(0)
    # Each form of the moments is free of cancellation where the other is not.
    mean = (shares * f).sum(0)
    slope = (shares * gradient).sum(0)
    broad = (1 - (shares * (f - mean) ** 2).sum(0) / variances) / variances
    narrow = (shares * (curvature - (gradient - slope) ** 2)).sum(0)
    is_broad = 2 * spread**2 < variances
    slope = np.where(is_broad, (mean - means) / variances, slope)
    return value, slope, np.where(is_broad, broad, narrow)
