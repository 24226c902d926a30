"""A table's named columns, the limits on their size, and how a name finds one."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
BATCH_CELLS = 100_000
STREAMED_CELLS = 2_000_000
"""A table that is read in batches has about so many cells in each."""


@dataclasses.dataclass(frozen=True)
class Column:
    """The cells of one column.

    Attributes:
        lines: Their row numbers.
        spell: Makes `cells`, which a typed column needs only to be shown.
        typed: The numbers or dates that the file holds as such, with NaN or NaT at other cells.
        is_declared: Whether the file says that it holds text, however that text looks.
        zone: If typed dates have one, their time zone. They are then in UTC.
    """

    name: str
    lines: np.ndarray
    spell: Callable[[], np.ndarray]
    typed: np.ndarray | None = None
    is_declared: bool = False
    zone: str | None = None

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """As stripped NumPy strings, which are half the size of Python's."""
        return self.spell()

    def respell(self, cells: np.ndarray) -> Self:
        return dataclasses.replace(self, spell=lambda: cells)

    def holds(self, kind: str) -> np.ndarray:
        """The mask of the typed numbers (`"f"`) or dates (`"M"`)."""
        if self.typed is None or self.typed.dtype.kind != kind:
            return np.zeros(len(self.lines), bool)
        return ~np.isnan(self.typed)

    def at(self, mask: np.ndarray) -> np.ndarray:
        """Some cells."""
        return self.cells[mask] if mask.any() else np.array([], "T")

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise at the first cell marked `bad`, if there is one."""
        if bad.any():
            first = bad.argmax()
            count = bad.sum()
            others = f" ({count:,} such cells in this column)" if count > 1 else ""
            cell = listing([self.cells[first]])
            raise ValueError(
                f"Row {self.lines[first]}, column {self.name!r}{others}: {cell} {problem}"
            )


class Part(NamedTuple):
    """Some rows of a Parquet file."""

    path: Path
    rows: range
    keys: dict[str, Any]
    """The values that its folders' names give, such as `year=2024`."""


class Dataset(NamedTuple):
    """A Parquet file, a folder of them, or some of their rows."""

    path: Path
    """For messages."""
    parts: Sequence[Part]
    schema: Any
    """Arrow's, with the type that each column has over all the files."""
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return str(self.path)

    @property
    def num_rows(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    def only(self, part: Part) -> Self:
        """It can be read from any working folder, as a worker's is."""
        name = part.path.relative_to(self.path.parent)
        return self._replace(path=name, parts=[part._replace(path=part.path.absolute())], notes=())


class Reading(NamedTuple):
    """The options that say how a file is to be read."""

    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    takes_picks: bool = False
    """Whether rows may have been appended from `tngp suggest`, with its figures and its header."""
    in_batches: bool = False


class Source(NamedTuple):
    """An open table."""

    names: list[str]
    read: Callable[[Iterable[int]], dict[int, Column]]
    """The columns at some positions, less any that has neither name nor content.

    In batches, each call gives the next rows, and raises `NoRows` after the last.
    """
    usual_mark: str | None
    """The decimal mark that its format implies, if any."""
    notes: list[str]
    labels: Sequence[int] = ()
    """The positions of the columns that the file marks as row labels."""
    delimiter: str = ","


class NoRows(ValueError):
    """A table has a header, and no row is left below it."""


@contextmanager
def reading_as(path: object, kind: str, remedy: str = "Save it again.") -> Iterator[None]:
    """Whatever a reading library raises becomes one message that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"{path} is not {kind} that can be read ({error}). {remedy}") from None


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_CELLS:,} cells"
        raise ValueError(f"The table has more than {limit}. Split it, or take a sample.")


def require_rows(count: int) -> None:
    if not count:
        raise NoRows("The table has a header but no data rows. Add rows below the header.")


def name_key(name: str) -> str:
    """A name without case, spaces or underscores, save those that part x_1_11 from x_11_1."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("_", " ").split()
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(parts))


def listing(items: Sequence[str] | Sequence[int], limit: int = 10) -> str:
    """The first few items, each cut to a readable length."""
    shown = [_shorten(item) if isinstance(item, str) else item for item in islice(items, limit)]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, shown)) + rest


def _shorten(text: str) -> str:
    return text[:60] + "..." if len(text) > 60 else text


def row_listing(rows: Sequence[int]) -> str:
    noun = "rows" if len(rows) > 1 else "row"
    return f"{noun} {listing(rows)}"


def is_unnamed(name: str) -> bool:
    """Whether `name` is empty, or one that pandas gives to an index."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def strip_header(cells: Sequence[str]) -> list[str]:
    """The stripped names, up to the last one that is not empty."""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    if not names:
        raise ValueError("The table is empty. It needs a header row, and data below it.")
    return names


def locate(names: list[str], wanted: Sequence[str], purpose: str) -> list[int]:
    """The position of each `wanted` name among the header's `names`."""
    keys = [name_key(name) for name in names]
    if absent := [name for name in wanted if not name.strip() or name_key(name) not in keys]:
        raise ValueError(
            f"The table has no column {listing(absent)} {purpose}. Its columns are "
            f"{listing(names, 30)}. Check the spelling, and that the table has a header row with "
            "commas, semicolons or tabs between the names."
        )
    _refuse_duplicates(names)
    positions = []
    for name in wanted:
        if name in names:
            positions.append(names.index(name))
            continue
        key = name_key(name)
        num_rivals = sum(name_key(other) == key for other in set(wanted))
        if num_rivals > 1 or keys.count(key) > 1:
            raise ValueError(
                f"The table has no column {name!r} {purpose}. Here letter case tells columns "
                "apart, so spell it exactly."
            )
        positions.append(keys.index(key))
    return positions


def _refuse_duplicates(names: list[str]) -> None:
    """Only letter case may tell two names apart, as it does r and R."""
    earlier: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        alike = earlier.setdefault(name_key(name), [])
        for other in alike if name else []:
            if name == names[other] or name.casefold() != names[other].casefold():
                raise ValueError(
                    f"Columns {other + 1} and {position + 1} have duplicate names, "
                    f"{names[other]!r} and {name!r}. Rename one; spaces and underscores do not "
                    "tell names apart."
                )
        alike.append(position)
