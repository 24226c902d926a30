"""`tngp suggest`, and `tngp plan`, which writes a first plan for it."""

import contextlib
import enum
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from . import _common as common


class Goal(enum.StrEnum):
    MAXIMIZE = "maximize"
    MINIMIZE = "minimize"
    EXPLORE = "explore"


Runs = Annotated[Path, typer.Argument(help="The runs so far. One without a result is under way.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="COLUMN[=GOAL]",
        help="A result. GOAL is maximize, minimize, near:V, below:V or above:V. Repeatable.",
    ),
]
UsualGoal = Annotated[
    Goal | None,
    typer.Option(help="For a target without its own; maximize by default. explore learns it all."),
]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="COLUMN=LOW:HIGH", help="Or COLUMN=A,B,C for a list."),
]


def suggest(
    data: Runs,
    targets: Targets = None,
    count: Annotated[int, typer.Option(min=1, help="How many rows to suggest.")] = 5,
    goal: UsualGoal = None,
    plan: Annotated[
        Path | None, typer.Option(help="A TOML file of factors, goals and rules.")
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add the picks to the sheet.")] = False,
    candidates: Annotated[
        Path | None, typer.Option(help="A table of the rows that may be run.")
    ] = None,
    ranges: Ranges = None,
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
    """Choose the next experiments, and write them as CSV in the layout of the sheet of runs."""
    with common.reporting():
        from ..data._destination import Output, prepare
        from ..data._table.reader import Reading
        from ..data._table.runs import as_appended, picks_text
        from ..inference._tables.commands import campaign as campaigns
        from ..inference._tables.suggest.suggest import suggestion
        from ..plots._report import page_output
        from ..plots._table.suggestion import suggestion_page

        options = campaigns.Options(
            data=data,
            targets=targets or (),
            goal=goal and str(goal),
            plan=plan,
            candidates=candidates,
            ranges=ranges or (),
            fixed=fix or (),
            reading=Reading(decimal, date_order, encoding),
            categorical=categorical or (),
            ignore=ignore or (),
        )
        sheet, campaign, kept = campaigns.open_campaign(options, may_be_new=append)
        is_piped = _is_stdout(data)
        if append and is_piped:
            raise ValueError("--append and >> would each add the picks. Use one of them.")
        if (append or is_piped) and sheet.content is None:
            raise ValueError("Picks can be added only to a text file. Save the sheet as CSV.")
        kept = kept if append or is_piped else None
        own = Output(
            data, "the sheet as it was read", lambda path: path.read_bytes() == sheet.content
        )
        outputs = [page_output(report)] if report else []
        outputs += [campaigns.kept_output(data)] if kept else []
        inputs = [candidates, plan]
        prepare([*outputs, own] if append else outputs, inputs if append else [data, *inputs])

        found = suggestion(campaign, count, seed, replicates)
        for line in sheet.notes + found.notes:
            common.note(line)
        if report:
            page_output(report).write(suggestion_page(found, data.name).encode())
            common.note(f"Wrote {report}.")
        if append:
            added = picks_text(sheet, found.picks, with_figures=False, with_header=False)
            own.write((sheet.content or b"") + as_appended(sheet, added))
            common.note(f"Added {count:,} rows to {data}.")
        if kept:
            (output := campaigns.kept_output(data)).write(campaigns.kept_text(kept).encode())
            common.note(f"Kept the space in {output.place}.")
        text = picks_text(sheet, found.picks, with_figures=True, with_header=not is_piped)
        _print(text, sheet, is_piped)


def _is_stdout(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return os.path.samestat(os.fstat(sys.stdout.fileno()), path.stat())
    return False


def _print(text: str, sheet: Any, is_piped: bool) -> None:
    """What is not for a terminal may be appended to the sheet, so it has the sheet's encoding."""
    from ..data._table.runs import as_appended

    if sys.stdout.isatty():
        print(text.strip("\r\n").replace("\r\n", "\n").replace("\r", "\n"))
        return
    sys.stdout.buffer.write(as_appended(sheet if is_piped else sheet._replace(content=None), text))
    sys.stdout.buffer.flush()


def plan(
    data: Runs,
    targets: Targets = None,
    goal: UsualGoal = None,
    ranges: Ranges = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    date_order: common.DateOrder = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
) -> None:
    """Write the plan that a sheet of runs shows, as TOML, for you to edit."""
    with common.reporting():
        from ..data._table.reader import Reading
        from ..inference._tables.commands.campaign import Options, open_campaign
        from ..inference._tables.plan.writing import plan_text

        options = Options(
            data=data,
            targets=targets or (),
            goal=goal and str(goal),
            plan=None,
            candidates=None,
            ranges=ranges or (),
            fixed=(),
            reading=Reading(decimal, date_order, encoding),
            categorical=categorical or (),
            ignore=ignore or (),
        )
        sheet, campaign, _ = open_campaign(options)
        for line in sheet.notes + campaign.completed.notes:
            common.note(line)
        found = campaign.completed.plan
        print(plan_text(found._replace(ignore=(*found.ignore, *(ignore or ())))), end="")
