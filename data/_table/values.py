"""Decide what the cells of a column mean: numbers, categories or missing values."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .columns import Column
from .dates import NO_ZONE, ORDERS, Dates, in_zone, is_date, read_dates
from .labels import distinct_labels, match_labels

_MISSING = ("", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL")
_MINUS = "\N{MINUS SIGN}"
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_LEAD = r"[1-9]\d{0,2}"

# The kinds of cell, numbered as the groups of `_KIND`. The first group that fits wins.
TEXT, DOT_3, COMMA_3, DOT, COMMA, WHOLE, DOT_GROUPED, COMMA_GROUPED, MISSING = range(9)
_KIND = re.compile(
    rf"""[-+{_MINUS}]?(?:
      ({_LEAD}\.\d\d\d) | ({_LEAD},\d\d\d)  # either a decimal or thousands
    | ((?:\d+\.\d*|\.\d+){_EXPONENT}) | ((?:\d+,\d+|,\d+){_EXPONENT})
    | (\d+{_EXPONENT} | {_LEAD}(?:[{_SPACERS}]\d\d\d)+)
    | ({_LEAD}(?:[,{_SPACERS}]\d\d\d)+(?:\.\d+)?)  # 1,234.5
    | ({_LEAD}(?:[.{_SPACERS}]\d\d\d)+(?:,\d+)?)  # 1.234,5
    ) | ({"|".join(map(re.escape, _MISSING))})""",
    re.VERBOSE | re.ASCII,
)
_PROOF = {".": (DOT, DOT_GROUPED), ",": (COMMA, COMMA_GROUPED)}
# Amounts and dates: 12 kg, 5%, $3, (4.5), <0.1, USD 3.50, 2024-01-31, Jan 5, inf.
_QUANTITY = re.compile(
    r"\W*(\d|(?i:inf(inity)?)$)|[A-Za-z]{1,3}\W*\d+[.,]\d|(USD|EUR|GBP|CHF|JPY|R\$|US\$) ?-?\d"
    r"|(\w+,? )?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?i:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\W+\d"
)
_MAX_LEVELS = 30
_SIGN = re.compile(r"(?:US|R|A|C|NZ|HK)?\$|[%£¥€₹₩₽₺₪]")
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#+)")


class Numbers(NamedTuple):
    """A column's cells as bare numbers, their kinds, and the sign that was taken off them."""

    column: Column
    kinds: np.ndarray
    sign: str = ""


class Marks(NamedTuple):
    """What is known of the decimal mark. The first that is known holds."""

    stated: str | None = None
    proven: str | None = None
    usual: str | None = None


class Times(NamedTuple):
    """A column's dates, with NaT where one is missing, and the order that they needed."""

    values: pd.DatetimeIndex
    order: str | None


def classify_cell(cell: str) -> int:
    match = _KIND.fullmatch(cell)
    return (match and match.lastindex) or TEXT


def classify_cells(column: Column) -> np.ndarray:
    """Each cell's kind. A typed number counts as whole, since no decimal mark bears on it."""
    kinds = np.where(column.holds("f"), WHOLE, TEXT).astype(np.uint8)
    untyped = ~(column.holds("f") | column.holds("M"))
    kinds[untyped] = np.fromiter(map(classify_cell, column.at(untyped)), np.uint8)
    return kinds


def classify_column(column: Column, kinds: np.ndarray) -> str:
    """`"date"` or `"number"` if half of its cells, or of its distinct values, look like those."""
    present = kinds != MISSING
    if column.holds("M").sum() > present.sum() / 2:
        return "date"
    if not present.any() or not (column.is_declared or TEXT in kinds):
        return "number"
    counts = pd.Series(column.cells[present][:100_000].tolist()).value_counts()
    if _half_pass(counts, is_date):
        return "date"
    if column.is_declared:
        return "category"
    # Such as 1st, 2nd and 3rd, or 18-25 and 65+: a few labels that recur, and none a number.
    recur = len(counts) <= min(_MAX_LEVELS, counts.sum() / 5)
    if recur and (kinds[present] == TEXT).all() and not strip_sign(column, kinds).sign:
        return "category"
    return "number" if _half_pass(counts, _QUANTITY.match) else "category"


