"""Which rows `tngp fit` holds out, and the trial fit that predicts them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....models._likelihoods.recorded import Record
from ..budget import usual_minutes
from ..pipeline import fit_table
from ..preparation.copies import find_copies
from ..preparation.encoding import (
    ColumnChoice,
    describe_columns,
    encode,
    encode_column,
    used_columns,
)
from ..preparation.prepare import Settings
from ..preparation.target import read_target
from ..sharded import ShardedFit
from .forecasts import naive_forecasts
from .scores import HeldOut, score_rows, with_rivals

_MAX_HELD_OUT = 5000
"""Of random rows. These give a coverage to half a percent, and the rest serve the fit."""


class Split(NamedTuple):
    held: np.ndarray
    """A mask."""
    description: str
    groups: np.ndarray | None = None
    """Each row's, if whole groups are held out."""
    time: tuple[ColumnChoice, np.ndarray] | None = None
    """The column and its values, if the latest rows are held out."""


def split_at_random(
    x: pd.DataFrame, y: np.ndarray, share: float, seed: int, likelihood: str = "auto"
) -> Split:
    """Random rows, each with its copies."""
    columns = describe_columns(x)[0]
    values = read_target(y, len(x), likelihood).values
    originals = (
        find_copies(encode(x, columns), values, np.ones(len(y)))[0]
        if used_columns(columns)
        else np.arange(len(y))
    )
    held = _some_groups(originals, min(share, _MAX_HELD_OUT / len(x)), seed)
    return Split(_check(held, x, y, likelihood), "held-out rows", originals)


def split_by(
    cells: pd.Series, x: pd.DataFrame, y: np.ndarray, share: float, seed: int, likelihood: str
) -> Split:
    """Whole groups of a column of text, or the rows with the latest dates or largest numbers."""
    name = repr(cells.name)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        groups = pd.factorize(cells, use_na_sentinel=False)[0]
        held = _check(_some_groups(groups, share, seed), x, y, likelihood)
        return Split(
            held, f"held-out rows from {len(set(groups[held])):,} whole groups of {name}", groups
        )
    column = describe_columns(cells.to_frame())[0][0]
    values = encode_column(cells, column)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 2:
        raise ValueError(f"--holdout-by needs a column that varies, and {name} does not.")
    last = distinct[:-1][abs(counts.cumsum()[:-1] / len(values) - (1 - share)).argmin()]
    end = "latest" if column.kind == "date" else "largest"
    held = _check(values > last, x, y, likelihood)
    rows = f"held-out rows with the {end} {name}"
    return Split(held, rows, time=(column, values))


def _some_groups(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    names, counts = np.unique(groups, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    count = 1 + abs(counts[order].cumsum() - share * len(groups)).argmin()
    return np.isin(groups, names[order[:count]])


def _check(held: np.ndarray, x: pd.DataFrame, y: np.ndarray, likelihood: str) -> np.ndarray:
    """Spares the rows whose class the other rows would lack."""
    values, classes = read_target(y, len(x), likelihood)
    if classes or np.isin(values, (0, 1)).all():
        held = held & np.isin(values, values[~held])
    elif np.isin(values[~held], (0, 1)).all():  # Or the trial would take it for a probability.
        held = held & np.isin(values, (0, 1))
    if not held.any() or (~held).sum() < 2 or np.all(x[~held].nunique(dropna=False) < 2):
        raise ValueError(f"{len(x)} such rows are too few to hold any out. Use --holdout 0.")
    return held


def validate(
    x: pd.DataFrame,
    y: np.ndarray,
    record: dict[str, Any],
    split: Split,
    settings: Settings,
    **options: Any,
) -> HeldOut:
    """Run the whole pipeline, on half the budget, on the rows that are not held out."""
    held = split.held
    groups = split.groups
    settings = dataclasses.replace(
        settings, minutes=(settings.minutes or usual_minutes(len(y))) / 2
    )
    own, others = ({name: v[rows] for name, v in record.items()} for rows in (~held, held))
    posterior = fit_table(x.loc[~held], y[~held], settings, **own, **options)
    observed = posterior.read_targets(y[held], int(held.sum())) if posterior.classes else y[held]
    rows = encode(x.loc[held], posterior.columns)
    groups = None if groups is None else groups[held]
    recorded = Record.checked(observed, *map(others.get, Record._fields))
    scored = score_rows(posterior, rows, observed, groups, recorded)
    if split.time is None or scored.classes or any(v is not None for v in recorded):
        return scored
    # Categories tell series apart, as the shops of a sales table do.
    labels = x.select_dtypes("category").assign(_=0)
    series = labels.groupby(list(labels), observed=True, dropna=False).ngroup().to_numpy()
    return with_rivals(scored, naive_forecasts(*split.time, y, held, series))


def score_trial(fitted: ShardedFit) -> HeldOut | None:
    """On the rows that sat out the warm-up of a fit in shards."""
    x, y, _, *record = fitted.held
    return score_rows(fitted.trial, x, y, record=Record(*record)) if len(y) else None
