"""From a table in shards to a finite chain. A sample chooses the model, and all the rows fit it."""

import dataclasses
import functools
import hashlib
import math
import os
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from ...models._likelihoods.forms import Rows
from .._posterior.draws import Draws, evaluate, pooled
from .._runtime.checkpoint import Checkpoint
from .._runtime.shards import Shards
from .._runtime.tasks import serial_blas
from .._samplers.gibbs.method import Gibbs
from .._samplers.runner import Execution, Problem, Schedule, State
from .._samplers.shards.driver import ShardPlan, sweep_shards
from .._samplers.shards.survey import IS_END, KEY, Part, Survey, blame, split
from .._samplers.shards.sweeps import count_cores, some_draws
from . import results
from .budget import usual_minutes
from .calibration import LeftOut, calibrate
from .finite.chain import MAX_KEPT, Chain, require_levels, sweep_work
from .finite.folds import Fold, fold_errors, joined_start
from .finite.posterior import ChainTablePosterior
from .finite.width import ChainTrial, given_width, widest_alone
from .limit.steps import fit_limit
from .preparation.encoding import ColumnChoice, encode
from .preparation.frames import as_frame
from .preparation.notes import ColumnNote, RowNote
from .preparation.prepare import Prepared, Settings, prepare
from .preparation.target import as_codes, read_target

SAMPLE_ROWS = 20_000
"""These choose the likelihood, the features, the order and the bond."""
_CALIBRATING, _SCORED = 2400, 5000
"""The most rows that sit out the warm-up: to calibrate the noise, and to score the fit."""
_WARM_SHARES = (1 / 16, 1 / 16, 1 / 4, 1 / 4, 1.0)
"""Of the rows, in each sweep of the warm-up. Early sweeps move far, and need few."""
_WORK = 2e12
"""The multiplications, or their like in time, that the kept sweeps of all chains get."""
_FEWEST_SWEEPS, _MOST_SWEEPS = 8, 240
"""Over all the chains."""
_MOST_BUDGETED_ROWS, _RATE = 10**7, 8e9
"""More rows are taken to come with more workers. A bond may cost so many multiplications for each
second of the budget."""


class ShardedFit(NamedTuple):
    with_sample: ChainTablePosterior
    """It holds the sample's rows, to which the simple models of a comparison are fitted."""
    trial: ChainTablePosterior
    """The same at the end of the warm-up, which has not seen the `held` rows."""
    held: Rows

    @property
    def posterior(self) -> ChainTablePosterior:
        return self.with_sample.without_rows()


