"""`compare`: finite networks of growing width beside their exact GP, on held-out rows."""

import dataclasses
import functools
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ...data._scaling import hold_out
from ...models._checks import NoFormula, as_choice, as_count, as_inputs, as_targets
from ...models._networks.base import Network, with_width
from .._posterior.diagnostics import judge_also
from .._runtime.memory import require_pointwise
from .._runtime.tasks import progress_bar, run_tasks, serial_blas
from .._samplers.exact_gp import ExactGP
from .._samplers.fit import (
    METHODS,
    Plan,
    check_data,
    choose_method,
    make_plan,
    warn_unless_converged,
)
from .._samplers.runner import Execution, Problem, Schedule
from .comparison import ComparedFit, Comparison, leave_one_out, scores
from .correction import mean_correction

MAX_TEST_ROWS = 2000
"""Every draw is evaluated at each of them, and more would not change an average."""
_BATCHES_PER_CHAIN = 5
"""Long enough to be nearly independent in a chain that has converged."""
_ROUNDING = 1e-8
"""A smaller gap is rounding, as where one site makes the network its GP."""
_FALSE_GAPS = 0.01
"""How often pure Monte Carlo noise is called a gap."""


def compare(
    model: Network,
    x: Any,
    y: Any,
    widths: Sequence[int] = (2, 8, 32),
    methods: Sequence[str] = ("auto",),
    *,
    fixed: Collection[str] = (),
    x_test: Any = None,
    y_test: Any = None,
    seed: int = 0,
    num_chains: int = 4,
    num_warmup: int = 300,
    num_samples: int = 1000,
    progress: bool = True,
    executor: Executor | None = None,
) -> Comparison:
    """Fit `model` at each width with each method, and measure each posterior against the GP's.

    Args:
        fixed: The names of widths to leave as they are, such as `"num_hidden"`.
        x_test: The rows to compare on. By default a fifth of the rows is held out.
        y_test: Their targets. Without them, `rmse` and `nll` are None.
        executor: Runs each fit as a task. By default they run in turn.

    The other arguments are those of `fit`.
    """
    x, y = check_data(model, x, y)
    seed = as_count(seed, "seed", 0)
    if x_test is None:
        if y_test is not None:
            raise ValueError("y_test was given without x_test.")
        train, test = hold_out(len(x), seed)
        x, y, x_test, y_test = x[train], y[train], x[test], y[test]
    x_test = as_inputs(x_test, "x_test", x.shape[1])
    y_test = None if y_test is None else as_targets(y_test, len(x_test), "y_test")
    schedule = Schedule(num_chains, num_warmup, num_samples)
    sweep, execution = Sweep(widths, methods, schedule, fixed), Execution(seed, progress, executor)
    jobs = plan_jobs(model, x, sweep)
    return run_jobs(Problem(model, x, y), (x_test, y_test), sweep, jobs, execution)


class Sweep(NamedTuple):
    """Which fits a comparison makes."""

    widths: Sequence[int]
    methods: Sequence[str]
    schedule: Schedule
    fixed: Collection[str] = ()


class Job(NamedTuple):
    """One of them."""

    width: int
    model: Network
    plan: Plan
    requests: tuple[str, ...]


def plan_jobs(model: Network, x: np.ndarray, sweep: Sweep) -> list[Job]:
    """Check every fit of a comparison before any starts."""
    ExactGP().resolve(model, x)
    widths, methods, schedule, fixed = sweep
    methods = [methods] if isinstance(methods, str) else methods
    if np.ndim(widths) != 1 or len(widths) == 0 or len(methods) == 0:
        raise ValueError(f"Expected some widths and methods, but got {widths!r} and {methods!r}.")
    finite = ["auto", *(name for name in METHODS if name != ExactGP.name)]
    jobs = {}
    for width in widths:
        wide = with_width(model, width, fixed)
        for name in methods:
            method = choose_method(as_choice(name, "Each method", finite), wide, x, schedule, {})
            key, plan = (width, method.name), make_plan(method, wide, x, schedule)
            earlier = jobs[key].requests if key in jobs else ()
            jobs[key] = Job(int(width), wide, plan, tuple(dict.fromkeys([*earlier, name])))
    return list(jobs.values())


