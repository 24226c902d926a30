"""What one fit or several predict for rows that they have not seen, row by row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ....models import Ordinal
from ....models._likelihoods.forms import Rows
from ....models._likelihoods.recorded import censored_log_density
from ..._posterior.prediction import Prediction
from ..posterior import TablePosterior
from .baselines import Baseline, choose_baseline, predict_baseline


class Predicted(NamedTuple):
    """Some rows, and what a fit and its two simple models predict for them."""

    posterior: TablePosterior
    rows: Rows
    baseline: Baseline
    each: list[Prediction]

    @classmethod
    def of(cls, posterior: TablePosterior, rows: Rows) -> Self:
        baseline = choose_baseline(posterior, len(scored_classes(posterior) or ()))
        if rows.censored is not None and posterior.record.censored is None:
            raise ValueError("These rows are censored, but the model was fitted without censoring.")
        ours = posterior.predict_with_exposure(rows.x, rows.exposure)
        each = [ours, *predict_baseline(baseline, posterior, rows.x, rows.exposure)]
        return cls(posterior, rows, baseline, each)

    def losses(self, prediction: Prediction) -> np.ndarray:
        """Minus the log density. A model of the fit's kind gets the nearest target it can have."""
        _, y, _, _, censored, entry = self.rows
        if self.baseline.is_alike or prediction is self.each[0]:
            y = _nearest(self.posterior, y)

        def on_block(predictive: Any, block: slice) -> np.ndarray:
            own = (None if values is None else values[block] for values in (censored, entry))
            return -censored_log_density(predictive, y[block], *own)

        return prediction.map_blocks(on_block)

    def tail(self, prediction: Prediction) -> np.ndarray:
        """The places in its predictive distribution between which each target lies."""
        _, y, _, _, censored, entry = self.rows
        y = _nearest(self.posterior, y)
        is_discrete = self.posterior.new_row_likelihood.is_discrete
        below = prediction.cdf(y - 1 if is_discrete else np.nextafter(y, -np.inf))
        at = prediction.cdf(y)
        if censored is not None:
            below = np.where(censored < 0, 0, below)
            at = np.where(censored > 0, 1, at)
        early = 0.0 if entry is None else prediction.cdf(entry)
        return (np.c_[below, at].T - early).T / np.reshape(np.maximum(1 - early, 1e-17), (-1, 1))

    def are_covered(self, prediction: Prediction) -> np.ndarray:
        lower, upper = prediction.interval(0.9)
        return (lower <= self.rows.y) & (self.rows.y <= upper)


class Together(NamedTuple):
    """The rows of several fits, one's after another's."""

    parts: Sequence[Predicted]

    @property
    def rows(self) -> Rows:
        """Without their inputs, which each fit encodes in its own way."""
        fields = []
        for own in list(zip(*(part.rows for part in self.parts), strict=True))[1:]:
            filled = (
                0 * p.rows.y if v is None else v for p, v in zip(self.parts, own, strict=True)
            )
            fields.append(None if all(v is None for v in own) else np.concatenate([*filled]))
        return Rows(np.zeros((len(fields[0]), 0)), *fields)

    def ours(
        self, figure: Callable[[Predicted, Prediction], np.ndarray], model: int = 0
    ) -> np.ndarray:
        return np.concatenate([figure(part, part.each[model]) for part in self.parts])

    def each(self, figure: Callable[[Predicted, Prediction], np.ndarray]) -> list[np.ndarray]:
        return [self.ours(figure, model) for model in range(len(self.parts[0].each))]

    def ranks(self, model: int = 0) -> np.ndarray:
        below, at = self.ours(Predicted.tail, model).T
        return below + np.random.default_rng(0).uniform(size=len(at)) * (at - below)


def _nearest(posterior: TablePosterior, y: np.ndarray) -> np.ndarray:
    """The closest targets that the likelihood can have."""
    own: Any = posterior.new_row_likelihood
    lowest, highest = own.levels[[0, -1]] if isinstance(own, Ordinal) else (0, np.inf)
    return (
        y.round().clip(lowest, highest) if own.is_discrete else y.clip(0) if own.base_names else y
    )


def scored_classes(posterior: TablePosterior) -> tuple[str, ...] | None:
    """A target of 0 and 1 is scored as two classes."""
    likelihood = posterior.table.likelihood
    is_binary = likelihood.is_discrete and not likelihood.parameters()
    return posterior.classes or (("0", "1") if is_binary else None)
