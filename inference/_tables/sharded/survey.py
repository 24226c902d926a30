"""A pass over a table's shards, for its size, a sample, and a row for each category and end."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....models._likelihoods.recorded import Record
from ..._runtime.shards import Shards
from ..finite.features import MAX_LEVELS
from ..preparation.frames import as_frame

Y, KEY, IS_END = "\0y", "\0key", "\0end"
"""The names of a part's own columns, which no table has."""
RECORD = {name: f"\0{name}" for name in Record._fields}
_MOST_LEVELS = MAX_LEVELS + 1
"""Of a column's categories. That is enough to show that a finite chain cannot take it."""


class Part(NamedTuple):
    """One shard's rows."""

    name: str
    """For messages."""
    x: Any
    y: Any
    record: dict[str, Any]
    """Any `exposure` and `censored`."""

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            named = self.name in str(error)
            raise ValueError(str(error) if named else f"{self.name}: {error}") from None

    def keyed(self, seed: int, number: int) -> tuple[pd.DataFrame, bool]:
        """The rows that say something, each with a random key, and whether they had names."""
        (frame, named), y = as_frame(self.x, may_be_empty=True), pd.Series(np.ravel(self.y))
        if len(y) != len(frame):
            raise ValueError(f"x has {len(frame)} rows but y has {len(y)}; they must be equal.")
        numbers = y.to_numpy(float) if y.dtype.kind in "iuf" else np.zeros(len(y))
        record = Record.checked(numbers, *map(self.record.get, RECORD))
        own = {Y: y.to_numpy(), KEY: np.random.default_rng([seed, number]).random(len(y))}
        for name, values in record._asdict().items():
            own |= {RECORD[name]: 0.0 if values is None else values} if name in self.record else {}
        usable = y.notna().to_numpy() & record.informative(len(y))
        return frame.reset_index(drop=True).assign(**own).loc[usable], named


class Survey(NamedTuple):
    """What some shards hold."""

    num_rows: int
    num_skipped: int
    rows: pd.DataFrame
    """Those with the lowest keys, and those that `IS_END` marks."""
    named: bool
    declared: frozenset[str]
    """The columns that some shard holds as categories."""
    digest: int

    @classmethod
    def of(cls, parts: Shards, count: int, seed: int) -> "Survey":
        found = parts.map(functools.partial(_of_part, count, seed)).reduce(
            functools.partial(_merged, count)
        )
        if found is None or not found.num_rows:
            raise ValueError("No shard has a row with a target.")
        return found._replace(rows=found.rows.astype(dict.fromkeys(found.declared, "category")))


def split(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
    """Keyed rows as inputs, targets and their record."""
    record = {name: rows[own].to_numpy() for name, own in RECORD.items() if own in rows}
    return (
        rows.drop(columns=[name for name in rows if name.startswith("\0")]),
        rows[Y].to_numpy(),
        record,
    )


def _of_part(count: int, seed: int, number: int, part: Part) -> Survey | None:
    if not len(part.x) and not len(part.y):
        return None
    with part.blamed():
        rows, named = part.keyed(seed, number)
    declared = frozenset(rows.select_dtypes("category"))
    digest = int(pd.util.hash_pandas_object(rows, index=False).to_numpy().sum())  # pyright: ignore
    sample = _thinned(rows, count).astype(dict.fromkeys(declared, object))
    return Survey(len(rows), len(part.y) - len(rows), sample, named, declared, digest)


def _merged(count: int, parts: list[Survey | None]) -> Survey | None:
    if not (found := [part for part in parts if part is not None]):
        return None
    sizes, skipped, rows, named, declared, digests = zip(*found, strict=True)
    sample = _thinned(
        pd.concat([own for own in rows if len(own)] or rows, ignore_index=True), count
    )
    return Survey(
        sum(sizes), sum(skipped), sample, named[0], frozenset().union(*declared), sum(digests)
    )


def _thinned(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """The ends are taken from the highest keys, so that they are seldom among the held rows."""
    rows = rows.drop(columns=IS_END, errors="ignore").sort_values(
        KEY, ascending=False, ignore_index=True
    )
    is_end = np.zeros(len(rows), bool)
    for name, cells in rows.drop(columns=KEY).items():
        is_ordered, missing = cells.dtype.kind in "iufmM", cells.isna().to_numpy()
        is_end[np.flatnonzero(missing)[:1]] = True
        if is_ordered and not missing.all():
            is_end[[cells.argmin(), cells.argmax()]] = True
        if not is_ordered or (name == Y and cells.nunique() <= _MOST_LEVELS):
            is_end[np.flatnonzero(~cells.duplicated())[:_MOST_LEVELS]] = True
    return rows.assign(**{IS_END: is_end}).loc[is_end | (rows.index >= len(rows) - count)]
