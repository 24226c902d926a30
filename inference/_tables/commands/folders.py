"""`tngp fit` and `tngp predict` on Parquet files that workers read for themselves."""

import contextlib
import functools
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from ....data._destination import Output, prepare
from ....data._table import columns
from ....data._table.columns import Dataset, Reading, listing
from ....data._table.dataset import list_files, split_into_shards, stored_batches
from ....data._table.output import renamed_columns
from ....data._table.reader import Wanted, input_batches, read_inputs
from ..._runtime.memory import require_memory
from ..._runtime.progress import progress_bar
from ..._runtime.shards import Shards
from ..._runtime.tasks import run_tasks
from ..._samplers.shards.survey import BY, Part, blame
from ..posterior import TablePosterior
from .new_rows import Request, predict_rows, wanted_columns, warnings_for
from .record import RecordColumns

_FLOATS_PER_CELL = 25
"""About what a fit in memory takes, with its reading and its trial."""
_MARK = b"tngp"
"""A key in the metadata of the files that hold predictions."""


def needs_shards(dataset: Dataset, num_ignored: int) -> bool:
    """Whether the columns that are read are past the limits of one table.

    Shards give another model than one table does, so the memory that is free does not decide.
    """
    rows = dataset.num_rows
    cells = rows * (len(dataset.schema) - num_ignored)
    if rows > columns.MAX_ROWS or cells > columns.MAX_CELLS:
        return True
    remedy = "Free some, or leave the rows in shards with --scheduler local."
    require_memory(_FLOATS_PER_CELL * cells, f"A fit of {rows:,} rows as one table", remedy)
    return False


class ShardReader(NamedTuple):
    """Reads every shard alike."""

    wanted: dict[str, Wanted]
    target: str
    reading: Reading
    recorded: RecordColumns
    by: str | None
    """The column that holds rows out."""
    inputs: list[str]

    def shards(self, dataset: Dataset, executor: Executor | None) -> Shards:
        """Nothing is read yet."""
        shards = split_into_shards(dataset, len(self.wanted))
        return Shards.of(shards, executor).map(self._read)

    def _read(self, _: int, shard: Dataset) -> Part:
        with blame(str(shard)):
            table = read_inputs(shard, self.wanted, self.reading, echo=False)
            frame = table.x.set_axis(table.lines)
            y = frame.pop(self.target)
            y = y.to_numpy(float if y.dtype.kind == "f" else object)
            record = self.recorded.split(frame, y)[1]
        x = frame[self.inputs].assign(**{BY: frame[self.by]} if self.by else {})
        return Part(str(shard), x, y, record)


def predict_files(
    posterior: TablePosterior,
    source: Dataset,
    out: Path,
    request: Request,
    reading: Reading,
    executor: Executor | None,
) -> list[str]:
    """Write each file's rows and predictions under its own name. Returns the notes.

    No file takes its place before all are written, so a failure leaves an earlier run whole.
    """
    outputs = _prepare_outputs(source, out)
    task = functools.partial(_predict_file, posterior, request, reading)
    with contextlib.ExitStack() as stack, progress_bar("files", len(outputs), True) as advance:
        partials = [stack.enter_context(output.staged()) for output in outputs]
        items = list(zip(map(source.only, source.parts), partials, strict=True))
        if executor is None:  # One file's prediction already takes every core.
            found = []
            for item in items:
                found.append(task(item))
                advance(1)
        else:
            found = run_tasks(task, items, executor, lambda: advance(1))
    return [*source.notes, *(note for notes in found for note in notes)]


def _prepare_outputs(source: Dataset, out: Path) -> list[Output]:
    root = source.path if source.path.is_dir() else source.path.parent
    if source.path.is_dir() and out.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"--out must lie outside {source}, or its files would become shards.")
    places = [out / part.path.relative_to(root) for part in source.parts]
    if others := sorted({*list_files(out)} - {*places}) if out.is_dir() else []:
        raise ValueError(
            f"{out} holds {listing([str(name.relative_to(out)) for name in others], 3)}, which "
            "would lie among this run's predictions. Name another folder, or empty this one."
        )
    outputs = [Output(place, "a file of predictions", _is_marked) for place in places]
    prepare(outputs, [part.path for part in source.parts])
    return outputs


def _is_marked(path: Path) -> bool:
    try:
        return _MARK in (pyarrow.parquet.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def _predict_file(
    posterior: TablePosterior, request: Request, reading: Reading, item: tuple[Dataset, Path]
) -> list[str]:
    source, place = item
    notes = []
    wanted = wanted_columns(posterior.columns, request.exposure)
    tables = input_batches(source, wanted, reading, echo=False)
    writer = None
    with contextlib.ExitStack() as stack, blame(str(source)):
        for table, rows in zip(tables, stored_batches(source, source.parts[0]), strict=True):
            added, caveats = predict_rows(posterior, table, request)
            notes += [f"{source}: {line}" for line in warnings_for(posterior, table) + caveats]
            rows = _with_columns(pa.table(rows), added)
            writer = writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(place, rows.schema)
            )
            writer.write_table(rows)
    return notes


def _with_columns(rows: pa.Table, added: dict) -> pa.Table:
    renamed = renamed_columns(rows.column_names, added)
    kept = {} if renamed else rows.schema.metadata or {}
    rows = rows.rename_columns([renamed.get(name, name) for name in rows.column_names])
    for name, values in added.items():
        rows = rows.append_column(name, pa.array(values))
    return rows.replace_schema_metadata({**kept, _MARK: b"predictions"})
