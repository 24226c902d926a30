"""The training rows as an effect's plot shows them: its curve, plus what the fit leaves of each."""

from typing import NamedTuple

import numpy as np

from ....models._likelihoods.forms import Rows
from ....models._likelihoods.noise import Noise
from .curves import Curve
from .fits import ExplainedFit

_BINS, _BIN_ROWS = 12, 10
"""Classes and counts are averaged: in at most so many bins, of at least so many rows."""


class Residuals(NamedTuple):
    """Partial residuals. With one column, they are the rows themselves."""

    values: np.ndarray
    heights: np.ndarray
    """On the scale of an effect's `typical`, `(functions, points)`."""
    censored: np.ndarray
    are_means: bool = False


def partial_residuals(
    fitted: ExplainedFit, curve: Curve, own: np.ndarray, rows: Rows, f: np.ndarray, are_levels: bool
) -> Residuals:
    """For rows with the values `own`, at which the function's mean is `f`, `(functions, rows)`."""
    likelihood = fitted.likelihood

    def typical(f: np.ndarray) -> np.ndarray:
        return likelihood.typical_target(fitted.offset + f, fitted.parameters)

    weights = curve.weights(own)
    on_curve = curve.draws.mean(0) @ weights
    is_shown = weights[: len(weights) - curve.num_apart].any(0)
    if are_levels:
        is_shown = np.isin(own, curve.values)
    if isinstance(likelihood, Noise):
        heights = typical(on_curve + likelihood.transformed(rows.rates) - fitted.offset - f)
        censored = np.zeros(len(own)) if rows.censored is None else rows.censored
        return Residuals(own[is_shown], heights[:, is_shown], censored[is_shown])
    observed = rows.y == np.arange(len(f))[:, None] if fitted.has_several else rows.rates
    heights = (typical(on_curve) + observed - typical(f))[:, is_shown]
    counts = (rows.weights * (1.0 if rows.exposure is None else rows.exposure))[is_shown]
    own = bins = own[is_shown]
    if not are_levels and len(np.unique(own)) > _BINS:
        num_bins = np.clip(len(own) // _BIN_ROWS, 2, _BINS)
        bins = np.quantile(own, np.arange(1, num_bins) / num_bins).searchsorted(own)
    members = (bins == np.unique(bins)[:, None]) * counts
    members /= members.sum(1, keepdims=True)
    values = np.unique(bins) if are_levels else members @ own
    return Residuals(values, heights @ members.T, np.zeros(len(members)), are_means=True)
