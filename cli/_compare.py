"""`tngp compare`."""

import enum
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
    GIBBS = "gibbs"


class Toy(enum.StrEnum):
    CURVE = "curve"
    GAP = "gap"
    SURFACE = "surface"
    FRIEDMAN = "friedman"
    GP = "gp"


def compare(
    data: Annotated[Path | None, typer.Argument(help="A table. Without one, a toy set.")] = None,
    target: Annotated[str | None, typer.Option(help="The table's column to predict.")] = None,
    model: Annotated[Architecture, typer.Option(help="The architecture.")] = Architecture.PURE,
    boundary: Annotated[
        Boundary | None, typer.Option(help="By default periodic for a toy set, open for a table.")
    ] = None,
    widths: Annotated[
        str | None, typer.Option(help="Such as 2,8,32. The default suits the data and the model.")
    ] = None,
    method: Annotated[
        list[Method] | None,
        typer.Option(help="Repeatable. By default nuts and svi for a toy set, auto for a table."),
    ] = None,
    toy: Annotated[Toy | None, typer.Option(help="The toy set; curve by default.")] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("tngp-report"),
    seed: common.Seed = 0,
    chains: common.Chains = 4,
    warmup: Annotated[int, typer.Option(min=0, help="Steps that each chain discards.")] = 200,
    samples: Annotated[int, typer.Option(min=1, help="Draws of each chain.")] = 750,
    scheduler: common.Scheduler = None,
    decimal: common.Decimal = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
) -> None:
    """Fit networks of growing width, and measure their posteriors against the exact GP's."""
    with common.reporting():
        if data is None and (target or decimal or categorical or ignore):
            raise ValueError("--target, --decimal, --categorical and --ignore need a table.")
        if data is not None and (toy or not target):
            raise ValueError("With a table, name the column to predict by --target, and no --toy.")
        usual = "2,4,16" if data is None else "2,8,32" if model == "pure" else "2,4,8"
        chosen = common.parse_widths(usual if widths is None else widths)
        methods = [str(name) for name in method or (["auto"] if data else ["nuts", "svi"])]

        from ..inference._limit import compare as _compare
        from ..inference._posterior import arviz_export as _arviz
        from ..inference._runtime import memory as _memory
        from ..inference._samplers import fit as _fit
        from ..plots import _pages, _tables
        from . import _problems

        if data is None:
            problem = _problems.from_toy(toy or Toy.CURVE, model, str(boundary or "periodic"))
        else:
            table = common.read_table(data, str(target), decimal, categorical, ignore)
            problem = _problems.from_table(table, data.name, model, str(boundary or "open"), seed)
        _compare.plan(
            problem.model, problem.x, chosen, methods, _fit.Request("gp", chains, warmup, samples)
        )
        _memory.require_pointwise(chains * samples, len(problem.x))
        common.prepare_folder(out)
        with common.cluster(scheduler) as executor:
            network = problem.tuned_model()
            result = _compare.compare(
                network,
                problem.x,
                problem.y,
                chosen,
                methods,
                x_test=problem.x_test,
                y_test=problem.y_test,
                seed=seed,
                num_chains=chains,
                num_warmup=warmup,
                num_samples=samples,
                executor=executor,
            )
        common.print_table(_tables.comparison_table(result))
        print(f"\n{result.verdict()}", flush=True)
        (out / "summary.json").write_text(json.dumps(result.summary(), indent=2) + "\n")
        page = _pages.comparison_page(result, problem.describe(network), problem.units)
        (out / "report.html").write_text(page, encoding="utf-8")
        named = {f"{fit.method}-{fit.width}": fit.posterior for fit in result.fits}
        for name, posterior in ({"gp": result.gp} | named).items():
            groups = _arviz.groups(posterior, shift=problem.units.target_shift)
            _arviz.export(groups, out / f"{name}.nc")
        common.note(f"Wrote {out / 'report.html'}, summary.json and the posteriors.")
