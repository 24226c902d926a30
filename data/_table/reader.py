"""Read a user's table to fit on or to predict for. docs/tables.md gives the rules."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from . import values
from .columns import (
    Column,
    Dataset,
    NoRows,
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
from .values import MISSING, TEXT, Marks, Numbers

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
    path: str | PathLike[str] | Dataset,
    target: str,
    reading: Reading = _USUAL,
    *,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    likelihood: str = "auto",
) -> TrainingTable:
    """Read the column `target` as `y`, and every other that is not ignored as `x`."""
    with open_table(_to_path(path), [target], reading) as source:
        roles = _assign_roles(source, target, categorical, ignore)
        columns = source.read(roles.kept)
    goal = roles.goal
    name = source.names[goal]
    lines = columns[goal].lines
    notes = source.notes
    _note_indexes(source, columns, roles)

    kinds = {i: values.classify_cells(columns[i]) for i in [goal, *roles.inputs]}
    if (kinds[goal] == MISSING).all():
        raise ValueError(f"Column {name!r} has no values. Fill it in, or choose another --target.")
    wanted = {goal: _choose_target_kind(columns[goal], kinds[goal], likelihood, notes)}
    remedies = {goal: " The --target column must be numeric, or else use --likelihood classes."}
    for i in roles.inputs:
        wanted[i] = choose_kind(columns[i], kinds[i], i in roles.categorical, notes)
        remedies[i] = f" Or use --categorical {source.names[i]!r} or --ignore {source.names[i]!r}."
    x = parse_columns(columns, kinds, wanted, reading, source, remedies).set_axis(pd.Index(lines))
    for own, cells in x.select_dtypes("category").items():
        what = "classes" if own == name else "categories"
        notes.append(f"Read column {own!r} as {what}: {listing(list(cells.cat.categories))}.")
    _check_total_row(x, name, lines[-1], notes)

    y = x.pop(name)
    if skipped := lines[y.isna()].tolist():
        notes.append(
            f"Skipped {len(skipped):,} of {len(lines):,} rows, which have no target: "
            f"{row_listing(skipped)}."
        )
        x = x.loc[y.notna()]
        y = y.dropna()
    if gaps := [str(own) for own, cells in x.items() if 0 < cells.count() < len(x)]:
        notes.append(f"Fitting rows with missing values in {listing(gaps)}.")
    dtype = float if wanted[goal].kind == "number" else object
    return TrainingTable(x=x, y=y.to_numpy(dtype), target=name, skipped=skipped, notes=notes)


def read_kinds(
    dataset: Dataset,
    target: str,
    reading: Reading,
    categorical: Sequence[str],
    ignore: Sequence[str],
    likelihood: str,
) -> tuple[dict[str, Wanted], list[str]]:
    """How `read_training` would read each column, with the target's first, and notes on that."""
    with open_table(dataset, [target], reading) as source:
        roles = _assign_roles(source, target, categorical, ignore)
        columns = source.read(roles.kept)
    _note_indexes(source, columns, roles)
    wanted = {}
    for i in (roles.goal, *roles.inputs):
        column = columns[i]
        kinds = values.classify_cells(column)
        if i == roles.goal:
            own = _choose_target_kind(column, kinds, likelihood, source.notes)
        else:
            own = choose_kind(column, kinds, i in roles.categorical, source.notes)
        if column.is_declared and (kinds == MISSING).all():
            own = Wanted("category")
        if own.kind == "date":
            times = values.to_dates(column, kinds, reading.date_order, usual=None, remedy="")
            own = own._replace(date_order=times.order)
        wanted[column.name] = own
    return wanted, source.notes


class _Roles(NamedTuple):
    """The positions of a training table's columns."""

    goal: int
    inputs: list[int]
    categorical: list[int]
    """Those that the user has named as such."""
    row_labels: list[int]
    """Those that are left out because the file marks them as row labels."""
    kept: list[int]
    """Those to read: the goal, the inputs and any without a name."""


