"""From a table to a posterior. docs/table-model.md states the model and the five steps."""

import dataclasses
import math
from concurrent.futures import Executor
from typing import Any

import jax

from .._runtime.tasks import serial_blas
from .._samplers.runner import Execution
from . import results
from .finite import chain
from .finite.folds import joined_start
from .finite.width import Width, given_width, try_width
from .limit.averaging import average_kernels
from .limit.fit import Fit
from .limit.steps import Limit, fit_limit
from .posterior import TablePosterior
from .preparation.prepare import Prepared, Settings, prepare


def fit_table(
    x: Any,
    y: Any,
    settings: Settings,
    *,
    seed: int = 0,
    progress: bool = False,
    executor: Executor | None = None,
    target: str = "y",
    **record: Any,
) -> TablePosterior:
    """The `record` may have the rows' `weights`, `exposure` and `censored`."""
    execution = Execution(seed, progress, executor)
    table = check_table(x, y, settings, **record)._replace(target=target)
    posterior = fit_prepared(table, execution)
    name = getattr(record.get("exposure"), "name", None)
    described = posterior.table._replace(exposure=name and str(name))
    return dataclasses.replace(posterior, table=described)


def fit_prepared(table: Prepared, execution: Execution) -> TablePosterior:
    settings = table.settings
    with jax.enable_x64(True), serial_blas():
        limit = fit_limit(table, execution.progress)
        width = None
        if settings.is_finite:
            width = given_width(limit, execution)
        elif settings.bond_dim != math.inf:
            width = try_width(limit, execution)
        if width and width.weight:
            return _with_chain(limit, width, execution)
        average = None
        if table.budget.walk_steps and not settings.is_lean:
            average = average_kernels(limit.fit, settings, table.budget.walk_steps, execution)
        return results.of_limit(limit, average, width.tried if width else (), execution.seed)


def check_table(x: Any, y: Any, settings: Settings, **record: Any) -> Prepared:
    """`prepare`, which also refuses a finite chain that would not fit in memory."""
    table = prepare(x, y, settings, **record)
    if settings.is_finite:  # No tuned network is smaller than this one.
        chain.require_levels(table)
        model = chain.network(table, untuned(table), least=2)[0]
        chain.plan_sweeps(model, table.rows.x, table)
    return table


def untuned(table: Prepared) -> Fit:
    return Fit.start(table.candidates()[0], table.prior, table.prior.start)


def _with_chain(limit: Limit, width: Width, execution: Execution) -> TablePosterior:
    """Each of the chain's samplers goes on from a fold, with all the rows."""
    table = limit.table
    problem = width.chain.problem
    planner = chain.plan_batches if width.folds[0].in_batches else chain.plan_sweeps
    plan = planner(width.chain.model, problem.x, table)
    start = joined_start(width.folds, table.settings.num_chains)
    sampled = plan.run(problem, dataclasses.replace(execution, start=start))
    alone = results.of_chain(table, width, sampled)
    return alone if width.weight == 1 else results.of_stack(alone, limit, width.weight)
