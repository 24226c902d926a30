"""From the numbered rows of a text file or a sheet to a header and columns."""

import datetime
import re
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
    header_names,
    listing,
    name_key,
    require_rows,
)

HEAD_ROWS = 100
"""How far down the header may be."""

Row = tuple[int, list[str]]


class TypedCell(str):
    """A cell that its file holds as a number or a date. The text only shows it."""

    value: float | datetime.date


class Header(NamedTuple):
    """A row that could be the header. The best one is the largest."""

    num_wanted: int
    num_names: int
    place: int


def find_header(head: list[Row], keys: set[str]) -> Header:
    """The first row with most wanted names and, of those, most cells."""
    best = Header(0, 0, 0)
    for place, (_, cells) in enumerate(head):
        is_complete = best.num_wanted == len(keys) and best.num_names > 1
        if is_complete and any(re.match(r"\s*-?\d", cell) for cell in cells):
            break  # The data has begun, and a second table further down must not win.
        names = [name_key(cell) for cell in cells]
        # An index column has no name, so the first cell always counts.
        found = Header(len(keys.intersection(names)), any(names) + sum(map(bool, names[1:])), place)
        best = found if found[:2] > best[:2] else best
    return best


def source_of(above: list[Row], rows: Iterator[Row], reading: Reading, notes: list[str]) -> Source:
    """The table whose header is the first of the `rows`."""
    number, cells = next(rows, (1, []))
    if count := sum(bool("".join(cells).strip()) for _, cells in above):
        notes.append(f"Passed over {count} row(s) of text above the header, which is row {number}.")
    names = header_names(cells)
    if appended := reading.appended:
        names = names[: -len(appended)] if tuple(names[-len(appended) :]) == appended else names
        rows = _without_appended(rows, names, len(appended))
    rows, most = _data_rows(rows, len(names)), 1 + columns.STREAMED_CELLS // len(names)

    def read(keep: Iterable[int]) -> dict[int, Column]:
        return _read_columns(islice(rows, most if reading.in_batches else None), names, keep)

    return Source(names, read, None, notes)


def _without_appended(rows: Iterator[Row], names: list[str], count: int) -> Iterator[Row]:
    for number, cells in rows:
        own = cells[: len(names)] if len(cells) == len(names) + count else cells
        if [cell.strip() for cell in own] != names:
            yield number, own


def _read_columns(rows: Iterator[Row], names: list[str], keep: Iterable[int]) -> dict[int, Column]:
    texts: dict[int, list[str]] = {position: [] for position in keep}
    typed: dict[int, list[dict[str, tuple]]] = {position: [] for position in texts}
    numbers, count = [], 0
    while batch := list(islice(rows, 1 + BATCH_CELLS // len(names))):
        check_size(count + len(batch), len(names))
        numbers.append(np.array([number for number, _ in batch]))
        for position, parts in texts.items():
            cells = [row[position] for _, row in batch]
            # One string for each batch is compact, and no source leaves a "\r" in a cell.
            parts.append("\r".join(map(str.strip, cells)))
            if TypedCell in map(type, cells):
                typed[position].append(_typed_values(cells, count))
        count += len(batch)
    require_rows(count)
    lines, found = np.concatenate(numbers), {}
    for position in list(texts):
        text = np.concatenate([np.array(part.split("\r"), "T") for part in texts.pop(position)])
        if names[position] or (text != "").any():
            values = _commonest_type(typed[position], count)
            found[position] = Column(names[position], lines, lambda own=text: own, values)
    return found


def _typed_values(cells: list[str], start: int) -> dict[str, tuple]:
    """For numbers and for dates, the places and the values."""
    found: dict[str, dict] = {"float64": {}, "datetime64[us]": {}}
    for place, cell in enumerate(cells, start):
        if isinstance(cell, TypedCell):
            is_date = isinstance(cell.value, datetime.date)
            found["datetime64[us]" if is_date else "float64"][place] = cell.value
    return {t: (np.fromiter(own, int), np.array([*own.values()], t)) for t, own in found.items()}


def _commonest_type(batches: list[dict[str, tuple]], count: int) -> np.ndarray | None:
    """A cell of the other type is left as text, which does not pass for this one."""
    if not batches:
        return None
    dtype = max(batches[0], key=lambda dtype: sum(len(batch[dtype][0]) for batch in batches))
    values = np.full(count, None, dtype)
    for places, own in (batch[dtype] for batch in batches):
        values[places] = own
    return values


def _data_rows(rows: Iterator[Row], width: int) -> Iterator[Row]:
    for number, cells in rows:
        # A lone "" is how one column spells a missing value.
        if not "".join(cells).strip() and not len(cells) == width == 1:
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise ValueError(
                f"Row {number} has {len(cells)} field(s), but the header names {width}: "
                f"{listing(cells)}. Give each row one field for each column, quote a field that "
                'holds the separator, and remove any notes. Decimal commas need --decimal "," in '
                "a table of one column."
            )
        yield number, cells
