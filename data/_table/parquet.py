"""A Parquet file, whose columns keep their types."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from .columns import Column, Source, check_size, require_rows

compute: Any = pyarrow.compute


def open_parquet(path: Path, stack: ExitStack) -> Source:
    with _damage(path):
        file = pyarrow.parquet.ParquetFile(stack.enter_context(path.open("rb")))
    count, stored = file.metadata.num_rows, file.schema_arrow.names
    check_size(count, len(stored))
    require_rows(count)
    # pandas stores a range as its ends alone. The usual one says nothing.
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = [i for i in index if isinstance(i, dict) and i["name"] is not None]
    ranges = [i for i in ranges if len(range(i["start"], i["stop"], i["step"])) == count]
    names = [*stored, *(str(i["name"]) for i in ranges if i["name"] not in stored)]
    lines = np.arange(1, count + 1)

    def one(position: int) -> Column:
        name = names[position]
        if position >= len(stored):
            values = pa.array(range(*(ranges[0][key] for key in ("start", "stop", "step"))))
        else:
            with _damage(path):
                values = file.read([name], use_pandas_metadata=False).column(name)
        return _column(name.strip(), lines, values)

    def read(keep: Iterable[int]) -> dict[int, Column]:
        return {position: one(position) for position in keep}

    labels = [i for i, name in enumerate(names) if name in index or i >= len(stored)]
    return Source([name.strip() for name in names], read, ".", [], labels)


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file ({error}). Save it again.") from None


def _column(name: str, lines: np.ndarray, values: Any) -> Column:
    kind, is_declared, typed = values.type, pa.types.is_dictionary(values.type), None
    if is_declared:
        values = values.cast(kind.value_type)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # Arrow's own cast of a decimal can miss the nearest float.
        numbers = values.cast(pa.string()) if pa.types.is_decimal(kind) else values
        typed = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    elif pa.types.is_duration(kind):
        typed = values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D")
        values = pa.array(typed, from_pandas=True)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        values = compute.local_timestamp(values) if getattr(kind, "tz", None) else values
        typed = values.to_numpy(zero_copy_only=False)
    else:
        is_declared = kind in (pa.string(), pa.large_string(), pa.string_view())
    return Column(name, lines, functools.partial(_text, values), typed, is_declared)


def _text(values: Any) -> np.ndarray:
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        values = compute.replace_substring_regex(values.cast(pa.string()), r"\.0+$", "")
    elif pa.types.is_floating(kind) or pa.types.is_date(kind):
        values = values.cast(pa.string())
    parts = (values[start : start + 2**16].to_pylist() for start in range(0, len(values), 2**16))
    cells = np.concatenate(
        [np.array(["" if value is None else str(value) for value in part], "T") for part in parts]
    )
    return np.strings.strip(np.strings.replace(np.strings.replace(cells, "\r\n", "\n"), "\r", "\n"))
