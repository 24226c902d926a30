"""A fit's scores on rows that it has not seen, beside the simple models' and with their errors."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ....models import Ordinal
from ....models._likelihoods.recorded import Record
from ..._limit.check import Estimate
from ..._posterior.base import Posterior
from ..._posterior.prediction import Prediction
from ..posterior import TablePosterior
from .baselines import choose_baseline, predict_baseline
from .survival import Survival, concordance_terms

MODELS = ("this model", "a linear model", "the average")
COVERAGE, BIAS = "90% intervals cover", "mean less observed"
_NO_RECORD = Record()
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Score(NamedTuple):
    """One figure, for this model and for the two simple ones."""

    name: str
    estimates: list[Estimate]
    is_share: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for rows that took no part in a fit, not even in its tuning.

    Attributes:
        y: The targets; for classes, their places in `classes`.
        mean: The predictions: medians if rows are censored, and for classes the probabilities
            `(rows, classes)`.
        ranks: Each target's place in its predictive distribution, which should be uniform. Ties
            between whole numbers are broken at random, and so is a censored row's
            place in its tail. None for classes.
        scores: The first is the error that `gains` compares.
        gains: How much lower that error is than each simple model's, on the same rows. For the
            RMSE it is the log of the squares' ratio, which one long tail does not blind.
        models: The names of this model, the linear one, the plainest, and any naive forecasts.
        survival: If rows are censored, predicted and observed survival.
    """

    target: str
    classes: tuple[str, ...] | None
    y: np.ndarray
    mean: np.ndarray
    ranks: np.ndarray | None
    scores: list[Score]
    gains: list[Estimate]
    models: tuple[str, ...] = MODELS
    survival: Survival | None = None

    def score(self, name: str) -> list[Estimate]:
        return next(score.estimates for score in self.scores if score.name == name)

    def coverage(self, level: float, rows: Any = slice(None)) -> float:
        """The share of the rows inside their central interval of this level."""
        assert self.ranks is not None
        return float(np.mean(abs(self.ranks[rows] - 0.5) <= level / 2))

    def reliability(self, num_bins: int = 10) -> np.ndarray:
        """For rows of like probability: that probability, the share observed and their count.

        With two classes it is the second's probability, and otherwise the likeliest class's.
        """
        chosen = self.mean.argmax(1) if self.mean.shape[1] > 2 else np.ones(len(self.y), int)
        stated = self.mean[np.arange(len(self.y)), chosen]
        happened = self.y == chosen
        bins = np.array_split(stated.argsort(), int(np.clip(len(stated) // 20, 1, num_bins)))
        return np.transpose(
            [(stated[rows].mean(), happened[rows].mean(), len(rows)) for rows in bins]
        )

    def confusion(self) -> np.ndarray:
        """The counts of each true class, by row, and each likeliest class, by column."""
        count = self.mean.shape[1]
        return np.bincount(
            count * self.y.astype(int) + self.mean.argmax(1), minlength=count**2
        ).reshape(count, -1)


def evaluate(
    posterior: Posterior, x: Any, y: Any, *, exposure: Any = None, censored: Any = None
) -> HeldOut:
    """Score a table's posterior on other rows, for `plot_calibration` and `plot_residuals`."""
    if not isinstance(posterior, TablePosterior):
        raise ValueError("evaluate takes the posterior of an estimator or of `tngp fit`.")
    posterior.require_rows("evaluate, for its simple models,")
    x = posterior.read_inputs(x)
    y = posterior.read_targets(y, len(x))
    return score_rows(posterior, x, y, record=Record.checked(y, exposure, censored))


class _Means(NamedTuple):
    """Averages over rows. Rows of one group share their errors, so count as one."""

    groups: np.ndarray

    def __call__(self, values: np.ndarray) -> Estimate:
        sums = np.bincount(self.groups, values - values.mean())
        error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) if len(sums) > 1 else np.nan
        return Estimate(float(values.mean()), float(error / len(values)))

    def share(self, events: np.ndarray) -> Estimate:
        """One that is 0 or 1 on these rows could still be off by about a row."""
        value, error = self(events.astype(float))
        return Estimate(value, error or 1 / len(events))

    def log_ratio(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """Of two means of positive values."""
        a = first.mean() + 1e-300
        b = second.mean() + 1e-300
        return Estimate(float(np.log(a) - np.log(b)), self(first / a - second / b).error)


def score_rows(
    posterior: TablePosterior,
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray | None = None,
    record: Record = _NO_RECORD,
) -> HeldOut:
    """For encoded rows, each in a group of its own unless `groups` says otherwise."""
    groups = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    mean = _Means(groups)
    classes = scored_classes(posterior)
    baseline = choose_baseline(posterior, len(classes or ()))
    ours = posterior.predict_with_exposure(x, record.exposure)
    each = [ours, *predict_baseline(baseline, posterior, x, record.exposure)]
    if classes:
        held = _of_classes(posterior, y, [own.probabilities for own in each], mean)
    elif baseline.is_alike:
        held = _of_recorded(posterior, y, record.censored, each, mean)
    elif record.censored is None:
        held = _of_numbers(posterior, y, each, mean)
    else:
        raise ValueError("These rows are censored, but the model was fitted without censoring.")
    return dataclasses.replace(held, models=(MODELS[0], *baseline.names))


def with_rivals(held: HeldOut, rivals: dict[str, np.ndarray]) -> HeldOut:
    """With more models, which give a prediction but no distribution."""
    mean = _Means(np.arange(len(held.y)))
    errors = [held.y - own for own in rivals.values()]
    more = {
        "RMSE": [_root(mean(e**2)) for e in errors],
        "mean error": [mean(abs(e)) for e in errors],
    }
    none = [Estimate(np.nan, np.nan)] * len(rivals)
    return dataclasses.replace(
        held,
        scores=[s._replace(estimates=s.estimates + more.get(s.name, none)) for s in held.scores],
        gains=held.gains + [mean.log_ratio(e**2, (held.y - held.mean) ** 2) for e in errors],
        models=(*held.models, *rivals),
    )


def _of_classes(posterior: TablePosterior, y: np.ndarray, each: list, mean: _Means) -> HeldOut:
    losses = [-np.log(p[np.arange(len(y)), y.astype(int)] + 1e-300) for p in each]
    scores = [
        Score("log loss", list(map(mean, losses))),
        Score("error rate", [mean.share(p.argmax(1) != y) for p in each], True),
    ]
    if each[0].shape[1] == 2 and np.ptp(y):
        scores.append(Score("AUC", [mean(_auc_terms(p[:, 1], y == 1)) for p in each]))
    gains = [mean(v - losses[0]) for v in losses[1:]]
    return HeldOut(posterior.target, scored_classes(posterior), y, each[0], None, scores, gains)


def _of_numbers(
    posterior: TablePosterior, y: np.ndarray, each: list[Prediction], mean: _Means
) -> HeldOut:
    ours, *simple = each
    nearest = _nearest(posterior, y)
    errors = [y - own.mean for own in each]
    densities = [ours.log_density(nearest), *(own.log_density(y) for own in simple)]
    intervals = [own.interval(0.9) for own in each]
    scores = [
        Score("RMSE", [_root(mean(e**2)) for e in errors]),
        Score("mean error", [mean(abs(e)) for e in errors]),
        Score("NLL", [mean(-d) for d in densities]),
        Score(COVERAGE, [mean.share((low <= y) & (y <= high)) for low, high in intervals], True),
    ]
    gains = [mean.log_ratio(e**2, errors[0] ** 2) for e in errors[1:]]
    ranks = _ranks(posterior, ours, nearest, None)
    return HeldOut(posterior.target, None, y, ours.mean, ranks, scores, gains)


def _of_recorded(
    posterior: TablePosterior,
    y: np.ndarray,
    censored: np.ndarray | None,
    each: list[Prediction],
    mean: _Means,
) -> HeldOut:
    """The three models are of one kind, so their densities compare them fairly."""
    nearest = _nearest(posterior, y)
    losses = [-p.log_density(nearest, censored=censored) for p in each]
    ranks = [_ranks(posterior, p, nearest, censored) for p in each]
    scores = [Score("NLL", list(map(mean, losses)))]
    centre = each[0].mean
    survival = None
    if censored is None:
        scores += [
            Score("RMSE", [_root(mean((y - p.mean) ** 2)) for p in each]),
            Score("mean error", [mean(abs(y - p.mean)) for p in each]),
            Score(BIAS, [mean(p.mean - y) for p in each]),
        ]
    else:
        medians = [p.quantile(0.5) for p in each]
        scores.append(
            Score("concordance", [mean(concordance_terms(m, y, censored)) for m in medians])
        )
        centre = medians[0]
        survival = Survival.of(each[0], medians[0], y, censored)
    scores.append(Score(COVERAGE, [mean.share(abs(own - 0.5) <= 0.45) for own in ranks], True))
    gains = [mean(v - losses[0]) for v in losses[1:]]
    return HeldOut(posterior.target, None, y, centre, ranks[0], scores, gains, survival=survival)


def _nearest(posterior: TablePosterior, y: np.ndarray) -> np.ndarray:
    """The closest targets that the likelihood can have."""
    own: Any = posterior.new_row_likelihood
    lowest, highest = own.levels[[0, -1]] if isinstance(own, Ordinal) else (0, np.inf)
    return (
        y.round().clip(lowest, highest) if own.is_discrete else y.clip(0) if own.base_names else y
    )


def _ranks(
    posterior: TablePosterior, prediction: Prediction, y: np.ndarray, censored: np.ndarray | None
) -> np.ndarray:
    before = y - 1 if posterior.new_row_likelihood.is_discrete else np.nextafter(y, -np.inf)
    below = prediction.cdf(before)
    at = prediction.cdf(y)
    if censored is not None:
        below = np.where(censored < 0, 0, below)
        at = np.where(censored > 0, 1, at)
    return below + np.random.default_rng(0).uniform(size=len(y)) * (at - below)


def scored_classes(posterior: TablePosterior) -> tuple[str, ...] | None:
    """A target of 0 and 1 is scored as two classes."""
    likelihood = posterior.table.likelihood
    is_binary = likelihood.is_discrete and not likelihood.parameters()
    return posterior.classes or (("0", "1") if is_binary else None)


def _root(square: Estimate) -> Estimate:
    root = square.value**0.5
    return Estimate(root, square.error / (2 * root) if root else 0.0)


def _auc_terms(stated: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Values whose mean is the AUC, and whose standard error is DeLong's (1988)."""
    wins = np.empty(len(stated))
    for own, sign in ((positive, 1), (~positive, -1)):
        others = np.sort(sign * stated[~own])
        ends = [others.searchsorted(sign * stated[own], side) for side in ("left", "right")]  # pyright: ignore
        wins[own] = (ends[0] + ends[1]) / 2 / len(others)
    auc = wins[positive].mean()
    return auc + (wins - auc) / np.where(positive, positive.mean(), 1 - positive.mean())
