"""Read a user's table to fit on or to predict for. docs/tables.md gives the rules."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from . import values
from .columns import (
    Column,
    NoRows,
    Part,
    Reading,
    Source,
    is_unnamed,
    listing,
    locate,
    name_key,
    row_listing,
)
from .files import open_table
from .output import InputTable, write_predictions
from .values import MISSING, TEXT

__all__ = [
    "InputTable",
    "Reading",
    "TrainingTable",
    "Wanted",
    "read_inputs",
    "read_training",
    "write_predictions",
]

MAX_COLUMNS = 256
_NOT_A_NUMBER = (
    "is not a plain, finite number. Write numbers without units, and leave unknown values empty."
)


_USUAL = Reading()


class Wanted(NamedTuple):
    """A column that a model reads."""

    kind: str
    """`"number"`, `"category"` or `"date"`."""
    categories: Sequence[str] = ()
    date_order: str | None = None
    required: bool = True


@dataclass(frozen=True)
class TrainingTable:
    """The rows that have a target, the row numbers of the `skipped` ones, and `notes` to show.

    The index of `x` holds the row numbers. `y` holds numbers, or the classes' labels.
    """

    x: pd.DataFrame
    y: np.ndarray
    target: str
    skipped: list[int]
    notes: list[str]


def read_training(
    path: str | PathLike[str] | Part,
    target: str,
    reading: Reading = _USUAL,
    *,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    likelihood: str = "auto",
) -> TrainingTable:
    """Read the column `target` as `y`, and every other that is not ignored as `x`."""
    with open_table(_place(path), [target], reading) as source:
        names = source.names
        (goal,) = locate(names, [target], "for --target")
        forced = locate(names, categorical, "for --categorical")
        ignored = locate(names, ignore, "for --ignore")
        if goal in forced + ignored:
            raise ValueError(
                f"The target {target!r} cannot be named by --categorical or --ignore. To take it "
                "as classes, use --likelihood classes."
            )
        labels = [i for i in source.labels if i not in (goal, *forced, *ignored)]
        keep = [i for i in range(len(names)) if i not in ignored + labels]
        inputs = [i for i in keep if i != goal and not is_unnamed(names[i])]
        if not 0 < len(inputs) <= MAX_COLUMNS:
            raise ValueError(
                f"The table has {len(inputs):,} input columns beside the target, and must have "
                f"1 to {MAX_COLUMNS}. Add or remove columns, or see --ignore."
            )
        columns = source.read(keep)
    notes, lines = source.notes, columns[goal].lines
    if labels:
        notes.append(
            f"Left out {listing([names[i] for i in labels])}, which the file marks as its index. "
            "To fit it, save the table after reset_index()."
        )
    for i in sorted(columns.keys() - {goal, *inputs}):
        if not names[i] and i != min(columns):
            problem = f"is in column {i + 1}, which has no name. Name the column, or delete it."
            columns[i].refuse(columns[i].cells != "", problem)
        notes.append(f"Left out column {i + 1}, which has no name, as a row index.")

    kinds, wanted = {i: values.kinds_of(columns[i]) for i in [goal, *inputs]}, {}
    if (kinds[goal] == MISSING).all():
        raise ValueError(
            f"Column {names[goal]!r} has no values. Fill it in, or choose another --target."
        )
    forced += [goal] * (likelihood == "classes")
    for i, kind in kinds.items():
        found = "category" if i in forced else values.kind_of_column(columns[i], kind)
        if i == goal and (found == "date" or likelihood not in ("auto", "classes")):
            found = "number"
        wanted[i] = Wanted(
            found,
            claimed_labels(columns[i], kind, i in forced, notes) if found == "category" else (),
        )
    remedies = {i: f" Or use --categorical {names[i]!r} or --ignore {names[i]!r}." for i in inputs}
    remedies[goal] = " The --target column must be numeric, or else use --likelihood classes."
    x = parse_columns(columns, kinds, wanted, reading, source, remedies).set_axis(pd.Index(lines))
    for name, cells in x.select_dtypes("category").items():
        what = "classes" if name == names[goal] else "categories"
        notes.append(f"Read column {name!r} as {what}: {listing(list(cells.cat.categories))}.")
    _check_total_row(x, names[goal], lines[-1], notes)
    y = x.pop(names[goal])
    if skipped := lines[y.isna()].tolist():
        notes.append(
            f"Skipped {len(skipped):,} of {len(lines):,} rows, which have no target: "
            f"{row_listing(skipped)}."
        )
        x, y = x.loc[y.notna()], y.dropna()
    if gaps := [str(name) for name, cells in x.items() if 0 < cells.count() < len(x)]:
        notes.append(f"Fitting rows with missing values in {listing(gaps)}.")
    return TrainingTable(
        x,
        y.to_numpy(float if wanted[goal].kind == "number" else object),
        names[goal],
        skipped,
        notes,
    )


def claimed_labels(
    column: Column, kinds: np.ndarray, forced: bool, notes: list[str]
) -> tuple[str, ...]:
    """Among words, NA may be North America or Namibia, so the user can claim it as a category."""
    if column.is_declared or not ((kinds == TEXT).any() and (column.cells == "NA").any()):
        return ()
    if not forced:
        notes.append(
            f"'NA' in column {column.name!r} counts as missing. If it is a category, use "
            f"--categorical {column.name!r}."
        )
    return ("NA",) * forced


def parse_columns(
    columns: dict[int, Column],
    kinds: dict[int, np.ndarray],
    wanted: dict[int, Wanted],
    reading: Reading,
    source: Source,
    remedies: Mapping[int, str],
) -> pd.DataFrame:
    """The wanted columns' values. Numbers are respelled in `columns`, with a decimal point."""
    numeric = [i for i in wanted if wanted[i].kind == "number"]
    bare = {
        i: values.without_sign(*values.with_truths_as_numbers(columns[i], kinds[i]))
        for i in numeric
    }
    proven, usual = values.proven_mark(own for _, own, _ in bare.values()), source.usual_mark
    parsed, orders, signs = {}, {}, {}
    for i, (kind, known, order, required) in wanted.items():
        column, remedy = columns[i], remedies.get(i, "")
        if kind == "category" or (not required and i in bare and TEXT in bare[i][1]):
            parsed[column.name] = values.to_categories(column, known)
        elif kind == "date":
            parsed[column.name], orders[column.name] = values.to_dates(
                column, kinds[i], reading.date_order, order, remedy
            )
        else:
            numbers, own, sign = bare[i]
            column.refuse(own == TEXT, _NOT_A_NUMBER + remedy)
            marks = reading.decimal, proven, usual
            if sign not in ("", "%"):
                marks = reading.decimal or values.price_mark(own, proven or usual), None, None
            numbers = values.plain_numbers(numbers, own, *marks)
            parsed[column.name] = values.to_floats(numbers, own) / (100 if sign == "%" else 1)
            columns[i] = column if sign else numbers
            if sign:
                signs[column.name] = sign
                how = "as shares, so 12% is 0.12" if sign == "%" else f"as numbers, without {sign}"
                source.notes.append(f"Read column {column.name!r} {how}.")
    frame = pd.DataFrame(parsed, copy=False)
    frame.attrs = {"date_orders": orders, "signs": signs, "decimal": reading.decimal or proven}
    return frame


