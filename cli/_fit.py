"""`tngp fit`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from . import _common as common
from ._predict import ADDED

_FROM_DATA = "Chosen from the data by default."
_PER_COLUMN = f"VALUE for all columns, or COLUMN=VALUE, repeatable. {_FROM_DATA}"


def fit(
    data: Annotated[Path, typer.Argument(help="A table: CSV, TSV, xlsx or Parquet.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    out: Annotated[Path, typer.Option(help="The model's file, such as model.nc.")],
    report: Annotated[Path | None, typer.Option(help="An HTML file for a report.")] = None,
    holdout: Annotated[
        float,
        typer.Option(min=0, max=0.5, help="The share of rows that scores a trial fit; 0 skips it."),
    ] = 0.2,
    bond_dim: Annotated[int | None, typer.Option(min=1, help=_FROM_DATA)] = None,
    features: Annotated[list[str] | None, typer.Option(help=_PER_COLUMN)] = None,
    lengthscale: Annotated[list[str] | None, typer.Option(help=_PER_COLUMN)] = None,
    noise_std: Annotated[
        float | None, typer.Option(help="In the target's units. Inferred by default.")
    ] = None,
    warp: Annotated[bool, typer.Option(help="Straighten skewed columns.")] = True,
    chains: common.Chains = 4,
    warmup: Annotated[
        int | None, typer.Option(min=0, help=f"Sweeps that each chain discards. {_FROM_DATA}")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help=f"Sweeps that follow them. {_FROM_DATA}")
    ] = None,
    seed: common.Seed = 0,
    scheduler: common.Scheduler = None,
    decimal: common.Decimal = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
) -> None:
    """Fit a table, save the model, and say how well it predicts rows that it has not seen."""
    with common.reporting():
        _check_outputs(data, [out] if report is None else [out, report])
        table = common.read_table(data, target, decimal, categorical, ignore)

        from ..data._table.files import name_key
        from ..inference._tabular import pipeline, validation
        from ..plots import _pages, _tables

        names = list(table.x.columns)
        for name in names:
            if name_key(name) in ADDED:
                common.note(
                    f"Warning: `tngp predict` adds a column {name_key(name)!r}, so it will refuse "
                    f"a table with the column {name!r}. Rename that column, and fit again."
                )
        settings = pipeline.Settings(
            bond_dim,
            _by_column(features or (), "--features", names, int),
            _by_column(lengthscale or (), "--lengthscale", names, float),
            noise_std,
            warp,
            chains,
            warmup,
            samples,
        )
        for path in filter(None, (out, report)):
            common.prepare_folder(path.parent)
        with common.cluster(scheduler) as executor:
            options: dict[str, Any] = {"seed": seed, "progress": True, "executor": executor}
            held = validation.choose_held_out(table.x, holdout, seed) if holdout else None
            scores = None
            if held is not None:
                common.note(f"Scoring a trial fit that leaves out {held.sum():,} rows.")
                scores = validation.validate(table.x, table.y, held, settings, **options)
            common.note(f"Fitting all {len(table.y):,} rows.")
            posterior = pipeline.fit_table(
                table.x, table.y, settings, target=table.target, **options
            )
        posterior.save(out)
        common.note(f"Wrote {out}.")
        common.print_table(_tables.choices_table(posterior))
        print("", *_tables.fit_summary(posterior, scores), sep="\n", flush=True)
        if not posterior.diagnostics.converged:
            common.note("Warning: the chains did not converge. Raise --samples and --warmup.")
        if report is not None:
            page = _pages.fit_page(posterior, scores, data.name, table.notes)
            report.write_text(page, encoding="utf-8")
            common.note(f"Wrote {report}.")


def _check_outputs(data: Path, outputs: Sequence[Path]) -> None:
    if len({path.resolve() for path in (data, *outputs)}) <= len(outputs):
        raise ValueError("The table, --out and --report must be different files.")
    for path in outputs:
        if path.is_dir():
            raise ValueError(f"{str(path)!r} is a folder. Name a file to write.")


def _by_column(
    entries: Sequence[str], option: str, names: list[str], convert: Callable[[str], float]
) -> dict[str, float]:
    """Parse `VALUE` and `COLUMN=VALUE`. A named column's value wins."""
    from ..data._table.columns import locate

    values = {}
    for entry in sorted(entries, key=lambda entry: "=" in entry):
        name, _, text = entry.rpartition("=")
        columns = [names[i] for i in locate(names, [name], f"for {option}")] if name else names
        try:
            values |= dict.fromkeys(columns, convert(text))
        except ValueError:
            kind = "a whole number" if convert is int else "a number"
            raise ValueError(f"{option} takes {kind} or COLUMN={kind}, not {entry!r}.") from None
    return values
