"""What calamine does not tell of a sheet, and a reader must know: it is in the file's XML.

calamine shows neither hidden rows nor formulas nor number formats. It also drops the days of a
negative date, and takes a time of 24 hours or more for a date in 1900.
"""

import datetime
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile, is_zipfile

from .columns import listing

Position = tuple[int, int]
"""A cell's row and column, from 0."""
CLOCK_EPOCH = datetime.datetime(1970, 1, 1)
"""A time without a date lies on this day, and one of 24 hours or more goes on from there."""

_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_LINK_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TRUE = ("1", "true")
_RECALCULATE = "open the file in a spreadsheet and save it"

_CLOCK_FORMATS = {18, 19, 20, 21, 32, 33, 34, 35, 45, 47}
_DATE_FORMATS = {14, 15, 16, 17, 22, *range(27, 37), *range(50, 59)}
"""Built-in number formats, from ECMA-376."""
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?!h+\]|m+\]|s+\])[^]]*\]')
"""The parts of a number format that are no codes, such as `"days"` and `[Red]`."""
_MOST_CLOCK_DAYS = 3650
"""A larger value in a clock's format is a date and a time, of which only the time is shown."""
_MOST_DATE_DAYS = 2_958_466
"""The end of the year 9999."""
_FLOAT_DIGITS = 15


@dataclass
class Markup:
    """What to add to calamine's reading of a sheet.

    Attributes:
        notes: How the sheet on the screen differs from the table.
        exact_values: The values of the cells that calamine gets wrong.
        may_lose_days: Whether the format is a binary one, in which we cannot find such cells.
        spells_long_times: Whether a time outside a day comes as text, such as `PT30H00M00S`.
    """

    notes: list[str] = field(default_factory=list)
    exact_values: dict[Position, object] = field(default_factory=dict)
    may_lose_days: bool = False
    spells_long_times: bool = False


def is_strict(path: Path) -> bool:
    """Whether the file is in "Strict Open XML", which has other names for everything."""
    if not _is_archive(path):
        return False
    with ZipFile(path) as archive:
        has_links = "_rels/.rels" in archive.namelist()
        return has_links and b"purl.oclc.org/ooxml" in archive.read("_rels/.rels")


def read_markup(path: Path, sheet_name: str) -> Markup:
    if not _is_archive(path):
        return Markup(may_lose_days=True)
    with ZipFile(path) as archive:
        if "content.xml" in archive.namelist():
            return _read_ods(archive, sheet_name)
        if "xl/workbook.bin" in archive.namelist():
            return Markup(may_lose_days=True)
        return _read_xlsx(archive, sheet_name)


def _is_archive(path: Path) -> bool:
    """An xls file may hold a zipped theme, which `is_zipfile` alone would find."""
    with path.open("rb") as file:
        return file.read(2) == b"PK" and is_zipfile(file)


def _stream(archive: ZipFile, name: str, tags: set[str]) -> Iterator[Element]:
    """The elements that have one of the `tags`. Each is emptied after use, to save memory."""
    with archive.open(name) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag in tags:
                yield element
                element.clear()


def _describe_hidden(hidden: set[str]) -> list[str]:
    kinds = [kind for kind in ("rows", "columns") if kind in hidden]
    if not kinds:
        return []
    return [f"The sheet has hidden {' and '.join(kinds)}, which are read like the rest."]


def _read_ods(archive: ZipFile, sheet_name: str) -> Markup:
    kinds = {f"{_ODS_TABLE}table-row": "rows", f"{_ODS_TABLE}table-column": "columns"}
    hidden: set[str] = set()
    has_merges = False
    lacks_results = False
    for element in _stream(archive, "content.xml", {*kinds, f"{_ODS_TABLE}table"}):
        if element.tag in kinds:
            if element.get(f"{_ODS_TABLE}visibility", "visible") != "visible":
                hidden.add(kinds[element.tag])
            for cell in element:
                has_merges |= cell.get(f"{_ODS_TABLE}number-rows-spanned", "1") != "1"
                has_result = f"{_ODS_OFFICE}value-type" in cell.attrib or len(cell) > 0
                lacks_results |= f"{_ODS_TABLE}formula" in cell.attrib and not has_result
        elif element.get(f"{_ODS_TABLE}name") == sheet_name:
            break
        else:  # All that was another sheet's.
            hidden.clear()
            has_merges = False
            lacks_results = False
    notes = _describe_hidden(hidden)
    if has_merges:
        notes.append(
            "The sheet has cells that are merged over several rows, and each counts only in its "
            "first. To have it count in all, save the file as xlsx."
        )
    if lacks_results:
        notes.append(
            "Some formulas were never calculated, and count as missing. To get their values, "
            f"{_RECALCULATE}."
        )
    return Markup(notes=notes, spells_long_times=True)


class _Link(NamedTuple):
    """A link from one part of an xlsx archive to another."""

    kind: str
    target: str


def _read_links(archive: ZipFile, part: str) -> dict[str | None, _Link]:
    """By their ids. The archive's own links are those of the part `""`."""
    folder, name = posixpath.split(part)
    links = {}
    for link in ElementTree.XML(archive.read(posixpath.join(folder, "_rels", f"{name}.rels"))):
        target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"]))
        kind = posixpath.basename(link.attrib["Type"])
        links[link.get("Id")] = _Link(kind=kind, target=target.lstrip("/"))
    return links


