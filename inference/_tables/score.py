"""The held-out score, which chooses between candidate models. Lower is better.

For numbers it is `log RMSE + (log CRPS + log CRPS of the ranks) / 2`. The continuous ranked
probability score judges the whole distribution, but forgives a biased mean. On the targets' ranks,
small targets count as much as large ones, and a pile of equal targets is an event of its own.

Classes have no distances between them, and a censored row has no error. Their score is minus twice
the log density. Either score falls by 0.02 when all errors shrink by 1%.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...models._likelihoods.averages.point_mixture import normal_scores
from ...models._likelihoods.forms import Rows
from ...models._likelihoods.recorded import Record, censored_log_density
from .._runtime.tasks import run_tasks
from .calibration import LeftOut, calibrate

_NUM_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 2**17, 32, 1024
"""So many predictive draws are shared among the rows, which gives the score to about 0.004."""


class Gain(NamedTuple):
    """How much lower one score is than another."""

    value: float
    error: float


def choose(candidates: Sequence[LeftOut], margin: float = 0.0) -> int:
    """The place of the best. Another must beat the first by the margin and a standard error."""
    first, *others = run_tasks(row_scores, candidates)
    gains = [gain(first, other) for other in others]
    return int(np.argmax([margin, *(each.value - each.error for each in gains)]))


def gain(first: np.ndarray, second: np.ndarray) -> Gain:
    """Of the second's `row_scores` over the first's."""
    differences = first - second
    if not np.isfinite(differences).all():
        return Gain(-np.inf, 0.0)
    return Gain(float(differences.mean()), float(differences.std() / np.sqrt(len(differences))))


def row_scores(errors: LeftOut) -> np.ndarray:
    """Values whose mean is the score after calibration, and whose spread gives its error."""
    errors = calibrate(errors).apply(errors)
    if not _has_distances(errors):
        return 2 * point_losses(errors)
    rows = errors.observed.rows
    draws = _draws(errors)
    of_values = _weighted(_crps(draws, rows.y), rows)
    of_ranks = _weighted(_crps(_ranks(draws, rows.y), _ranks(rows.y, rows.y)), rows)
    return (_as_logs(point_losses(errors)) + _as_logs(of_values) + _as_logs(of_ranks)) / 2


def point_losses(errors: LeftOut) -> np.ndarray:
    """Each row's weighted squared error in the target's units, or else its log loss."""
    rows = errors.observed.rows
    latent = errors.latent
    own = errors.observed.likelihood.at_rows(rows.x, latent.pooled()[0])
    likelihood = Record(rows.exposure).on(own)
    predictive = likelihood.predictive(latent)
    if _has_distances(errors):
        losses = (likelihood.expected_target(predictive) - rows.y) ** 2
    else:
        losses = -censored_log_density(predictive, rows.y, rows.censored, rows.entry)
    return _weighted(losses, rows)


def _weighted(losses: np.ndarray, rows: Rows) -> np.ndarray:
    return losses * rows.weights / rows.weights.mean()


def _has_distances(errors: LeftOut) -> bool:
    return not errors.observed.likelihood.has_classes and errors.observed.rows.censored is None


def _draws(errors: LeftOut) -> np.ndarray:
    """Of each row's target, `(draws, rows)`."""
    rows = errors.observed.rows
    means, variances, parameters = errors.latent.pooled()
    own = errors.observed.likelihood.at_rows(rows.x, means)
    count = int(np.clip(_NUM_VALUES // len(rows.y), _LEAST_DRAWS, _MOST_DRAWS))
    f = means + np.sqrt(own.widen(variances, parameters)) * normal_scores(count, own.latent_shape)
    return Record(rows.exposure).on(own).simulate(f, parameters, np.random.default_rng(0))


def _ranks(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A value that ties with some targets gets the middle of their ranks."""
    ordered = np.sort(targets)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _crps(draws: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A draw's mean distance from the target, less half that from another draw."""
    draws, count = np.sort(draws, 0), len(draws)
    half_spreads = (2 * np.arange(count) - count + 1) @ draws / (count * (count - 1))
    return abs(draws - y).mean(0) - half_spreads


def _as_logs(losses: np.ndarray) -> np.ndarray:
    """Values whose mean is the log of the mean loss, to first order in each row's."""
    mean = max(losses.mean(), 1e-300)
    return np.log(mean) + losses / mean - 1
