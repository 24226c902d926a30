"""Decide what the cells of a column mean: numbers, categories or missing values."""

import re
from collections.abc import Iterable, Sequence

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


def kind_of(cell: str) -> int:
    match = _KIND.fullmatch(cell)
    return (match and match.lastindex) or TEXT


def kinds_of(column: Column) -> np.ndarray:
    """A typed number counts as whole, since no decimal mark bears on it."""
    kinds = np.where(column.holds("f"), WHOLE, TEXT).astype(np.uint8)
    untyped = ~(column.holds("f") | column.holds("M"))
    kinds[untyped] = np.fromiter(map(kind_of, column.at(untyped)), np.uint8)
    return kinds


def kind_of_column(column: Column, kinds: np.ndarray) -> str:
    """`"date"` or `"number"` if half of its cells, or of its distinct values, look like those."""
    if column.holds("M").sum() > (kinds != MISSING).sum() / 2:
        return "date"
    if (kinds == MISSING).all() or not (column.is_declared or TEXT in kinds):
        return "number"
    counts = pd.Series(column.cells[kinds != MISSING][:100_000].tolist()).value_counts()
    # Such as 1st, 2nd and 3rd, or 18-25 and 65+: a few labels that recur, and none a number.
    recur = (
        len(counts) <= min(_MAX_LEVELS, counts.sum() / 5) and np.isin(kinds, (TEXT, MISSING)).all()
    )
    are_labels = column.is_declared or (recur and not without_sign(column, kinds)[2])
    tests = {"date": is_date} | ({} if are_labels else {"number": _QUANTITY.match})
    for kind, test in tests.items():
        found = np.array([bool(test(str(label))) for label in counts.index])
        if max(found.mean(), np.average(found, weights=counts.to_numpy())) >= 0.5:
            return kind
    return "category"


def without_sign(column: Column, kinds: np.ndarray) -> tuple[Column, np.ndarray, str]:
    """The bare numbers, their kinds, and the currency or percent sign that all the cells carry."""
    present = kinds != MISSING
    if TEXT not in kinds or not (first := _SIGN.search(str(column.cells[present.argmax()]))):
        return column, kinds, ""
    sign = re.escape(first[0])
    form = re.compile(rf"(?:(\()|([-+{_MINUS}]))?(?:{sign}\s?(.+?)|(.+?)\s?{sign})(?(1)\))")
    cells = column.cells.copy()
    for row in np.flatnonzero(present):
        if not (match := form.fullmatch(cells[row])):
            return column, kinds, ""
        cells[row] = ("-" if match[1] else match[2] or "") + (match[3] or match[4])
    bare_kinds = kinds_of(bare := column.respelled(cells))
    return (column, kinds, "") if TEXT in bare_kinds else (bare, bare_kinds, first[0])


def with_truths_as_numbers(column: Column, kinds: np.ndarray) -> tuple[Column, np.ndarray]:
    """Among numbers, `True` is 1."""
    if TEXT not in kinds:
        return column, kinds
    cells, lower = column.cells.copy(), np.strings.lower(column.cells)
    cells[lower == "true"], cells[lower == "false"] = "1", "0"
    return column.respelled(cells), np.where((lower == "true") | (lower == "false"), WHOLE, kinds)


def price_mark(kinds: np.ndarray, likely: str | None) -> str | None:
    """A price's own cells prove its mark. Else the `likely` one holds if `1,234` is then whole."""
    third_decimal = (COMMA_3 if likely == "," else DOT_3) in kinds
    return proven_mark([kinds]) or (None if third_decimal else likely)


def proven_mark(columns: Iterable[np.ndarray]) -> str | None:
    """The decimal mark of most of the cells that can be read in one way only."""
    votes = dict.fromkeys(_PROOF, 0)
    for kinds in columns:
        for mark, proof in _PROOF.items():
            votes[mark] += int(np.isin(kinds, proof).sum())
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def plain_numbers(
    column: Column, kinds: np.ndarray, stated: str | None, proven: str | None, usual: str | None
) -> Column:
    """Respell numbers as Python reads them, by the first decimal mark that is known."""
    mark = stated or proven or usual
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
    if not stated and (not proven or (fractions and grouped not in kinds)):
        column.refuse(thousands, two_ways)
    typed = column.holds("f")
    if not (kinds[~typed] != MISSING).any():
        return column
    cells = column.cells
    for old, new in [(other, ""), (",", "."), (_MINUS, "-"), *((c, "") for c in _SPACERS)]:
        if (np.strings.find(cells, old) >= 0).any():
            cells = np.strings.replace(cells, old, new)
    return column.respelled(np.where(typed, column.cells, cells) if typed.any() else cells)


def to_floats(column: Column, kinds: np.ndarray) -> np.ndarray:
    """The values of a column from `plain_numbers`, with NaN where one is missing."""
    values, typed = np.full(len(kinds), np.nan), column.holds("f")
    if column.typed is not None and typed.any():
        values[typed] = column.typed[typed]
    written = (kinds != MISSING) & ~typed
    values[written] = np.fromiter(map(float, column.at(written)), float)
    column.refuse(np.isinf(values), "is too large for a 64-bit float. Correct it or empty it.")
    return values


def to_dates(
    column: Column, kinds: np.ndarray, stated: str | None, usual: str | None, remedy: str
) -> tuple[pd.DatetimeIndex, str | None]:
    """The dates, with NaT where one is missing, and the order that they needed."""
    typed, doubtful = column.holds("M"), np.zeros(len(kinds), bool)
    values = np.full(len(kinds), np.datetime64("NaT", "us"))
    written, offsets = read_dates(column.at(~typed), stated, usual), np.full(len(kinds), np.nan)
    values[~typed], order, doubtful[~typed], offsets[~typed] = written
    if column.typed is not None and typed.any():
        values[typed] = own = column.typed[typed]
        column.refuse(typed & (abs(_years(column.typed)) > 9999), f"is no date in use.{remedy}")
        if order and ((own - own.astype("datetime64[M]")) < np.timedelta64(12, "D")).all():
            problem = "is text among dates whose day and month the spreadsheet may have swapped."
            column.refuse(~typed & (kinds != MISSING), f"{problem} Import the dates again.")
    column.refuse(
        doubtful,
        f"could have the day or the month first. Say which: --date-order {' or '.join(ORDERS)}. "
        "If the year is first, write it with four digits.",
    )
    manner = f" that can be read {order}" if order else ""
    column.refuse(
        np.isnat(values) & (kinds != MISSING),
        f"is not a date{manner}. Correct it or empty it.{remedy}",
    )
    if column.zone:
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(column.zone), order
    column.refuse(Dates(values, order, doubtful, offsets).lack_zone, NO_ZONE)
    return in_zone(values, offsets), order


def _years(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[Y]").astype(float) + 1970


def to_categories(column: Column, known: Sequence[str] = ()) -> pd.Categorical:
    """The cells as categories, with NaN for one that marks a missing value and is not `known`."""
    codes, distinct = pd.factorize(column.cells.astype(object))
    errors = np.array([bool(_SHEET_ERROR.fullmatch(cell)) for cell in distinct])
    column.refuse(
        errors[codes] & (not column.is_declared), "is a spreadsheet error. Correct it or empty it."
    )
    missing = ("",) if column.is_declared else _MISSING
    present = np.array([cell in known or cell not in missing for cell in distinct])
    labels = distinct_labels(distinct[present])
    return pd.Categorical.from_codes(
        np.where(present, match_labels(distinct, labels), -1)[codes], pd.Index(labels)
    )
