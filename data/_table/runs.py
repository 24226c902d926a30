"""A sheet of experiments, and rows that are written to be appended to it."""

import csv
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from . import values
from .columns import NoRows, Reading, Source, is_unnamed, locate, name_key
from .files import open_table
from .labels import label
from .output import escape_formula
from .reader import Wanted, claim_labels, parse_columns

ADDED = ("mean", "std", "chance_to_improve")
FAILURES = ("failed", "fail", "failure", "error", "crashed")


class Sheet(NamedTuple):
    """The runs' inputs `x` under their row numbers, their targets, and how the file is laid out."""

    x: pd.DataFrame
    y: np.ndarray
    """NaN for a run under way, and infinite for one that failed."""
    target: str
    header: list[str]
    delimiter: str
    notes: list[str]


def read_runs(
    path: Path, target: str, reading: Reading, categorical: Sequence[str], ignore: Sequence[str]
) -> Sheet:
    """It may have no rows yet."""
    with open_table(path, [target], reading._replace(appended=ADDED)) as source:
        names = source.names
        (goal,) = locate(names, [target], "for --target")
        ignored = locate(names, ignore, "for --ignore")
        left_out = [goal, *ignored, *source.labels]
        inputs = [
            i
            for i, name in enumerate(names)
            if i not in left_out and not is_unnamed(name) and name not in ADDED
        ]
        if not inputs:
            raise ValueError("The table needs an input column beside the target.")
        forced = locate(names, categorical, "for --categorical")
        frame = _read_frame(source, inputs, forced, reading, goal)
    y = frame.pop(names[goal]).to_numpy(float)
    header = [name for name in names if name not in ADDED or name == names[goal]]
    return Sheet(
        x=frame,
        y=y,
        target=names[goal],
        header=header,
        delimiter=source.delimiter,
        notes=source.notes,
    )


def read_candidates(
    path: Path, sheet: Sheet, reading: Reading, categorical: Sequence[str]
) -> pd.DataFrame:
    """Those of the runs' columns that the file has, under the runs' names."""
    with open_table(path, list(sheet.x), reading) as source:
        keys = {*map(name_key, source.names)}
        there = [name for name in sheet.x if name_key(name) in keys] or list(sheet.x)
        inputs = locate(source.names, there, "that the runs have")
        are_labels = {*map(name_key, [*categorical, *sheet.x.select_dtypes("category")])}
        forced = [i for i, name in zip(inputs, there, strict=True) if name_key(name) in are_labels]
        return _read_frame(source, inputs, forced, reading).set_axis(there, axis=1)


def _read_frame(
    source: Source, inputs: list[int], forced: list[int], reading: Reading, goal: int | None = None
) -> pd.DataFrame:
    """The `inputs`, of which the `forced` are categories, and last the `goal` if there is one."""
    kept = inputs if goal is None else [*inputs, goal]
    try:
        columns = source.read(kept)
    except NoRows:
        return pd.DataFrame(columns=pd.Index([source.names[i] for i in kept]), dtype=float)
    remedies = {i: f" Or use --categorical or --ignore {source.names[i]!r}." for i in inputs}
    failed = np.zeros(0, bool)
    if goal is not None:
        remedies[goal] = " Leave a run under way empty, and write 'failed' for one that failed."
        target = columns[goal]
        failed = np.isin(np.strings.lower(target.cells), FAILURES)
        target = target.respell(np.where(failed, "", target.cells))
        columns[goal] = dataclasses.replace(target, is_declared=False)

    kinds = {i: values.classify_cells(columns[i]) for i in kept}
    wanted = {}
    for i in kept:
        if i == goal:
            kind = "number"
        elif i in forced:
            kind = "category"
        else:
            kind = values.classify_column(columns[i], kinds[i])
        categories = claim_labels(columns[i], kinds[i], i in forced, source.notes)
        wanted[i] = Wanted(kind=kind, categories=categories)
    frame = parse_columns(columns, kinds, wanted, reading, source, remedies)
    if failed.any():
        frame.iloc[failed, -1] = np.inf
    return frame.set_axis(pd.Index(columns[kept[0]].lines))


def write_runs(stream: TextIO, sheet: Sheet, picks: pd.DataFrame) -> None:
    """In the sheet's own columns, separator, decimal mark and signs, with the `ADDED` ones last."""
    signs = sheet.x.attrs.get("signs", {})
    mark = sheet.x.attrs.get("decimal") or "."

    def spell(name: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float | int) or isinstance(value, bool):
            return escape_formula(label(value))
        sign = signs.get(name, "")
        if sign == "%":
            value *= 100
        digits = 6 if name in ADDED else 15
        return f"{value:.{digits}g}".replace(".", mark) + sign

    writer = csv.writer(stream, delimiter=sheet.delimiter, lineterminator="\n")
    writer.writerow(map(escape_formula, [*sheet.header, *ADDED]))
    for row in picks.to_dict("records"):
        own = ["" if name == sheet.target else spell(name, row.get(name)) for name in sheet.header]
        added = [spell(name, row[name]) for name in ADDED]
        writer.writerow(own + added)
