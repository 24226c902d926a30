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

from ....models._likelihoods.base import Rows
from ....models._likelihoods.recorded import Record
from ..._posterior.draws import Draws, evaluate, pooled
from ..._runtime.checkpoint import Checkpoint
from ..._runtime.shards import Shards
from ..._runtime.tasks import serial_blas
from ..._samplers.gibbs.method import Gibbs
from ..._samplers.gibbs.sharded import Block, run_sweeps, some_draws
from ..._samplers.runner import Execution, Schedule, State
from .. import results
from ..budget import usual_minutes
from ..calibration import LeftOut
from ..finite.chain import MAX_KEPT, Chain, require_levels, sweep_work
from ..finite.folds import Fold, fold_errors, joined_start
from ..finite.posterior import ChainTablePosterior
from ..finite.width import Width, given_width, widest_alone
from ..limit.steps import fit_limit
from ..preparation.encoding import ColumnChoice, encode
from ..preparation.prepare import Prepared, Settings, prepare
from ..preparation.target import as_codes, read_target
from .survey import IS_END, KEY, Part, Survey, split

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
        return self.with_sample._without_rows()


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
    survey = Survey.of(parts, SAMPLE_ROWS + _CALIBRATING + _SCORED, execution.seed)
    counts = min(_CALIBRATING, survey.num_rows // 10), min(_SCORED, int(holdout * survey.num_rows))
    rows, here = survey.rows.sort_values(KEY), dataclasses.replace(execution, executor=None)
    if counts[0] < 2:
        raise ValueError(f"{survey.num_rows} rows are too few for shards. Fit them in memory.")
    highest = rows[KEY].iloc[sum(counts) - 1]
    table = _prepare_sample(rows.loc[(rows[KEY] > highest) | rows[IS_END]], survey, settings)
    require_levels(table)
    with jax.enable_x64(True), serial_blas():
        limit = fit_limit(table._replace(target=target), execution.progress)
        table, fit = limit.table, limit.fit
        if settings.is_finite:
            width = given_width(limit, here)
        else:
            width = widest_alone(limit, here, functools.partial(_is_affordable, table))
        bare = width.chain.on(fit.rows.select(slice(1)))
        reading = _Reading(table.columns, table.classes, bare)
        shards = parts.map(functools.partial(reading.blocks, execution.seed, highest)).kept()
        count, sweeps = _lengths(width.chain, survey.num_rows, table)
        shares = [*_warm_shares(settings.num_warmup), *[None] * sweeps]
        cores = bare.model.num_sites * len(fit.sites.means)
        thinning = min(max(1, cores // 4), math.ceil(sweeps * cores / MAX_KEPT))
        key = hashlib.sha256(
            repr((survey.digest, settings, execution.seed, holdout)).encode()
        ).hexdigest()
        draws, is_whole = run_sweeps(
            *(shards, width.chain.problem._replace(model=bare.model), shares, thinning),
            dataclasses.replace(here, start=joined_start(width.folds, count)),
            Checkpoint(checkpoint, key),
        )
        warm, draws = some_draws(draws, ~is_whole), some_draws(draws, is_whole)
        draws = some_draws(draws, np.arange(0, draws.shape[1], -(-draws.shape[1] // MAX_KEPT)))
        calibrating, scored = (
            reading.rows(rows.iloc[own])
            for own in (slice(counts[0]), slice(counts[0], sum(counts)))
        )
        width = width._replace(errors=_errors(width.chain.on(calibrating), warm))
        trial, final = (_posterior(table, width, own, execution) for own in (warm, draws))
    diagnostics = dataclasses.replace(
        final.diagnostics, problems=final.diagnostics.problems + limit.problems
    )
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


def _prepare_sample(sample: pd.DataFrame, survey: Survey, settings: Settings) -> Prepared:
    x, y, record = split(sample)
    table = prepare(
        x.reset_index(drop=True), y, dataclasses.replace(settings, is_lean=True), **record
    )
    skipped = f"Skipped {survey.num_skipped:,} rows, which have no target or no exposure."
    notes = (
        *(note for note in table.notes if "column" in note.lower()),
        *[skipped] * bool(survey.num_skipped),
    )
    return table._replace(notes=notes, named=survey.named, num_rows=survey.num_rows)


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


class _Reading(NamedTuple):
    """How a worker turns its rows into what the chain reads."""

    columns: tuple[ColumnChoice, ...]
    classes: tuple[str, ...] | None
    chain: Chain

    def rows(self, keyed: pd.DataFrame) -> Rows:
        x, y, record = split(keyed)
        if len(y):
            y = (
                as_codes(y, len(y), self.classes)
                if self.classes
                else read_target(y, len(y), "normal").values
            )
            self.chain.fit.observed.likelihood._check_targets(y, "The target")
        return Rows(encode(x, self.columns), y, np.ones(len(y)), *map(record.get, Record._fields))

    def blocks(self, seed: int, highest: float, number: int, part: Part) -> list[Block]:
        """Rows with a key up to the `highest` are held."""
        if not len(part.y):
            return []
        with part.blamed():
            keyed = part.keyed(seed, number)[0].sort_values(KEY, ascending=False)
            if not len(keyed):
                return []
            problem = self.chain.on(self.rows(keyed)).problem
        num_held = int(np.count_nonzero(keyed[KEY] <= highest))
        return Block.all_of(*problem[1:], problem.likelihood, num_held)


def _errors(chain: Chain, draws: Draws) -> LeftOut:
    """At the chain's own rows, which the draws have not seen."""
    rows, model = np.arange(len(chain.problem.y)), chain.model
    f = model.likelihood._identified(evaluate(model, pooled(draws.weights), chain.problem.x))
    state = State(draws.weights, draws.parameters, np.zeros(0), {})
    return fold_errors(chain, [Fold(0, rows, rows[:0], model._width, state, f)])


def _posterior(
    table: Prepared, width: Width, draws: Draws, execution: Execution
) -> ChainTablePosterior:
    schedule = Schedule(draws.shape[0], 0, draws.shape[1])
    sampled = Gibbs().posterior(width.chain.problem, schedule, execution, draws)
    return results.of_chain(table, width, sampled)
