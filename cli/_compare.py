"""`tngp compare`."""

import enum
import functools
import json
from pathlib import Path
from typing import Annotated

import typer

from . import _common as common
from ._common import Architecture, Boundary


class Method(enum.StrEnum):
    AUTO = "auto"
    NUTS = "nuts"
    SVI = "svi"
    SVI_WITH_SWEEPS = "svi+sweeps"
    GIBBS = "gibbs"
    KERNEL = "kernel"


class Toy(enum.StrEnum):
    CURVE = "curve"
    GAP = "gap"
    SURFACE = "surface"
    FRIEDMAN = "friedman"
    GP = "gp"
    LOW_RANK = "low-rank"
    CLASSES = "classes"
    COUNTS = "counts"


def compare(
    data: Annotated[Path | None, typer.Argument(help="A table. Without one, a toy set.")] = None,
    target: Annotated[str | None, typer.Option(help="The table's column to predict.")] = None,
    model: Annotated[Architecture, typer.Option(help="The architecture.")] = Architecture.PURE,
    boundary: Annotated[
        Boundary | None, typer.Option(help="By default periodic for the small toy sets, else open.")
    ] = None,
    widths: Annotated[
        str | None, typer.Option(help="Such as 2,8,32. The default suits the data and the model.")
    ] = None,
    method: Annotated[
        list[Method] | None,
        typer.Option(help="Repeatable. By default nuts and svi for the small toy sets, else auto."),
    ] = None,
    toy: Annotated[
        Toy | None, typer.Option(help="The toy set; curve, or the likelihood's own.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("tngp-report"),
    seed: common.Seed = 0,
    chains: common.Chains = 4,
    warmup: Annotated[int, typer.Option(min=0, help="Steps that each chain discards.")] = 200,
    samples: Annotated[int, typer.Option(min=1, help="Draws of each chain.")] = 750,
    scheduler: common.Scheduler = None,
    decimal: common.Decimal = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
    phys_dim: common.PhysDim = None,
    num_hidden: common.NumHidden = None,
    likelihood: common.LikelihoodOption = common.Likelihood.AUTO,
    date_order: common.DateOrder = None,
    encoding: common.Encoding = None,
    residual: common.Residual = False,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Also find the evidence for each width.")
    ] = False,
) -> None:
    """Fit networks of growing width, and measure their posteriors against their GP's."""
    with common.reporting():
        if data is None and (target or decimal or categorical or ignore):
            raise ValueError("--target, --decimal, --categorical and --ignore need a table.")
        if data is not None and (toy or not target):
            raise ValueError("With a table, name the column to predict by --target, and no --toy.")
        is_small = data is None and toy != Toy.LOW_RANK
        usual = "2,4,16" if is_small else "2,8,32" if model == "pure" else "2,4,8"
        usual = "1,2,4,8" if toy == Toy.LOW_RANK else usual
        chosen = common.parse_widths(usual if widths is None else widths)
        methods = [str(name) for name in method or (["nuts", "svi"] if is_small else ["auto"])]

        from ..data._destination import Output, holds_early, prepare
        from ..data._table.reader import Reading
        from ..inference._limit import study as studies
        from ..inference._limit.compare import Sweep
        from ..inference._posterior.netcdf import export_output, write_export
        from ..inference._samplers.runner import Execution, Schedule
        from ..inference._tables.commands.study import table_study
        from ..plots import _pages, _text
        from ..plots._report import page_output

        fixed = common.fixed_widths(phys_dim=phys_dim, num_hidden=num_hidden)
        needs_open = not is_small or Method.KERNEL in methods
        ends = model.choose_boundary(boundary, Boundary.OPEN if needs_open else Boundary.PERIODIC)
        architecture = studies.Architecture(str(model), ends, fixed, residual)
        if data is None:
            study = studies.toy_study(toy and str(toy), architecture, str(likelihood))
        else:
            choices = {"categorical": categorical, "ignore": ignore, "likelihood": str(likelihood)}
            table = common.read_table(
                data, str(target), Reading(decimal, date_order, encoding), **choices
            )
            study = table_study(table, data.name, architecture, seed, str(likelihood))
        sweep = Sweep(chosen, methods, Schedule(chains, warmup, samples), fixed, evidence)
        study.check(sweep)
        is_summary = functools.partial(holds_early, b'"generator": "tngp"')
        summary = Output(out / "summary.json", "a summary", is_summary)
        report = page_output(out / "report.html")
        exports = [export_output(out / f"{name}.nc") for name in study.export_names(sweep)]
        prepare([summary, report, *exports], [data])
        with common.cluster(scheduler) as executor:
            if study.tune:
                common.note("Fitting the kernel's hyperparameters.")
            result = study.run(sweep, Execution(seed, progress=True, executor=executor))
        setting = study.describe(result)
        common.note(setting)
        page = _pages.comparison_page(result, setting, study.units)
        figures = {"generator": "tngp"} | result.summary()
        summary.write(f"{json.dumps(figures, indent=2)}\n".encode())
        report.write(page.encode())
        exportable = study.is_exportable(sweep)
        for name, groups in study.exports(result) if exportable else ():
            write_export(groups, out / f"{name}.nc")
        common.print_table(_text.comparison_table(result))
        print(*_text.comparison_footnotes(result), "", result.verdict(), sep="\n", flush=True)
        rest = (
            " and the posteriors"
            if exportable
            else ". The draws at every row are too many to export"
        )
        common.note(f"Wrote {out / 'report.html'}, summary.json{rest}.")