def _read_xlsx(archive: ZipFile, sheet_name: str) -> Markup:
    parts = {link.kind: link.target for link in _read_links(archive, "").values()}
    book = ElementTree.XML(archive.read(parts["officeDocument"]))
    links = _read_links(archive, parts["officeDocument"])
    sheet_ids = {sheet.get("name"): sheet.get(_LINK_ID) for sheet in book.iter(f"{_MAIN}sheet")}
    epochs = {}
    for link in links.values():
        if link.kind == "styles" and link.target in archive.namelist():
            epochs = _find_epochs(book, ElementTree.XML(archive.read(link.target)))

    hidden: set[str] = set()
    formulas = _Formulas()
    exact_values: dict[Position, object] = {}
    row = -1
    kinds = {f"{_MAIN}row": "rows", f"{_MAIN}col": "columns"}
    for element in _stream(archive, links[sheet_ids[sheet_name]].target, set(kinds)):
        if element.get("hidden") in _TRUE:
            hidden.add(kinds[element.tag])
        if kinds[element.tag] == "columns":
            continue
        row = int(element.get("r", row + 2)) - 1
        for place, cell in enumerate(element):
            if cell.find(f"{_MAIN}f") is not None:
                formulas.add(cell, row)
            if (value := _read_exact_value(cell, epochs)) is not None:
                exact_values[row, _find_column(element, place)] = value
    return Markup(notes=_describe_hidden(hidden) + formulas.describe(), exact_values=exact_values)


def _find_epochs(book: Element, styles: Element) -> dict[str, datetime.datetime]:
    """For each style that shows a date or a time, the moment that it counts days from."""
    from_1904 = any(own.get("date1904") in _TRUE for own in book.iter(f"{_MAIN}workbookPr"))
    epoch = datetime.datetime(1904, 1, 1) if from_1904 else datetime.datetime(1899, 12, 30)
    by_format = dict.fromkeys(_DATE_FORMATS, epoch) | dict.fromkeys(_CLOCK_FORMATS, CLOCK_EPOCH)
    for own in styles.iterfind(f"{_MAIN}numFmts/*"):
        number = int(own.attrib["numFmtId"])
        sections = _LITERALS.sub("", own.get("formatCode", "").lower()).split(";")
        codes = set(sections[0])
        if "[" in codes or codes.isdisjoint("dmyhs"):  # A duration, as in [h]:mm, or a number.
            by_format.pop(number, None)
        elif codes.isdisjoint("dy") and not codes.isdisjoint("hs"):
            by_format[number] = CLOCK_EPOCH
        else:
            by_format[number] = epoch
    formats = [int(style.get("numFmtId", 0)) for style in styles.iterfind(f"{_MAIN}cellXfs/*")]
    return {str(style): by_format[own] for style, own in enumerate(formats) if own in by_format}


def _read_exact_value(cell: Element, epochs: dict[str, datetime.datetime]) -> object:
    """The cell's value if calamine gets it wrong, and else `None`."""
    text = cell.findtext(f"{_MAIN}v")
    if not text or cell.get("t", "n") != "n":
        return None
    epoch = epochs.get(cell.get("s", "0"))
    if epoch is None:
        is_long_key = len(text) > _FLOAT_DIGITS and text.isdecimal()
        return int(text) if is_long_key else None
    seconds = round(float(text) * 86_400, 3)
    days = seconds / 86_400
    is_long_time = epoch == CLOCK_EPOCH and 1 <= days < _MOST_CLOCK_DAYS
    if 0 <= days < _MOST_DATE_DAYS and not is_long_time:
        return None
    try:
        return epoch + datetime.timedelta(seconds=seconds)
    except OverflowError:
        return "#VALUE!"


def _find_column(row: Element, place: int) -> int:
    """A cell without an address follows the one before it."""
    for before in range(place, -1, -1):
        if address := row[before].get("r"):
            number = 0
            for letter in address.rstrip("0123456789"):
                number = 26 * number + ord(letter) - ord("A") + 1
            return number - 1 + place - before
    return place


@dataclass
class _Formulas:
    """A sheet's formulas that seem never to have been calculated. Some writers save 0 for them."""

    without_result: list[str] = field(default_factory=list)
    zeros: list[str] = field(default_factory=list)
    any_result: bool = False

    def add(self, cell: Element, row: int) -> None:
        address = cell.get("r", f"row {row + 1}")
        result = cell.findtext(f"{_MAIN}v")
        if not result:
            if cell.get("t") != "str":  # Else the result is an empty text.
                self.without_result.append(address)
        elif result != "0":
            self.any_result = True
        elif not self.any_result:
            self.zeros.append(address)

    def describe(self) -> list[str]:
        notes = []
        if self.without_result:
            notes.append(
                f"The formulas in {listing(self.without_result, 3)} were never calculated, and "
                f"count as missing. To get their values, {_RECALCULATE}."
            )
        if self.zeros and not self.any_result:
            notes.append(
                f"Every formula, in {listing(self.zeros, 3)}, was saved as 0. If they were never "
                f"calculated, {_RECALCULATE}."
            )
        return notes
