"""`tngp suggest`."""

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from . import _common as common


class Goal(enum.StrEnum):
    MAXIMIZE = "maximize"
    MINIMIZE = "minimize"
    EXPLORE = "explore"


def suggest(
    data: Annotated[Path, typer.Argument(help="The runs so far. An empty target is under way.")],
    target: Annotated[str, typer.Option(help="The column of results.")],
    count: Annotated[int, typer.Option(min=1, help="How many rows to suggest.")] = 5,
    goal: Annotated[Goal, typer.Option(help="explore learns the whole function.")] = Goal.MAXIMIZE,
    candidates: Annotated[
        Path | None, typer.Option(help="A table of the rows that may be run.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="COLUMN=LOW:HIGH", help="Or COLUMN=A,B,C for categories."),
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Hold a column at one value.")
    ] = None,
    replicates: Annotated[
        bool, typer.Option("--replicates", help="Allow a row that was measured, if it pays.")
    ] = False,
    report: Annotated[
        str | None, typer.Option(metavar="PATH", help="An HTML file for a report.")
    ] = None,
    seed: common.Seed = 0,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    date_order: common.DateOrder = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
) -> None:
    """Write the next experiments as CSV, ready to append to the table of runs."""
    with common.reporting():
        from ..data._destination import prepare
        from ..data._table.reader import Reading
        from ..data._table.runs import read_candidates, read_runs, write_runs
        from ..inference._tables.commands.limits import parse_limits
        from ..inference._tables.suggest.suggest import suggestion
        from ..plots._report import page_output
        from ..plots._table.suggestion import suggestion_page

        reading = Reading(decimal, date_order, encoding)
        sheet = read_runs(data, target, reading, categorical or (), ignore or ())
        rows = candidates and read_candidates(candidates, sheet, reading, categorical or ())
        limits = parse_limits(ranges or (), fix or (), sheet.x, rows)
        prepare([page_output(report)] if report else [], [data, candidates])
        found = suggestion(sheet.x, sheet.y, rows, count, str(goal), seed, *limits, replicates)
        for line in sheet.notes + found.notes:
            common.note(line)
        if report:
            page_output(report).write(suggestion_page(found, sheet.target, data.name).encode())
            common.note(f"Wrote {report}.")
        write_runs(sys.stdout, sheet, found.picks)
