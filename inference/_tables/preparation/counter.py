"""A first column that counts the rows. In a sorted table, it gives away what was sorted."""

import dataclasses
import re

import numpy as np
import pandas as pd

from ..._posterior.findings import Finding
from .encoding import ColumnChoice, encode_column, used_columns
from .notes import ColumnNote

_LEAST_ROWS = 10
_TIME = re.compile(
    r"(?i)t|.*time.*|(.*[ _.-])?(sec|second|min|minute|hour|day|week|month|quarter|year|age|period"
    r"|step|epoch|cycle|round|iteration|generation)s?([ _.(-].*)?"
)
_UNEVEN = 0.3
"""The median of `|a - b| / (a + b)` over neighbouring steps of a column. It is 0.5 for values that
were sorted, and near 0 for a smooth function."""


def leave_out_counter(
    frame: pd.DataFrame, columns: tuple[ColumnChoice, ...], y: np.ndarray, num_rows: int
) -> tuple[tuple[ColumnChoice, ...], list[Finding]]:
    """The columns, and any note. The frame may be a sample of `num_rows`, in any order."""
    first, *others = columns
    others = used_columns(others)
    if first.kind != "number" or not first.sites:
        return columns, []
    counter = encode_column(frame[first.name], first)  # pyright: ignore
    if not _counts(counter, num_rows):
        return columns, []
    order = counter.argsort()
    inputs = {repr(own.name): encode_column(frame[own.name], own)[order] for own in others}  # pyright: ignore
    may_be_label = others and not _TIME.fullmatch(first.name)
    if may_be_label and (by := _find_sorted(inputs, y[order], is_sample=num_rows > 2 * len(y))):
        label = dataclasses.replace(first, lower=0.0, upper=0.0, kind="identifier", sites=())
        return (label, *columns[1:]), [ColumnNote.COUNTS_SORTED_ROWS(name=first.name, by=by)]
    is_in_order = counter[0] in (0, 1) and (np.diff(counter) > 0).all()
    return columns, [ColumnNote.COUNTS_ROWS(name=first.name)] if is_in_order else []


def _find_sorted(inputs: dict[str, np.ndarray], y: np.ndarray, is_sample: bool) -> str | None:
    """In words, what these rows are sorted by. The target may be so within blocks of an input."""
    within = np.ones(len(y) - 1, bool)
    for values in inputs.values():
        if _lies_in_blocks(values):
            within &= np.diff(values) == 0
    if _lies_in_blocks(y) or _is_sorted(np.diff(y)[within], is_sample):
        return "its target"
    return next((name for name, values in inputs.items() if _ranks_rows(values)), None)


def _counts(values: np.ndarray, num_rows: int) -> bool:
    """Up to half of the rows may have been held out."""
    are_distinct = len(np.unique(values)) == len(values) >= _LEAST_ROWS
    are_small = values.min() >= 0 and values.max() <= 2 * num_rows
    return bool(are_distinct and are_small and not (values % 1).any())


def _lies_in_blocks(values: np.ndarray) -> bool:
    """Whether there are a few values, each in one stretch of rows."""
    count = len(np.unique(values))
    num_changes = int(np.count_nonzero(np.diff(values)))
    return 1 < count <= len(values) / _LEAST_ROWS and num_changes < count


def _ranks_rows(values: np.ndarray) -> bool:
    """Whether an input holds all that the counter says."""
    steps = np.diff(values)
    return _is_monotone(steps) and int(np.count_nonzero(steps)) > len(steps) / 2


def _is_monotone(steps: np.ndarray) -> bool:
    return bool((steps >= 0).all() or (steps <= 0).all()) and bool(steps.any())


def _is_sorted(steps: np.ndarray, is_sample: bool) -> bool:
    """And not a smooth, rising function of the counter. A sample's steps cannot tell them apart."""
    if not _is_monotone(steps):
        return False
    sizes = abs(steps)
    with np.errstate(invalid="ignore"):
        unevenness = np.nan_to_num(abs(np.diff(sizes)) / (sizes[1:] + sizes[:-1]), nan=1.0)
    return is_sample or bool(np.median(unevenness) > _UNEVEN)
