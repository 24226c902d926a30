"""Write the rows of an input table again, with predictions beside them."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pandas as pd

from .columns import BATCH_CELLS, Column, name_key
from .values import TEXT, classify_cell

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


@dataclass(frozen=True)
class InputTable:
    """Rows to predict for: the fitted columns `x`, the rows' `lines`, and all their cells."""

    x: pd.DataFrame
    lines: np.ndarray
    echo: tuple[Column, ...]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.echo]

    @property
    def cells(self) -> pd.DataFrame:
        """The input's own columns as text. Built on demand, since it can be large."""
        frame = pd.DataFrame({i: column.cells.tolist() for i, column in enumerate(self.echo)})
        return frame.set_axis(self.names, axis="columns")


def renamed_columns(names: Sequence[str], added: Iterable[str]) -> dict[str, str]:
    """New names for the table's columns that would clash with an `added` one."""
    keys = {name_key(name) for name in added}
    taken = keys | {name_key(name) for name in names}
    renamed = {}
    for old in names:
        if name_key(old) in keys:
            name = old
            while name_key(name) in taken:
                name = f"input_{name}"
            renamed[old] = name
    return renamed


def write_predictions(
    stream: TextIO, table: InputTable, added: Mapping[str, np.ndarray], header: bool = True
) -> None:
    """Write CSV of the table's rows and the `added` numbers or labels, each of shape (rows,)."""
    for name, values in added.items():
        if values.shape != table.lines.shape:
            raise ValueError(f"{name!r} must have shape {table.lines.shape}, not {values.shape}.")
    writer = csv.writer(stream, lineterminator="\n")
    if header:
        renamed = renamed_columns(table.names, added)
        names = [renamed.get(name, name) for name in table.names]
        writer.writerow(map(escape_formula, [*names, *added]))
    columns = [*(column.cells for column in table.echo), *added.values()]
    step = 1 + BATCH_CELLS // len(columns)
    for start in range(0, len(table.lines), step):
        cells = [_list_cells(values[start : start + step]) for values in columns]
        writer.writerows(zip(*cells, strict=True))


def _list_cells(values: np.ndarray) -> list[float] | list[str]:
    if values.dtype.kind == "f":
        return values.tolist()
    return [escape_formula(cell) for cell in values.tolist()]


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell.startswith(_FORMULA_STARTS) and len(cell) > 1 and classify_cell(cell) == TEXT:
        return "'" + cell
    return cell


def unescape_formula(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell
