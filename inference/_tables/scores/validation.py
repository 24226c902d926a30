"""The trial fits that predict the held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._runtime.progress import progress_bar
from ..budget import usual_minutes
from ..pipeline import fit_table
from ..posterior import TablePosterior
from ..preparation.encoding import ColumnChoice, encode
from ..preparation.prepare import Settings
from .forecasts import naive_forecasts
from .predicted import Predicted
from .scores import HeldOut, as_rows, score_parts, with_rivals
from .splits import Split, Trial

_FOLD_CHAINS, _FOLD_SAMPLES = 2, 32
"""Of each of several trial fits. The Monte Carlo errors of their rows average out."""


class Scored(NamedTuple):
    held: HeldOut
    rows: str
    """Which rows those are, such as "held-out rows"."""


def validate(
    x: pd.DataFrame,
    y: np.ndarray,
    record: dict[str, Any],
    trials: Sequence[Trial],
    settings: Settings,
    **options: Any,
) -> list[Scored]:
    """Run the whole pipeline, on half the budget, on the rows that each fold leaves."""
    found = []
    for trial in trials:
        if "censored" in record:
            trial = trial.sparing(np.asarray(record["censored"]) != 0)
        masks = trial.fitted()
        brief = halved(settings, len(y))
        is_several = len(masks) > 1
        if is_several:
            brief = dataclasses.replace(
                brief,
                num_chains=min(brief.num_chains, _FOLD_CHAINS),
                num_samples=min(brief.num_samples or _FOLD_SAMPLES, _FOLD_SAMPLES),
            )
        shown: dict[str, Any] = options | {"progress": options["progress"] and not is_several}
        fits = []
        with progress_bar("trials", len(masks), options["progress"] and is_several) as advance:
            for rows in masks:
                own = {name: values[rows] for name, values in record.items()}
                fits.append(fit_table(x.loc[rows], y[rows], brief, **own, **shown))
                advance(1)
        for split in (split for split in trial.splits if split.held.any()):
            scored = score_split(fits, x, y, record, split)
            found.append(_with_forecasts(scored, x, y, record, split))
    return found


def halved(settings: Settings, num_rows: int) -> Settings:
    """With a trial fit's budget."""
    return dataclasses.replace(settings, minutes=(settings.minutes or usual_minutes(num_rows)) / 2)


def with_groups_of(settings: Settings, columns: Sequence[ColumnChoice]) -> Settings:
    """A trial's fewer rows must not lose a group."""
    names = [column.name for column in columns if column.is_group]
    return dataclasses.replace(settings, group_columns=names) if names else settings


def score_split(
    fits: Sequence[TablePosterior],
    x: pd.DataFrame,
    y: np.ndarray,
    record: dict[str, Any],
    split: Split,
) -> Scored:
    """Each of the `fits` predicts its fold."""
    counts = _have_weight(record, len(y))
    parts = []
    groups = []
    for number, posterior in enumerate(fits):
        if not (held := (split.folds == number) & counts).any():
            continue
        observed = (
            posterior.read_targets(y[held], int(held.sum())) if posterior.classes else y[held]
        )
        own = {name: np.asarray(values[held]) for name, values in record.items()}
        rows = as_rows(encode(x.loc[held], posterior.columns), observed, own)
        parts.append(
            Predicted.of(posterior, rows._replace(weights=own.get("weights", rows.weights)))
        )
        groups.append(split.groups[held])
    if not parts:
        raise ValueError("The held-out rows all have a weight of 0. Use --holdout 0.")
    return Scored(score_parts(parts, np.concatenate(groups)), split.description)


def _with_forecasts(
    scored: Scored, x: pd.DataFrame, y: np.ndarray, record: dict[str, Any], split: Split
) -> Scored:
    """A plain number at later times also stands beside the naive forecasts."""
    if not split.time or scored.held.classes or record.keys() - {"weights"}:
        return scored
    # Categories tell series apart, as the shops of a sales table do.
    labels = x.select_dtypes("category").assign(_=0)
    series = labels.groupby(list(labels), observed=True, dropna=False).ngroup().to_numpy()
    forecasts = naive_forecasts(*split.time, y, split.held, series)
    counts = _have_weight(record, len(y))[split.held]
    rivals = {name: own[counts] for name, own in forecasts.items()}
    return scored._replace(held=with_rivals(scored.held, rivals))


def _have_weight(record: dict[str, Any], num_rows: int) -> np.ndarray:
    return np.asarray(record.get("weights", np.ones(num_rows))) > 0
