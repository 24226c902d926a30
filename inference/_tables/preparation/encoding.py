"""From a user's columns to the numbers that the sites read."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ....data._table.columns import listing
from ....data._table.dates import NO_ZONE, in_zone, is_date, read_dates, zone_name
from ....data._table.labels import count_labels, label_key, match_loosely
from ....models._arrays import Array, namespace
from ..._posterior.findings import Finding
from ..._posterior.schema import stored
from .notes import ColumnNote

_YEAR = 365.2425
CYCLES = {"hour": 1.0, "weekday": 7.0, "season": _YEAR}
"""Each part of a date, with its period in days. The rows must span one and a half of them."""
_ROW_LABEL = re.compile(
    r"(?i:id|uid|key|idx|index|row ?_?(names?|id|no|num|number)?|no\.?|#|.*[ _.-]id)|.*[a-z]I[dD]"
)
_NUMBERS = ("decimal", "empty", "floating", "integer", "mixed-integer-float")
_DISTINCT, _LEAST_ROWS = 0.95, 10
"""Text that is distinct in this share of at least so many rows is an identifier."""


@stored(
    "ColumnChoice",
    "name",
    "categories",
    "lower",
    "upper",
    "num_features",
    "warp",
    "lengthscale",
    "roughness",
    "kind",
    "sites",
    "date_order",
    "zone",
    "is_group",
)
@dataclasses.dataclass(frozen=True)
class ColumnChoice:
    """What the pipeline made of one input column. One that is left out has no features or kernel.

    Attributes:
        name: The column's name.
        categories: Its categories, or None if it holds numbers or dates.
        lower: Its least training value. A date counts days from 1970.
        upper: Its greatest.
        num_features: The size of its first site in a finite chain.
        warp: Above 0, the low end of its range is stretched, as by a logarithm; below 0, the high.
        lengthscale: Of the kernel's smooth part, in standard deviations of the warped column.
        roughness: The share of the kernel's rough part.
        kind: `"number"`, `"category"`, `"date"`, `"identifier"` or `"empty"`.
        sites: What each of its sites reads: the `"value"`, and of a date also the `"hour"`, the
            `"weekday"` or the `"season"`. A constant or an identifier has none.
        date_order: `"day-first"` or `"month-first"`, if its dates needed one.
        zone: The time zone of its dates, if they had one. New dates are converted to it.
        is_group: Whether its categories are groups, of which a new row may have a new one.
    """

    name: str
    categories: tuple[str, ...] | None
    lower: float
    upper: float
    num_features: int = 0
    warp: float | None = None
    lengthscale: float | None = None
    roughness: float | None = None
    kind: str = "number"
    sites: tuple[str, ...] = ("value",)
    date_order: str | None = None
    zone: str | None = None
    is_group: bool = False


def used_columns(columns: Sequence[ColumnChoice]) -> list[ColumnChoice]:
    """Those that have a site."""
    return [column for column in columns if column.sites]


def describe_columns(frame: pd.DataFrame) -> tuple[tuple[ColumnChoice, ...], list[Finding]]:
    """Each column's kind and range, and notes on those that need one."""
    columns = []
    notes = []
    for name, cells in frame.items():
        column = _kind_of(str(name), cells.infer_objects(), frame.attrs.get("date_orders", {}))
        if column.kind == "date":
            column = dataclasses.replace(column, zone=zone_name(as_times(cells, column)))
        values = encode_column(cells, column)
        known = values[~np.isnan(values)]
        lower, upper = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
        sites = ("value",) if not is_rounding(lower, upper) or 0 < len(known) < len(values) else ()
        if column.kind == "date" and sites:
            cycles = (part for part, days in CYCLES.items() if upper - lower >= 1.5 * days)
            sites += tuple(part for part in cycles if _shows(known, part))
        column = dataclasses.replace(column, lower=lower, upper=upper, sites=sites)
        if not len(known):
            column = ColumnChoice(column.name, None, 0.0, 0.0, kind="empty", sites=())
            notes.append(ColumnNote.EMPTY(name=name))
        elif _is_identifier(column, known):
            column = ColumnChoice(column.name, None, 0.0, 0.0, kind="identifier", sites=())
            notes.append(ColumnNote.IDENTIFIER(name=name))
        elif column.categories:
            notes += case_notes(f"column {name!r}", cells)
        columns.append(column)
    return tuple(columns), notes


