"""From a table in shards to a finite chain. A sample chooses the model, and all the rows fit it."""

import dataclasses
import functools
import hashlib
import math
import os
from typing import NamedTuple

import jax
import numpy as np

from ....models._likelihoods.forms import Rows
from ..._posterior.draws import Draws, evaluate, pooled
from ..._runtime.checkpoint import Checkpoint
from ..._runtime.shards import Shards
from ..._runtime.tasks import serial_blas
from ..._samplers.gibbs.method import Gibbs
from ..._samplers.runner import Execution, Schedule, State
from ..._samplers.shards.driver import ShardPlan, sweep_shards
from ..._samplers.shards.survey import IS_END, KEY, Part, Survey, blame
from ..._samplers.shards.sweeps import count_cores, some_draws
from .. import results
from ..budget import usual_minutes
from ..calibration import LeftOut, calibrate
from ..finite.chain import MAX_KEPT, Chain, require_levels, sweep_work
from ..finite.folds import Fold, fold_errors, joined_start
from ..finite.posterior import ChainTablePosterior
from ..finite.width import ChainTrial, given_width, widest_alone
from ..limit.steps import fit_rounds
from ..preparation.frames import as_frame
from ..preparation.prepare import Prepared, Settings
from .outliers import find_gross_errors
from .reader import Sample

SAMPLE_ROWS = 20_000
"""These choose the likelihood, the features, the order and the bond."""
_CALIBRATING, _SCORED = 2400, 5000
"""The most rows that sit out the warm-up: to calibrate the noise, and to score the fit."""
SURVEYED = SAMPLE_ROWS + _CALIBRATING + _SCORED
_WARM_SHARES = (1 / 16, 1 / 16, 1 / 4, 1 / 4, 1.0)
"""Of the rows, in each sweep of the warm-up. Early sweeps move far, and need few."""
_WORK = 2e12
"""The multiplications, or their like in time, that the kept sweeps of all chains get."""
_FEWEST_SWEEPS, _MOST_SWEEPS = 8, 240
"""Over all the chains. Exact sweeps are over-relaxed, and half of the fewest then do as well."""
_MOST_BUDGETED_ROWS, _RATE = 10**7, 5e9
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
        """It still names any gross errors, which its file will not."""
        bare = self.with_sample.without_rows()
        table = bare.table._replace(row_notes=self.with_sample.table.row_notes)
        return dataclasses.replace(bare, table=table)


