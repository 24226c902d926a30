"""A pass over the shards, for their size, a sample, and a row for each category and end."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....models._features.tabulated import MAX_LEVELS
from ....models._likelihoods.recorded import Record
from ..._runtime.shards import Shards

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
    named: bool = True
    """Whether the columns came with names."""

    def keyed(self, seed: int, number: int) -> pd.DataFrame:
        """The rows that say something, each with a random key. `x` must be a pandas frame."""
        y = pd.Series(np.ravel(self.y))
        if len(y) != len(self.x):
            raise ValueError(f"x has {len(self.x)} rows but y has {len(y)}; they must be equal.")
        numbers = y.to_numpy(float) if y.dtype.kind in "iuf" else np.zeros(len(y))
        record = Record.checked(numbers, *map(self.record.get, RECORD))
        own = {Y: y.to_numpy(), KEY: np.random.default_rng([seed, number]).random(len(y))}
        for name, values in record._asdict().items():
            if name in self.record:
                own[RECORD[name]] = 0.0 if values is None else values
        usable = y.notna().to_numpy() & record.informative(len(y))
        return self.x.reset_index(drop=True).assign(**own).loc[usable]


@contextlib.contextmanager
def blame(name: str) -> Iterator[None]:
    """Put a shard's name before any refusal of its rows."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def parts_of_collections(arrays: dict[str, Any], executor: Executor | None) -> Shards:
    """A `Part` for each partition of Dask's `x`, `y` and any record."""
    given = {name: values for name, values in arrays.items() if values is not None}
    return Shards.aligned(given, executor).map(_as_part)


def _as_part(number: int, arrays: dict[str, Any]) -> Part:
    record = {name: values for name, values in arrays.items() if name in RECORD}
    return Part(f"Partition {number}", arrays["x"], arrays["y"], record)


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
    with blame(part.name):
        rows = part.keyed(seed, number)
    declared = frozenset(rows.select_dtypes("category"))
    digest = int(pd.util.hash_pandas_object(rows, index=False).to_numpy().sum())  # pyright: ignore
    sample = _thin(rows, count).astype(dict.fromkeys(declared, object))
    return Survey(len(rows), len(part.y) - len(rows), sample, part.named, declared, digest)


def _merged(count: int, parts: list[Survey | None]) -> Survey | None:
    if not (found := [part for part in parts if part is not None]):
        return None
    sizes, skipped, rows, named, declared, digests = zip(*found, strict=True)
    sample = _thin(pd.concat([own for own in rows if len(own)] or rows, ignore_index=True), count)
    return Survey(
        sum(sizes), sum(skipped), sample, named[0], frozenset().union(*declared), sum(digests)
    )


def _thin(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """The ends are taken from the highest keys, so that they are seldom among the held rows."""
    rows = rows.drop(columns=IS_END, errors="ignore").sort_values(
        KEY, ascending=False, ignore_index=True
    )
    is_end = np.zeros(len(rows), bool)
    for name, cells in rows.drop(columns=KEY).items():
        is_ordered = cells.dtype.kind in "iufmM"
        missing = cells.isna().to_numpy()
        is_end[np.flatnonzero(missing)[:1]] = True
        if is_ordered and not missing.all():
            is_end[[cells.argmin(), cells.argmax()]] = True
        if not is_ordered or (name == Y and cells.nunique() <= _MOST_LEVELS):
            is_end[np.flatnonzero(~cells.duplicated())[:_MOST_LEVELS]] = True
    return rows.assign(**{IS_END: is_end}).loc[is_end | (rows.index >= len(rows) - count)]
