"""A Parquet file or a folder of them, whose columns keep their types."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from .columns import Column, Dataset, Source, check_size, reading_as, require_rows
from .dataset import open_file, read_batches

compute: Any = pyarrow.compute


def open_parquet(dataset: Dataset, in_batches: bool) -> Source:
    """The rows of several files are numbered on from one to the next."""
    stored = dataset.schema.names
    with reading_as(dataset, "a Parquet file"):
        recorded = dataset.schema.pandas_metadata or {}
    index = recorded.get("index_columns", [])
    ranges = {}
    if len(dataset.parts) == 1:
        with open_file(dataset.parts[0].path) as file:
            ranges = _find_ranges(index, file.metadata.num_rows)
    names = [*stored, *(name for name in ranges if name not in stored)]
    of_pandas = {own.get("field_name"): own for own in recorded.get("columns", [])}
    tables: Iterator[Any] | None = None
    done = dataset.parts[0].rows.start

    def read_column(name: str, table: Any, lines: np.ndarray) -> Column:
        if name not in stored:
            values = pa.array(ranges[name].start + ranges[name].step * (lines - 1))
            return _make_column(name.strip(), lines, values, {})
        with reading_as(dataset, "a Parquet file"):
            return _make_column(name.strip(), lines, table[name], of_pandas.get(name, {}))

    def read(keep: Iterable[int]) -> dict[int, Column]:
        nonlocal done, tables
        keep = list(keep)
        if tables is None:
            tables = read_batches(dataset, [names[i] for i in keep if i < len(stored)])
            if not in_batches:
                check_size(dataset.num_rows, len(keep))
                tables = iter([pa.concat_tables(tables)])
        table = next(tables, ())
        require_rows(len(table))
        lines = np.arange(done + 1, done + len(table) + 1)
        done += len(table)
        return {position: read_column(names[position], table, lines) for position in keep}

    return Source(
        names=[name.strip() for name in names],
        read=read,
        usual_mark=".",
        notes=list(dataset.notes),
        labels=[i for i, name in enumerate(names) if name in index or i >= len(stored)],
    )


def _find_ranges(index: list[Any], num_rows: int) -> dict[str, range]:
    """pandas stores an index that is a range as its ends alone. The usual one has no name."""
    ranges = {}
    for level in index:
        if isinstance(level, dict) and level["name"] is not None:
            values = range(level["start"], level["stop"], level["step"])
            if len(values) == num_rows:
                ranges[str(level["name"])] = values
    return ranges


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _make_column(name: str, lines: np.ndarray, values: Any, of_pandas: dict[str, Any]) -> Column:
    """`of_pandas` is what pandas recorded of the types that Parquet lacks."""
    dtype = str(of_pandas.get("numpy_type"))
    if dtype.startswith("period["):
        ordinals = values.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=dtype.removeprefix("period[")[:-1])
        values = pa.array(periods.to_timestamp().to_numpy(), from_pandas=True)
    kind = values.type
    typed = None
    is_text = kind in (pa.string(), pa.large_string())
    is_declared = is_text or of_pandas.get("pandas_type") == "categorical"
    if is_declared:
        return Column(name, lines, functools.partial(_spell, values), is_declared=True)
    if _is_number(kind):
        # Arrow's own cast of a decimal can miss the nearest float.
        numbers = values.cast(pa.string()) if pa.types.is_decimal(kind) else values
        typed = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    elif pa.types.is_duration(kind):
        typed = values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D")
        values = pa.array(typed, from_pandas=True)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        typed = values.to_numpy(zero_copy_only=False)
    return Column(
        name=name,
        lines=lines,
        spell=functools.partial(_spell, values),
        typed=typed,
        zone=getattr(kind, "tz", None),
    )


def _spell(values: Any) -> np.ndarray:
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        values = compute.replace_substring_regex(values.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
    elif pa.types.is_floating(kind) or pa.types.is_date(kind):
        values = values.cast(pa.string())
    parts = []
    for start in range(0, len(values), 2**16):
        part = values[start : start + 2**16].to_pylist()
        parts.append(np.array(["" if value is None else str(value) for value in part], "T"))
    cells = np.strings.replace(np.concatenate(parts), "\r\n", "\n")
    cells = np.strings.replace(cells, "\r", "\n")
    return np.strings.strip(cells)
