"""Read a user's table to fit on or to predict for. docs/tables.md gives the rules."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from . import values
from .columns import Column, header_names, is_unnamed, listing, locate, read_columns
from .files import open_table
from .output import InputTable, check_no_clash, write_predictions
from .values import MISSING, TEXT

__all__ = [
    "InputTable",
    "TrainingTable",
    "check_no_clash",
    "read_inputs",
    "read_training",
    "write_predictions",
]

MAX_COLUMNS = 256
_NOT_A_NUMBER = (
    "is not a plain, finite number. Write numbers without units, percent or currency signs, turn "
    "dates into numbers, and leave unknown values empty."
)


@dataclass(frozen=True)
class TrainingTable:
    """The complete rows of a table, the row numbers of the `skipped` ones, and `notes` to show."""

    x: pd.DataFrame
    y: np.ndarray
    target: str
    skipped: list[int]
    notes: list[str]


def read_training(
    path: str | PathLike[str],
    target: str,
    *,
    decimal: str | None = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> TrainingTable:
    """Read the column `target` as `y`, and every other that is not ignored as `x`."""
    with open_table(Path(path), [target], decimal) as source:
        names = header_names(source)
        (goal,) = locate(names, [target], "for --target")
        forced = locate(names, categorical, "for --categorical")
        ignored = locate(names, ignore, "for --ignore")
        if goal in forced + ignored:
            raise ValueError(f"The target {target!r} cannot be named by --categorical or --ignore.")
        keep = [i for i in range(len(names)) if i not in ignored]
        inputs = [i for i in keep if i != goal and not is_unnamed(names[i])]
        if not 0 < len(inputs) <= MAX_COLUMNS:
            raise ValueError(
                f"The table has {len(inputs):,} input columns beside the target, and must have "
                f"1 to {MAX_COLUMNS}. Add or remove columns, or see --ignore."
            )
        columns = read_columns(source, names, keep)
    notes = source.notes
    for i in sorted(columns.keys() - {goal, *inputs}):
        if not names[i] and i != min(columns):
            problem = f"is in column {i + 1}, which has no name. Name the column, or delete it."
            columns[i].refuse(columns[i].cells != "", problem)
        notes.append(f"Left out column {i + 1}, which has no name, as a row index.")

    kinds = {i: values.kinds_of(columns[i]) for i in [goal, *inputs]}
    for i, kind in kinds.items():
        if (kind == MISSING).all():
            remedy = "choose another --target" if i == goal else f"use --ignore {names[i]!r}"
            raise ValueError(f"Column {names[i]!r} has no values. Fill it in, or {remedy}.")
    numeric = [goal]
    numeric += [i for i in inputs if i not in forced and values.is_numeric(columns[i], kinds[i])]
    marks = decimal, values.proven_mark(kinds[i] for i in numeric), source.usual_mark
    lines, parsed = columns[goal].lines, {}
    for i, kind in kinds.items():
        column = columns.pop(i)  # frees the text as the numbers grow
        if i in numeric:
            remedy = f"Or use --categorical {column.name!r} or --ignore {column.name!r}."
            remedy = "The --target column must be numeric." if i == goal else remedy
            column.refuse(kind == TEXT, f"{_NOT_A_NUMBER} {remedy}")
            parsed[column.name] = values.to_floats(values.plain_numbers(column, kind, *marks), kind)
        else:
            parsed[column.name] = _read_categories(column, kind, i in forced, notes)

    x = pd.DataFrame(parsed, copy=False)
    _check_total_row(x, names[goal], lines[-1], notes)
    x, skipped = _drop_incomplete(x, lines, notes)
    y = x.pop(names[goal]).to_numpy(dtype=float, copy=True)
    return TrainingTable(x, y, names[goal], skipped, notes)


def _read_categories(
    column: Column, kinds: np.ndarray, forced: bool, notes: list[str]
) -> pd.Categorical:
    present = kinds != MISSING
    # Among words, NA may be North America or Namibia, so the user can claim it as a category.
    if (kinds == TEXT).any() and (doubtful := column.cells == "NA").any():
        if forced:
            present |= doubtful
        else:
            notes.append(
                f"'NA' in column {column.name!r} counts as missing. If it is a category, use "
                f"--categorical {column.name!r}."
            )
    labels = values.find_categories(column, present)
    notes.append(f"Read column {column.name!r} as categories: {listing(labels)}.")
    return values.to_categories(column, labels)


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
    with np.errstate(all="ignore"):
        if len(y) > 3 and abs(np.nansum(y[:-1]) / y[-1] - 1) < 1e-6:
            notes.append(f"Row {line}'s target is the sum of those above. If a total, delete it.")


def _drop_incomplete(
    frame: pd.DataFrame, lines: np.ndarray, notes: list[str]
) -> tuple[pd.DataFrame, list[int]]:
    missing = frame.isna().to_numpy()
    incomplete = missing.any(axis=1)
    skipped: list[int] = lines[incomplete].tolist()
    if not skipped:
        return frame, skipped
    where = listing([name for name, gaps in zip(frame, missing.T, strict=True) if gaps.any()])
    if incomplete.all():
        raise ValueError(
            f"Every row has a missing value, in column {where}. Fill them in, or leave out a "
            "column with --ignore."
        )
    notes.append(
        f"Skipped {len(skipped):,} of {len(lines):,} rows for missing values in {where}: "
        f"row{'s' * (len(skipped) > 1)} {listing(skipped)}."
    )
    frame = frame.loc[~incomplete].reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame, skipped


def read_inputs(
    path: str | PathLike[str],
    columns: Mapping[str, Sequence[str] | None],
    *,
    decimal: str | None = None,
) -> InputTable:
    """Read rows to predict for. `columns` gives each fitted column's categories, or None."""
    with open_table(Path(path), list(columns), decimal) as source:
        names = header_names(source)
        fitted = dict(zip(locate(names, columns, "that the model needs"), columns, strict=True))
        echo = read_columns(source, names, range(len(names)))
    kinds = {i: values.kinds_of(echo[i]) for i, name in fitted.items() if columns[name] is None}
    proven, parsed = values.proven_mark(kinds.values()), {}
    for i, name in fitted.items():
        if (known := columns[name]) is None:
            echo[i].refuse(kinds[i] == TEXT, _NOT_A_NUMBER)
            echo[i] = values.plain_numbers(echo[i], kinds[i], decimal, proven, source.usual_mark)
            parsed[name] = values.to_floats(echo[i], kinds[i])
        else:
            parsed[name] = values.to_categories(echo[i], known)
    # The output has decimal points, so other columns lose their commas if they are surely numbers.
    for i in echo.keys() - fitted.keys():
        if (np.strings.find(echo[i].cells, ",") >= 0).any():
            kind = values.kinds_of(echo[i])
            if TEXT not in kind:
                with suppress(ValueError):
                    mark = proven or values.proven_mark([kind])
                    echo[i] = values.plain_numbers(echo[i], kind, decimal, mark, None)
    x = pd.DataFrame(parsed, copy=False)
    complete = np.asarray(x.notna().all(axis=1))
    return InputTable(x, complete, echo[min(echo)].lines, tuple(echo.values()))
