"""`compare`: finite networks of growing width beside their exact GP, on held-out rows."""

import dataclasses
import functools
import math
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ...data._scaling import hold_out
from ...models._checks import (
    NoFormula,
    as_choice,
    as_count,
    as_flag,
    as_inputs,
    by_names,
    frame_names,
)
from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._posterior.diagnostics import diagnose_also
from .._runtime.memory import MAX_GP_ROWS, require_pointwise
from .._runtime.progress import progress_bar
from .._runtime.tasks import run_tasks, serial_blas
from .._samplers.exact_gp import ExactGP
from .._samplers.fit import (
    Plan,
    check_data,
    choose_method,
    make_plan,
    warn_unless_converged,
    with_explanatory_check,
)
from .._samplers.runner import Execution, Problem, Schedule
from .._samplers.svi.method import SVI
from .approximate_gp import fit_approximate_gp
from .check import Estimate
from .comparison import GUIDED, ComparedFit, Comparison, effective_ranks, predictive_figures
from .correction import mean_correction
from .evidence import (
    Annealing,
    limit_evidence,
    network_evidence,
    plan_evidence,
    require_limit_evidence,
)

FINITE_METHODS = ("auto", "gibbs", "nuts", "kernel", *GUIDED)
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
    evidence: bool = False,
) -> Comparison:
    """Fit `model` at each width with each method, and measure each posterior against the GP's.

    Above 5,000 training rows the GP is approximated, and the verdict says so.

    Args:
        methods: Those of `fit`, but that `"svi"` is the guide alone. `"svi+sweeps"` gives each of
            its draws an exact sweep.
        fixed: The names of widths to leave as they are, such as `"num_hidden"`.
        x_test: The rows to compare on. By default a fifth of the rows is held out, up to 2,000.
        y_test: Their targets. Without them, `rmse` and `nll` are None.
        executor: Runs each fit as a task. By default they run in turn.
        evidence: Also find `log_evidence` at each width, and for the GP.

    The other arguments are those of `fit`.
    """
    names = frame_names(x)
    x, y = check_data(model, x, y)
    seed = as_count(seed, "seed", 0)
    if x_test is None:
        if y_test is not None:
            raise ValueError("y_test was given without x_test.")
        train, test = hold_out(len(x), seed, MAX_TEST_ROWS)
        x, y, x_test, y_test = x[train], y[train], x[test], y[test]
    x_test = as_inputs(by_names(x_test, names), "x_test", x.shape[1])
    if y_test is not None:
        y_test = model.likelihood.read_targets(y_test, len(x_test), "y_test")
    schedule = Schedule(num_chains, num_warmup, num_samples)
    sweep = Sweep(widths, methods, schedule, fixed, as_flag(evidence, "evidence"))
    execution = Execution(seed, progress, executor)
    jobs = plan_jobs(model, x, sweep)
    found = run_jobs(Problem(model, x, y), (x_test, y_test), sweep, jobs, execution)
    gp = found.gp
    named = functools.partial(dataclasses.replace, column_names=names)
    fits = tuple(dataclasses.replace(fit, posterior=named(fit.posterior)) for fit in found.fits)
    return dataclasses.replace(found, gp=named(gp), fits=fits)


class Sweep(NamedTuple):
    """Which fits a comparison makes."""

    widths: Sequence[int]
    methods: Sequence[str]
    schedule: Schedule
    fixed: Collection[str] = ()
    with_evidence: bool = False


class Job(NamedTuple):
    """One of them."""

    width: int
    model: Network
    plan: Plan
    label: str
    """The method's."""
    requests: tuple[str, ...]


