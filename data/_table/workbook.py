"""A workbook's sheet, whose numbers and dates keep their types. python-calamine reads it."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from .columns import Reading, Source, reading_as
from .markup import CLOCK_EPOCH, Position, is_strict, read_markup
from .rows import HEAD_ROWS, Header, Row, TypedCell, find_header, make_source

_LONG_TIME = re.compile(
    r"(?P<minus>-)?PT(?P<hours>\d{1,7})H(?P<minutes>\d\d?)M(?P<seconds>\d\d?(?:\.\d+)?)S"
)


class _Table(NamedTuple):
    """A sheet, its first rows, and the best header among them."""

    sheet: CalamineSheet
    head: list[Row]
    header: Header


def open_sheet(path: Path, keys: set[str], reading: Reading) -> Source:
    """Open the visible sheet whose header has most of the `keys`."""
    with path.open("rb") as file, reading_as(path, _describe_kind(path)):
        # An xlsx file is often named .xls. Without a name, calamine goes by the content.
        book = load_workbook(file if path.suffix.lower() == ".xls" else path)
        strict = is_strict(path)
    with book:
        if strict:
            raise ValueError(f'{path} is "Strict Open XML". Save it as an "Excel Workbook".')
        names = _list_visible_sheets(book)
        if not names:
            raise ValueError(f"{path} has no visible sheet.")
        tables = (_load_table(book, name, keys, path) for name in names)
        sheet, head, header = max(tables, key=lambda table: table.header.score)
    with reading_as(path, _describe_kind(path)):
        markup = read_markup(path, sheet.name)

    header_number = header.place + 1
    values = islice(_read_values(sheet, path, markup.exact_values), header.place, None)
    if markup.may_lose_days:
        values = _refuse_times_among_dates(values, path)
    if markup.spells_long_times:
        values = map(_parse_long_times, values)
    rows = _spell_rows(values, width=len(head[header.place].cells) if head else 0)
    rows = _fill_merged_cells(rows, sheet, header_number)
    source = make_source(head[: header.place], rows, reading, notes=[], usual_mark=".")
    if len(names) > 1:
        source.notes.append(f"Read only the sheet {sheet.name!r}, of {len(names)} sheets.")
    source.notes.extend(markup.notes)
    return source


def _describe_kind(path: Path) -> str:
    return f"an {path.suffix[1:].lower()} workbook"


def _list_visible_sheets(book: CalamineWorkbook) -> list[str]:
    return [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _load_table(book: CalamineWorkbook, name: str, keys: set[str], path: Path) -> _Table:
    """calamine refuses a sheet that spans over 100,000,000 cells before it makes room for them."""
    remedy = f"Look in the sheet {name!r} for a stray cell far from the table, and save it again."
    with reading_as(path, _describe_kind(path), remedy):
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    head = list(_spell_rows(islice(_read_values(sheet, path, {}), HEAD_ROWS), width=0))
    return _Table(sheet=sheet, head=head, header=find_header(head, keys))


class _Values(NamedTuple):
    """A row's values, from column A to its last cell that is not empty."""

    number: int
    values: list[object]


def _read_values(
    sheet: CalamineSheet, path: Path, exact: Mapping[Position, object]
) -> Iterator[_Values]:
    """calamine starts at the first row, but at the first column that is in use."""
    margin: list[object] = [""] * (sheet.start[1] if sheet.start else 0)
    with reading_as(path, _describe_kind(path)):
        for row, own in enumerate(sheet.iter_rows(preserve_errors=True)):
            values = [*margin, *own] if own.count("") < len(own) else []
            while values and values[-1] == "":
                values.pop()
            if exact:
                values = [exact.get((row, column), value) for column, value in enumerate(values)]
            yield _Values(number=row + 1, values=values)


def _refuse_times_among_dates(rows: Iterable[_Values], path: Path) -> Iterator[_Values]:
    """calamine takes 30:00 for a date in 1900, and a date before 1900 for a time."""
    with_times: set[int] = set()
    with_dates: set[int] = set()
    for row in rows:
        for column, value in enumerate(row.values):
            if isinstance(value, datetime.time):
                with_times.add(column)
            elif isinstance(value, datetime.date):
                with_dates.add(column)
                if value.year == 1900:
                    with_times.add(column)
        if mixed := with_times & with_dates:
            raise ValueError(
                f"Row {row.number}, column {min(mixed) + 1}: the column seems to hold times of 24 "
                f"hours or more, or dates before 1900. Save {path} as xlsx, where they can be read."
            )
        yield row


def _parse_long_times(row: _Values) -> _Values:
    values = list(row.values)
    for column, value in enumerate(values):
        if isinstance(value, str) and (match := _LONG_TIME.fullmatch(value)):
            hours, minutes, seconds = map(float, match.group("hours", "minutes", "seconds"))
            length = datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
            values[column] = CLOCK_EPOCH - length if match["minus"] else CLOCK_EPOCH + length
    return row._replace(values=values)


def _spell_rows(rows: Iterable[_Values], width: int) -> Iterator[Row]:
    for number, values in rows:
        cells = [_spell_cell(value) for value in values]
        padding = [""] * (width - len(cells))
        yield Row(number=number, cells=cells + padding)


def _spell_cell(value: object) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    elif type(value) is datetime.date:
        value = datetime.datetime.combine(value, datetime.time())
    if isinstance(value, bool) or not isinstance(value, int | float | datetime.datetime):
        return str(value)
    cell = TypedCell(str(value).removesuffix(".0"))
    cell.value = value
    return cell


class _Merge(NamedTuple):
    """A cell that spans several rows."""

    column: int
    last_number: int


def _fill_merged_cells(
    rows: Iterable[Row], sheet: CalamineSheet, header_number: int
) -> Iterator[Row]:
    """Below the header, a cell that is merged over several rows counts in each of them."""
    starts = _find_merges(sheet)
    running: dict[_Merge, str] = {}
    for row in rows:
        running = {own: cell for own, cell in running.items() if own.last_number >= row.number}
        if running and any(row.cells):
            for merge, cell in running.items():
                row.cells[merge.column : merge.column + 1] = [cell]
        for merge in starts.get(row.number, []):
            if row.number > header_number and merge.column < len(row.cells):
                running[merge] = row.cells[merge.column]
        yield row


def _find_merges(sheet: CalamineSheet) -> dict[int, list[_Merge]]:
    """By the number of their first row."""
    try:
        ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # An ods file gets a note instead.
        return {}
    starts = defaultdict(list)
    for (top, left), (bottom, _) in ranges:
        starts[top + 1].append(_Merge(column=left, last_number=bottom + 1))
    return starts