def _half_pass(counts: pd.Series, test: Callable[[str], object]) -> bool:
    """Whether half of the cells pass the test, or half of their distinct values."""
    passed = np.array([bool(test(str(label))) for label in counts.index])
    return bool(passed.mean() >= 0.5 or np.average(passed, weights=counts.to_numpy()) >= 0.5)


def strip_sign(column: Column, kinds: np.ndarray) -> Numbers:
    """Take off the currency or percent sign, if all the cells carry it and are then numbers."""
    unchanged = Numbers(column=column, kinds=kinds)
    if TEXT not in kinds:
        return unchanged
    present = kinds != MISSING
    first = _SIGN.search(str(column.cells[present.argmax()]))
    if not first:
        return unchanged
    sign = re.escape(first[0])
    form = re.compile(
        rf"(?:(?P<debt>\()|(?P<lead>[-+{_MINUS}]))?"
        rf"(?:{sign}\s?(?P<after>.+?)|(?P<before>.+?)\s?{sign})(?(debt)\))"
    )
    cells = column.cells.copy()
    for row in np.flatnonzero(present):
        match = form.fullmatch(cells[row])
        if not match:
            return unchanged
        lead = "-" if match["debt"] else match["lead"] or ""
        cells[row] = lead + (match["after"] or match["before"])
    bare = column.respell(cells)
    bare_kinds = classify_cells(bare)
    if TEXT in bare_kinds:
        return unchanged
    return Numbers(column=bare, kinds=bare_kinds, sign=first[0])


def strip_to_numbers(column: Column, kinds: np.ndarray) -> Numbers:
    """`strip_sign`, for a column that is to hold numbers. Among those, `True` is 1."""
    if TEXT not in kinds:
        return Numbers(column=column, kinds=kinds)
    lower = np.strings.lower(column.cells)
    cells = column.cells.copy()
    cells[lower == "true"] = "1"
    cells[lower == "false"] = "0"
    kinds = np.where((lower == "true") | (lower == "false"), WHOLE, kinds)
    return strip_sign(column.respell(cells), kinds)


def choose_price_mark(kinds: np.ndarray, likely: str | None) -> str | None:
    """A price's own cells prove its mark. Else the `likely` one holds if `1,234` is then whole."""
    third_decimal = (COMMA_3 if likely == "," else DOT_3) in kinds
    return prove_mark([kinds]) or (None if third_decimal else likely)