def plan_jobs(model: Network, x: np.ndarray, sweep: Sweep) -> list[Job]:
    """Check every fit of a comparison before any starts."""
    widths, methods, schedule, fixed, with_evidence = sweep
    is_exact = len(x) <= MAX_GP_ROWS or bool(model.inferred_scales)
    make_plan(ExactGP(), model, x if is_exact else x[:1], schedule)
    methods = [methods] if isinstance(methods, str) else methods
    if np.ndim(widths) != 1 or len(widths) == 0 or len(methods) == 0:
        raise ValueError(f"Expected some widths and methods, but got {widths!r} and {methods!r}.")
    if with_evidence:
        require_limit_evidence(model, len(x))
    jobs = {}
    for width in widths:
        wide = model.with_width(width, fixed=fixed)
        if with_evidence:
            plan_evidence(wide, x, Annealing())
        for name in methods:
            if as_choice(name, "Each method", FINITE_METHODS) in GUIDED:
                method = SVI(num_sweeps=GUIDED[name])
                label = name
            else:
                method = choose_method(name, wide, x, schedule, {})
                label = method.name
            earlier = jobs[width, label].requests if (width, label) in jobs else ()
            requests = tuple(dict.fromkeys([*earlier, name]))
            plan = make_plan(method, wide, x, schedule)
            jobs[width, label] = Job(int(width), wide, plan, label, requests)
    return list(jobs.values())


def run_jobs(
    problem: Problem,
    held_out: tuple[np.ndarray, np.ndarray | None],
    sweep: Sweep,
    jobs: Sequence[Job],
    execution: Execution,
) -> Comparison:
    """Fit the GP and then each job: in turn, or as tasks on the executor."""
    x_test, y_test = held_out
    executor = execution.executor
    if len(x_test) > MAX_TEST_ROWS:
        raise ValueError(f"x_test takes at most {MAX_TEST_ROWS:,} rows, but got {len(x_test):,}.")
    if len(problem.y) > MAX_GP_ROWS:
        gp = fit_approximate_gp(problem, sweep.schedule, execution)
        advice = "Compare on fewer rows, whose GP is exact."
    else:
        limit = make_plan(ExactGP(), problem.model, problem.x, sweep.schedule)
        gp = limit.run(problem, execution)
        advice = limit.advice(problem, gp.diagnostics) if gp.diagnostics.problems else ""
    warn_unless_converged(gp.diagnostics, "The GP's fit", advice, stacklevel=4)
    local = Execution(execution.seed, execution.progress and executor is None)
    task = functools.partial(_fit_one, problem, held_out, _function_at(gp, x_test), local)
    if executor is None:
        fits = [task(job) for job in jobs]
    else:
        with progress_bar("fits", len(jobs), execution.progress) as advance:
            fits = run_tasks(task, jobs, executor, lambda: advance(1))
    for job, fit in zip(jobs, fits, strict=True):
        diagnostics = fit.posterior.diagnostics
        what = f"{fit.method} at width {fit.width}"
        advice = job.plan.advice(problem._replace(model=job.model), diagnostics)
        warn_unless_converged(diagnostics, what, advice, stacklevel=4)
    slope = None if sweep.fixed else -problem.model.convergence_order()
    evidence = _weigh_widths(problem, fits, execution) if sweep.with_evidence else None
    return Comparison(gp, tuple(fits), x_test, y_test, slope, evidence)


def _weigh_widths(
    problem: Problem, fits: Sequence[ComparedFit], execution: Execution
) -> dict[float, Estimate]:
    """The evidence for each width, and last for the GP."""
    by_width = {fit.width: fit.posterior for fit in sorted(fits, key=lambda fit: fit.is_exact)}
    local = Execution(execution.seed, execution.progress and execution.executor is None)
    task = functools.partial(_weigh_one, problem, local)
    widths = sorted(by_width)
    posteriors = [by_width[width] for width in widths]
    if execution.executor is None:
        found = map(task, posteriors)
    else:
        found = run_tasks(task, posteriors, execution.executor)
    evidence: dict[float, Estimate] = dict(zip(widths, found, strict=True))
    return evidence | {math.inf: limit_evidence(problem, Annealing(), local).estimate}


def _weigh_one(problem: Problem, execution: Execution, posterior: Posterior) -> Estimate:
    own = problem._replace(model=posterior.model)
    return network_evidence(own, Annealing(), execution, posterior).estimate


class _Function(NamedTuple):
    """The identified latent values at the held-out rows, flattened over any classes."""

    mean: np.ndarray
    std: np.ndarray
    draws: np.ndarray | None
    """Each draw's mean, `(chains, draws, values)`. None where `mean` has no Monte Carlo error."""


