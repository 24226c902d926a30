"""Which rows `tngp fit` holds out. Their columns' roles decide."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..budget import FEW_ROWS
from ..preparation.copies import find_copies
from ..preparation.encoding import (
    ColumnChoice,
    describe_columns,
    encode,
    encode_column,
    used_columns,
)
from ..preparation.groups import coarsest_group
from ..preparation.target import read_target

USUAL_SHARE = 0.2
_MAX_HELD_OUT = 5000
"""Of random rows. These give a coverage to half a percent, and the rest serve the fit."""
_MOST_ALONE, _FOLDS = 30, 5
"""So many rows are each left out alone. More are left out in so many parts."""
_LEAST_DATES = 5
"""Fewer dates are batches, and no course of time."""


class Split(NamedTuple):
    folds: np.ndarray
    """For each row, the trial fit that predicts it, or -1."""
    description: str
    groups: np.ndarray
    """Rows of one group share their errors."""
    time: tuple[ColumnChoice, np.ndarray] | None = None
    """The column and its values, if the latest rows are held out."""

    @property
    def held(self) -> np.ndarray:
        return self.folds >= 0


class Rule(NamedTuple):
    """Which rows are held out by one column: whole groups, or else those past a value."""

    name: str
    groups: list | None = None
    column: ColumnChoice | None = None
    last: float = np.inf

    @classmethod
    def of(cls, cells: pd.Series, share: float, seed: int, is_group: bool = False) -> Self:
        """Text has groups too. Of dates and numbers, the latest and the largest are held out."""
        name = repr(cells.name)
        if is_group or isinstance(cells.dtype, pd.CategoricalDtype):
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
        folds = _checked(self.holds(cells) - 1, x, y, likelihood)
        if self.column is None:
            groups = pd.factorize(cells, use_na_sentinel=False)[0]
            count = len(set(groups[folds == 0]))
            return Split(folds, f"held-out rows from {count:,} whole groups of {self.name}", groups)
        end = "latest" if self.column.kind == "date" else "largest"
        time = (self.column, encode_column(cells, self.column))
        return Split(folds, f"held-out rows with the {end} {self.name}", np.arange(len(y)), time)


class Trial(NamedTuple):
    """Splits whose folds of one number are left out of the same fit."""

    splits: list[Split]

    def fitted(self) -> list[np.ndarray]:
        """The mask of each fit's rows."""
        folds = np.array([split.folds for split in self.splits])
        return [~(folds == number).any(0) for number in range(folds.max() + 1)]

    def sparing(self, kinds: np.ndarray) -> "Trial":
        """Without the rows of a kind that their fit would lack."""
        is_alone = np.zeros(len(kinds), bool)
        for rows in self.fitted():
            is_alone |= ~np.isin(kinds, kinds[rows])
        return Trial([own._replace(folds=np.where(is_alone, -1, own.folds)) for own in self.splits])


def ruling_columns(x: pd.DataFrame, columns: Sequence[ColumnChoice]) -> list[ColumnChoice]:
    """The first column of dates and the coarsest of groups, as far as the table has them."""
    dates = [
        column
        for column in used_columns(columns)
        if column.kind == "date" and column.upper >= 1 and x[column.name].nunique() >= _LEAST_DATES  # pyright: ignore
    ]
    return [*dates[:1], *filter(None, [coarsest_group(columns)])]