def prove_mark(columns: Iterable[np.ndarray]) -> str | None:
    """The decimal mark of most of the cells that can be read in one way only."""
    votes = dict.fromkeys(_PROOF, 0)
    for kinds in columns:
        for mark, proof in _PROOF.items():
            votes[mark] += int(np.isin(kinds, proof).sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def respell_numbers(column: Column, kinds: np.ndarray, marks: Marks) -> Column:
    """Respell numbers as Python reads them, and refuse any that could be read in two ways."""
    mark = marks.stated or marks.proven or marks.usual
    other = "." if mark == "," else ","
    thousands = kinds == (DOT_3 if mark == "," else COMMA_3)
    two_ways = (
        'could be a decimal or a number of thousands. Name the decimal mark: --decimal "." or '
        '--decimal ",".'
    )
    if mark is None:
        column.refuse(np.isin(kinds, (DOT_3, COMMA_3)), two_ways)
    column.refuse(
        np.isin(kinds, _PROOF[other]),
        f'has the decimal mark "{other}", but the table is read with "{mark}". Use one mark '
        "throughout, and name it with --decimal.",
    )
    # Among 1.5 and 2.25, a cell 1,234 is as likely a slip as a thousand.
    decimals, grouped = _PROOF[mark or "."]
    fractions = np.isin(kinds, (decimals, COMMA_3 if mark == "," else DOT_3)).any()
    if not marks.stated and (not marks.proven or (fractions and grouped not in kinds)):
        column.refuse(thousands, two_ways)
    typed = column.holds("f")
    if not (kinds[~typed] != MISSING).any():
        return column
    cells = column.cells
    replacements = [(other, ""), (",", "."), (_MINUS, "-")]
    replacements += [(spacer, "") for spacer in _SPACERS]
    for old, new in replacements:
        if (np.strings.find(cells, old) >= 0).any():
            cells = np.strings.replace(cells, old, new)
    if typed.any():
        cells = np.where(typed, column.cells, cells)
    return column.respell(cells)


def to_floats(column: Column, kinds: np.ndarray) -> np.ndarray:
    """The values of a column from `respell_numbers`, with NaN where one is missing."""
    values = np.full(len(kinds), np.nan)
    typed = column.holds("f")
    if column.typed is not None and typed.any():
        values[typed] = column.typed[typed]
    written = (kinds != MISSING) & ~typed
    values[written] = np.fromiter(map(float, column.at(written)), float)
    column.refuse(np.isinf(values), "is too large for a 64-bit float. Correct it or empty it.")
    return values


def to_dates(
    column: Column, kinds: np.ndarray, stated: str | None, usual: str | None, remedy: str
) -> Times:
    """The order of day and month is `stated`, or else shown by the cells, or `usual`."""
    typed = column.holds("M")
    present = kinds != MISSING
    written = read_dates(column.at(~typed), stated, usual)
    order = written.order
    dates = Dates(
        values=_scatter(written.values, ~typed, np.datetime64("NaT", "us")),
        order=order,
        doubtful=_scatter(written.doubtful, ~typed, False),
        offsets=_scatter(written.offsets, ~typed, np.nan),
    )
    if column.typed is not None and typed.any():
        own = column.typed[typed]
        dates.values[typed] = own
        years = column.typed.astype("datetime64[Y]").astype(float) + 1970
        column.refuse(typed & (abs(years) > 9999), f"is no date in use.{remedy}")
        days_could_be_months = own - own.astype("datetime64[M]") < np.timedelta64(12, "D")
        if order and days_could_be_months.all():
            problem = "is text among dates whose day and month the spreadsheet may have swapped."
            column.refuse(present & ~typed, f"{problem} Import the dates again.")
    column.refuse(
        dates.doubtful,
        f"could have the day or the month first. Say which: --date-order {' or '.join(ORDERS)}. "
        "If the year is first, write it with four digits.",
    )
    manner = f" that can be read {order}" if order else ""
    column.refuse(
        present & np.isnat(dates.values), f"is not a date{manner}. Correct it or empty it.{remedy}"
    )
    if column.zone:
        times = pd.DatetimeIndex(dates.values, tz="UTC").tz_convert(column.zone)
    else:
        column.refuse(dates.lack_zone, NO_ZONE)
        times = in_zone(dates.values, dates.offsets)
    return Times(values=times, order=order)


def _scatter(values: np.ndarray, mask: np.ndarray, fill: float | np.datetime64) -> np.ndarray:
    """An array with the `values` at the `mask`, and `fill` elsewhere."""
    whole = np.full(len(mask), fill)
    whole[mask] = values
    return whole


def to_categories(column: Column, known: Sequence[str] = ()) -> pd.Categorical:
    """The cells as categories, with NaN for one that marks a missing value and is not `known`."""
    codes, distinct = pd.factorize(column.cells.astype(object))
    if not column.is_declared:
        errors = np.array([bool(_SHEET_ERROR.fullmatch(cell)) for cell in distinct])
        column.refuse(errors[codes], "is a spreadsheet error. Correct it or empty it.")
    missing = ("",) if column.is_declared else _MISSING
    present = np.array([cell in known or cell not in missing for cell in distinct])
    labels = distinct_labels(distinct[present])
    places = np.where(present, match_labels(distinct, labels), -1)
    return pd.Categorical.from_codes(places[codes], pd.Index(labels))
