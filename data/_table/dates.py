"""Dates and times that are written as text."""

import datetime
import re
import zoneinfo
from typing import Any, NamedTuple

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
_FIELDS = ("year", "month", "day", "first", "other", "hour", "minute", "second", "offset")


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
        return np.isnan(self.offsets) & ~np.isnat(self.values) & ~np.isnan(self.offsets).all()


def is_date(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in _FORMS)


def read_dates(cells: np.ndarray, stated: str | None = None, usual: str | None = None) -> Dates:
    """The order of `03/04/2024` is `stated`, or else shown by other cells, or `usual`."""
    codes, distinct = pd.factorize(np.asarray(cells, object), use_na_sentinel=False)
    year, month, day, first, other, hour, minute, second, offset = (
        np.array([_fields(str(c)) for c in distinct]).reshape(-1, len(_FIELDS)).T
    )
    proofs = ((first > 12) & (other <= 12)).sum(), ((other > 12) & (first <= 12)).sum()
    # In 24-03-15 the year may come first, which shows as fewer days than years.
    short = np.array([bool(re.match(r"\d\d\W\d\d\W\d\d\b", str(c))) for c in distinct], bool)
    year_first = short.any() and (year[short] % 100 <= 31).all() and (other[short] <= 12).all()
    year_first = year_first and len(set(first[short])) < len(set(year[short]))
    order = stated or (ORDERS[int(np.argmax(proofs))] if any(proofs) and not year_first else usual)
    either = ~np.isnan(first)
    day_first, month_first = (first, other), (other, first)
    day, month = np.where(either, month_first if order == ORDERS[1] else day_first, (day, month))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (hour < 24) & (minute < 60) & (second < 61)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(int).astype("datetime64[M]")
    days = months + np.where(valid, day - 1, 0).astype("timedelta64[D]")
    valid &= days.astype("datetime64[M]") == months
    clock = (
        np.nan_to_num(1e6 * (3600 * hour + 60 * minute + second)).round().astype("timedelta64[us]")
    )
    values = np.where(valid, days + clock, np.datetime64("NaT", "us"))
    doubtful = either & valid & (first != other) & (order is None)
    return Dates(values[codes], order if either.any() else None, doubtful[codes], offset[codes])


def in_zone(local: np.ndarray, offsets: np.ndarray) -> pd.DatetimeIndex:
    """Times that have offsets, in a zone that has them all, or else at the commonest offset."""
    if not (known := ~np.isnan(offsets) & ~np.isnat(local)).any():
        return pd.DatetimeIndex(local)
    times = pd.DatetimeIndex(local - np.nan_to_num(offsets).astype("timedelta64[m]"), tz="UTC")
    distinct, firsts, counts = np.unique(offsets[known], return_index=True, return_counts=True)
    witnesses: Any = times[known][firsts].to_pydatetime()
    shifts = [datetime.timedelta(minutes=float(offset)) for offset in distinct]
    for name in sorted(zoneinfo.available_timezones()) if len(distinct) > 1 else ():
        zone = zoneinfo.ZoneInfo(name)
        fits = [time.astimezone(zone).utcoffset() for time in witnesses] == shifts
        if fits and (times.tz_convert(name).tz_localize(None) == local)[known].all():
            return times.tz_convert(name)
    return times.tz_convert(
        datetime.timezone(datetime.timedelta(minutes=distinct[counts.argmax()]))
    )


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


def _fields(cell: str) -> list[float]:
    match = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if match is None:
        return [np.nan] * len(_FIELDS)
    text = {key: value for key, value in match.groupdict().items() if value}
    found = {"year": 1970, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0} | {
        key: float(text[key]) for key in _FIELDS if key in text
    }
    if len(text.get("year", "")) == 2:  # As POSIX reads it.
        found["year"] += 2000 if found["year"] < 69 else 1900
    if "name" in text:
        found["month"] = 1 + _MONTHS.index(text["name"][:3].lower())
    if zone := text.get("zone"):
        hours, minutes = divmod(int(re.sub(r"\D", "", zone) or 0), 100)
        found["offset"] = (
            (60 * hours + minutes) * (-1 if zone[0] == "-" else 1) if hours < 24 else np.nan
        )
    if "half" in text:
        found["hour"] = found["hour"] % 12 + 12 * (text["half"].lower() == "pm")
    return [found.get(key, np.nan) for key in _FIELDS]