def _check_total_row(frame: pd.DataFrame, target: str, line: int, notes: list[str]) -> None:
    """Refuse a last row that is labelled as a total, and note one that only adds up like one."""
    for name, label in frame.iloc[-1].items():
        is_total = re.fullmatch(r"(grand )?(totals?|sum):?", str(label), re.IGNORECASE)
        if is_total and (frame[name] == label).sum() == 1:
            raise ValueError(
                f"Row {line}, column {name!r}: {label!r} marks a row of totals. Delete the row, "
                "or rename the category."
            )
    y = frame[target].to_numpy()
    if y.dtype.kind != "f":
        return
    with np.errstate(all="ignore"):
        if len(y) > 3 and abs(np.nansum(y[:-1]) / y[-1] - 1) < 1e-6:
            notes.append(f"Row {line}'s target is the sum of those above. If a total, delete it.")


def _place(path: str | PathLike[str] | Part) -> Path | Part:
    return path if isinstance(path, Part) else Path(path)


def read_inputs(
    path: str | PathLike[str] | Part, columns: Mapping[str, Wanted], reading: Reading = _USUAL
) -> InputTable:
    """Read rows to predict for. The `columns` come back under the model's names."""
    (table,) = input_batches(path, columns, reading._replace(in_batches=False))
    return table


def input_batches(
    path: str | PathLike[str] | Part, columns: Mapping[str, Wanted], reading: Reading
) -> Iterator[InputTable]:
    """The same, as `reading` allows. The first batch settles the decimal mark and dates' order."""
    required, kept = [name for name, column in columns.items() if column.required], None
    with open_table(_place(path), required, reading) as source:
        names = source.names
        there = [n for n in columns if n in required or name_key(n) in map(name_key, names)]
        fitted = dict(zip(locate(names, there, "that the model needs"), there, strict=True))
        while True:
            try:
                echo = source.read(kept or range(len(names)))
            except NoRows:
                if kept is None:
                    raise
                return
            kept, any_column = kept or list(echo), echo[min(echo)]
            blank = Column(
                "", any_column.lines, functools.partial(np.full, len(any_column.lines), "", "T")
            )
            table = _inputs({i: echo.get(i, blank) for i in kept}, fitted, columns, reading, source)
            orders = [order for order in table.x.attrs["date_orders"].values() if order]
            reading = reading._replace(
                decimal=table.x.attrs["decimal"],
                date_order=orders[0] if len({*orders}) == 1 else reading.date_order,
            )
            yield table


def _inputs(
    echo: dict[int, Column],
    fitted: dict[int, str],
    columns: Mapping[str, Wanted],
    reading: Reading,
    source: Source,
) -> InputTable:
    kinds = {i: values.kinds_of(echo[i]) for i in fitted}
    x = parse_columns(
        echo, kinds, {i: columns[name] for i, name in fitted.items()}, reading, source, {}
    )
    proven = values.proven_mark(
        kinds[i] for i, name in fitted.items() if columns[name].kind == "number"
    )
    # The output has decimal points, so other columns lose their commas if they are surely numbers.
    for i in echo.keys() - fitted.keys():
        if not echo[i].is_declared and (np.strings.find(echo[i].cells, ",") >= 0).any():
            kind = values.kinds_of(echo[i])
            if TEXT not in kind:
                with suppress(ValueError):
                    mark = proven or values.proven_mark([kind])
                    echo[i] = values.plain_numbers(echo[i], kind, reading.decimal, mark, None)
    lines = echo[min(echo)].lines
    if after := lines[:-1][np.diff(lines) > 1].tolist():
        source.notes.append(f"Passed over empty rows or wrapped lines after row {listing(after)}.")
    x = x.set_axis(list(fitted.values()), axis=1)
    return InputTable(x, lines, tuple(echo.values()), list(dict.fromkeys(source.notes)))
