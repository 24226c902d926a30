"""`tngp predict`."""

from pathlib import Path
from typing import Annotated

import typer

from . import _common as common


def predict(
    model: common.Model,
    data: Annotated[Path, typer.Argument(help="A table with the model's input columns.")],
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
    seed: Annotated[int, typer.Option(help="Has no effect: predicting draws nothing new.")] = 0,
    decimal: common.Decimal = None,
    date_order: common.DateOrder = None,
    encoding: common.Encoding = None,
) -> None:
    """Write the table's rows as CSV, with mean, std, lower and upper, or the classes' chances."""
    with common.reporting():
        from ..data._table.reader import Reading
        from ..inference._commands.new_rows import Request, exposure_column, predict_rows
        from ..models._checks import as_fraction

        as_fraction(level, "--level")
        posterior = common.load_model(model)
        request = Request(level, noise_free, above or (), exposure_column(posterior, exposure))
        request.check(posterior)
        reading = Reading(decimal, date_order, encoding)
        table = common.read_rows(data, posterior, reading, request.exposure)
        common.write_rows(table, predict_rows(posterior, table, request))
