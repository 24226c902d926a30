"""`tngp predict`."""

from pathlib import Path
from typing import Annotated

import typer

from . import _common as common

_MOST_NOTES = 20


def predict(
    model: common.Model,
    data: Annotated[
        Path, typer.Argument(help="A table with the model's columns, or a folder of Parquet.")
    ],
    level: Annotated[float, typer.Option(help="The chance that an interval holds.")] = 0.9,
    noise_free: Annotated[
        bool, typer.Option("--noise-free", help="Describe the function, not a new observation.")
    ] = False,
    above: Annotated[
        list[float] | None,
        typer.Option(metavar="T", help="Add the chance of exceeding this. Repeatable."),
    ] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="If it has another name than in the fit.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For Parquet: write each file there.")
    ] = None,
    scheduler: common.Scheduler = None,
    decimal: common.Decimal = None,
    date_order: common.DateOrder = None,
    encoding: common.Encoding = None,
) -> None:
    """Write the table's rows as CSV, with mean, std, lower and upper, or the classes' chances."""
    with common.reporting():
        from ..data._table.files import is_parquet, require
        from ..data._table.reader import Reading
        from ..inference._tables.commands.new_rows import Request, exposure_column, predict_rows
        from ..models._checks import as_fraction

        as_fraction(level, "--level")
        if (out and not is_parquet(data)) or (scheduler and not out):
            raise ValueError("--out takes Parquet files, and --scheduler needs --out.")
        posterior = common.load_model(model)
        request = Request(level, noise_free, above or (), exposure_column(posterior, exposure))
        request.check(posterior)
        reading = Reading(decimal, date_order, encoding, in_batches=True)
        if out:
            require("pyarrow", "parquet", data)
            from ..data._table.dataset import find_dataset
            from ..inference._tables.commands.folders import predict_files

            source = find_dataset(data)
            with common.cluster(scheduler) as executor:
                notes = predict_files(posterior, source, out, request, reading, executor)
            more = (
                [f"And {len(notes) - _MOST_NOTES:,} more notes."]
                if len(notes) > _MOST_NOTES
                else []
            )
            return common.note("\n".join([*notes[:_MOST_NOTES], *more, f"Wrote {out}."]))
        for number, table in enumerate(
            common.read_rows(data, posterior, reading, request.exposure)
        ):
            added, caveats = predict_rows(posterior, table, request)
            for line in caveats:
                common.note(line)
            common.write_rows(table, added, number == 0)
