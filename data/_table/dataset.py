"""The files of a Parquet folder, the columns in their paths, and the schema that they share."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet

from . import columns
from .columns import PARQUET_SUFFIXES, Dataset, Part, listing, reading_as, require_rows

_KIND = "a Parquet file"
_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Apache Hudi",
    "metadata/*.metadata.json": "Apache Iceberg",
}
"""These formats keep files of deleted rows, which only their log tells from the others."""
_SHARD_CELLS = 2**21
"""A large file's shards have so many cells to read, or up to twice as many."""
_PREVIEWED_PARTS, _PREVIEWED_ROWS = 64, 2**14


def find_dataset(path: Path) -> Dataset:
    """With a part for each file that has rows. Files that cannot be one table are refused."""
    if not path.is_dir():
        return _join_files(path, {path: {}}, pa.schema([]))
    _refuse_logs(path)
    if broken := [name for name in path.rglob("[!._]*") if not name.exists()]:  # pyarrow skips it.
        raise ValueError(f"{broken[0]} is a link to nothing. Mend it, or remove it.")
    names = list_files(path)
    shards = [name for name in names if _is_shard(name)]
    if not shards:
        raise ValueError(f"The folder {path} has no Parquet file.")
    _refuse_repeats(shards)
    with reading_as(path, "a folder of Parquet files"):
        factory = pyarrow.dataset.FileSystemDatasetFactory(  # pyright: ignore
            pyarrow.fs.LocalFileSystem(),  # pyright: ignore
            [name.absolute().as_posix() for name in shards],
            pyarrow.dataset.ParquetFileFormat(),  # pyright: ignore
            pyarrow.dataset.FileSystemFactoryOptions(  # pyright: ignore
                path.absolute().as_posix(),
                pyarrow.dataset.HivePartitioning.discover(),  # pyright: ignore
            ),
        )
        in_paths = factory.inspect(fragments=0)
        fragments = factory.finish(in_paths).get_fragments()
        keys = [pyarrow.dataset.get_partition_keys(f.partition_expression) for f in fragments]  # pyright: ignore
    _refuse_logs(*{name.parent for name in shards})
    found = _join_files(path, dict(zip(shards, keys, strict=True)), in_paths)
    if others := [str(name.relative_to(path)) for name in sorted({*names} - {*shards})]:
        return found._replace(notes=[f"Passed over {listing(others)}: not Parquet."])
    return found


def list_files(folder: Path) -> list[Path]:
    """Those that a dataset would read: under any links, and not named as hidden or unfinished."""
    with reading_as(folder, "a folder"):
        found = pyarrow.dataset.dataset(folder.absolute(), pa.schema([]))
    names = (Path(name).relative_to(folder.absolute()) for name in found.files)  # pyright: ignore
    return sorted(folder / name for name in names)


def _is_shard(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in PARQUET_SUFFIXES or file.read(4) == b"PAR1"


def _refuse_logs(*folders: Path) -> None:
    above = {own for folder in folders for own in (folder.resolve(), *folder.resolve().parents)}
    for folder, (mark, name) in itertools.product(sorted(above), _LOGS.items()):
        if any(folder.glob(mark)):
            raise ValueError(
                f"{folder} is a table of {name}, whose files can hold rows that were deleted. "
                "Export it as plain Parquet files."
            )


def _refuse_repeats(files: list[Path]) -> None:
    first = {}
    for file in files:
        if (other := first.setdefault(file.resolve(), file)) != file:
            raise ValueError(f"{other} and {file} are one file, under a link. Remove one name.")


def _join_files(path: Path, keys: dict[Path, dict[str, Any]], in_paths: Any) -> Dataset:
    parts = []
    schema: Any = None
    for name, own_keys in keys.items():
        with open_file(name) as file, reading_as(name, _KIND):
            num_rows = file.metadata.num_rows
            own = _plain_schema(file.schema_arrow)
        if num_rows:
            schema = _unify(schema, own, name, parts[0].path) if parts else own
            parts.append(Part(name, range(num_rows), own_keys))
    require_rows(len(parts))
    for field in in_paths:
        if field.name not in schema.names:
            schema = schema.append(field)
    return Dataset(path, parts, schema)


def _plain_schema(schema: Any) -> Any:
    """Without the differences that lie in how values are stored."""
    fields = []
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_text = kind in (pa.string(), pa.string_view())
        fields.append(pa.field(field.name, pa.large_string() if is_text else kind))
    return pa.schema(fields, schema.metadata)


def _unify(common: Any, own: Any, path: Path, first: Path) -> Any:
    odd = {*common.names} ^ {*own.names}
    if odd := sorted(name for name in odd if not columns.is_unnamed(name)):
        raise ValueError(f"{path} and {first} differ: only one has the column {listing(odd)}.")
    try:
        return pa.unify_schemas([common, own], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"{path} differs from the files before it. {error}.") from None


def open_file(path: Path) -> Any:
    """Old writers' times are read in microseconds, since nanoseconds end in the year 2262."""
    path.open("rb").close()  # A file that is not there is not a damaged one.
    with reading_as(path, _KIND):
        return pyarrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us")


def split_into_shards(dataset: Dataset, num_columns: int) -> list[Dataset]:
    """Pieces of its files. A large row group is cut too."""
    shards = []
    for part in dataset.parts:
        count = max(1, len(part.rows) * num_columns // _SHARD_CELLS)
        edges = np.linspace(0, len(part.rows), count + 1).astype(int)
        for start, stop in itertools.pairwise(edges.tolist()):
            shards.append(dataset.only(part._replace(rows=range(start, stop))))
    return shards


def preview(dataset: Dataset) -> Dataset:
    """A few rows from all over it, which show what its text columns hold."""
    parts = dataset.parts[:: math.ceil(len(dataset.parts) / _PREVIEWED_PARTS)]
    count = min(_PREVIEWED_ROWS, columns.MAX_ROWS) // len(parts)
    return dataset._replace(parts=[part._replace(rows=part.rows[:count]) for part in parts])


def stored_batches(dataset: Dataset, part: Part, names: list[str] | None = None) -> Iterator[Any]:
    """The part's rows as its file holds them, in Arrow's batches of about `STREAMED_CELLS`."""
    size = min(1 + columns.STREAMED_CELLS // len(dataset.schema), part.rows.stop)
    with open_file(part.path) as file, reading_as(part.path, _KIND):
        if names is not None:
            names = [name for name in names if name in file.schema_arrow.names]
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        first = int(np.searchsorted(np.cumsum(sizes), part.rows.start, side="right"))
        position = sum(sizes[:first])
        for batch in file.iter_batches(size, range(first, len(sizes)), names):
            wanted = batch[max(0, part.rows.start - position) : part.rows.stop - position]
            if len(wanted):
                yield wanted
            position += len(batch)
            if position >= part.rows.stop:
                return


def read_batches(dataset: Dataset, names: list[str]) -> Iterator[Any]:
    """Arrow tables of these columns, with the types that they have over all the files."""
    for part in dataset.parts:
        for batch in stored_batches(dataset, part, names):
            with reading_as(part.path, _KIND):
                arrays = [_as_common(batch, part, dataset.schema.field(name)) for name in names]
            yield pa.table(arrays, names)


def _as_common(batch: Any, part: Part, field: Any) -> Any:
    if field.name not in batch.schema.names:
        return pa.repeat(pa.scalar(part.keys.get(field.name), field.type), len(batch))
    values = batch[field.name]
    return values if values.type == field.type else values.cast(field.type, safe=False)