def fit_shards(
    parts: Shards,
    settings: Settings,
    execution: Execution,
    target: str = "y",
    holdout: float = 0.0,
    checkpoint: str | os.PathLike[str] | None = None,
) -> ShardedFit:
    """Each shard is a `Part`."""
    check(settings)
    parts = parts.map(_with_frame)
    survey = Survey.of(parts, SAMPLE_ROWS + _CALIBRATING + _SCORED, execution.seed)
    num_calibrating = min(_CALIBRATING, survey.num_rows // 10)
    num_held = num_calibrating + min(_SCORED, int(holdout * survey.num_rows))
    if num_calibrating < 2:
        raise ValueError(f"{survey.num_rows} rows are too few for shards. Fit them in memory.")
    rows = survey.rows.sort_values(KEY)
    highest_held = rows[KEY].iloc[num_held - 1]
    table = _prepare_sample(rows.loc[(rows[KEY] > highest_held) | rows[IS_END]], survey, settings)
    require_levels(table)
    here = dataclasses.replace(execution, executor=None)
    digest = hashlib.sha256(repr((survey.digest, settings, execution.seed, holdout)).encode())
    with jax.enable_x64(True), serial_blas():
        limit = fit_limit(table._replace(target=target), execution.progress)
        table = limit.table
        if settings.is_finite:
            width = given_width(limit, here)
        else:
            width = widest_alone(limit, here, functools.partial(_is_affordable, table))

        reader = _Reader(
            table.columns, table.classes, width.chain.on(limit.fit.rows.select(slice(1)))
        )
        num_chains, num_sweeps = _lengths(width.chain, survey.num_rows, table)
        cores = count_cores(width.chain.model, width.chain.model.num_sites)
        plan = ShardPlan(
            sample=width.chain.problem._replace(model=width.chain.model),
            read=reader.problem,
            warm_shares=_warm_shares(settings.num_warmup),
            num_sweeps=num_sweeps,
            thinning=min(max(1, cores // 4), math.ceil(num_sweeps * cores / MAX_KEPT)),
            highest_held=highest_held,
            checkpoint=Checkpoint(checkpoint, digest.hexdigest()),
        )
        start = joined_start(width.folds, num_chains)
        warm, draws = sweep_shards(parts, plan, dataclasses.replace(here, start=start))
        draws = some_draws(
            draws, np.arange(0, draws.shape[1], math.ceil(draws.shape[1] / MAX_KEPT))
        )

        calibrating = width.chain.on(reader.rows(rows.iloc[:num_calibrating]))
        width = width._replace(errors=_errors(calibrating, warm))
        trial = _posterior(table, width, warm, execution)
        final = _posterior(table, width, draws, execution)
        scored = reader.rows(rows.iloc[num_calibrating:num_held])
    diagnostics = final.diagnostics.with_findings(*limit.findings)
    return ShardedFit(dataclasses.replace(final, diagnostics=diagnostics), trial, scored)


def check(settings: Settings) -> None:
    settings.check()
    if settings.bond_dim == math.inf:
        raise ValueError(
            "The limit GP predicts from its training rows, so it is not served for rows in shards. "
            "Leave the bond to the data, or give a finite one."
        )
    if settings.likelihood == "student-t":
        raise ValueError("Rows in shards take no Student-t noise. Leave the likelihood at auto.")
    if settings.ordered is not None and settings.class_weight is not None:
        raise ValueError(
            "Rows in shards take no weights, which class_weight is for ordered classes."
        )


def _with_frame(_: int, part: Part) -> Part:
    if not len(part.x) and not len(part.y):
        return part
    with blame(part.name):
        frame, named = as_frame(part.x, may_be_empty=True)
    return part._replace(x=frame, named=named)


def _prepare_sample(sample: pd.DataFrame, survey: Survey, settings: Settings) -> Prepared:
    """Only the notes on its columns hold for all the rows."""
    x, y, record = split(sample)
    lean = dataclasses.replace(settings, is_lean=True)
    table = prepare(x.reset_index(drop=True), y, lean, **record)
    findings = [finding for finding in table.findings if finding.kind in ColumnNote.__members__]
    if survey.num_skipped:
        findings.append(RowNote.NO_INFORMATION(count=survey.num_skipped))
    return table._replace(findings=tuple(findings), named=survey.named, num_rows=survey.num_rows)


def _seconds(table: Prepared) -> float:
    return 60 * (
        table.settings.minutes or usual_minutes(min(table.num_rows or 0, _MOST_BUDGETED_ROWS))
    )


def _is_affordable(table: Prepared, chain: Chain) -> bool:
    work = sweep_work(chain.model, min(table.num_rows or 0, _MOST_BUDGETED_ROWS))
    return (_FEWEST_SWEEPS + 2 * sum(_WARM_SHARES)) * work <= _RATE * _seconds(table)


def _lengths(chain: Chain, num_rows: int, table: Prepared) -> tuple[int, int]:
    """The chains, and the sweeps that each keeps. Few sweeps are shared between two chains."""
    settings = table.settings
    if settings.num_samples:
        return settings.num_chains, settings.num_samples
    effort = (settings.minutes or usual_minutes(num_rows)) / usual_minutes(num_rows)
    sweeps = effort * np.clip(
        _WORK / sweep_work(chain.model, num_rows), _FEWEST_SWEEPS, _MOST_SWEEPS
    )
    count = (
        settings.num_chains if sweeps >= 8 * settings.num_chains else min(2, settings.num_chains)
    )
    return count, max(2, math.ceil(sweeps / count))


def _warm_shares(num_warmup: int | None) -> list[float]:
    return list(_WARM_SHARES) if num_warmup is None else [1.0] * max(1, num_warmup)


class _Reader(NamedTuple):
    """How a worker turns its rows into what the chain reads."""

    columns: tuple[ColumnChoice, ...]
    classes: tuple[str, ...] | None
    chain: Chain

    def rows(self, keyed: pd.DataFrame) -> Rows:
        x, y, record = split(keyed)
        if len(y):
            if self.classes:
                y = as_codes(y, len(y), self.classes)
            else:
                y = read_target(y, len(y), "normal").values
            self.chain.fit.observed.likelihood.check_targets(y, "The target")
        return Rows(encode(x, self.columns), y, np.ones(len(y)), **record)

    def problem(self, keyed: pd.DataFrame) -> Problem:
        return self.chain.on(self.rows(keyed)).problem


def _errors(chain: Chain, draws: Draws) -> LeftOut:
    """At the chain's own rows, which the draws have not seen."""
    rows = np.arange(len(chain.problem.y))
    model = chain.model
    f = model.likelihood.identified_part(evaluate(model, pooled(draws.weights), chain.problem.x))
    state = State(draws.weights, draws.parameters, np.zeros(0), {})
    return fold_errors(chain, [Fold(0, rows, rows[:0], model.smallest_width, state, f)])


def _posterior(
    table: Prepared, width: ChainTrial, draws: Draws, execution: Execution
) -> ChainTablePosterior:
    schedule = Schedule(draws.shape[0], 0, draws.shape[1])
    sampled = Gibbs().posterior(width.chain.problem, schedule, execution, draws)
    return results.of_chain(table, width, sampled, calibrate(width.errors))