def is_rounding(first: Any, second: Any) -> Any:
    """Whether two values differ only by float64's rounding, or by a pass through float32."""
    with np.errstate(all="ignore"):
        single = [np.asarray(value, np.float32).astype(float) for value in (first, second)]
        have_fractions = (first % 1 != 0) & (second % 1 != 0)
    as_single = np.isclose(single[0], second, 1e-14, 0) | np.isclose(first, single[1], 1e-14, 0)
    return np.isclose(first, second, 1e-14, 0) | (as_single & have_fractions)


def _kind_of(name: str, cells: pd.Series, date_orders: dict[str, str]) -> ColumnChoice:
    column = ColumnChoice(name, None, 0.0, 0.0)
    present = cells.dropna()
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    inferred = pd.api.types.infer_dtype(present)
    if cells.dtype.kind == "c":
        raise ValueError(f"Column {name!r} has type {cells.dtype}. Turn it into real numbers.")
    if cells.dtype.kind == "M" or inferred in ("date", "datetime", "time"):
        return dataclasses.replace(column, kind="date", date_order=date_orders.get(name))
    if cells.dtype.kind in "iufm" or inferred in _NUMBERS:
        return column
    labels = count_labels(present)[0]
    if (
        not declared
        and np.mean([is_date(text) for text in labels[:: 1 + len(labels) // 200]]) > 0.5
    ):
        return dataclasses.replace(
            column, kind="date", date_order=read_dates(np.array(labels)).order
        )
    numeric = np.isfinite(np.asarray(pd.to_numeric(pd.Series(labels), errors="coerce"), float))
    if not declared and numeric.mean() > 0.5:
        example = "" if numeric.all() else f", and {labels[numeric.argmin()]!r}"
        raise ValueError(
            f"Column {name!r} holds numbers as text{example}. Convert it to numbers, or with "
            'astype("category") to categories.'
        )
    return dataclasses.replace(column, kind="category", categories=labels)


def _shows(days: np.ndarray, part: str) -> bool:
    """Whether the dates are fine enough for a cycle. Monthly ones fall on weekdays by accident."""
    fine = part == "hour" or np.median(np.diff(np.unique(days))) < 0.9 * CYCLES[part]
    return bool(fine and np.ptp(_part(days, part)) > 0)


def _is_identifier(column: ColumnChoice, known: np.ndarray) -> bool:
    if column.kind == "date" or len(known) < _LEAST_ROWS:
        return False
    distinct = len(np.unique(known))
    if column.categories:
        return distinct >= _DISTINCT * len(known)
    return (
        distinct == len(known) and not (known % 1).any() and bool(_ROW_LABEL.fullmatch(column.name))
    )


def case_notes(place: str, cells: pd.Series) -> list[Finding]:
    slips = count_labels(cells)[1].items()
    return [ColumnNote.LETTER_CASE(place=place, rare=rare, usual=usual) for rare, usual in slips]


def encode_column(cells: pd.Series, column: ColumnChoice) -> np.ndarray:
    """Numbers, with NaN where one is missing. A category that is not known follows the known.

    Each new group has a number of its own, and so has each row that names no group.
    """
    if column.kind == "number" and isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iuf":
        values = cells.to_numpy(float)
        refuse_cells(cells, np.isinf(values), "is not a finite number")
        return values
    missing = cells.isna().to_numpy()
    if column.categories is not None:
        codes, distinct = pd.factorize(cells)
        places = np.append(match_loosely(list(distinct), column.categories), 0)[codes]
        if column.is_group:
            others = len(column.categories) + np.where(
                missing, len(distinct) + missing.cumsum(), codes
            )
            return np.where(missing | (places < 0), others, places).astype(float)
        return np.where(missing, np.nan, np.where(places < 0, len(column.categories), places))
    if column.kind == "date":
        values = _days(cells, column)
        problem = "is not a date"
    elif cells.dtype.kind == "m":
        values = (cells / pd.Timedelta(days=1)).to_numpy(float)
        problem = "is not a duration"
    else:
        plain = cells.astype(object).map(_truth_as_number) if cells.dtype.kind in "cMO" else cells
        numbers: Any = pd.to_numeric(plain, errors="coerce")
        values = numbers.to_numpy(float, na_value=np.nan)
        problem = "is not a finite number"
    refuse_cells(cells, ~missing & ~np.isfinite(values), problem)
    return values


def _truth_as_number(cell: Any) -> Any:
    return label_key(cell) if isinstance(cell, str) else cell


def refuse_cells(cells: pd.Series, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        cell = cells.iloc[row : row + 1].tolist()[0]
        raise ValueError(f"Row {row} (counting from 0), column {cells.name!r}: {cell!r} {problem}.")


def as_times(cells: pd.Series, column: ColumnChoice) -> pd.DatetimeIndex:
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(cells)
    dates = read_dates(cells.to_numpy(object), usual=column.date_order)
    remedy = "Convert the column with pandas.to_datetime(..., dayfirst=True or False)"
    refuse_cells(cells, dates.doubtful, f"could have the day or the month first. {remedy}")
    refuse_cells(cells, dates.lack_zone, NO_ZONE.rstrip("."))
    return in_zone(dates.values, dates.offsets)


def _days(cells: pd.Series, column: ColumnChoice) -> np.ndarray:
    """By the clock of the fitted zone."""
    times = as_times(cells, column)
    times = times.tz_convert(column.zone) if column.zone and times.tz else times
    moments = times.tz_localize(None).to_numpy().astype("datetime64[us]")
    return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def encode(frame: pd.DataFrame | dict, columns: Sequence[ColumnChoice]) -> np.ndarray:
    """The sites' values, `(rows, sites)`, from a frame whose columns come in any order."""
    used = used_columns(columns)
    if absent := [c.name for c in used if c.name not in frame and not c.is_group]:
        raise ValueError(f"x lacks the column {listing(absent)}, which the model needs.")
    return to_sites([encode_column(cells_of(frame, column), column) for column in used], used)


def cells_of(frame: Any, column: ColumnChoice) -> pd.Series:
    """A frame need not name any groups."""
    if column.name in frame:
        return frame[column.name]
    count = len(frame) if isinstance(frame, pd.DataFrame) else len(next(iter(frame.values())))
    return pd.Series(np.full(count, None))


def to_sites(values: Sequence[Array], columns: Sequence[ColumnChoice]) -> Array:
    """`(rows, sites)`, from each column's numbers. Those with two axes are its sites' already."""
    pairs = zip(values, columns, strict=True)
    sites = [
        v[:, i] if v.ndim > 1 else _part(v, part)
        for v, c in pairs
        for i, part in enumerate(c.sites)
    ]
    return namespace(*values).stack(sites, 1)


def _part(values: Array, part: str) -> Array:
    xp = namespace(values)
    if part == "hour":
        return xp.round(values % 1 * 86_400) / 3600
    if part == "weekday":
        return (xp.floor(values) + 3) % 7  # From Monday, since 1970 began on a Thursday.
    return xp.floor(values) % _YEAR if part == "season" else values


def site_owners(columns: Sequence[ColumnChoice]) -> list[ColumnChoice]:
    """Each site's column."""
    return [column for column in columns for _ in column.sites]
