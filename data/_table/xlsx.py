"""A workbook's sheet, whose numbers and dates keep their types."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE, STRIP_RE
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape

from .columns import Reading, Source, listing, reading_as
from .rows import HEAD_ROWS, Row, TypedCell, find_header, source_of

_KIND = "an xlsx workbook"
_CLOCKS, _ASIAN_DATES = {18, 19, 20, 21, 32, 33, 34, 35, 45, 47}, {*range(27, 37), *range(50, 59)}
"""Built-in number formats, from ECMA-376. openpyxl takes the latter for plain numbers."""
_MOST_CLOCK_DAYS = 3650
"""A larger value in such a format is a date and a time, of which only the time is shown."""
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_HIDDEN = re.compile(rb'<(?:\w+:)?(row|col) [^>]*hidden="(?:1|true)"')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="(\w+)"([^>]*)>\s*<(?:\w+:)?f(?:[^>]*/>|[^<]*<[^>]*>)\s*'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
"""A cell's address, its other attributes, and the result that was saved with it."""


def open_sheet(path: Path, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    file = stack.enter_context(path.open("rb"))
    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="openpyxl")  # About styles and the like.
    with reading_as(path, _KIND):
        archive = ZipFile(file)
        is_strict = b"purl.oclc.org/ooxml" in archive.read("_rels/.rels")
    if is_strict:
        raise ValueError(f'{path} is "Strict Open XML". Save it as an "Excel Workbook".')
    with reading_as(path, _KIND):
        book: Any = stack.enter_context(closing(openpyxl.load_workbook(file, True, data_only=True)))
        clocks = _mend_formats(book)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    heads = {sheet: list(islice(_rows(sheet, path, clocks), HEAD_ROWS)) for sheet in visible}
    if not heads:
        raise ValueError(f"{path} has no visible sheet.")
    found = {sheet: find_header(head, keys) for sheet, head in heads.items()}
    sheet: Any = max(found, key=lambda sheet: found[sheet][:2])
    head, place = heads[sheet], found[sheet].place
    with reading_as(path, _KIND), archive.open(sheet._worksheet_path) as markup:
        notes, merged = _unseen(markup)
    rows = islice(_rows(sheet, path, clocks, len(head[place][1]) if head else 0), place, None)
    rows = _filled(rows, merged, place + 1)
    source = source_of(head[:place], rows, reading, [])._replace(usual_mark=".")
    if len(heads) > 1:
        source.notes.append(f"Read only the sheet {sheet.title!r}, of {len(heads)} sheets.")
    source.notes.extend(notes)
    return source


def _mend_formats(book: Any) -> set[int]:
    """Have East Asian dates read as dates. Returns the styles that show a time without a day."""
    clocks, dates = set(), set(book._date_formats)
    for style, number in enumerate(own.numFmtId for own in book._cell_styles):
        if number >= BUILTIN_FORMATS_MAX_SIZE and style in dates:
            code = STRIP_RE.sub("", book._number_formats[number - BUILTIN_FORMATS_MAX_SIZE]).lower()
            clocks |= {style} if re.search("[hs]", code) and not re.search("[dy]", code) else set()
        clocks |= {style} if number in _CLOCKS else set()
        dates |= {style} if number in _ASIAN_DATES else set()
    book._date_formats = dates
    return clocks - set(book._timedelta_formats)


def _rows(sheet: Any, path: Path, clocks: set[int], width: int = 0) -> Iterator[Row]:
    def value(cell: Any) -> Any:
        """A time of 24 hours or more goes on from shorter ones, which lie on 1 January 1970."""
        if isinstance(cell.value, datetime.datetime) and cell._style_id in clocks:
            days = to_excel(cell.value, sheet.parent.epoch)
            if days < _MOST_CLOCK_DAYS:
                return datetime.datetime(1970, 1, 1) + datetime.timedelta(
                    seconds=round(days * 86_400, 3)
                )
        return cell.value

    sheet.reset_dimensions()  # Some writers declare a wrong size.
    with reading_as(path, _KIND):
        for number, cells in enumerate(sheet.iter_rows(values_only=not clocks), 1):
            values = map(value, cells) if clocks else cells
            yield number, [*map(_cell, values), *[""] * (width - len(cells))]


def _filled(rows: Iterator[Row], merged: list[str], header: int) -> Iterator[Row]:
    """Below the header, a cell that is merged over several rows counts in each of them."""
    starts: dict[int, list] = {}
    for left, top, _, bottom in map(range_boundaries, merged):
        starts.setdefault(top or 0, []).append(((left or 1) - 1, bottom))
    running: list[tuple[int, int, str]] = []
    for number, cells in rows:
        running = [(column, end, cell) for column, end, cell in running if end >= number]
        for column, _, cell in running if "".join(cells) else ():
            cells[column : column + 1] = [cell]
        if number > header:
            running += [(c, end, cells[c]) for c, end in starts.get(number, ()) if c < len(cells)]
        yield number, cells


def _cell(value: Any) -> str:
    value = value / datetime.timedelta(days=1) if isinstance(value, datetime.timedelta) else value
    if isinstance(value, bool) or not isinstance(value, int | float | datetime.date):
        text = "" if value is None else unescape(str(value))
        return text.replace("\r\n", "\n").replace("\r", "\n")
    cell = TypedCell(str(value).removesuffix(".0"))
    cell.value = value
    return cell


def _unseen(markup: Any) -> tuple[list[str], list[str]]:
    """What openpyxl's stream does not show: notes on how the screen differs, and merged ranges."""
    hidden, unsaved, zeros, any_result, rest = [], [], [], False, b""
    while chunk := markup.read(2**22):
        whole, end, rest = (rest + chunk).rpartition(b"row>")
        hidden += _HIDDEN.findall(whole + end) if b"hidden=" in whole else []
        for address, attributes, result in _FORMULA.findall(whole + end):
            if not result and b't="str"' not in attributes:
                unsaved.append(address.decode())
            elif result == b"0" and not any_result:
                zeros.append(address.decode())
            any_result |= result not in (b"", b"0")
    notes, remedy = [], "open the file in a spreadsheet and save it"
    if kinds := [f"{name}s" for name in ("row", "column") if name[:3].encode() in hidden]:
        notes.append(f"The sheet has hidden {' and '.join(kinds)}, which are read like the rest.")
    if unsaved:
        notes.append(
            f"The formulas in {listing(unsaved, 3)} were never calculated, and count as missing. "
            f"To get their values, {remedy}."
        )
    if zeros and not any_result:
        notes.append(
            f"Every formula, in {listing(zeros, 3)}, was saved as 0. If they were never "
            f"calculated, {remedy}."
        )
    return notes, [cells.decode() for cells in _MERGED.findall(rest)]
