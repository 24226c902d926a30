"""A Parquet file or a folder of them, whose columns keep their types."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from . import columns
from .columns import (
    PARQUET_SUFFIXES,
    Column,
    Part,
    Source,
    check_size,
    listing,
    reading_as,
    require_rows,
)

compute: Any = pyarrow.compute
_KIND = "a Parquet file"


def _open_file(path: Path) -> Any:
    """Old writers' times are read in microseconds, since nanoseconds end in the year 2262."""
    path.open("rb").close()  # A file that is not there is not a damaged one.
    with reading_as(path, _KIND):
        return pyarrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us")


def files_of(path: Path) -> list[Path]:
    """The file, or those under a folder, less any whose name marks it as hidden or unfinished."""
    if not path.is_dir():
        return [path]
    found = [file.relative_to(path) for file in sorted(path.rglob("*"))]
    shown = [name for name in found if not any(part.startswith(("_", ".")) for part in name.parts)]
    names = [name for name in shown if name.suffix.lower() in PARQUET_SUFFIXES]
    if not names:
        raise ValueError(f"The folder {path} has no Parquet file.")
    if keyed := [name for name in names if "=" in str(name.parent)]:
        raise ValueError(
            f"{path / keyed[0]} has a column in its folder's name, which is not read. Write the "
            "shards with all their columns, without partitioning."
        )
    return [path / name for name in names]


class _Schema(NamedTuple):
    """A file, and each of its columns' types but for the width. One that is all null has none."""

    path: Path
    kinds: dict[str, str | None]


def parts_of(path: Path) -> list[Part]:
    """Of about `STREAMED_CELLS` or one row group each. Files that differ in kind are refused."""
    parts = []
    expected = None
    for name in files_of(path):
        with _open_file(name) as file, reading_as(name, _KIND):
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            schema = _Schema(path=name, kinds=_name_kinds(file.schema_arrow))
        if sum(sizes):
            expected = _merge_schemas(schema, expected or schema)
        parts += _split_file(name, sizes, width=len(schema.kinds))
    require_rows(len(parts))
    return parts


def _split_file(path: Path, sizes: list[int], width: int) -> list[Part]:
    """`sizes` are the numbers of rows in its row groups."""
    starts = np.cumsum([0, *sizes]).tolist()
    parts = []
    first = 0
    for end in range(1, len(starts)):
        count = starts[end] - starts[first]
        if count and (end == len(sizes) or count * width >= columns.STREAMED_CELLS):
            groups = range(first, end)
            parts.append(Part(path=path, groups=groups, start=starts[first], num_rows=count))
            first = end
    return parts


def _name_kinds(schema: Any) -> dict[str, str | None]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return {field.name: _name_kind(field.type) for field in schema if field.name not in index}


def _name_kind(kind: Any) -> str | None:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_null(kind):
        return None
    if pa.types.is_timestamp(kind):
        return "times with a zone" if kind.tz else "times"
    if _is_number(kind):
        return "numbers"
    return "text" if _is_text(kind) else str(kind)


def _merge_schemas(found: _Schema, expected: _Schema) -> _Schema:
    """The `expected` one, with the types that it lacked. Any other difference is refused."""
    if odd := sorted(found.kinds.keys() ^ expected.kinds.keys()):
        raise ValueError(
            f"{found.path} and {expected.path} differ: only one has the column {listing(odd)}."
        )
    for name, kind in found.kinds.items():
        other = expected.kinds[name]
        if kind and other and kind != other:
            raise ValueError(
                f"{found.path} holds {kind} in {name!r}, where {expected.path} holds {other}."
            )
    kinds = {name: kind or found.kinds[name] for name, kind in expected.kinds.items()}
    return expected._replace(kinds=kinds)


def read_part(part: Part, names: Sequence[str] | None = None) -> Any:
    """As an Arrow table."""
    with _open_file(part.path) as file, reading_as(part, _KIND):
        there = names and [name for name in names if name in file.schema_arrow.names]
        return file.read_row_groups(part.groups, there, use_pandas_metadata=False)


def open_parquet(parts: list[Part], in_batches: bool) -> Source:
    """The rows of several files are numbered on from one to the next."""
    with _open_file(parts[0].path) as file, reading_as(parts[0], _KIND):
        stored = file.schema_arrow.names
        recorded = file.schema_arrow.pandas_metadata or {}
        num_rows = file.metadata.num_rows
    if not in_batches:
        check_size(sum(part.num_rows for part in parts), len(stored))
    index = recorded.get("index_columns", [])
    is_one_file = parts[0].path == parts[-1].path
    ranges = _find_ranges(index, num_rows) if is_one_file else {}
    names = [*stored, *(name for name in ranges if name not in stored)]
    of_pandas = {own.get("field_name"): own for own in recorded.get("columns", [])}
    batches = iter([[part] for part in parts] if in_batches else [parts])
    done = parts[0].start

    def read_column(name: str, batch: list[Part], lines: np.ndarray) -> Column:
        if name not in stored:
            values = pa.array(ranges[name].start + ranges[name].step * (lines - 1))
            return _make_column(name.strip(), lines, values, {})
        tables = [read_part(part, [name]) for part in batch]
        with reading_as(batch[0], _KIND):
            arrays = [
                table.column(name) if table.num_columns else pa.nulls(part.num_rows)
                for table, part in zip(tables, batch, strict=True)
            ]
            return _make_column(name.strip(), lines, _join(arrays), of_pandas.get(name, {}))

    def read(keep: Iterable[int]) -> dict[int, Column]:
        nonlocal done
        batch = next(batches, [])
        size = sum(part.num_rows for part in batch)
        require_rows(size)
        lines = np.arange(done + 1, done + size + 1)
        done += size
        return {position: read_column(names[position], batch, lines) for position in keep}

    return Source(
        names=[name.strip() for name in names],
        read=read,
        usual_mark=".",
        notes=[],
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


def _join(arrays: list[Any]) -> Any:
    if len({array.type for array in arrays}) > 1:
        arrays = [
            array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
            for array in arrays
        ]
    tables = [pa.table([array], ["values"]) for array in arrays]
    return pa.concat_tables(tables, promote_options="permissive")["values"]


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _make_column(name: str, lines: np.ndarray, values: Any, of_pandas: dict[str, Any]) -> Column:
    """`of_pandas` is what pandas recorded of the types that Parquet lacks."""
    dtype = str(of_pandas.get("numpy_type"))
    if dtype.startswith("period["):
        ordinals = values.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=dtype.removeprefix("period[")[:-1])
        values = pa.array(periods.to_timestamp().to_numpy(), from_pandas=True)
    kind = values.type
    typed = None
    is_declared = pa.types.is_dictionary(kind) or of_pandas.get("pandas_type") == "categorical"
    if is_declared:
        values = values.cast(getattr(kind, "value_type", kind))
    elif _is_number(kind):
        # Arrow's own cast of a decimal can miss the nearest float.
        numbers = values.cast(pa.string()) if pa.types.is_decimal(kind) else values
        typed = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    elif pa.types.is_duration(kind):
        typed = values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D")
        values = pa.array(typed, from_pandas=True)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        typed = values.to_numpy(zero_copy_only=False)
    else:
        is_declared = _is_text(kind)
    return Column(
        name=name,
        lines=lines,
        spell=functools.partial(_spell, values),
        typed=typed,
        is_declared=is_declared,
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
