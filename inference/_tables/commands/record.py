"""The columns of a file that are no inputs, but part of its rows' record."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....data._table.columns import locate
from ....data._table.labels import label_key

_RULES = {
    "weight": "a weight must be a number from 0",
    "exposure": "an exposure must be a number from 0",
    "censored": "censoring is 1 for a truth above the target, -1 for one below, and otherwise 0",
    "event": "an event is 1 if it happened, and 0 if the row is censored",
    "entry": "an entry must be a time from 0",
}
_WORDS = {"yes": "1", "no": "0"}


class RecordColumns(NamedTuple):
    """The column that each of these options names."""

    weight: str | None = None
    exposure: str | None = None
    censored: str | None = None
    event: str | None = None
    entry: str | None = None

    def located(self, names: list[str]) -> "RecordColumns":
        """As the table spells them."""
        if self.censored and self.event:
            raise ValueError("--censored and --event say the same in opposite ways. Give one.")
        return RecordColumns(
            *(
                name and names[locate(names, [name], f"among its inputs for --{option}")[0]]
                for option, name in self._asdict().items()
            )
        )

    def split(self, frame: pd.DataFrame, y: Any = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The other columns, and a fit's `weights`, `exposure`, `censored` and `entry`."""
        named = {option: name for option, name in self._asdict().items() if name}
        found: dict[str, Any] = {o: _check(frame[name], o) for o, name in named.items()}
        if y is not None and np.asarray(y).dtype.kind == "f":
            self._check_targets(frame, found, y)
        if "event" in found:
            found["censored"] = 1 - found.pop("event")
        if "weight" in found:
            found["weights"] = found.pop("weight")
        if len(frame.columns) == len(set(named.values())):
            options = " and ".join(f"--{option}" for option in named)
            raise ValueError(f"The table needs an input column beside the target and {options}.")
        return frame.drop(columns=list(named.values())), found

    def _check_targets(self, frame: pd.DataFrame, found: dict[str, Any], y: np.ndarray) -> None:
        if self.exposure:
            bad = (found["exposure"] == 0) & (abs(y) > 0)
            _refuse(frame[self.exposure], bad, "a target above 0 needs some exposure")
        if (self.event or self.entry) and (y < 0).any():
            raise ValueError(
                f"Row {frame.index[y < 0][0]}: a survival time cannot be negative, but it is "
                f"{y[y < 0][0]:g}. For a target that is no time, use --censored."
            )
        if self.entry:
            _refuse(frame[self.entry], found["entry"] > y, "an entry cannot follow the row's time")


def _check(cells: Any, option: str) -> pd.Series:
    numbers = cells
    if cells.dtype.kind not in "iuf":
        keys = (label_key(str(cell)).lower() for cell in cells)
        numbers = pd.to_numeric([_WORDS.get(key, key) for key in keys], errors="coerce")
    values = pd.Series(np.asarray(numbers, float), cells.index, name=cells.name)
    allowed = {"censored": (-1, 0, 1), "event": (0, 1)}.get(option)
    _refuse(cells, ~(values.isin(allowed) if allowed else values >= 0), _RULES[option])
    return values


def _refuse(cells: Any, bad: Any, rule: str) -> None:
    if bad.any():
        cell = cells[bad].iloc[0]
        found = "the cell is empty" if pd.isna(cell) else f"it is {cell}"
        raise ValueError(f"Row {cells.index[bad][0]}, column {cells.name!r}: {rule}, but {found}.")
