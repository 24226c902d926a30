"""Open a CSV, xlsx or Parquet file as a header and numbered rows of text."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO
from zipfile import BadZipFile

MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
_HEAD_ROWS = 100  # how far down the header may be
_DELIMITERS = ",;\t|"

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Source:
    """An open table. `usual_mark` is the decimal mark that its format implies, if any."""

    header: Row
    rows: Iterator[Row]
    usual_mark: str | None
    notes: list[str]


def name_key(name: str) -> str:
    """A name without case, spaces or underscores, save those that part x_1_11 from x_11_1."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("_", " ").split()
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(parts))


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_CELLS:,} cells"
        raise ValueError(f"The table has more than {limit}. Split it, or take a sample.")


@contextmanager
def open_table(path: Path, wanted: Sequence[str], decimal: str | None) -> Generator[Source]:
    """Open `path`. Its header is the row that holds most of the `wanted` names."""
    if decimal not in (None, ".", ","):
        raise ValueError(f'--decimal must be "." or ",", not {decimal!r}.')
    suffix = path.suffix.lower()
    openers = {".xlsx": _open_xlsx, ".parquet": _open_parquet, ".pq": _open_parquet}
    try:
        with openers.get(suffix, _open_csv)(path, {*map(name_key, wanted)}, decimal) as source:
            yield source
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or xlsx.') from None
    except ImportError as error:
        extra = "xlsx" if suffix == ".xlsx" else "parquet"
        raise ValueError(f'Reading {path} needs an extra: pip install ".[{extra}]"') from error


def _find_header(head: list[Row], keys: set[str]) -> tuple[tuple[int, int], int]:
    """The score and index of the first row with most wanted names and, of those, most cells."""
    best, index = (0, 0), 0
    for position, (_, cells) in enumerate(head):
        if best[0] == len(keys) and best[1] > 1 and any(re.match(r"\s*-?\d", c) for c in cells):
            break  # the data has begun, and a second table further down must not win
        names = [name_key(cell) for cell in cells]
        # An index column has no name, so the first cell always counts.
        score = len(keys.intersection(names)), any(names) + sum(map(bool, names[1:]))
        if score > best:
            best, index = score, position
    return best, index


def _split(head: list[Row], index: int, rows: Iterator[Row], mark: str | None) -> Source:
    above = [number for number, cells in head[:index] if "".join(cells).strip()]
    header = head[index] if head else (1, [])
    note = f"Passed over {len(above)} row(s) of text above the header, which is row {header[0]}."
    return Source(header, rows, mark, [note] if above else [])


@contextmanager
def _open_csv(path: Path, keys: set[str], decimal: str | None) -> Generator[Source]:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _HEAD_ROWS))
        delimiters = _DELIMITERS
        if lines and (declared := re.match(r'"?sep=(.)"?[,;\s]*$', lines[0], re.IGNORECASE)):
            delimiters, lines[0] = declared[1], "\n"
        elif decimal == ",":  # a single column of decimal commas has no delimiter to go by
            delimiters = ";\t|,"
        heads = {delimiter: [] for delimiter in delimiters}
        for delimiter, head in heads.items():
            with suppress(ValueError):  # the wrong delimiter can make any line unreadable
                head.extend(_csv_rows(lines, delimiter, 0, strict=False))
        found = {delimiter: _find_header(head, keys) for delimiter, head in heads.items()}
        delimiter = max(found, key=lambda delimiter: found[delimiter][0])
        head, index = heads[delimiter], found[delimiter][1]
        start = head[index + 1][0] - 1 if index + 1 < len(head) else len(lines)
        if path.stat().st_size > 2 * MAX_ROWS:
            with path.open(encoding="utf-8-sig") as again:
                check_size(_count_lines(again, start), len(head[index][1]))
        rows = _csv_rows(chain(lines[start:], file), delimiter, start, strict=True)
        yield _split(head, index, rows, "." if delimiter == "," else None)


def _count_lines(file: TextIO, start: int) -> int:
    filled = (1 for line in islice(file, start, None) if line.strip(_DELIMITERS + ' "\n'))
    return sum(islice(filled, MAX_ROWS + 1))


def _csv_rows(lines: Iterable[str], delimiter: str, start: int, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Row {number} is not valid CSV ({error}). Look for a stray or unclosed quotation mark."
        ) from None


def _as_text(value: object, decimal: str | None) -> str:
    """A typed cell as CSV would hold it, so that one set of rules serves every format."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal or ".")
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def _open_xlsx(path: Path, keys: set[str], decimal: str | None) -> Generator[Source]:
    import openpyxl

    def read(name: str, width: int = 0) -> Iterator[Row]:
        book[name].reset_dimensions()  # pyright: ignore  # some writers declare a wrong size
        for number, values in enumerate(book[name].iter_rows(values_only=True), 1):
            yield number, [_as_text(v, decimal) for v in values] + [""] * (width - len(values))

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                names = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
                heads = {name: list(islice(read(name), _HEAD_ROWS)) for name in names}
                found = {name: _find_header(head, keys) for name, head in heads.items()}
                name = max(found, key=lambda name: found[name][0])
                head, index = heads[name], found[name][1]
                rows = islice(read(name, len(head[index][1]) if head else 0), index + 1, None)
                source = _split(head, index, rows, decimal or ".")
                if len(names) > 1:
                    source.notes.append(f"Read only the sheet {name!r}, of {len(names)} sheets.")
                yield source
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is not an xlsx workbook ({error}). Save it again.") from None


@contextmanager
def _open_parquet(path: Path, keys: set[str], decimal: str | None) -> Generator[Source]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as handle:
            file = pyarrow.parquet.ParquetFile(handle)
            check_size(file.metadata.num_rows, file.metadata.num_columns)
            rows = (
                [_as_text(value, decimal) for value in values]
                for batch in file.iter_batches(batch_size=4096)
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True)
            )
            yield Source((0, file.schema_arrow.names), enumerate(rows, 1), decimal or ".", [])
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file ({error}). Save it again.") from None