def _assign_roles(
    source: Source, target: str, categorical: Sequence[str], ignore: Sequence[str]
) -> _Roles:
    names = source.names
    (goal,) = locate(names, [target], "for --target")
    forced = locate(names, categorical, "for --categorical")
    ignored = locate(names, ignore, "for --ignore")
    if goal in forced + ignored:
        raise ValueError(
            f"The target {target!r} cannot be named by --categorical or --ignore. To take it "
            "as classes, use --likelihood classes."
        )
    index = [i for i in source.labels if i not in (goal, *forced, *ignored)]
    kept = [i for i in range(len(names)) if i not in ignored + index]
    inputs = [i for i in kept if i != goal and not is_unnamed(names[i])]
    if not 0 < len(inputs) <= MAX_COLUMNS:
        raise ValueError(
            f"The table has {len(inputs):,} input columns beside the target, and must have "
            f"1 to {MAX_COLUMNS}. Add or remove columns, or see --ignore."
        )
    return _Roles(goal=goal, inputs=inputs, categorical=forced, row_labels=index, kept=kept)


def _note_indexes(source: Source, columns: dict[int, Column], roles: _Roles) -> None:
    """Note the row labels that are left out. Only a first column may lack a name."""
    if roles.row_labels:
        names = listing([source.names[i] for i in roles.row_labels])
        source.notes.append(
            f"Left out {names}, which the file marks as its index. To fit it, save the table after "
            "reset_index()."
        )
    for i in sorted(columns.keys() - {roles.goal, *roles.inputs}):
        if not source.names[i] and i != min(columns):
            problem = f"is in column {i + 1}, which has no name. Name the column, or delete it."
            columns[i].refuse(columns[i].cells != "", problem)
        source.notes.append(f"Left out column {i + 1}, which has no name, as a row index.")


def choose_kind(column: Column, kinds: np.ndarray, categorical: bool, notes: list[str]) -> Wanted:
    """How to read a column, which the user may have named as `categorical`."""
    kind = "category" if categorical else values.classify_column(column, kinds)
    if kind != "category":
        return Wanted(kind=kind)
    return Wanted(kind=kind, categories=claim_labels(column, kinds, categorical, notes))


def _choose_target_kind(
    column: Column, kinds: np.ndarray, likelihood: str, notes: list[str]
) -> Wanted:
    if likelihood not in ("auto", "classes"):
        return Wanted(kind="number")
    wanted = choose_kind(column, kinds, likelihood == "classes", notes)
    return Wanted(kind="number") if wanted.kind == "date" else wanted


def claim_labels(
    column: Column, kinds: np.ndarray, categorical: bool, notes: list[str]
) -> tuple[str, ...]:
    """Among words, NA may be North America or Namibia, so the user can claim it as a category."""
    if column.is_declared or TEXT not in kinds or not (column.cells == "NA").any():
        return ()
    if categorical:
        return ("NA",)
    notes.append(
        f"'NA' in column {column.name!r} counts as missing. If it is a category, use "
        f"--categorical {column.name!r}."
    )
    return ()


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
    bare = {i: values.strip_to_numbers(columns[i], kinds[i]) for i in numeric}
    proven = values.prove_mark(numbers.kinds for numbers in bare.values())
    marks = Marks(stated=reading.decimal, proven=proven, usual=source.usual_mark)
    parsed = {}
    orders = {}
    signs = {}
    for i, own in wanted.items():
        column = columns[i]
        remedy = remedies.get(i, "")
        has_text = i in bare and TEXT in bare[i].kinds
        if own.kind == "category" or (has_text and not own.required):
            parsed[column.name] = values.to_categories(column, own.categories)
        elif own.kind == "date":
            times = values.to_dates(column, kinds[i], reading.date_order, own.date_order, remedy)
            parsed[column.name] = times.values
            orders[column.name] = times.order
        else:
            column.refuse(bare[i].kinds == TEXT, _NOT_A_NUMBER + remedy)
            plain = _respell(bare[i], marks)
            sign = bare[i].sign
            parsed[column.name] = values.to_floats(plain, bare[i].kinds)
            if sign == "%":
                parsed[column.name] /= 100
            if sign:
                signs[column.name] = sign
                how = "as shares, so 12% is 0.12" if sign == "%" else f"as numbers, without {sign}"
                source.notes.append(f"Read column {column.name!r} {how}.")
            else:
                columns[i] = plain
    frame = pd.DataFrame(parsed, copy=False)
    frame.attrs = {"date_orders": orders, "signs": signs, "decimal": reading.decimal or proven}
    return frame


