"""Text whose cells are parted by a separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from . import columns
from .columns import Reading, Source, check_size, listing
from .rows import HEAD_ROWS, Row, find_header, source_of

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 2**31 - 1
"""The most that the csv module takes on every system."""


def open_text(path: Path, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    decimal, encoding = reading.decimal, reading.encoding or "utf-8"
    stack.callback(csv.field_size_limit, csv.field_size_limit(_LONGEST_CELL))
    file = stack.enter_context(path.open(encoding=encoding))
    lines, delimiters, notes = list(islice(file, HEAD_ROWS)), _DELIMITERS, []
    lines[:1] = [line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}") for line in lines[:1]]
    if lines and (declared := re.match(r'"?sep=(.)"?[,;\s]*$', lines[0], re.IGNORECASE)):
        delimiters, lines[0] = declared[1], "\n"
    elif decimal == ",":  # A single column of decimal commas has no delimiter to go by.
        delimiters = ";\t|,"
    heads = {mark: list(_rows(lines, mark, 0, strict=False)) for mark in delimiters + " "}
    found = {mark: find_header(head, keys) for mark, head in heads.items()}
    delimiter = max(delimiters, key=lambda mark: found[mark][:2])
    head, header = heads[delimiter], found[delimiter]
    if header.num_names <= 1 and found[" "].num_wanted > header.num_wanted:
        raise ValueError(
            f"{path} seems to part its columns with spaces, which cannot show an empty cell. Save "
            "it with commas, semicolons or tabs."
        )
    start = head[header.place][0] - 1 if head else 0
    if path.stat().st_size > 2 * columns.MAX_ROWS and not reading.in_batches:
        with path.open(encoding=encoding) as again:
            rest = (
                1 for line in islice(again, start + 1, None) if line.strip(_DELIMITERS + ' "\n')
            )
            check_size(sum(islice(rest, columns.MAX_ROWS + 1)), len(head[header.place][1]))
    rows = _rows(chain(lines[start:], file), delimiter, start, strict=True, notes=notes)
    source = source_of(head[: header.place], rows, reading, notes)
    return source._replace(usual_mark="." if delimiter == "," else None, delimiter=delimiter)


def _rows(
    lines: Iterable[str], delimiter: str, start: int, strict: bool, notes: list[str] | None = None
) -> Iterator[Row]:
    """With `notes`, every line is accounted for: as a row, or as part of a quoted cell."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number, wrapped = start + 1, []
    try:
        for cells in reader:
            following = start + reader.line_num + 1
            if following > number + 1 and notes is not None:
                _refuse_swallowed_rows(cells, delimiter, number)
                wrapped.append(number)
            yield number, cells
            number = following
    except csv.Error as error:
        raise ValueError(
            f"Row {number} is not valid CSV ({error}). Look for a stray or unclosed quotation mark."
        ) from None
    if wrapped and notes is not None:
        notes.append(f"A quoted cell spans several lines in {columns.row_listing(wrapped)}.")


def _refuse_swallowed_rows(cells: list[str], delimiter: str, number: int) -> None:
    """Two stray quotes make one valid cell of all the rows between them, numbers and all."""
    for place, cell in enumerate(cells):
        lines = [line.split(delimiter) for line in cell.split("\n")]
        if len(lines) == 1 or len(cells) == 1:
            continue
        first, *between, last = lines
        rest = [*first[1:], *chain(*between), *last[:-1]]
        fit = (len(first), len(last)) == (len(cells) - place, place + 1)
        fit &= all(len(line) == len(cells) or line == [""] for line in between)
        if fit and any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", part) for part in rest):
            raise ValueError(
                f"Row {number}, column {place + 1}: {listing([cell])} is one quoted cell, but "
                "holds whole rows. Look for a stray quotation mark."
            )
