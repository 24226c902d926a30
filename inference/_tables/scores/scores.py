"""A fit's scores on rows that it has not seen, beside the simple models' and with their errors."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....models._likelihoods.forms import Rows
from ....models._likelihoods.recorded import Record
from ..._limit.check import Estimate
from ..._posterior.base import Posterior
from ..posterior import TablePosterior
from ..preparation.encoding import site_owners
from ..preparation.groups import are_new, coarsest_group
from ..preparation.weights import as_weights
from .means import Means
from .predicted import Predicted, Together, scored_classes
from .survival import Survival, concordance_terms

MODELS = ("this model", "a linear model", "the average")
COVERAGE, BIAS = "90% intervals cover", "mean less observed"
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
        new_groups: For each column of groups, the share of the rows that are in a new one.
    """

    target: str
    classes: tuple[str, ...] | None
    y: np.ndarray
    mean: np.ndarray
    ranks: np.ndarray | None
    scores: list[Score]
    gains: list[Estimate]
    means: Means = dataclasses.field(repr=False)
    models: tuple[str, ...] = MODELS
    survival: Survival | None = None
    new_groups: dict[str, float] = dataclasses.field(default_factory=dict)

    def score(self, name: str) -> list[Estimate]:
        return next(score.estimates for score in self.scores if score.name == name)

    def coverage(self, level: float, rows: Any = slice(None)) -> float:
        """The share of the rows inside their central interval of this level."""
        assert self.ranks is not None
        return self.means.select(rows)(abs(self.ranks[rows] - 0.5) <= level / 2).value

    def reliability(self, num_bins: int = 10) -> np.ndarray:
        """For rows of like probability: that probability, the share observed and their count.

        With two classes it is the second's probability, and otherwise the likeliest class's.
        """
        chosen = self.mean.argmax(1) if self.mean.shape[1] > 2 else np.ones(len(self.y), int)
        stated = self.mean[np.arange(len(self.y)), chosen]
        happened = self.y == chosen
        found = []
        for rows in np.array_split(
            stated.argsort(), np.clip(self.means.num_effective // 20, 1, num_bins)
        ):
            mean = self.means.select(rows)
            found.append((mean(stated[rows]).value, mean(happened[rows]).value, mean.num_effective))
        return np.transpose(found)

    def confusion(self) -> np.ndarray:
        """The rows of each true class, by row, and each likeliest class, by column."""
        count = self.mean.shape[1]
        return np.bincount(
            count * self.y.astype(int) + self.mean.argmax(1), minlength=count**2
        ).reshape(count, -1)


def evaluate(
    posterior: Posterior,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    exposure: Any = None,
    censored: Any = None,
    entry: Any = None,
) -> HeldOut:
    """Score a table's posterior on other rows, for `plot_calibration` and `plot_residuals`."""
    if not isinstance(posterior, TablePosterior):
        raise ValueError("evaluate takes the posterior of an estimator or of `tngp fit`.")
    posterior.require_rows("evaluate, for its simple models,")
    x = posterior.read_inputs(x)
    y = posterior.read_targets(y, len(x))
    record = {"exposure": exposure, "censored": censored, "entry": entry}
    return score_rows(posterior, as_rows(x, y, record | {"weights": sample_weight}))


def as_rows(x: np.ndarray, y: np.ndarray, record: dict[str, Any]) -> Rows:
    """From encoded rows, and the arguments of a fit."""
    weights = as_weights(record.get("weights"), len(y))
    return Rows(x, y, weights, *Record.checked(y, *map(record.get, Record._fields)))


def score_rows(posterior: TablePosterior, rows: Rows) -> HeldOut:
    """Rows of one new group share their errors."""
    rows = rows.select(rows.weights > 0)
    groups = np.arange(len(rows.y))
    if group := coarsest_group(posterior.columns):
        site = site_owners(posterior.columns).index(group)
        groups = np.where(are_new(rows.x, posterior.columns)[:, site], -rows.x[:, site], groups)
    return score_parts([Predicted.of(posterior, rows)], groups)


def score_parts(parts: Sequence[Predicted], groups: np.ndarray) -> HeldOut:
    """The rows of each of the `groups` share their errors."""
    together = Together(parts)
    mean = Means(np.unique(groups, return_inverse=True)[1], together.rows.weights)
    # A small table's fits may choose different kinds of likelihood. Any is scored as numbers.
    first = min(parts, key=lambda part: part.baseline.is_alike)
    if scored_classes(first.posterior):
        held = _of_classes(together, mean)
    elif first.baseline.is_alike:
        held = _of_recorded(together, mean)
    else:
        held = _of_numbers(together, mean)
    new_groups = {}
    for column in (column for column in first.posterior.columns if column.is_group):
        is_new = together.ours(lambda part, _, name=column.name: _are_new(part, name))
        new_groups[column.name] = float(is_new.mean())
    return dataclasses.replace(
        held, models=(MODELS[0], *first.baseline.names), new_groups=new_groups
    )


def _are_new(part: Predicted, name: str) -> np.ndarray:
    columns = part.posterior.columns
    is_own = [owner.name == name for owner in site_owners(columns)]
    return np.asarray(are_new(part.rows.x, columns)[:, is_own].all(1))


def with_rivals(held: HeldOut, rivals: dict[str, np.ndarray]) -> HeldOut:
    """With more models, which give a prediction but no distribution."""
    mean = held.means
    errors = [held.y - own for own in rivals.values()]
    more = {
        "RMSE": [mean.root_square(e) for e in errors],
        "mean error": [mean(abs(e)) for e in errors],
    }
    none = [Estimate(np.nan, np.nan)] * len(rivals)
    return dataclasses.replace(
        held,
        scores=[s._replace(estimates=s.estimates + more.get(s.name, none)) for s in held.scores],
        gains=held.gains + [mean.log_ratio(e**2, (held.y - held.mean) ** 2) for e in errors],
        models=(*held.models, *rivals),
    )


def _of_classes(together: Together, mean: Means) -> HeldOut:
    posterior = together.parts[0].posterior
    y = together.rows.y
    each = together.each(lambda _, prediction: prediction.probabilities)
    losses = [-np.log(p[np.arange(len(y)), y.astype(int)] + 1e-300) for p in each]
    scores = [
        Score("log loss", list(map(mean, losses))),
        Score("error rate", [mean.share(p.argmax(1) != y) for p in each], True),
    ]
    if each[0].shape[1] == 2 and np.ptp(y):
        scores.append(Score("AUC", [mean.auc(p[:, 1], y == 1) for p in each]))
    gains = [mean(v - losses[0]) for v in losses[1:]]
    classes = scored_classes(posterior)
    return HeldOut(posterior.target, classes, y, each[0], None, scores, gains, mean)


def _of_numbers(together: Together, mean: Means) -> HeldOut:
    y = together.rows.y
    means = together.each(lambda _, prediction: prediction.mean)
    errors = [y - own for own in means]
    scores = [
        Score("RMSE", list(map(mean.root_square, errors))),
        Score("mean error", [mean(abs(e)) for e in errors]),
        Score("NLL", list(map(mean, together.each(Predicted.losses)))),
        Score(COVERAGE, list(map(mean.share, together.each(Predicted.are_covered))), True),
    ]
    gains = [mean.log_ratio(e**2, errors[0] ** 2) for e in errors[1:]]
    target = together.parts[0].posterior.target
    return HeldOut(target, None, y, means[0], together.ranks(), scores, gains, mean)


def _of_recorded(together: Together, mean: Means) -> HeldOut:
    """The three models are of one kind, so their densities compare them fairly."""
    posterior = together.parts[0].posterior
    rows = together.rows
    losses = together.each(Predicted.losses)
    ranks = [together.ranks(model) for model in range(len(MODELS))]
    scores = [Score("NLL", list(map(mean, losses)))]
    survival = None
    if rows.censored is None and posterior.mean_end is None:
        centres = together.each(lambda _, prediction: prediction.mean)
        scores += [
            Score("RMSE", [mean.root_square(rows.y - own) for own in centres]),
            Score("mean error", [mean(abs(rows.y - own)) for own in centres]),
            Score(BIAS, [mean(own - rows.y) for own in centres]),
        ]
    else:
        centres = together.each(lambda _, prediction: prediction.quantile(0.5))
        scores.append(Score("concordance", [mean(concordance_terms(m, rows)) for m in centres]))
        survival = Survival.of(
            lambda time: together.ours(lambda _, p: p.cdf(time)), centres[0], rows
        )
    scores.append(Score(COVERAGE, [mean.share(abs(own - 0.5) <= 0.45) for own in ranks], True))
    gains = [mean(v - losses[0]) for v in losses[1:]]
    found = (rows.y, centres[0], ranks[0], scores, gains, mean)
    return HeldOut(posterior.target, None, *found, survival=survival)
