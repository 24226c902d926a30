"""Which columns are groups: categories whose next value will be a new one."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ....data._table.columns import listing
from ....models._features.tabulated import MAX_LEVELS
from ..._posterior.findings import Finding
from .encoding import ColumnChoice, describe_columns, site_owners
from .notes import ColumnNote

_UNIT = "subject|subj|patient|participant|person|individual|animal|block"
_NAME = re.compile(
    rf"(?i:({_UNIT})s?([ _.-]?(id|no|nr|num|number|code))?|u?id|.*[ _.-]id)|.*[a-z]I[dD]"
)
_LEAST_GROUPS = 3
"""A column of two values is a flag, whatever its name."""


def choose_groups(frame: pd.DataFrame, given: Any) -> list[str]:
    """Those that are `given`, by name or by place. By default, those that are named like one."""
    names = list(map(str, frame))
    if given is None:
        return [name for name in names if _NAME.fullmatch(name) and _repeats(frame[name])]
    found = []
    for entry in [given] if np.ndim(given) == 0 else given:
        is_place = isinstance(entry, int | np.integer) and 0 <= entry < len(names)
        if str(entry) not in names and not is_place:
            raise ValueError(f"group_columns names {entry!r}, but x has only {listing(names)}.")
        found.append(str(entry) if str(entry) in names else names[entry])
    return list(dict.fromkeys(found))


def _repeats(cells: Any) -> bool:
    """Whether it holds labels that repeat."""
    known = cells.dropna().infer_objects()
    if known.dtype.kind in "mM" or (known.dtype.kind == "f" and (known % 1).any()):
        return False
    return _LEAST_GROUPS <= known.nunique() < len(known)


def describe_with_groups(
    frame: pd.DataFrame, given: Any, needs_chain: bool = False
) -> tuple[tuple[ColumnChoice, ...], list[Finding]]:
    """`describe_columns`, but a group's labels are never numbers."""
    names = choose_groups(frame, given)
    labelled = frame.astype(dict.fromkeys(names, "category")) if names else frame
    described, notes = describe_columns(labelled)
    columns = []
    for column in described:
        count = len(column.categories or ())
        if column.name in names and needs_chain and count > MAX_LEVELS and given is None:
            column = ColumnChoice(column.name, None, 0.0, 0.0, kind="identifier", sites=())
            notes.append(ColumnNote.TOO_MANY_GROUPS(name=column.name, most=MAX_LEVELS))
        elif column.name in names and column.sites:
            column = dataclasses.replace(column, is_group=True)
            if given is None:
                notes.append(ColumnNote.GROUP(name=column.name, count=count))
        columns.append(column)
    return tuple(columns), notes


def group_sites(columns: Sequence[ColumnChoice]) -> np.ndarray:
    """A mask."""
    return np.array([column.is_group for column in site_owners(columns)], bool)


def coarsest_group(columns: Sequence[ColumnChoice]) -> ColumnChoice | None:
    """Where groups are nested, rows of a new one of these are new in all."""
    groups = [column for column in columns if column.is_group]
    return min(groups, key=lambda column: len(column.categories or ()), default=None)


def are_new(x: np.ndarray, columns: Sequence[ColumnChoice]) -> np.ndarray:
    """The mask of the cells of encoded rows that name no group of the fit."""
    counts = [len(column.categories or ()) for column in site_owners(columns)]
    return group_sites(columns) & (x >= counts)
