"""Gather rows of text into named columns, and find columns by name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.dtypes import StringDType

from .files import Source, check_size, name_key

BATCH_CELLS = 100_000


@dataclass(frozen=True)
class Column:
    """Stripped cells, as NumPy strings (half the size of Python's), and their row numbers."""

    name: str
    cells: np.ndarray
    lines: np.ndarray

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise at the first cell marked `bad`, if there is one."""
        if bad.any():
            first, count = bad.argmax(), bad.sum()
            others = f" ({count:,} such cells in this column)" if count > 1 else ""
            cell = listing([self.cells[first]])
            raise ValueError(
                f"Row {self.lines[first]}, column {self.name!r}{others}: {cell} {problem}"
            )


def listing(items: Sequence[str] | Sequence[int], limit: int = 10) -> str:
    """The first few items, each cut to a readable length."""
    shown = (item[:60] + "..." if isinstance(item, str) and item[60:] else item for item in items)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, islice(shown, limit))) + rest


def row_listing(rows: Sequence[int]) -> str:
    return f"row{'s' * (len(rows) > 1)} {listing(rows)}"


def is_unnamed(name: str) -> bool:
    """Whether `name` is empty, or one that pandas gives to an index."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def header_names(source: Source) -> list[str]:
    """The stripped names, up to the last one that is not empty."""
    names = [cell.strip() for cell in source.header[1]]
    while names and not names[-1]:
        names.pop()
    if not names:
        raise ValueError("The table is empty. It needs a header row, and data below it.")
    return names


def locate(names: list[str], wanted: Iterable[str], purpose: str) -> list[int]:
    """The position of each `wanted` name among the header's `names`."""
    keys = [name_key(name) for name in names]
    if absent := [name for name in wanted if not name.strip() or name_key(name) not in keys]:
        raise ValueError(
            f"The table has no column {listing(absent)} {purpose}. Its columns are "
            f"{listing(names, 30)}. Check the spelling, and that the table has a header row with "
            "commas, semicolons or tabs between the names."
        )
    seen: dict[str, int] = {}
    for position, key in enumerate(keys):
        if names[position] and seen.setdefault(key, position) != position:
            raise ValueError(
                f"Columns {seen[key] + 1} and {position + 1} have duplicate names, "
                f"{names[seen[key]]!r} and {names[position]!r}. Rename one; letter case, spaces "
                "and underscores do not tell names apart."
            )
    return [seen[name_key(name)] for name in wanted]


def read_columns(source: Source, names: list[str], keep: Iterable[int]) -> dict[int, Column]:
    """The columns at the positions `keep`, less any that has neither name nor content."""
    parts: dict[int, list[str]] = {position: [] for position in keep}
    numbers, count = [], 0
    rows = _data_rows(source, len(names))
    while batch := list(islice(rows, 1 + BATCH_CELLS // len(names))):
        check_size(count := count + len(batch), len(names))
        numbers.append(np.array([number for number, _ in batch]))
        for position, part in parts.items():
            # One string for each batch is compact, and no source leaves a "\r" in a cell.
            part.append("\r".join([row[position].strip() for _, row in batch]))
    if not count:
        raise ValueError("The table has a header but no data rows. Add rows below the header.")
    lines = np.concatenate(numbers)
    columns = {}
    for position in list(parts):
        cells = np.concatenate(
            [np.array(part.split("\r"), StringDType()) for part in parts.pop(position)]
        )
        if names[position] or (cells != "").any():
            columns[position] = Column(names[position], cells, lines)
    return columns


def _data_rows(source: Source, width: int) -> Iterator[tuple[int, list[str]]]:
    for number, cells in source.rows:
        # Parquet has no spacer rows, and a lone "" is how one column spells a missing value.
        if not "".join(cells).strip() and source.header[0] > 0 and not len(cells) == width == 1:
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise ValueError(
                f"Row {number} has {len(cells)} field(s), but the header names {width}: "
                f"{listing(cells)}. Give each row one field for each column, quote a field that "
                'holds the separator, and remove any notes. Decimal commas need --decimal "," in '
                "a table of one column."
            )
        yield number, cells
