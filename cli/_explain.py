"""`tngp explain`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from . import _common as common


def explain(
    model: common.Model,
    data: Annotated[
        Path | None, typer.Argument(help="Write these rows as CSV, with their Shapley values.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write the figures as JSON.")] = False,
    contrast: common.Contrasts = None,
    decimal: common.Decimal = None,
    date_order: common.DateOrder = None,
    encoding: common.Encoding = None,
) -> None:
    """Say which columns matter to a model, how they act, and what each adds to a prediction."""
    with common.reporting():
        from .. import inference
        from ..data._table.reader import Reading
        from ..inference._tables.commands.contrasts import answer, read_questions
        from ..inference._tables.commands.new_rows import shapley_columns
        from ..plots._table.pages import explanation_text

        posterior = common.load_model(model)
        questions = read_questions(contrast or (), posterior.columns)
        if questions and data and not as_json:
            raise ValueError("With rows, the output is their Shapley values. Add --json for both.")
        reading = Reading(decimal, date_order, encoding)
        (table,) = common.read_rows(data, posterior, reading) if data else (None,)
        explanation = inference.explain(posterior)
        added = shapley_columns(explanation, table.x) if table else {}
        if as_json:
            rows = {"rows": {name: values.tolist() for name, values in added.items()}}
            answers = {"contrasts": [own.summary() for own in answer(explanation, questions)]}
            print(json.dumps(explanation.summary() | answers | (rows if table else {}), indent=2))
        elif table:
            common.note(f"With its baseline, a row's values add up to the {explanation.scale}.")
            for line in explanation.notes:
                common.note(
                    f"{line} Their values average over rows that cannot occur: trust their sum."
                )
            common.write_rows(table, added)
        else:
            print(explanation_text(explanation, answer(explanation, questions)))
