"""From the numbered rows of a text file or a sheet to a header and columns."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from . import columns
from .columns import (
    BATCH_CELLS,
    Column,
    Reading,
    Source,
    check_size,
    listing,
    name_key,
    require_rows,
    strip_header,
)
from .figures import find_figures

HEAD_ROWS = 100
"""How far down the header may be."""
_FIGURE = re.compile(r"\s*[-+\d.,eE]*\W*")


class Row(NamedTuple):
    """A row's cells, and its number as the user sees it."""

    number: int
    cells: list[str]


class TypedCell(str):
    """A cell that its file holds as a number or a date. The text only shows it."""

    value: float | datetime.date


class Header(NamedTuple):
    """A row that could be the header."""

    num_wanted: int
    num_names: int
    place: int

    @property
    def score(self) -> tuple[int, int]:
        """The best header has the largest."""
        return self.num_wanted, self.num_names


def find_header(head: list[Row], keys: set[str]) -> Header:
    """The first row with most wanted names and, of those, most cells."""
    best = Header(num_wanted=0, num_names=0, place=0)
    for place, row in enumerate(head):
        is_complete = best.num_wanted == len(keys) and best.num_names > 1
        if is_complete and any(re.match(r"\s*-?\d", cell) for cell in row.cells):
            break  # The data has begun, and a second table further down must not win.
        names = [name_key(cell) for cell in row.cells]
        # An index column has no name, so the first cell always counts.
        num_names = 1 + sum(map(bool, names[1:])) if any(names) else 0
        found = Header(num_wanted=len(keys.intersection(names)), num_names=num_names, place=place)
        if found.score > best.score:
            best = found
    return best


def make_source(
    above: list[Row],
    rows: Iterator[Row],
    reading: Reading,
    *,
    notes: list[str],
    usual_mark: str | None,
    delimiter: str = ",",
) -> Source:
    """The table whose header is the first of the `rows`."""
    header = next(rows, Row(number=1, cells=[]))
    if count := sum(not _is_blank(row.cells) for row in above):
        notes.append(
            f"Passed over {count} row(s) of text above the header, which is row {header.number}."
        )
    names = strip_header(header.cells)
    if reading.takes_picks:
        rows = _drop_figures(rows, names)
    rows = _check_rows(rows, len(names))
    batch_rows = 1 + columns.STREAMED_CELLS // len(names) if reading.in_batches else None

    def read(keep: Iterable[int]) -> dict[int, Column]:
        return _read_columns(islice(rows, batch_rows), names, keep)

    return Source(names=names, read=read, usual_mark=usual_mark, notes=notes, delimiter=delimiter)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _drop_figures(rows: Iterator[Row], names: list[str]) -> Iterator[Row]:
    """Drop any repeat of the header, and the figures that follow a pick's own cells.

    Those are a mean and a std for each result, and one chance. A row may also lack them where the
    header has them.
    """
    width = len(names)
    num_own = width - len(find_figures(names))
    for number, cells in rows:
        extra = cells[width:]
        if len(extra) >= 3 and len(extra) % 2 and all(map(_FIGURE.fullmatch, extra)):
            cells = cells[:width]
        elif len(cells) == num_own:
            cells = cells + [""] * (width - num_own)
        first = [cell.strip().lstrip("'\N{ZERO WIDTH NO-BREAK SPACE}") for cell in cells[:width]]
        if first != [name.lstrip("'") for name in names]:
            yield Row(number=number, cells=cells)


def _check_rows(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Pass over empty rows, and refuse any that does not fit the header."""
    for row in rows:
        cells = row.cells
        # A lone "" is how one column spells a missing value.
        if _is_blank(cells) and not len(cells) == width == 1:
            continue
        if len(cells) < width or (len(cells) > width and not _is_blank(cells[width:])):
            raise ValueError(
                f"Row {row.number} has {len(cells)} field(s), but the header names {width}: "
                f"{listing(cells)}. Give each row one field for each column, quote a field that "
                'holds the separator, and remove any notes. Decimal commas need --decimal "," in '
                "a table of one column."
            )
        yield row


class _Typed(NamedTuple):
    """Some cells of a column that are all numbers, or all dates."""

    places: np.ndarray
    values: np.ndarray


def _read_columns(rows: Iterator[Row], names: list[str], keep: Iterable[int]) -> dict[int, Column]:
    texts: dict[int, list[str]] = {position: [] for position in keep}
    typed: dict[int, list[_Typed]] = {position: [] for position in texts}
    numbers = []
    count = 0
    while batch := list(islice(rows, 1 + BATCH_CELLS // len(names))):
        check_size(count + len(batch), len(names))
        numbers.append(np.array([row.number for row in batch]))
        for position, parts in texts.items():
            cells = [row.cells[position] for row in batch]
            # One string for each batch is compact, and no source leaves a "\r" in a cell.
            parts.append("\r".join(map(str.strip, cells)))
            if TypedCell in map(type, cells):
                typed[position] += _collect_typed(cells, count)
        count += len(batch)
    require_rows(count)

    lines = np.concatenate(numbers)
    found = {}
    for position in list(texts):
        text = np.concatenate([np.array(part.split("\r"), "T") for part in texts.pop(position)])
        if names[position] or (text != "").any():
            found[position] = Column(
                name=names[position],
                lines=lines,
                spell=lambda own=text: own,
                typed=_join_commonest_type(typed[position], count),
            )
    return found


def _collect_typed(cells: list[str], start: int) -> list[_Typed]:
    """The numbers and the dates among cells whose places begin at `start`."""
    numbers = {}
    dates = {}
    for place, cell in enumerate(cells, start):
        if isinstance(cell, TypedCell):
            found = dates if isinstance(cell.value, datetime.date) else numbers
            found[place] = cell.value
    return [
        _Typed(places=np.fromiter(found, int), values=np.array(list(found.values()), dtype))
        for found, dtype in ((numbers, "float64"), (dates, "datetime64[us]"))
    ]


def _join_commonest_type(batches: list[_Typed], count: int) -> np.ndarray | None:
    """A cell of the other type is left as text, which does not pass for this one."""
    if not batches:
        return None
    totals: Counter[np.dtype] = Counter()
    for batch in batches:
        totals[batch.values.dtype] += len(batch.places)
    dtype = max(totals, key=totals.__getitem__)
    values = np.full(count, None, dtype)
    for batch in batches:
        if batch.values.dtype == dtype:
            values[batch.places] = batch.values
    return values
