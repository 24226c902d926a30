"""Write the rows of an input table again, with predictions beside them."""

import csv
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pandas as pd

from .columns import BATCH_CELLS, Column, listing
from .files import name_key
from .values import TEXT, kind_of

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


@dataclass(frozen=True)
class InputTable:
    """Rows to predict for: the fitted columns `x`, which rows are `complete`, their `lines`."""

    x: pd.DataFrame
    complete: np.ndarray
    lines: np.ndarray
    echo: tuple[Column, ...]

    @property
    def cells(self) -> pd.DataFrame:
        """The input's own columns as text. Built on demand, since it can be large."""
        frame = pd.DataFrame({i: column.cells.tolist() for i, column in enumerate(self.echo)})
        return frame.set_axis([column.name for column in self.echo], axis="columns")


def check_no_clash(table: InputTable, names: Iterable[str]) -> None:
    """Refuse a table that already has a column with one of these `names`."""
    keys = {name_key(name) for name in names}
    if clashes := [column.name for column in table.echo if name_key(column.name) in keys]:
        raise ValueError(
            f"The table's column {listing(clashes)} would clash with a column that the "
            "prediction adds. Rename it in the table."
        )


def write_predictions(stream: TextIO, table: InputTable, added: Mapping[str, np.ndarray]) -> None:
    """Write CSV of the table's rows and the `added` columns, each of shape (rows,)."""
    check_no_clash(table, added)
    floats = [np.asarray(values, dtype=float) for values in added.values()]
    for name, values in zip(added, floats, strict=True):
        if values.shape != table.lines.shape:
            raise ValueError(f"{name!r} must have shape {table.lines.shape}, not {values.shape}.")
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_inert, [*(column.name for column in table.echo), *added]))
    step = 1 + BATCH_CELLS // len(table.echo)
    for start in range(0, len(table.lines), step):
        rows = slice(start, start + step)
        text = [map(_inert, column.cells[rows].tolist()) for column in table.echo]
        numbers = [["" if math.isnan(v) else v for v in values[rows].tolist()] for values in floats]
        writer.writerows(zip(*text, *numbers, strict=True))


def _inert(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell.startswith(_FORMULA_STARTS) and len(cell) > 1 and kind_of(cell) == TEXT:
        return "'" + cell
    return cell
