"""`tngp fit` and `tngp predict` on Parquet files that workers read for themselves."""

import functools
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from ....data._destination import Output, prepare, writing
from ....data._table import columns
from ....data._table.columns import Reading
from ....data._table.output import renamed_columns
from ....data._table.parquet import files_of, parts_of, read_part
from ....data._table.reader import TrainingTable, Wanted, read_inputs
from ..._runtime.memory import require_memory
from ..._runtime.progress import progress_bar
from ..._runtime.shards import Shards
from ..._runtime.tasks import run_tasks
from ..._samplers.shards.survey import Part, blame
from ..posterior import TablePosterior
from .new_rows import Request, predict_rows, wanted_columns, warnings_for
from .record import RecordColumns

_FLOATS_PER_CELL = 25
"""About what a fit in memory takes, with its reading and its trial."""
_MARK = b"tngp"
"""A key in the metadata of the files that hold predictions."""


def needs_shards(path: Path) -> bool:
    """Whether a Parquet file or folder is past the limits of one table.

    Shards give another model than one table does, so the memory that is free does not decide.
    """
    parts = parts_of(path)
    rows = sum(part.num_rows for part in parts)
    cells = rows * len(pyarrow.parquet.read_schema(parts[0].path))
    if rows > columns.MAX_ROWS or cells > columns.MAX_CELLS:
        return True
    remedy = "Free some, or leave the rows in shards with --scheduler local."
    require_memory(_FLOATS_PER_CELL * cells, f"A fit of {rows:,} rows as one table", remedy)
    return False


def first_part(path: Path) -> columns.Part:
    """The one that shows each column's kind."""
    return parts_of(path)[0]


class _Reader(NamedTuple):
    """Reads each shard as the first was read."""

    wanted: dict[str, Wanted]
    target: str
    reading: Reading
    recorded: RecordColumns

    def __call__(self, _: int, part: columns.Part) -> Part:
        with blame(str(part)):
            table = read_inputs(part, self.wanted, self.reading)
            x = table.x.set_axis(table.lines)
            y = x.pop(self.target)
            y = y.to_numpy(float if y.dtype.kind == "f" else object)
            x, record = self.recorded.split(x, y)
        return Part(str(part), x, y, record)


def training_shards(
    path: Path,
    first: TrainingTable,
    reading: Reading,
    recorded: RecordColumns,
    executor: Executor | None,
) -> Shards:
    """Nothing is read yet."""
    if recorded.weight:
        raise ValueError("Rows in shards take no --weight.")
    kinds = {"M": "date", "f": "number"}
    orders = first.x.attrs["date_orders"]
    types = first.x.dtypes.to_dict() | {first.target: first.y.dtype}
    wanted = {
        name: Wanted(kinds.get(own.kind, "category"), (), orders.get(name))
        for name, own in types.items()
    }
    parts = [part._replace(path=part.path.absolute()) for part in parts_of(path)]
    return Shards.of(parts, executor).map(_Reader(wanted, first.target, reading, recorded))


def predict_files(
    posterior: TablePosterior,
    source: Path,
    out: Path,
    request: Request,
    reading: Reading,
    executor: Executor | None,
) -> list[str]:
    """Write each file's rows and predictions under its own name. Returns the first notes."""
    parts = parts_of(source)
    root = (source if source.is_dir() else source.parent).absolute()
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"--out must lie outside {source}, or its files would become shards.")
    each: dict[Path, list[columns.Part]] = {}
    for part in parts:
        place = out.absolute() / part.path.absolute().relative_to(root)
        each.setdefault(place, []).append(part._replace(path=part.path.absolute()))
    prepare([Output(place, "a file of predictions", _is_ours) for place in each], files_of(source))
    task = functools.partial(_predict_file, posterior, request, reading)
    with progress_bar("files", len(each), True) as advance:
        if executor is None:  # One file's prediction already takes every core.
            found = [(task(item), advance(1))[0] for item in each.items()]
        else:
            found = run_tasks(task, list(each.items()), executor, lambda: advance(1))
    return [note for notes in found for note in notes]


def _is_ours(path: Path) -> bool:
    try:
        return _MARK in (pyarrow.parquet.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def _predict_file(
    posterior: TablePosterior,
    request: Request,
    reading: Reading,
    item: tuple[Path, list[columns.Part]],
) -> list[str]:
    place, parts = item
    notes = []
    writer = None
    wanted = wanted_columns(posterior.columns, request.exposure)
    with writing(place) as file:
        for part in parts:
            with blame(str(part)):
                table = read_inputs(part, wanted, reading)
                rows = read_part(part)
                added, caveats = predict_rows(posterior, table, request)
            notes += [
                f"{part.path.name}: {line}" for line in warnings_for(posterior, table) + caveats
            ]
            renamed = renamed_columns(table, added)
            kept = {} if renamed else rows.schema.metadata or {}
            rows = rows.rename_columns(
                [renamed.get(name.strip(), name) for name in rows.column_names]
            )
            for name, values in added.items():
                rows = rows.append_column(name, pa.array(values))
            rows = rows.replace_schema_metadata({**kept, _MARK: b"predictions"})
            writer = writer or pyarrow.parquet.ParquetWriter(file, rows.schema)
            writer.write_table(rows)
        assert writer is not None
        writer.close()
    return notes
