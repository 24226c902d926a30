"""Dates and times that are written as text.

The grammar is our own, since pandas and dateutil guess. With the day first they read 2024-03-04
as 3 April, and still accept 04/13/2024. They take `1st` and `T1` for dates, and put a time alone
on the day of reading.
"""

import datetime
import re
import zoneinfo
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

ORDERS = ("day-first", "month-first")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|[-+]\d\d:?\d\d)?"
)
_YEAR, _WEEKDAY = r"(?P<year>\d{4}|\d\d)", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAYS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>[12]\d{3})-(?P<month>0[1-9]|1[0-2])",
    rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<other>\d\d?)(?P=mark){_YEAR}",
    rf"{_WEEKDAY}(?P<day>\d\d?)\.?[- ]{_MONTH}[- ,]+{_YEAR}",
    rf"{_WEEKDAY}{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    rf"{_MONTH}[- ](?P<year>\d{{4}})",
)
_FORMS = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (*(f"{d}(?:(?:t|,? +){_TIME})?" for d in _DAYS), _TIME)
]
NO_ZONE = "has no time zone, but other cells have one. Give all a zone, or none."
_THREE_PAIRS = re.compile(r"\d\d\W\d\d\W\d\d\b")
_Value = TypeVar("_Value", float, np.ndarray)


class _Fields(NamedTuple, Generic[_Value]):
    """The parts of a cell, or of many. Those that it lacks are NaN."""

    year: _Value
    month: _Value
    day: _Value
    first: _Value
    """With `other`, the day and the month where either may come first."""
    other: _Value
    hour: _Value
    minute: _Value
    second: _Value
    offset: _Value


class Dates(NamedTuple):
    """A reading of some cells."""

    values: np.ndarray
    """As `datetime64` in local time, with NaT for what is no date. A bare time is in 1970."""
    order: str | None
    """The one of `ORDERS` that was needed, if any."""
    doubtful: np.ndarray
    """The cells that nothing settles, which could be read in either order."""
    offsets: np.ndarray
    """In minutes from UTC, or NaN for a cell that states none."""

    @property
    def lack_zone(self) -> np.ndarray:
        """The cells that state no offset, if others do."""
        is_unstated = np.isnan(self.offsets)
        return is_unstated & ~np.isnat(self.values) & ~is_unstated.all()


def is_date(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in _FORMS)


def read_dates(cells: np.ndarray, stated: str | None = None, usual: str | None = None) -> Dates:
    """The order of `03/04/2024` is `stated`, or else shown by other cells, or `usual`."""
    codes, distinct = pd.factorize(np.asarray(cells, object), use_na_sentinel=False)
    texts = [str(cell) for cell in distinct]
    table = np.array([_parse_fields(text) for text in texts]).reshape(-1, len(_Fields._fields))
    fields = _Fields(*table.T)
    order = stated or _prove_order(texts, fields) or usual

    needs_order = ~np.isnan(fields.first)
    month_first = order == "month-first"
    day = np.where(needs_order, fields.other if month_first else fields.first, fields.day)
    month = np.where(needs_order, fields.first if month_first else fields.other, fields.month)
    values = _assemble(fields._replace(day=day, month=month))
    doubtful = needs_order & ~np.isnat(values) & (fields.first != fields.other) & (order is None)
    return Dates(
        values=values[codes],
        order=order if needs_order.any() else None,
        doubtful=doubtful[codes],
        offsets=fields.offset[codes],
    )


def _prove_order(texts: list[str], fields: _Fields[np.ndarray]) -> str | None:
    """The order of most of the cells that can be read in one way only."""
    day_first = ((fields.first > 12) & (fields.other <= 12)).sum()
    month_first = ((fields.other > 12) & (fields.first <= 12)).sum()
    if day_first == month_first == 0 or _may_start_with_year(texts, fields):
        return None
    return "day-first" if day_first >= month_first else "month-first"


def _may_start_with_year(texts: list[str], fields: _Fields[np.ndarray]) -> bool:
    """In 24-03-15 the year may come first, which shows as fewer days than years."""
    short = np.array([bool(_THREE_PAIRS.match(text)) for text in texts], bool)
    years = fields.year[short]
    fits = (years % 100 <= 31).all() and (fields.other[short] <= 12).all()
    return bool(fits) and len(set(fields.first[short])) < len(set(years))


