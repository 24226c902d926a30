"""Text whose cells are parted by a separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from . import columns
from .columns import Reading, Source, check_size, listing, row_listing
from .rows import HEAD_ROWS, Row, find_header, make_source

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 2**31 - 1
"""The most that the csv module takes on every system."""
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\s]*$', re.IGNORECASE)
"""The first line by which Excel is told the separator."""


def open_text(path: Path, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    """Open the file with the separator that gives the best header for the `keys`."""
    encoding = reading.encoding or "utf-8"
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    stack.callback(csv.field_size_limit, usual_limit)
    file = stack.enter_context(path.open(encoding=encoding))
    lines = list(islice(file, HEAD_ROWS))
    if lines:
        lines[0] = lines[0].removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")

    if lines and (declared := _SEP_LINE.match(lines[0])):
        delimiters = declared[1]
        lines[0] = "\n"
    elif reading.decimal == ",":  # A single column of decimal commas has no delimiter to go by.
        delimiters = ";\t|,"
    else:
        delimiters = _DELIMITERS
    delimiter = _choose_delimiter(lines, delimiters, keys, path)
    head = list(_parse_rows(lines, delimiter))
    place = find_header(head, keys).place
    header = head[place] if head else Row(number=1, cells=[])

    if not reading.in_batches:
        _check_length(path, encoding, header)
    notes: list[str] = []
    start = header.number - 1
    rows = _parse_rows(chain(lines[start:], file), delimiter, start, notes)
    usual_mark = "." if delimiter == "," else None
    return make_source(
        head[:place], rows, reading, notes=notes, usual_mark=usual_mark, delimiter=delimiter
    )


def _choose_delimiter(lines: list[str], delimiters: str, keys: set[str], path: Path) -> str:
    """`csv.Sniffer` fails on a title or empty rows, and takes decimal commas for separators."""
    headers = {mark: find_header(list(_parse_rows(lines, mark)), keys) for mark in delimiters + " "}
    delimiter = max(delimiters, key=lambda mark: headers[mark].score)
    best = headers[delimiter]
    if best.num_names <= 1 and headers[" "].num_wanted > best.num_wanted:
        raise ValueError(
            f"{path} seems to part its columns with spaces, which cannot show an empty cell. Save "
            "it with commas, semicolons or tabs."
        )
    return delimiter


def _check_length(path: Path, encoding: str, header: Row) -> None:
    """Count the lines of a large file, so that too many are refused before they take memory."""
    if path.stat().st_size <= 2 * columns.MAX_ROWS:
        return
    with path.open(encoding=encoding) as file:
        below = islice(file, header.number, None)
        filled = (line for line in below if line.strip(_DELIMITERS + ' "\n'))
        count = sum(1 for _ in islice(filled, columns.MAX_ROWS + 1))
    check_size(count, len(header.cells))


def _parse_rows(
    lines: Iterable[str], delimiter: str, start: int = 0, notes: list[str] | None = None
) -> Iterator[Row]:
    """With `notes`, every line is accounted for: as a row, or as part of a quoted cell."""
    strict = notes is not None
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = start + 1
    wrapped = []
    try:
        for cells in reader:
            following = start + reader.line_num + 1
            if strict and following > number + 1:
                _refuse_swallowed_rows(cells, delimiter, number)
                wrapped.append(number)
            yield Row(number, cells)
            number = following
    except csv.Error as error:
        raise ValueError(
            f"Row {number} is not valid CSV ({error}). Look for a stray or unclosed quotation mark."
        ) from None
    if wrapped and notes is not None:
        notes.append(f"A quoted cell spans several lines in {row_listing(wrapped)}.")


def _refuse_swallowed_rows(cells: list[str], delimiter: str, number: int) -> None:
    """Two stray quotes make one valid cell of all the rows between them, numbers and all."""
    for place, cell in enumerate(cells):
        lines = [line.split(delimiter) for line in cell.split("\n")]
        if len(lines) == 1 or len(cells) == 1:
            continue
        first, *between, last = lines
        ends_fit = len(first) == len(cells) - place and len(last) == place + 1
        rows_fit = all(len(line) == len(cells) or line == [""] for line in between)
        swallowed = [*first[1:], *chain(*between), *last[:-1]]
        has_number = any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", part) for part in swallowed)
        if ends_fit and rows_fit and has_number:
            raise ValueError(
                f"Row {number}, column {place + 1}: {listing([cell])} is one quoted cell, but "
                "holds whole rows. Look for a stray quotation mark."
            )
