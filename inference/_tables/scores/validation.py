"""Which rows `tngp fit` holds out, and the trial fit that predicts them."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....models._likelihoods.recorded import Record
from ..budget import usual_minutes
from ..pipeline import fit_table
from ..posterior import TablePosterior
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


class Rule(NamedTuple):
    """Which rows are held out by one column: whole groups, or else those past a value."""

    name: str
    groups: list | None = None
    column: ColumnChoice | None = None
    last: float = np.inf

    @classmethod
    def of(cls, cells: pd.Series, share: float, seed: int) -> Self:
        """Text has groups. Of dates and numbers, the latest and the largest are held out."""
        name = repr(cells.name)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            held = _some_groups(pd.factorize(cells, use_na_sentinel=False)[0], share, seed)
            return cls(name, groups=cells[held].unique().tolist())  # pyright: ignore
        column = describe_columns(cells.to_frame())[0][0]
        column = dataclasses.replace(column, kind="date" if column.kind == "date" else "number")
        values = encode_column(cells, column)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) < 2:
            raise ValueError(f"--holdout-by needs a column that varies, and {name} does not.")
        last = distinct[:-1][abs(counts.cumsum()[:-1] / len(values) - (1 - share)).argmin()]
        return cls(name, column=column, last=last)

    def holds(self, cells: pd.Series) -> np.ndarray:
        if self.column is None:
            return cells.astype(object).isin(self.groups or []).to_numpy()
        return encode_column(cells, self.column) > self.last

    def split(self, cells: pd.Series, x: pd.DataFrame, y: np.ndarray, likelihood: str) -> Split:
        held = _check(self.holds(cells), x, y, likelihood)
        if self.column is None:
            groups = pd.factorize(cells, use_na_sentinel=False)[0]
            count = len(set(groups[held]))
            return Split(held, f"held-out rows from {count:,} whole groups of {self.name}", groups)
        end = "latest" if self.column.kind == "date" else "largest"
        time = (self.column, encode_column(cells, self.column))
        return Split(held, f"held-out rows with the {end} {self.name}", time=time)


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
    own = {name: values[~held] for name, values in record.items()}
    posterior = fit_table(x.loc[~held], y[~held], halved(settings, len(y)), **own, **options)
    scored = score_split(posterior, x, y, record, split)
    is_recorded = posterior.record.exposure is not None or scored.survival is not None
    if split.time is None or scored.classes or is_recorded:
        return scored
    # Categories tell series apart, as the shops of a sales table do.
    labels = x.select_dtypes("category").assign(_=0)
    series = labels.groupby(list(labels), observed=True, dropna=False).ngroup().to_numpy()
    return with_rivals(scored, naive_forecasts(*split.time, y, held, series))


def halved(settings: Settings, num_rows: int) -> Settings:
    """With a trial fit's budget."""
    return dataclasses.replace(settings, minutes=(settings.minutes or usual_minutes(num_rows)) / 2)


def score_split(
    posterior: TablePosterior, x: pd.DataFrame, y: np.ndarray, record: dict[str, Any], split: Split
) -> HeldOut:
    held = split.held
    observed = posterior.read_targets(y[held], int(held.sum())) if posterior.classes else y[held]
    own = {name: values[held] for name, values in record.items()}
    recorded = Record.checked(observed, *map(own.get, Record._fields))
    groups = None if split.groups is None else split.groups[held]
    return score_rows(posterior, encode(x.loc[held], posterior.columns), observed, groups, recorded)
