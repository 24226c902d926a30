"""The options `--range` and `--fix` of `tngp suggest`."""

import csv
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ....data._table.columns import locate


def parse_limits(
    ranges: Sequence[str], fixed: Sequence[str], runs: pd.DataFrame, candidates: pd.DataFrame | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """As the arguments `ranges` and `fixed` of `suggest`."""

    def split(entry: str, option: str, form: str) -> tuple[str, str, bool]:
        """The column, the rest, and whether the column is known to hold categories."""
        name, equals, text = entry.partition("=")
        if not (equals and text.strip()):
            raise ValueError(f"{option} takes {form}, not {entry!r}.")
        name = runs.columns[locate(list(runs), [name], f"among its inputs for {option}")[0]]
        frames = [frame for frame in (runs, candidates) if frame is not None and name in frame]
        return str(name), text.strip(), any(frame[name].dtype == "category" for frame in frames)

    found: dict[str, Any] = {}
    for entry in ranges:
        name, text, are_labels = split(entry, "--range", "COLUMN=LOW:HIGH or COLUMN=A,B,C")
        ends = [_number(end) for end in text.split(":")]
        if len(ends) == 2 and None not in ends:
            found[name] = tuple(ends)
        elif are_labels or not (":" in text or runs[name].notna().to_numpy().any()):
            found[name] = next(csv.reader([text], skipinitialspace=True))
        else:
            raise ValueError(f"--range takes two numbers for {name!r}, as LOW:HIGH, not {text!r}.")
    values = {}
    for name, text, are_labels in (split(entry, "--fix", "COLUMN=VALUE") for entry in fixed):
        values[name] = text if are_labels or (number := _number(text)) is None else number
    return found, values


def _number(text: str) -> float | None:
    try:
        return float(text.strip().removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        return None