def _respell(numbers: Numbers, marks: Marks) -> Column:
    """A price may have another decimal mark than the rest of its table."""
    if numbers.sign not in ("", "%"):
        likely = marks.proven or marks.usual
        marks = Marks(stated=marks.stated or values.choose_price_mark(numbers.kinds, likely))
    return values.respell_numbers(numbers.column, numbers.kinds, marks)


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


def _to_path(path: str | PathLike[str] | Dataset) -> Path | Dataset:
    return path if isinstance(path, Dataset) else Path(path)


def read_inputs(
    path: str | PathLike[str] | Dataset,
    columns: Mapping[str, Wanted],
    reading: Reading = _USUAL,
    echo: bool = True,
) -> InputTable:
    """Read rows to predict for. The `columns` come back under the model's names.

    Args:
        echo: Whether the other columns are read too, so that they can be written again.
    """
    (table,) = input_batches(path, columns, reading._replace(in_batches=False), echo)
    return table


def input_batches(
    path: str | PathLike[str] | Dataset,
    columns: Mapping[str, Wanted],
    reading: Reading,
    echo: bool = True,
) -> Iterator[InputTable]:
    """The same, as `reading` allows. The first batch settles the decimal mark and dates' order."""
    required = [name for name, column in columns.items() if column.required]
    with open_table(_to_path(path), required, reading) as source:
        keys = {name_key(name) for name in source.names}
        there = [name for name in columns if name in required or name_key(name) in keys]
        positions = locate(source.names, there, "that the model needs")
        fitted = dict(zip(positions, there, strict=True))
        for batch in _read_batches(source, range(len(source.names)) if echo else sorted(fitted)):
            table = _parse_inputs(batch, fitted, columns, reading, source)
            reading = reading._replace(decimal=table.x.attrs["decimal"])
            orders = {order for order in table.x.attrs["date_orders"].values() if order}
            if len(orders) == 1:
                reading = reading._replace(date_order=orders.pop())
            yield table


def _read_batches(source: Source, positions: Sequence[int]) -> Iterator[dict[int, Column]]:
    """Every batch has the columns of the first, even an unnamed one that is empty in it."""
    batch = source.read(positions)
    kept = list(batch)
    while True:
        lines = batch[min(batch)].lines
        blank = Column(name="", lines=lines, spell=functools.partial(np.full, len(lines), "", "T"))
        yield {i: batch.get(i, blank) for i in kept}
        try:
            batch = source.read(kept)
        except NoRows:
            return


def _parse_inputs(
    echo: dict[int, Column],
    fitted: dict[int, str],
    columns: Mapping[str, Wanted],
    reading: Reading,
    source: Source,
) -> InputTable:
    kinds = {i: values.classify_cells(echo[i]) for i in fitted}
    wanted = {i: columns[name] for i, name in fitted.items()}
    x = parse_columns(echo, kinds, wanted, reading, source, remedies={})
    x = x.set_axis(list(fitted.values()), axis=1)
    proven = values.prove_mark(kinds[i] for i in fitted if wanted[i].kind == "number")
    for i in echo.keys() - fitted.keys():
        echo[i] = _respell_commas(echo[i], reading.decimal, proven)
    lines = echo[min(echo)].lines
    if after := lines[:-1][np.diff(lines) > 1].tolist():
        source.notes.append(f"Passed over empty rows or wrapped lines after row {listing(after)}.")
    notes = list(dict.fromkeys(source.notes))
    return InputTable(x=x, lines=lines, echo=tuple(echo.values()), notes=notes)


def _respell_commas(column: Column, stated: str | None, proven: str | None) -> Column:
    """The output has decimal points, so a column loses its commas if it surely holds numbers."""
    if column.is_declared or not (np.strings.find(column.cells, ",") >= 0).any():
        return column
    kinds = values.classify_cells(column)
    if TEXT in kinds:
        return column
    marks = Marks(stated=stated, proven=proven or values.prove_mark([kinds]))
    try:
        return values.respell_numbers(column, kinds, marks)
    except ValueError:  # They could be read in two ways.
        return column
