"""The one score that chooses between candidate models.

It is `2 SCRPS + log RMSE`, over rows that are each predicted without themselves. The scaled
continuous ranked probability score (Bolin and Wallin, 2023) judges the whole distribution. Unlike
the log density, it gives little for a spike on a repeated value. It forgives a biased mean, which
the squared error does not. Both terms fall by 0.01 when all errors shrink by 1%. Where most
targets are exactly 0, the log loss of that event is added, since a small amount is not a 0.

Classes have no distances between them, and a censored row has no error. Their score is minus twice
the log density, which has that scale.
"""

from collections.abc import Sequence

import numpy as np

from ...models._likelihoods.base import Latent
from ...models._likelihoods.point_mixture import normal_scores
from ...models._likelihoods.recorded import Record, censored_log_density
from .._runtime.tasks import run_tasks
from .fit import Fit

_NUM_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 2**19, 32, 2048
"""So many predictive draws are shared among the rows, which gives the score to about 0.002."""
_PILE, _BLUR = 0.05, 0.03
"""If over this share of the rows lie at one end, every distance gains this share of the target's
std. A prediction that is cut off there has no spread, and its log would outweigh all other rows."""


def choose(fits: Sequence[Fit], margin: float = 0.0) -> int:
    """The place of the best. Another must beat the first by a standard error and the `margin`."""
    if len(fits) == 1:
        return 0
    first, *others = run_tasks(row_scores, fits)
    return int(np.argmax([margin, *(np.subtract(*gain(first, other)) for other in others)]))


def gain(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """How much lower the second's `row_scores` are, and the standard error of that."""
    differences = first - second
    if not np.isfinite(differences).all():
        return -np.inf, 0.0
    return float(differences.mean()), float(differences.std() / np.sqrt(len(differences)))


def row_scores(fit: Fit, latent: Latent | None = None, farthest: float = np.inf) -> np.ndarray:
    """Values whose mean is the score, and whose spread gives its standard error.

    Args:
        latent: The function at the rows, if the fit's left-out marginals only sum it up.
        farthest: An error counts as at most so many of its row's spreads.
    """
    (x, y, weights, exposure, censored), latent = fit.rows, latent or fit.latent()
    (means, variances, parameters), shares = latent.pooled(), weights / weights.mean()
    own = fit.calibrated()._at(x, means)
    likelihood = Record(exposure).on(own)
    if own._has_classes or censored is not None:
        logs = censored_log_density(likelihood._predictive(latent), y, censored)
        return _weighted(-2 * logs, shares)
    count = int(np.clip(_NUM_VALUES // len(y), _LEAST_DRAWS, _MOST_DRAWS))
    f = means + np.sqrt(own._widened(variances, parameters)) * normal_scores(count, own._latents)
    draws = np.sort(likelihood._simulate(f, parameters, np.random.default_rng(0)), 0)
    # Two draws' mean distance. Below this floor, so many draws cannot tell it from 0.
    spreads = (2 * np.arange(count) - count + 1) @ draws * 2 / (count * (count - 1))
    spreads = np.maximum(spreads, np.diff(np.unique(y)).min(initial=np.ptp(y) + 1e-300) / count)
    blur = _BLUR * y.std() * (max(np.mean(y == y.min()), np.mean(y == y.max())) > _PILE)
    errors, spreads = abs(draws - y).mean(0) + blur, spreads + blur
    scaled = 2 * np.minimum(errors / spreads, farthest) + np.log(spreads)
    if (zeros := y == 0).mean() >= 1 / 2:
        scaled -= np.log((((draws == 0) == zeros).sum(0) + 0.5) / (count + 1))
    squares = shares * (likelihood._predictive(latent).moments()[0] - y) ** 2 + 1e-300
    return _weighted(scaled, shares) + (np.log(squares.mean()) + squares / squares.mean() - 1) / 2


def _weighted(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centre = np.mean(shares * values)
    return centre + shares * (values - centre)
