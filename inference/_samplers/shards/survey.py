"""A pass over the shards, for their size, a sample, and a row for each category and end."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....models._checks import as_targets
from ....models._features.tabulated import MAX_LEVELS
from ....models._likelihoods.base import refuse_targets
from ....models._likelihoods.recorded import Record
from ..._runtime.collections import joined_partitions
from ..._runtime.shards import Shards

Y, KEY, IS_END, LABEL, BY = "\0y", "\0key", "\0end", "\0label", "\0by"
"""The names of a part's own columns, which no table has."""
RECORD = {name: f"\0{name}" for name in (*Record._fields, "weights")}
_MOST_LEVELS = MAX_LEVELS + 1
"""Of a column's categories. That is enough to show that a finite chain cannot take it."""


class Part(NamedTuple):
    """One shard's rows."""

    name: str
    """For messages."""
    x: Any
    y: Any
    record: dict[str, Any]
    """Any `weights`, `exposure`, `censored` and `entry`."""
    named: bool = True
    """Whether the columns came with names."""

    def keyed(self, seed: int, number: int) -> pd.DataFrame:
        """The rows that say something, in the order of a random key. `x` must be a pandas frame.

        A row's key does not depend on its place, which a shuffle changes each time that it is run.
        """
        rows = self._usable()
        keys = np.empty(len(rows))
        keys[_hashes(rows).argsort()] = np.random.default_rng([seed, number]).random(len(rows))
        return rows.assign(**{KEY: keys}).iloc[(-keys).argsort()]

    def label(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Some of its keyed rows, with names by which a user can find them."""
        labels = [f"{row} of {self.name}" for row in rows.index]
        return rows.assign(**{LABEL: np.array(labels, object)})

    def _usable(self) -> pd.DataFrame:
        y = pd.Series(np.ravel(self.y))
        if len(y) != len(self.x):
            raise ValueError(f"x has {len(self.x)} rows but y has {len(y)}; they must be equal.")
        numbers = y.to_numpy(float) if y.dtype.kind in "iuf" else np.zeros(len(y))
        record = Record.checked(numbers, *map(self.record.get, Record._fields))
        usable = y.notna().to_numpy() & record.informative(len(y))
        own: dict[str, Any] = {Y: y.to_numpy()}
        for name, values in record._asdict().items():
            if name in self.record or values is not None:
                own[RECORD[name]] = 0.0 if values is None else values
        if "weights" in self.record:
            weights = as_targets(self.record["weights"], len(y), "sample_weight")
            refuse_targets(weights, weights < 0, "sample_weight", "a weight cannot be negative")
            own[RECORD["weights"]] = weights
            usable &= weights > 0
        return self.x.assign(**own).loc[usable]


def _hashes(rows: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(rows, index=False).to_numpy()  # pyright: ignore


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
    return Shards.of(joined_partitions(given), executor).map(_as_part)


def _as_part(number: int, arrays: dict[str, Any]) -> Part:
    record = {name: values for name, values in arrays.items() if name in RECORD}
    return Part(f"partition {number}", arrays["x"], arrays["y"], record)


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
    weight: float
    """The sum of the rows' weights."""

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
    digest = int(_hashes(rows).sum())
    sample = part.label(_thin(rows, count)).astype(dict.fromkeys(declared, object))
    return Survey(
        num_rows=len(rows),
        num_skipped=len(part.y) - len(rows),
        rows=sample,
        named=part.named,
        declared=declared,
        digest=digest,
        weight=float(np.sum(rows.get(RECORD["weights"], len(rows)))),  # pyright: ignore
    )


def _merged(count: int, parts: list[Survey | None]) -> Survey | None:
    if not (found := [part for part in parts if part is not None]):
        return None
    rows = stacked([own.rows for own in found]).sort_values(KEY, ascending=False)
    return Survey(
        num_rows=sum(own.num_rows for own in found),
        num_skipped=sum(own.num_skipped for own in found),
        rows=_thin(rows, count),
        named=found[0].named,
        declared=frozenset().union(*(own.declared for own in found)),
        digest=sum(own.digest for own in found),
        weight=sum(own.weight for own in found),
    )


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Rows from several shards. A column that is empty in one takes its type from the others."""
    frames = [own for own in frames if len(own)] or frames
    filled = [own.dropna(axis=1, how="all") for own in frames]
    return pd.concat(filled, ignore_index=True).reindex(columns=frames[0].columns)


def _thin(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """The ends are taken from the highest keys, so that they are seldom among the held rows."""
    is_end = np.zeros(len(rows), bool)
    for name, cells in rows.drop(columns=[KEY, IS_END, LABEL], errors="ignore").items():
        is_ordered = cells.dtype.kind in "iufmM"
        missing = cells.isna().to_numpy()
        is_end[np.flatnonzero(missing)[:1]] = True
        if is_ordered and not missing.all():
            is_end[[cells.argmin(), cells.argmax()]] = True
        if not is_ordered or (name == Y and cells.nunique() <= _MOST_LEVELS):
            is_end[np.flatnonzero(~cells.duplicated())[:_MOST_LEVELS]] = True
    is_lowest = np.arange(len(rows)) >= len(rows) - count
    return rows.assign(**{IS_END: is_end}).loc[is_end | is_lowest]
