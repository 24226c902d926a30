"""A Parquet file or a folder of them, whose columns keep their types."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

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


def _opened(path: Path) -> Any:
    """Old writers' times are read in microseconds, since nanoseconds end in the year 2262."""
    path.open("rb").close()  # A file that is not there is not a damaged one.
    with reading_as(path, _KIND):
        return pyarrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us")


def files_of(path: Path) -> list[Path]:
    """The file, or those under a folder, less any whose name marks it as hidden or unfinished."""
    if not path.is_dir():
        return [path]
    names = (file.relative_to(path) for file in sorted(path.rglob("*")))
    names = [name for name in names if not any(part.startswith(("_", ".")) for part in name.parts)]
    if not (names := [name for name in names if name.suffix.lower() in PARQUET_SUFFIXES]):
        raise ValueError(f"The folder {path} has no Parquet file.")
    if keyed := [name for name in names if "=" in str(name.parent)]:
        raise ValueError(
            f"{path / keyed[0]} has a column in its folder's name, which is not read. Write the "
            "shards with all their columns, without partitioning."
        )
    return [path / name for name in names]


def parts_of(path: Path) -> list[Part]:
    """Of about `STREAMED_CELLS` or one row group each. Files that differ in kind are refused."""
    parts, first = [], None
    for name in files_of(path):
        with _opened(name) as file, reading_as(name, _KIND):
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            kinds = _kinds(file.schema_arrow)
        if sum(sizes):
            _require_alike(name, kinds, first := first or (name, kinds))
            first = first[0], {n: k or kinds[n] for n, k in first[1].items()}
        starts, begun = np.cumsum([0, *sizes]).tolist(), 0
        for end in range(1, len(starts)):
            count = starts[end] - starts[begun]
            if count and (end == len(sizes) or count * len(kinds) >= columns.STREAMED_CELLS):
                parts.append(Part(name, range(begun, end), starts[begun], count))
                begun = end
    require_rows(len(parts))
    return parts


def _kinds(schema: Any) -> dict[str, str | None]:
    """Each column's type, but for its width. One that is all null has none."""

    def kind(own: Any) -> str | None:
        own = own.value_type if pa.types.is_dictionary(own) else own
        if pa.types.is_timestamp(own):
            return f"times{' with a zone' * bool(own.tz)}"
        return (
            None
            if pa.types.is_null(own)
            else "numbers"
            if _is_number(own)
            else "text"
            if _is_text(own)
            else str(own)
        )

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return {field.name: kind(field.type) for field in schema if field.name not in index}


def _require_alike(path: Path, kinds: dict, first: tuple[Path, dict]) -> None:
    other, expected = first
    if odd := sorted(kinds.keys() ^ expected.keys()):
        raise ValueError(f"{path} and {other} differ: only one has the column {listing(odd)}.")
    for name, kind in kinds.items():
        if kind and expected[name] and kind != expected[name]:
            raise ValueError(
                f"{path} holds {kind} in {name!r}, where {other} holds {expected[name]}."
            )


def read_part(part: Part, names: Sequence[str] | None = None) -> Any:
    """As an Arrow table."""
    with _opened(part.path) as file, reading_as(part, _KIND):
        there = names and [name for name in names if name in file.schema_arrow.names]
        return file.read_row_groups(part.groups, there, use_pandas_metadata=False)


def open_parquet(parts: list[Part], in_batches: bool) -> Source:
    """The rows of several files are numbered on from one to the next."""
    with _opened(parts[0].path) as file, reading_as(parts[0], _KIND):
        stored, recorded, count = (
            file.schema_arrow.names,
            file.schema_arrow.pandas_metadata or {},
            file.metadata.num_rows,
        )
    if not in_batches:
        check_size(sum(part.num_rows for part in parts), len(stored))
    # pandas stores a range as its ends alone. The usual one says nothing.
    index, is_one = recorded.get("index_columns", []), parts[0].path == parts[-1].path
    ranges = [i for i in index if isinstance(i, dict) and i["name"] is not None and is_one]
    ranges = [i for i in ranges if len(range(i["start"], i["stop"], i["step"])) == count]
    names = [*stored, *(str(i["name"]) for i in ranges if i["name"] not in stored)]
    types = {own.get("field_name"): own for own in recorded.get("columns", [])}
    batches, done = iter([[part] for part in parts] if in_batches else [parts]), parts[0].start

    def one(name: str, own: list[Part], lines: np.ndarray) -> Column:
        if name not in stored:
            values = pa.array(ranges[0]["start"] + ranges[0]["step"] * (lines - 1))
            return _column(name.strip(), lines, values, {})
        tables = [read_part(part, [name]) for part in own]
        with reading_as(own[0], _KIND):
            each = [
                t.column(name) if t.num_columns else pa.nulls(p.num_rows)
                for t, p in zip(tables, own, strict=True)
            ]
            return _column(name.strip(), lines, _joined(each), types.get(name, {}))

    def read(keep: Iterable[int]) -> dict[int, Column]:
        nonlocal done
        own = next(batches, [])
        require_rows(size := sum(part.num_rows for part in own))
        lines, done = np.arange(done + 1, done + size + 1), done + size
        return {position: one(names[position], own, lines) for position in keep}

    labels = [i for i, name in enumerate(names) if name in index or i >= len(stored)]
    return Source([name.strip() for name in names], read, ".", [], labels)


def _joined(arrays: list) -> Any:
    if len({array.type for array in arrays}) > 1:
        arrays = [
            a.cast(a.type.value_type) if pa.types.is_dictionary(a.type) else a for a in arrays
        ]
    return pa.concat_tables([pa.table([a], ["a"]) for a in arrays], promote_options="permissive")[
        "a"
    ]


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _column(name: str, lines: np.ndarray, values: Any, of_pandas: dict) -> Column:
    """`of_pandas` is what pandas recorded of the types that Parquet lacks."""
    if (own := str(of_pandas.get("numpy_type"))).startswith("period["):
        ordinals = values.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=own[7:-1])
        values = pa.array(periods.to_timestamp().to_numpy(), from_pandas=True)
    kind, typed, zone = values.type, None, getattr(values.type, "tz", None)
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
    return Column(name, lines, functools.partial(_text, values), typed, is_declared, zone)


def _text(values: Any) -> np.ndarray:
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        values = compute.replace_substring_regex(values.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
    elif pa.types.is_floating(kind) or pa.types.is_date(kind):
        values = values.cast(pa.string())
    parts = (values[start : start + 2**16].to_pylist() for start in range(0, len(values), 2**16))
    cells = np.concatenate(
        [np.array(["" if value is None else str(value) for value in part], "T") for part in parts]
    )
    return np.strings.strip(np.strings.replace(np.strings.replace(cells, "\r\n", "\n"), "\r", "\n"))
