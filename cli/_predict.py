"""`tngp predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from . import _common as common

ADDED = ("mean", "std", "lower", "upper")


def predict(
    model: Annotated[Path, typer.Argument(help="A file from `tngp fit`.")],
    data: Annotated[Path, typer.Argument(help="A table with the model's input columns.")],
    level: Annotated[float, typer.Option(help="The chance that an interval holds.")] = 0.9,
    seed: Annotated[int, typer.Option(help="Has no effect: predicting draws nothing new.")] = 0,
    decimal: common.Decimal = None,
) -> None:
    """Write the table's rows as CSV, with a new observation's mean, std, lower and upper."""
    with common.reporting():
        import numpy as np

        from ..data._table.columns import listing
        from ..data._table.reader import check_no_clash, read_inputs, write_predictions
        from ..inference import load
        from ..inference._tabular.new_rows import needed_columns, predict_rows
        from ..models._checks import as_fraction

        as_fraction(level, "--level")
        posterior = load(model)
        table = read_inputs(data, needed_columns(posterior, model), decimal=decimal)
        check_no_clash(table, ADDED)
        if problems := posterior.diagnostics.problems:
            common.note(f"Warning: this model's fit did not converge: {'; '.join(problems)}.")

        def rows(lines: np.ndarray) -> str:
            listed = f"row{'s' * (len(lines) > 1)} {listing(lines.tolist())}"
            return f"{len(lines):,} of {len(table.lines):,} rows ({listed})"

        if (gaps := np.flatnonzero(np.diff(table.lines) > 1)).size:
            after = listing(table.lines[gaps].tolist())
            common.note(f"Passed over empty rows or wrapped lines after row {after}.")
        if not table.complete.all():
            common.note(
                f"No prediction for {rows(table.lines[~table.complete])}: a value is missing."
            )
        added = np.full((len(ADDED), len(table.lines)), np.nan)
        if table.complete.any():
            predicted = predict_rows(posterior, table.x[table.complete], level)
            for column, far in predicted.far_outside.items():
                if far.any():
                    common.note(
                        f"Warning: in {rows(table.lines[table.complete][far])}, {column.name!r} is "
                        f"far outside the training range, {column.lower:g} to {column.upper:g}. "
                        "The data say little there."
                    )
            added[:, table.complete] = predicted.summary
        write_predictions(sys.stdout, table, dict(zip(ADDED, added, strict=True)))
