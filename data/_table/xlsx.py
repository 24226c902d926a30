"""A workbook's sheet, whose numbers and dates keep their types."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as BadCompression

from .columns import Reading, Source, listing
from .rows import HEAD_ROWS, Row, TypedCell, find_header, source_of

_HIDDEN = re.compile(rb'<(?:\w+:)?(row|col) [^>]*hidden="(?:1|true)"')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="(\w+)"([^>]*)>\s*<(?:\w+:)?f(?:[^>]*/>|[^<]*<[^>]*>)\s*'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
"""A cell's address, its other attributes, and the result that was saved with it."""


def open_sheet(path: Path, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    import openpyxl

    file = stack.enter_context(path.open("rb"))
    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="openpyxl")  # About styles and the like.
    with _damage(path):
        archive = ZipFile(file)
        if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
            raise ValueError(f'{path} is "Strict Open XML". Save it as an "Excel Workbook".')
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = stack.enter_context(closing(book)).worksheets
    heads = {
        s: list(islice(_rows(s, path), HEAD_ROWS)) for s in sheets if s.sheet_state == "visible"
    }
    if not heads:
        raise ValueError(f"{path} has no visible sheet.")
    found = {sheet: find_header(head, keys) for sheet, head in heads.items()}
    sheet: Any = max(found, key=lambda sheet: found[sheet][:2])
    head, place = heads[sheet], found[sheet].place
    rows = islice(_rows(sheet, path, len(head[place][1]) if head else 0), place, None)
    source = source_of(head[:place], rows, reading, [])._replace(usual_mark=".")
    if len(heads) > 1:
        source.notes.append(f"Read only the sheet {sheet.title!r}, of {len(heads)} sheets.")
    with _damage(path), archive.open(sheet._worksheet_path) as markup:
        source.notes.extend(_unseen(markup))
    return source


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, BadCompression, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is not an xlsx workbook ({error}). Save it again.") from None


def _rows(sheet: Any, path: Path, width: int = 0) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers declare a wrong size.
    with _damage(path):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, [*map(_cell, values), *[""] * (width - len(values))]


def _cell(value: Any) -> str:
    value = value / datetime.timedelta(days=1) if isinstance(value, datetime.timedelta) else value
    if isinstance(value, bool) or not isinstance(value, int | float | datetime.date):
        return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n")
    cell = TypedCell(str(value).removesuffix(".0"))
    cell.value = value
    return cell


def _unseen(markup: Any) -> list[str]:
    """Notes on what differs from the sheet on the screen. openpyxl's stream shows neither."""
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
    return notes