def _assemble(fields: _Fields[np.ndarray]) -> np.ndarray:
    """As `datetime64`, with NaT where the calendar or the clock has no such value."""
    valid = (fields.month >= 1) & (fields.month <= 12) & (fields.day >= 1)
    valid &= (fields.hour < 24) & (fields.minute < 60) & (fields.second < 61)
    months_from_1970 = np.where(valid, 12 * (fields.year - 1970) + fields.month - 1, 0)
    months = months_from_1970.astype(int).astype("datetime64[M]")
    days = months + np.where(valid, fields.day - 1, 0).astype("timedelta64[D]")
    valid &= days.astype("datetime64[M]") == months
    seconds = 3600 * fields.hour + 60 * fields.minute + fields.second
    clock = np.nan_to_num(1e6 * seconds).round().astype("timedelta64[us]")
    return np.where(valid, days + clock, np.datetime64("NaT", "us"))


def in_zone(local: np.ndarray, offsets: np.ndarray) -> pd.DatetimeIndex:
    """Times that have offsets, in a zone that has them all, or else at the commonest offset.

    pandas takes offsets that differ only as UTC, which would shift the clock with summer time.
    """
    known = ~np.isnan(offsets) & ~np.isnat(local)
    if not known.any():
        return pd.DatetimeIndex(local)
    times = pd.DatetimeIndex(local - np.nan_to_num(offsets).astype("timedelta64[m]"), tz="UTC")
    distinct, firsts, counts = np.unique(offsets[known], return_index=True, return_counts=True)
    shifts = [datetime.timedelta(minutes=float(offset)) for offset in distinct]
    if len(shifts) > 1:
        examples: Any = times[known][firsts].to_pydatetime()
        for name in sorted(zoneinfo.available_timezones()):
            zone = zoneinfo.ZoneInfo(name)
            if [time.astimezone(zone).utcoffset() for time in examples] != shifts:
                continue
            converted = times.tz_convert(name)
            if (converted.tz_localize(None) == local)[known].all():
                return converted
    return times.tz_convert(datetime.timezone(shifts[counts.argmax()]))


def zone_name(times: pd.DatetimeIndex) -> str | None:
    """One that pandas reads back. Some libraries' zones have none, so a like zone stands in."""
    if times.tz is None:
        return None
    if name := getattr(times.tz, "key", None) or getattr(times.tz, "zone", None):
        return name
    if isinstance(times.tz, datetime.timezone):
        return str(datetime.timezone(times.tz.utcoffset(None)))
    local = times.tz_localize(None).to_numpy()
    offsets = (local - times.tz_convert(None).to_numpy()) / np.timedelta64(1, "m")
    return zone_name(in_zone(local, offsets))


def _parse_fields(cell: str) -> _Fields[float]:
    matches = (form.fullmatch(cell) for form in _FORMS)
    match = next(filter(None, matches), None)
    if match is None:
        return _Fields(*[np.nan] * len(_Fields._fields))
    text = {key: value for key, value in match.groupdict().items() if value}
    year = float(text.get("year", 1970))
    if len(text.get("year", "")) == 2:  # As POSIX reads it.
        year += 2000 if year < 69 else 1900
    month = float(text.get("month", 1))
    if "name" in text:
        month = 1.0 + _MONTHS.index(text["name"][:3].lower())
    hour = float(text.get("hour", 0))
    if "half" in text:
        hour = hour % 12 + (12 if text["half"].lower() == "pm" else 0)
    return _Fields(
        year=year,
        month=month,
        day=float(text.get("day", 1)),
        first=float(text.get("first", np.nan)),
        other=float(text.get("other", np.nan)),
        hour=hour,
        minute=float(text.get("minute", 0)),
        second=float(text.get("second", 0)),
        offset=_parse_offset(text["zone"]) if "zone" in text else np.nan,
    )


def _parse_offset(zone: str) -> float:
    """In minutes from UTC."""
    hours, minutes = divmod(int(re.sub(r"\D", "", zone) or 0), 100)
    if hours >= 24:
        return np.nan
    sign = -1 if zone.startswith("-") else 1
    return sign * (60 * hours + minutes)