def run_jobs(
    problem: Problem,
    held_out: tuple[np.ndarray, np.ndarray | None],
    sweep: Sweep,
    jobs: Sequence[Job],
    execution: Execution,
) -> Comparison:
    """Fit the GP and then each job: in turn, or as tasks on the executor."""
    (x_test, y_test), executor = held_out, execution.executor
    if len(x_test) > MAX_TEST_ROWS:
        raise ValueError(f"x_test takes at most {MAX_TEST_ROWS:,} rows, but got {len(x_test):,}.")
    gp = Plan(ExactGP(), sweep.schedule).run(problem, execution)
    exact = gp.predict(x_test)
    local = Execution(execution.seed, execution.progress and executor is None)
    task = functools.partial(_fit_one, problem, held_out, (exact.mean, exact.std), local)
    if executor is None:
        fits = [task(job) for job in jobs]
    else:
        with progress_bar("fits", len(jobs), execution.progress) as advance:
            fits = run_tasks(task, jobs, executor, lambda: advance(1))
    for job, fit in zip(jobs, fits, strict=True):
        diagnostics, what = fit.posterior.diagnostics, f"{fit.method} at width {fit.width}"
        advice = job.plan.advice(problem._replace(model=job.model), diagnostics)
        warn_unless_converged(diagnostics, what, advice, stacklevel=4)
    slope = None if sweep.fixed else -problem.model._convergence_order()
    return Comparison(gp, tuple(fits), x_test, y_test, slope)


def _fit_one(
    problem: Problem, held_out: tuple, exact: tuple, execution: Execution, job: Job
) -> ComparedFit:
    (_, x, y), (x_test, y_test), (mean, std), model = problem, held_out, exact, job.model
    start = time.perf_counter()
    posterior: Any = job.plan.run(Problem(model, x, y), execution)
    seconds = time.perf_counter() - start
    require_pointwise(int(np.prod(posterior._draws_shape)), len(x_test))
    # A kernel's draws give their own means, which have far less noise than draws of the function.
    with jax.enable_x64(True), serial_blas:
        latent = posterior._latent(x_test)
    means, diagnostics = latent.means.reshape(*posterior._draws_shape, -1), posterior.diagnostics
    if diagnostics.rhat is not None:
        diagnostics = judge_also(diagnostics, means)
    uncertain = std > 0 if (std > 0).any() else slice(None)  # Where features vanish, both are 0.
    gap = _mean_gap((means - mean)[..., uncertain] / std[uncertain])
    predictive = model.likelihood._predictive(latent)
    spread = np.sqrt(predictive.moments()[1])
    try:
        correction = mean_correction(model, x, y, x_test)
        theory = float(np.mean(abs(correction[uncertain]) / std[uncertain]))
    except NoFormula:
        theory = None
    return ComparedFit(
        width=job.width,
        method=posterior.method,
        **gap,
        first_order_gap=theory,
        std_ratio=float(np.mean(spread[uncertain] / std[uncertain])),
        **scores(predictive.moments()[0], predictive, y_test),
        rhat=diagnostics.rhat,
        ess=diagnostics.ess,
        divergences=diagnostics.divergences,
        converged=diagnostics.converged,
        seconds=seconds,
        posterior=dataclasses.replace(posterior, diagnostics=diagnostics),
        tail_ess=diagnostics.tail_ess,
        **leave_one_out(posterior),
        _requests=job.requests,
    )


def _mean_gap(standardised: np.ndarray) -> dict[str, Any]:
    """The gap, and its standard error and noise floor by a bootstrap of batch means."""
    mean = standardised.mean((0, 1))
    parts = np.array_split(standardised, min(_BATCHES_PER_CHAIN, standardised.shape[1]), axis=1)
    batches = np.concatenate([part.mean(1) for part in parts]) - mean
    gap, count = float(np.abs(mean).mean()), len(batches)
    error = floor = threshold = np.nan
    if count > 1:
        noise = np.random.default_rng(0).normal(size=(1000, count)) @ batches
        noise /= np.sqrt(count * (count - 1))
        error, by_chance = np.abs(mean + noise).mean(1).std(), np.abs(noise).mean(1)
        # The noise's size is itself an estimate, so its tail is widened from a normal to a t.
        tail = 1 - _FALSE_GAPS / 2
        widening = scipy.special.stdtrit(count - 1, tail) / scipy.special.ndtri(tail)
        floor, threshold = by_chance.mean(), widening * np.quantile(by_chance, 1 - _FALSE_GAPS)
    return {
        "mean_gap": gap,
        "mean_gap_error": float(error),
        "mean_gap_floor": float(floor),
        "distinguishable": bool(gap > threshold and gap > _ROUNDING),
    }