def _function_at(posterior: Posterior, x: np.ndarray) -> _Function:
    """A kernel's draws give their own means, which have far less noise than draws of f."""
    likelihood = posterior.model.likelihood
    shape = posterior.draws_shape
    require_pointwise(int(np.prod(shape + likelihood.latent_shape)), len(x))
    with jax.enable_x64(True), serial_blas():
        means, variances, weights, _ = posterior.marginals(x)
    if likelihood.latent_shape:  # The share of each function's own variance that is identified.
        variances = variances * likelihood.identified_part(np.eye(means.shape[1]))[0, 0]
    variances = (variances + 0 * means).reshape(len(means), -1)
    means = likelihood.identified_part(means).reshape(len(means), -1)
    mean = (weights * means).sum(0)
    std = np.sqrt((weights * ((means - mean) ** 2 + variances)).sum(0))
    return _Function(mean, std, means.reshape(*shape, -1) if posterior.is_drawn else None)


def _fit_one(
    problem: Problem, held_out: tuple, exact: _Function, execution: Execution, job: Job
) -> ComparedFit:
    _, x, y = problem
    x_test, y_test = held_out
    model = job.model
    start = time.perf_counter()
    posterior = job.plan.run(Problem(model, x, y), execution)
    seconds = time.perf_counter() - start
    posterior = with_explanatory_check(posterior, Problem(model, x, y))
    _, spread, means = _function_at(posterior, x_test)
    diagnostics = posterior.diagnostics
    std = exact.std
    assert means is not None
    if diagnostics.rhat is not None:
        diagnostics = diagnose_also(diagnostics, means)
    uncertain = std > 0 if (std > 0).any() else slice(None)  # Where features vanish, both are 0.
    both = [means] if exact.draws is None else [means, exact.draws]
    gap = _mean_gap(*((draws - exact.mean)[..., uncertain] / std[uncertain] for draws in both))
    try:
        correction = mean_correction(model, x, y, x_test)
        theory = float(np.mean(abs(correction[uncertain]) / std[uncertain]))
    except NoFormula:
        theory = None
    return ComparedFit(
        width=job.width,
        method=job.label,
        **gap,
        first_order_gap=theory,
        std_ratio=float(np.mean(spread[uncertain] / std[uncertain])),
        **predictive_figures(posterior, x_test, y_test),
        rhat=diagnostics.rhat,
        ess=diagnostics.ess,
        divergences=diagnostics.divergences,
        converged=diagnostics.converged,
        seconds=seconds,
        posterior=dataclasses.replace(posterior, diagnostics=diagnostics),
        tail_ess=diagnostics.tail_ess,
        effective_ranks=effective_ranks(posterior),
        requests=job.requests,
    )


def _mean_gap(standardised: np.ndarray, *limit: np.ndarray) -> dict[str, Any]:
    """The gap, and its standard error and noise floor by a bootstrap of batch means.

    If the GP was sampled too, the noise of its draws, the `limit`, counts as well.
    """
    mean = standardised.mean((0, 1))
    each = [_batch_means(draws) for draws in (standardised, *limit)]
    gap = float(np.abs(mean).mean())
    count = min(map(len, each))
    error = floor = threshold = np.nan
    if count > 1:
        batches = np.concatenate([b / np.sqrt(len(b) * (len(b) - 1)) for b in each])
        noise = np.random.default_rng(0).normal(size=(1000, len(batches))) @ batches
        error = np.abs(mean + noise).mean(1).std()
        by_chance = np.abs(noise).mean(1)
        # The noise's size is itself an estimate, so its tail is widened from a normal to a t.
        tail = 1 - _FALSE_GAPS / 2
        widening = scipy.special.stdtrit(count - 1, tail) / scipy.special.ndtri(tail)
        floor = by_chance.mean()
        threshold = widening * np.quantile(by_chance, 1 - _FALSE_GAPS)
    return {
        "mean_gap": gap,
        "mean_gap_error": float(error),
        "mean_gap_floor": float(floor),
        "distinguishable": bool(gap > threshold and gap > _ROUNDING),
    }


def _batch_means(draws: np.ndarray) -> np.ndarray:
    """The means of consecutive stretches of each chain, less the mean of all."""
    parts = np.array_split(draws, min(_BATCHES_PER_CHAIN, draws.shape[1]), axis=1)
    return np.concatenate([part.mean(1) for part in parts]) - draws.mean((0, 1))
