"""`tngp fit`."""

import csv
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from . import _common as common

_FROM_DATA = "Chosen from the data by default."
_PER_COLUMN = f"VALUE for all columns, or COLUMN=VALUE, repeatable. {_FROM_DATA}"


def fit(
    data: Annotated[
        Path, typer.Argument(help="CSV, TSV, a workbook, or Parquet: a file or folder.")
    ],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The model's file, such as model.nc.")],
    report: Annotated[
        str | None, typer.Option(metavar="PATH", help="An HTML file for a report.")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.5,
            help="The share of rows that scores a trial fit; 0 skips it. By default it is 0.2, and "
            "a small table has all its rows scored in turn.",
        ),
    ] = None,
    holdout_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Hold out whole groups, or the latest rows, of this."),
    ] = None,
    test: Annotated[Path | None, typer.Option(help="Score the final model on this table.")] = None,
    likelihood: common.LikelihoodOption = common.Likelihood.AUTO,
    minutes: Annotated[
        float | None, typer.Option(help="The budget of work, as minutes of two cores.")
    ] = None,
    bond_dim: Annotated[
        float | None,
        typer.Option(
            metavar="N|inf", help=f"A finite chain's bond, or inf for its limit. {_FROM_DATA}"
        ),
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(help=f"For a finite chain: {_PER_COLUMN}")
    ] = None,
    lengthscale: Annotated[list[str] | None, typer.Option(help=_PER_COLUMN)] = None,
    noise_std: Annotated[
        float | None, typer.Option(help="In the target's units. Inferred by default.")
    ] = None,
    warp: Annotated[bool, typer.Option(help="Straighten skewed columns.")] = True,
    chains: common.Chains = 4,
    warmup: Annotated[
        int | None, typer.Option(min=0, help=f"Steps that each chain discards. {_FROM_DATA}")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help=f"Steps that follow them. {_FROM_DATA}")
    ] = None,
    seed: common.Seed = 0,
    scheduler: common.Scheduler = None,
    decimal: common.Decimal = None,
    date_order: common.DateOrder = None,
    encoding: common.Encoding = None,
    categorical: common.Categorical = None,
    ignore: common.Ignore = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Each row's weight. It is not an input.")
    ] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="It multiplies the expected target.")
    ] = None,
    censored: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="1 where the truth is above the target, -1 below."),
    ] = None,
    event: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="1 for an event, 0 for a censored time.")
    ] = None,
    entry: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The time from which each row was seen.")
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="It names blocks, subjects or batches. Repeatable."),
    ] = None,
    no_groups: Annotated[
        bool, typer.Option("--no-groups", help="Take no column for a group by its name.")
    ] = False,
    contrast: common.Contrasts = None,
    ordered: Annotated[
        str | None, typer.Option(metavar="LOW,...,HIGH", help="The target's classes, in order.")
    ] = None,
    rows: Annotated[
        bool, typer.Option(help="Keep the training rows in the file. A finite chain needs none.")
    ] = True,
) -> None:
    """Fit a table, save the model, and say how well it predicts rows that it has not seen."""
    with common.reporting():
        for flag, value in (("--noise-std", noise_std), ("--minutes", minutes)):
            if value is not None and not 0 < value < float("inf"):
                raise ValueError(f"{flag} must be a positive number, but got {value:g}.")
        if bond_dim not in (None, math.inf) and not (bond_dim >= 1 and bond_dim % 1 == 0):  # pyright: ignore
            raise ValueError(
                f"--bond-dim takes a whole number from 1, or inf, but got {bond_dim:g}."
            )
        if ordered and likelihood not in ("auto", "classes", "ordinal"):
            raise ValueError(f"--ordered names classes, so it does not go with {likelihood}.")
        if holdout_by and (test or holdout == 0):
            raise ValueError("--holdout-by needs held-out rows, so neither --test nor --holdout 0.")
        if group and no_groups:
            raise ValueError("--group and --no-groups say the opposite. Give one.")

        from ..data._table.columns import locate, name_key
        from ..data._table.reader import Reading, read_kinds
        from ..inference._tables import pipeline
        from ..inference._tables.commands import new_rows
        from ..inference._tables.commands.contrasts import read_questions
        from ..inference._tables.commands.record import RecordColumns
        from ..inference._tables.scores import splits, validation
        from . import _shards
        from ._results import conclude, prepare_files, save

        reading = Reading(decimal, date_order, encoding)
        kind = str(likelihood)
        kind = "classes" if ordered else kind
        categorical = [*(categorical or ()), *(group or ())]
        left_out = [name for name in ignore or () if name_key(name) != name_key(holdout_by or "")]
        dataset = _shards.find_shards(data, scheduler, left_out)
        if not (rows or dataset) and (bond_dim == math.inf or not (bond_dim or features)):
            raise ValueError(
                "--no-rows needs a finite chain, since the limit GP predicts from its training "
                "rows. Give --bond-dim N."
            )

        def choose(names: list[str]) -> tuple[RecordColumns, str | None, list[str], Any]:
            """The record's columns, any that holds rows out, the inputs, and their settings."""
            recorded = RecordColumns(weight, exposure, censored, event, entry).located(names)
            inputs = [name for name in names if name not in recorded]
            purpose = "among its inputs for --holdout-by"
            by = inputs[locate(inputs, [holdout_by], purpose)[0]] if holdout_by else None
            if len(left_out) < len(ignore or ()):
                inputs = [name for name in inputs if name != by]
            groups = [
                inputs[k] for k in locate(inputs, group or (), "among its inputs for --group")
            ]
            settings = pipeline.Settings(
                bond_dim=int(bond_dim) if bond_dim and bond_dim < math.inf else bond_dim,
                num_features=_by_column(features or (), "--features", inputs, int) or None,
                lengthscale=_by_column(lengthscale or (), "--lengthscale", inputs, float),
                noise_std=noise_std,
                warp=warp,
                num_chains=chains,
                num_warmup=warmup,
                num_samples=samples,
                likelihood=kind,
                minutes=minutes,
                ordered=ordered and next(csv.reader([ordered], skipinitialspace=True)),
                group_columns=groups if group or no_groups else None,
            )
            return recorded, by, inputs, settings

        if dataset:
            from ..data._table.dataset import preview
            from ..inference._tables.commands.folders import ShardReader

            choices = (categorical, left_out, kind)
            wanted, notes = read_kinds(preview(dataset), target, reading, *choices)
            for line in notes:
                common.note(line)
            name, *names = wanted
            recorded, by, inputs, settings = choose(names)
            reader = ShardReader(wanted, name, reading, recorded, by, inputs)
            share = splits.USUAL_SHARE if holdout is None else holdout
            return _shards.fit_shards(
                dataset, reader, settings, scheduler, seed, share, contrast or (), test, out, report
            )

        table = common.read_table(
            data, target, reading, categorical=categorical, ignore=left_out, likelihood=kind
        )
        y = table.y
        recorded, by, inputs, settings = choose(list(table.x.columns))
        record = recorded.split(table.x, y)[1]
        x: Any = table.x[inputs]
        checked = pipeline.check_table(x, y, settings, **record)
        columns = checked.columns
        read_questions(contrast or (), columns)
        tested = test and new_rows.read_test(
            test, columns, y, table.target, kind, reading, recorded
        )
        trials = []
        if holdout != 0 and not test:
            cells: Any = table.x[by] if by else None
            trials = splits.plan_trials(x, y, columns, holdout, seed, kind, cells)
        for line in checked.notes:
            common.note(line)
        prepare_files([data, test], out, report, x.size + len(y))
        with common.cluster(scheduler) as executor:
            options: dict[str, Any] = {
                "seed": seed,
                "progress": True,
                "executor": executor,
                "target": table.target,
            }
            for masks in (trial.fitted() for trial in trials):
                if len(masks) > 1:
                    common.note(f"Scoring {len(masks)} trial fits, which leave rows out in turn.")
                else:
                    common.note(f"Scoring a trial fit that leaves out {(~masks[0]).sum():,} rows.")
            alike = validation.with_groups_of(settings, columns)
            scored = validation.validate(x, y, record, trials, alike, **options)
            common.note(f"Fitting all {len(y):,} rows.")
            posterior = pipeline.fit_table(x, y, settings, **record, **options)
        save(posterior, out, rows, checked.notes)
        if tested:
            scored.append(new_rows.score_test(posterior, *tested))
        conclude(posterior, scored, contrast or (), report, data.name, table.notes)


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
