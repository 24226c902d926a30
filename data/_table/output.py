"""Write the rows of an input table again, with predictions beside them."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pandas as pd

from .columns import BATCH_CELLS, Column, name_key
from .values import TEXT, kind_of

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


@dataclass(frozen=True)
class InputTable:
    """Rows to predict for: the fitted columns `x`, the rows' `lines`, and all their cells."""

    x: pd.DataFrame
    lines: np.ndarray
    echo: tuple[Column, ...]
    notes: list[str]

    @property
    def cells(self) -> pd.DataFrame:
        """The input's own columns as text. Built on demand, since it can be large."""
        frame = pd.DataFrame({i: column.cells.tolist() for i, column in enumerate(self.echo)})
        return frame.set_axis([column.name for column in self.echo], axis="columns")


def renamed_columns(table: InputTable, added: Iterable[str]) -> dict[str, str]:
    """New names for the table's columns that would clash with an `added` one."""
    keys, renamed = {name_key(name) for name in added}, {}
    taken = keys | {name_key(column.name) for column in table.echo}
    for name in (column.name for column in table.echo if name_key(column.name) in keys):
        renamed[name] = name
        while name_key(renamed[name]) in taken:
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def write_predictions(
    stream: TextIO, table: InputTable, added: Mapping[str, np.ndarray], header: bool = True
) -> None:
    """Write CSV of the table's rows and the `added` numbers or labels, each of shape (rows,)."""
    for name, values in added.items():
        if values.shape != table.lines.shape:
            raise ValueError(f"{name!r} must have shape {table.lines.shape}, not {values.shape}.")
    writer, renamed = csv.writer(stream, lineterminator="\n"), renamed_columns(table, added)
    if header:
        writer.writerow(map(inert, [*(renamed.get(c.name, c.name) for c in table.echo), *added]))
    columns = [*(column.cells for column in table.echo), *added.values()]
    step = 1 + BATCH_CELLS // len(columns)
    for start in range(0, len(table.lines), step):
        parts = [values[start : start + step] for values in columns]
        cells = [p.tolist() if p.dtype.kind == "f" else map(inert, p.tolist()) for p in parts]
        writer.writerows(zip(*cells, strict=True))


def inert(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell.startswith(_FORMULA_STARTS) and len(cell) > 1 and kind_of(cell) == TEXT:
        return "'" + cell
    return cell
