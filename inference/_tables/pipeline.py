"""From a table to a posterior. docs/table-model.md states the model and the five steps."""

import dataclasses
import math
from concurrent.futures import Executor
from typing import Any

import jax

from .._posterior.base import Posterior
from .._runtime.tasks import serial_blas
from .._samplers.runner import Execution
from . import results
from .calibration import Calibrated, calibrate
from .finite import chain
from .finite.folds import joined_start
from .finite.width import ChainTrial, given_width, try_width
from .limit.averaging import average_kernels, best_kernel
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
    """The `record` may have the rows' `weights`, `exposure`, `censored` and `entry`."""
    execution = Execution(seed, progress, executor)
    table = check_table(x, y, settings, **record)._replace(target=target)
    posterior = fit_prepared(table, execution)
    name = getattr(record.get("exposure"), "name", None)
    described = posterior.table._replace(exposure=name and str(name))
    return dataclasses.replace(posterior, table=described)


def fit_prepared(table: Prepared, execution: Execution) -> TablePosterior:
    """The five steps."""
    with jax.enable_x64(True), serial_blas():
        # Steps 1 to 3 give the limit GP: the target's scale, the kernel, and the noise's shape.
        limit = fit_limit(table, execution.progress)

        # Step 4: folds give a finite network its weight beside the limit.
        trial = _try_network(limit, execution)
        if trial is not None and trial.weight > 0:
            sampled = _sample_network(limit.table, trial, execution)
            calibrated = _calibrate_on_folds(limit.table, trial)  # Step 5
            network = results.of_chain(limit.table, trial, sampled, calibrated)
            return network if trial.weight == 1 else results.of_stack(network, limit, trial.weight)

        # The limit serves alone. With few rows, it is averaged over kernels.
        has_few_rows = table.budget.averaging_steps > 0
        if has_few_rows and not table.settings.is_lean:
            steps = table.budget.averaging_steps
            kernels = average_kernels(limit.fit, table.settings, steps, execution)
            calibrated = calibrate(kernels.errors)  # Step 5
        else:
            kernels = best_kernel(limit)
            calibrated = limit.calibrated  # Step 5, which the trial may have needed already.
        tried = () if trial is None else trial.tried
        return results.of_limit(limit, kernels, calibrated, tried, execution.seed)


def _try_network(limit: Limit, execution: Execution) -> ChainTrial | None:
    settings = limit.table.settings
    if settings.is_finite:
        return given_width(limit, execution)
    return None if settings.bond_dim == math.inf else try_width(limit, execution)


def _calibrate_on_folds(table: Prepared, trial: ChainTrial) -> Calibrated:
    """A fold that leaves out a time with all its repeats says nothing about a new row's error."""
    if table.repeats and table.rows.cases.max() > 1:
        return Calibrated(trial.errors.observed.likelihood)
    return calibrate(trial.errors)


def _sample_network(table: Prepared, trial: ChainTrial, execution: Execution) -> Posterior:
    """Each Markov chain goes on from a fold, with all the rows."""
    problem = trial.chain.problem
    planner = chain.plan_batches if trial.folds[0].in_batches else chain.plan_sweeps
    plan = planner(trial.chain.model, problem.x, table)
    start = joined_start(trial.folds, table.settings.num_chains)
    return plan.run(problem, dataclasses.replace(execution, start=start))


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