def plan_trials(
    x: pd.DataFrame,
    y: np.ndarray,
    columns: Sequence[ColumnChoice],
    share: float | None,
    seed: int,
    likelihood: str,
    by: pd.Series | None = None,
) -> list[Trial]:
    """The first split gives the headline, and the others stand beside it.

    Args:
        share: Of the rows that are held out. Without one, a small table has all its rows scored.
        by: A column that holds rows out, in place of those that the table shows.
    """
    groups = {column.name for column in columns if column.is_group}

    def split_by(cells: Any) -> Split:
        rule = Rule.of(cells, share or USUAL_SHARE, seed, cells.name in groups)
        return rule.split(cells, x, y, likelihood)

    if by is not None:
        return [Trial([split_by(by)])]
    ruling = ruling_columns(x, columns)
    if share is None and len(y) <= FEW_ROWS:
        group = coarsest_group(columns)
        whole = Trial([split_in_turn(x, y, group and group.name, seed, likelihood)])
        latest = [Trial([split_by(x[own.name])]) for own in ruling if not own.is_group]
        return [whole, *latest] if len(y) <= _MOST_ALONE else [*latest, whole]
    if not ruling:
        return [Trial([split_at_random(x, y, share or USUAL_SHARE, seed, likelihood)])]
    splits = [split_by(x[column.name]) for column in ruling]
    random = split_at_random(x, y, (share or USUAL_SHARE) / 2, seed, likelihood)
    is_left = ~np.any([split.held for split in splits], 0)
    among = "dates" if splits[0].time else "groups"
    splits.append(
        random._replace(
            folds=np.where(is_left, random.folds, -1),
            description=f"random rows among the fitted {among}",
        )
    )
    held = _checked(np.any([split.held for split in splits], 0) - 1, x, y, likelihood) == 0
    splits = [split._replace(folds=np.where(held, split.folds, -1)) for split in splits]
    return [Trial([split for split in splits if split.held.any()])]


def split_at_random(
    x: pd.DataFrame, y: np.ndarray, share: float, seed: int, likelihood: str = "auto"
) -> Split:
    """Random rows, each with its copies."""
    originals = _originals(x, y, likelihood)
    held = _some_groups(originals, min(share, _MAX_HELD_OUT / len(x)), seed)
    return Split(_checked(held - 1, x, y, likelihood), "held-out rows", originals)


def split_in_turn(
    x: pd.DataFrame, y: np.ndarray, group: str | None, seed: int, likelihood: str
) -> Split:
    """Every row, with its copies or its whole group."""
    labels = x[group] if group else _originals(x, y, likelihood)
    groups = pd.factorize(labels, use_na_sentinel=False)[0]  # pyright: ignore
    places = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    is_alone = len(y) <= _MOST_ALONE or groups.max() < _FOLDS
    if group:
        part = f"{'each group' if is_alone else 'each fifth of the groups'} of {group!r}"
    else:
        part = "each" if is_alone else "each fifth"
    folds = _checked(places if is_alone else places % _FOLDS, x, y, likelihood)
    return Split(folds, f"rows, {part} left out in turn", groups)


def _originals(x: pd.DataFrame, y: np.ndarray, likelihood: str) -> np.ndarray:
    columns = describe_columns(x)[0]
    if not used_columns(columns):
        return np.arange(len(y))
    values = read_target(y, len(x), likelihood).values
    return find_copies(encode(x, columns), values, np.ones(len(y)))[0]


def _some_groups(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    names, counts = np.unique(groups, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    count = 1 + abs(counts[order].cumsum() - share * len(groups)).argmin()
    return np.isin(groups, names[order[:count]])


def _checked(folds: np.ndarray, x: pd.DataFrame, y: np.ndarray, likelihood: str) -> np.ndarray:
    """Without the rows whose class the other rows would lack, and the folds that leave too few."""
    values, classes = read_target(y, len(x), likelihood)
    found = np.full(len(y), -1)
    for number in np.unique(folds[folds >= 0]):
        held = folds == number
        if classes or np.isin(values, (0, 1)).all():
            held &= np.isin(values, values[~held])
        elif np.isin(values[~held], (0, 1)).all():  # Or the trial would take it for a probability.
            held &= np.isin(values, (0, 1))
        if (~held).sum() >= 2 and np.any(x[~held].nunique(dropna=False) >= 2):
            found[held] = found.max() + 1
    if found.max() < 0:
        raise ValueError(f"{len(x)} such rows are too few to hold any out. Use --holdout 0.")
    return found