def fit_shards(
    parts: Shards,
    settings: Settings,
    execution: Execution,
    target: str = "y",
    holdout: float = 0.0,
    checkpoint: str | os.PathLike[str] | None = None,
    survey: Survey | None = None,
) -> ShardedFit:
    """Each shard is a `Part`. A `survey` of `SURVEYED` rows saves that pass."""
    check(settings)
    Checkpoint(checkpoint).prepare()
    parts = parts.map(_with_frame)
    survey = survey or Survey.of(parts, SURVEYED, execution.seed)
    num_calibrating = min(_CALIBRATING, survey.num_rows // 10)
    num_held = num_calibrating + min(_SCORED, int(holdout * survey.num_rows))
    if num_calibrating < 2:
        raise ValueError(f"{survey.num_rows} rows are too few for shards. Fit them in memory.")
    rows = survey.rows.sort_values(KEY)
    highest_held = rows[KEY].iloc[num_held - 1]
    sample = Sample.of(rows.loc[(rows[KEY] > highest_held) | rows[IS_END]], survey, settings)
    require_levels(sample.table)
    here = dataclasses.replace(execution, executor=None)
    digest = hashlib.sha256(repr((survey.digest, settings, execution.seed, holdout)).encode())
    with jax.enable_x64(True), serial_blas():
        # Steps 1 to 3, and the chain's folds, see the sample.
        rounds = list(fit_rounds(sample.table._replace(target=target), execution.progress))
        limit = rounds[-1]
        if settings.is_finite:
            width = given_width(limit, here)
        else:
            width = widest_alone(limit, here, functools.partial(_is_affordable, limit.table))

        # Step 4 goes on with all the rows, but for any gross errors.
        light = width.chain.on(limit.fit.rows.select(slice(1)))
        num_chains, num_sweeps = _lengths(width.chain, survey.num_rows, limit.table)
        start = joined_start(width.folds, num_chains)
        aside = find_gross_errors(parts, sample, rounds, light, start, execution.seed)
        table = limit.table._replace(aside=tuple(enumerate(sorted(aside.values()))))
        cores = count_cores(light.model, light.model.num_sites)
        plan = ShardPlan(
            sample=width.chain.problem._replace(model=light.model),
            read=functools.partial(sample.reader.problem, light),
            warm_shares=_warm_shares(settings.num_warmup),
            num_sweeps=num_sweeps,
            thinning=min(max(1, cores // 4), math.ceil(num_sweeps * cores / MAX_KEPT)),
            highest_held=highest_held,
            aside=list(aside),
            checkpoint=Checkpoint(checkpoint, digest.hexdigest()),
        )
        warm, draws = sweep_shards(parts, plan, dataclasses.replace(here, start=start))
        step = math.ceil(draws.shape[1] / MAX_KEPT)
        draws = some_draws(draws, np.arange(0, draws.shape[1], step))

        # Step 5, on rows that sat out the warm-up.
        held = rows.iloc[:num_held]
        held = held.loc[~held[KEY].isin(plan.aside)]
        calibrating = light.on(sample.reader.rows(held).select(slice(num_calibrating)))
        width = width._replace(errors=_errors(calibrating, warm))
        trial = _posterior(table, width, warm, execution)
        final = _posterior(table, width, draws, execution)
    final = dataclasses.replace(final, diagnostics=final.diagnostics.with_findings(*limit.findings))
    return ShardedFit(
        final, trial, sample.reader.scored_rows(held).select(slice(num_calibrating, None))
    )


def check(settings: Settings) -> None:
    settings.check()
    if settings.bond_dim == math.inf:
        raise ValueError(
            "The limit GP predicts from its training rows, so it is not served for rows in shards. "
            "Leave the bond to the data, or give a finite one."
        )
    if settings.likelihood == "student-t":
        raise ValueError("Rows in shards take no Student-t noise. Leave the likelihood at auto.")


def _with_frame(_: int, part: Part) -> Part:
    if not len(part.x) and not len(part.y):
        return part
    with blame(part.name):
        frame, named = as_frame(part.x, may_be_empty=True)
    return part._replace(x=frame, named=named)


def _seconds(table: Prepared) -> float:
    return 60 * (
        table.settings.minutes or usual_minutes(min(table.num_rows or 0, _MOST_BUDGETED_ROWS))
    )


def _fewest_sweeps(chain: Chain) -> int:
    return _FEWEST_SWEEPS // 2 if chain.problem.likelihood.has_normal_form else _FEWEST_SWEEPS


def _is_affordable(table: Prepared, chain: Chain) -> bool:
    work = sweep_work(chain.model, min(table.num_rows or 0, _MOST_BUDGETED_ROWS))
    return (_fewest_sweeps(chain) + 2 * sum(_WARM_SHARES)) * work <= _RATE * _seconds(table)


def _lengths(chain: Chain, num_rows: int, table: Prepared) -> tuple[int, int]:
    """The chains, and the sweeps that each keeps. Few sweeps are shared between two chains."""
    settings = table.settings
    if settings.num_samples:
        return settings.num_chains, settings.num_samples
    effort = (settings.minutes or usual_minutes(num_rows)) / usual_minutes(num_rows)
    sweeps = effort * np.clip(
        _WORK / sweep_work(chain.model, num_rows), _fewest_sweeps(chain), _MOST_SWEEPS
    )
    count = (
        settings.num_chains if sweeps >= 8 * settings.num_chains else min(2, settings.num_chains)
    )
    return count, max(2, math.ceil(sweeps / count))


def _warm_shares(num_warmup: int | None) -> list[float]:
    return list(_WARM_SHARES) if num_warmup is None else [1.0] * max(1, num_warmup)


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
