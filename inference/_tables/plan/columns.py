"""What a sheet shows of each column: whether it is a factor, its labels, and its range."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ....data._table.labels import distinct_labels, label, label_key, match_labels
from ....data._table.output import unescape_formula
from ....data._table.runs import is_remark
from ..preparation.encoding import describe_columns, encode_column
from .plan import Factor

_NUMBERED = r"[ _.-]*(no|nr|num|number|id|#)?\.?"
_BOOKKEEPING = re.compile(rf"(?i)(run|trial|exp|expt|experiment|entry){_NUMBERED}|id|nr\.?|no\.|#")
_MAY_COUNT = re.compile(rf"(?i)(batch|round|sample|plate|no){_NUMBERED}")
"""These are bookkeeping if they count up, and otherwise factors, as a batch's size is."""
_DECADES, _FIRST_VALUES = 2, 12
"""A log scale needs so many decades. The first values decide, so later picks do not change it."""
_LARGEST_WHOLE = 1e15


def is_bookkeeping(name: str, cells: pd.Series) -> bool:
    if not _MAY_COUNT.fullmatch(name):
        return bool(_BOOKKEEPING.fullmatch(name)) or is_remark(name)
    endings = [re.fullmatch(r"\D*(\d+)", label(cell)) for cell in cells.dropna()]
    if not all(endings):
        return False
    counts = [int(ending[1]) for ending in endings if ending]
    return min(counts, default=0) <= 1 and bool(np.isin(np.diff(counts), (0, 1)).all())


def holds_numbers(cells: pd.Series) -> bool:
    return cells.dropna().infer_objects().dtype.kind in "iuf" and bool(cells.count())


def respell(cells: pd.Series, listed: Sequence[Any]) -> tuple[pd.Series, dict[str, str]]:
    """Each label in one spelling, with the changes of letter case that this took.

    The spelling is that of the `listed` labels, or else the commonest. One letter keeps its case.
    """
    counts = cells.value_counts(sort=False)
    texts = [text for text, count in counts.items() if isinstance(text, str) and count]
    if not texts:
        return cells, {}
    known = [text for text in listed if isinstance(text, str)]
    usual: dict[str, str] = {}
    for text in [*known, *sorted(texts, key=lambda text: -counts[text])]:  # pyright: ignore
        usual.setdefault(_folded(text), text if text in known else unescape_formula(text))
    spellings = {text: text if text in known else usual[_folded(text)] for text in texts}
    slips = {old: new for old, new in spellings.items() if unescape_formula(old) not in (new, "")}
    slips = {old: new for old, new in slips.items() if old != new and old.strip() != new.strip()}
    respelled = cells.astype(object).map(lambda cell: spellings.get(cell, cell))
    return respelled.astype("category") if cells.dtype == "category" else respelled, slips


def _folded(text: str) -> str:
    key = label_key(unescape_formula(text.strip()))
    return key.casefold() if len(key) > 1 else key


def observe(name: str, parts: Sequence[pd.Series]) -> Factor | None:
    """The factor that holds all these cells. None for dates, identifiers and an empty column."""
    declared = [own.cat.categories for own in parts if own.dtype == "category"]
    known = [own.dropna().infer_objects() for own in parts if own.count()]
    known += [pd.Series(own) for own in declared if len(own) and not known]
    if not known:
        return None
    if len({own.dtype.kind in "iuf" for own in known}) > 1:
        known = [own.astype(object).map(label) for own in known]
    cells: Any = pd.concat(known, ignore_index=True)
    cells = cells.astype("category") if declared else cells
    column = describe_columns(cells.to_frame(name))[0][0]
    if column.kind == "category":
        values = [*cells.unique(), *(value for own in declared for value in own)]
        return Factor(levels=_one_of_each(values), is_categorical=True)
    if column.kind != "number":
        return None
    values = encode_column(cells, column)
    if np.ptp(values) == 0:
        return Factor(levels=(cells.iloc[0],))
    is_log = spans_decades(values)
    lower = values[values > 0].min() if is_log else values.min()
    step = 1.0 if are_whole(values) else None
    return Factor(lower=float(lower), upper=float(values.max()), log=is_log, step=step)


def _one_of_each(values: Sequence[Any]) -> tuple:
    """The values themselves, in the order of their labels."""
    places = match_labels(values, distinct_labels(values))
    return tuple(values[first] for first in np.unique(places, return_index=True)[1])


def are_whole(values: np.ndarray) -> bool:
    return not (values % 1).any() and bool(abs(values).max() < _LARGEST_WHOLE)


def spans_decades(values: np.ndarray) -> bool:
    """Whether they are likelier to be spread evenly over their logs than over themselves.

    A 0 among them is a control, and does not count.
    """
    positive = pd.unique(values[values > 0])
    if values.min() < 0 or len(positive) < 2 or positive.max() < 10**_DECADES * positive.min():
        return False
    width = np.log(positive.max() / positive.min())
    log_ratios = np.log(np.ptp(positive) / (positive[:_FIRST_VALUES] * width))
    return bool(log_ratios.sum() > 0)


def widen(factor: Factor, seen: Factor | None) -> Factor:
    """A factor that also holds all that was `seen`."""
    if seen is None:
        return factor
    if factor.is_categorical or seen.is_categorical:
        if factor.levels is None or seen.levels is None:
            return seen
        return Factor(levels=_one_of_each([*seen.levels, *factor.levels]), is_categorical=True)
    if factor.levels is not None:
        return factor
    ends = np.array([factor.lower, factor.upper, *(seen.levels or (seen.lower, seen.upper))], float)
    is_whole = factor.step and (seen.step or (seen.levels and are_whole(ends)))
    is_log = factor.log and ends.min() > 0
    return Factor(None, ends.min(), ends.max(), bool(is_log), 1.0 if is_whole else None)
