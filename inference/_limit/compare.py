"""`compare`: finite networks of growing width beside their exact GP, on held-out rows."""

import dataclasses
import functools
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ...data._scaling import hold_out
from ...models._checks import NoFormula, as_choice, as_count, as_inputs, as_targets
from ...models._networks.base import Network, with_width
from .._posterior.base import Posterior
from .._posterior.diagnostics import judge_chains
from .._posterior.prediction import Prediction
from .._runtime.tasks import progress_bar, run_tasks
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
from .correction import mean_correction

MAX_TEST_ROWS = 2000
"""Every draw is evaluated at each of them, and more would not change an average."""


@dataclasses.dataclass(frozen=True, eq=False)
class ComparedFit:
    """One finite network's figures on the held-out rows. What does not apply is None.

    Attributes:
        mean_gap: The average of `|finite mean - GP mean| / GP std`.
        mean_gap_error: Its Monte Carlo standard error.
        mean_gap_floor: The gap that Monte Carlo noise alone would show.
        first_order_gap: The same gap by `mean_correction`, where that applies.
        std_ratio: The average of `finite std / GP std`.
        rmse: The root mean squared error of the mean.
        nll: The mean negative log density of the observations.
        rhat: The worst R-hat, with the function at held-out rows included.
        ess: The worst bulk effective sample size, likewise.
    """

    width: int
    method: str
    mean_gap: float
    mean_gap_error: float
    mean_gap_floor: float
    first_order_gap: float | None
    std_ratio: float
    rmse: float | None
    nll: float | None
    rhat: float | None
    ess: float | None
    divergences: int | None
    converged: bool
    seconds: float
    posterior: Posterior = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`: the GP's posterior, the finite fits, and the held-out rows."""

    gp: Posterior
    fits: tuple[ComparedFit, ...]
    x_test: np.ndarray = dataclasses.field(repr=False)
    y_test: np.ndarray | None = dataclasses.field(repr=False)

    def summary(self) -> dict[str, Any]:
        """The figures as plain data, in the form of `summary.json`."""
        names = [f.name for f in dataclasses.fields(ComparedFit) if f.name != "posterior"]

        def plain(value: Any) -> Any:
            return None if isinstance(value, float) and not np.isfinite(value) else value

        fits = [{name: plain(getattr(fit, name)) for name in names} for fit in self.fits]
        return {"gp": scores(self.gp.predict(self.x_test), self.y_test), "fits": fits}

    def verdict(self) -> str:
        """What the figures mean, in plain words."""
        sampled = [fit for fit in self.fits if fit.method != "svi"]
        method = (sampled or self.fits)[0].method
        fits = sorted((fit for fit in self.fits if fit.method == method), key=lambda f: f.width)
        narrow, wide = fits[0], fits[-1]
        text = (
            f"At width {wide.width} ({method}), the posterior mean lies {wide.mean_gap:.2f} GP "
            f"standard deviations from the GP's, and the band is {wide.std_ratio:.2f} times "
            "as wide."
        )
        if narrow.width < wide.width:
            change = narrow.mean_gap - wide.mean_gap
            clear = abs(change) > 3 * np.hypot(narrow.mean_gap_error, wide.mean_gap_error)
            meaning = "the network approaches its GP as it widens" if change > 0 else "the gap grew"
            meaning = meaning if clear else "the difference is within three Monte Carlo errors"
            text += f" At width {narrow.width} the gap is {narrow.mean_gap:.2f}: {meaning}."
        if not sampled:
            text += " SVI's own approximation error is part of these gaps."
        failed = [f"{fit.method} at width {fit.width}" for fit in self.fits if not fit.converged]
        if failed:
            return (
                f"{text} These fits did not converge, so do not rely on them: {', '.join(failed)}."
            )
        return f"{text} Every fit passed its convergence checks."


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
    jobs = plan_jobs(model, x, Sweep(widths, methods, schedule, fixed))
    execution = Execution(seed, progress, executor)
    return run_jobs(Problem(model, x, y), x_test, y_test, jobs, execution)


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
            method = choose_method(as_choice(name, "Each method", finite), wide, x, {})
            jobs[width, method.name] = Job(int(width), wide, make_plan(method, wide, x, schedule))
    return list(jobs.values())


def run_jobs(
    problem: Problem,
    x_test: np.ndarray,
    y_test: np.ndarray | None,
    jobs: Sequence[Job],
    execution: Execution,
) -> Comparison:
    """Fit the GP and then each job: in turn, or as tasks on the executor."""
    if len(x_test) > MAX_TEST_ROWS:
        raise ValueError(f"x_test takes at most {MAX_TEST_ROWS:,} rows, but got {len(x_test):,}.")
    schedule, executor = dataclasses.replace(jobs[0].plan.schedule, thinning=1), execution.executor
    gp = Plan(ExactGP(), schedule).run(problem, execution)
    exact = gp.predict(x_test)
    local = Execution(execution.seed, execution.progress and executor is None)
    task = functools.partial(_fit_one, problem, (x_test, y_test), (exact.mean, exact.std), local)
    if executor is None:
        fits = [task(job) for job in jobs]
    else:
        with progress_bar("fits", len(jobs), execution.progress) as advance:
            fits = run_tasks(task, jobs, executor, lambda: advance(1))
    for fit in fits:
        what = f"{fit.method} at width {fit.width}"
        warn_unless_converged(fit.posterior.diagnostics, what, stacklevel=4)
    return Comparison(gp, tuple(fits), x_test, y_test)


def scores(prediction: Prediction, y: np.ndarray | None) -> dict[str, float | None]:
    """The root mean squared error and the mean negative log density."""
    if y is None:
        return {"rmse": None, "nll": None}
    rmse = np.sqrt(np.mean((prediction.mean - y) ** 2))
    return {"rmse": float(rmse), "nll": float(-prediction.log_density(y).mean())}


def _fit_one(
    problem: Problem, held_out: tuple, exact: tuple, execution: Execution, job: Job
) -> ComparedFit:
    (_, x, y), (x_test, y_test), (mean, std), model = problem, held_out, exact, job.model
    start = time.perf_counter()
    posterior: Any = job.plan.run(Problem(model, x, y), execution)
    seconds = time.perf_counter() - start
    f, diagnostics = posterior.sample(x_test), posterior.diagnostics
    if diagnostics.rhat is not None:
        again = judge_chains(np.dstack([posterior._draws.judged(), f]), diagnostics.divergences)
        diagnostics = dataclasses.replace(
            diagnostics, problems=again.problems, rhat=again.rhat, ess=again.ess
        )
    uncertain = std > 0 if (std > 0).any() else slice(None)  # Where features vanish, both are 0.
    standardised = (f - mean)[..., uncertain] / std[uncertain]
    gap, error, floor = _mean_gap(standardised)
    try:
        correction = mean_correction(model, x, y, x_test)
        theory = float(np.mean(abs(correction[uncertain]) / std[uncertain]))
    except NoFormula:
        theory = None
    return ComparedFit(
        width=job.width,
        method=posterior.method,
        mean_gap=gap,
        mean_gap_error=error,
        mean_gap_floor=floor,
        first_order_gap=theory,
        std_ratio=float(standardised.std((0, 1)).mean()),
        **scores(posterior.predict(x_test), y_test),
        rhat=diagnostics.rhat,
        ess=diagnostics.ess,
        divergences=diagnostics.divergences,
        converged=diagnostics.converged,
        seconds=seconds,
        posterior=dataclasses.replace(posterior, diagnostics=diagnostics),
    )


def _mean_gap(standardised: np.ndarray) -> tuple[float, float, float]:
    """The gap, its standard error and its noise floor, by a bootstrap of batch means."""
    mean = standardised.mean((0, 1))
    parts = np.array_split(standardised, min(5, standardised.shape[1]), axis=1)
    batches = np.concatenate([part.mean(1) for part in parts]) - mean
    count = len(batches)
    if count < 2:
        return float(np.abs(mean).mean()), np.nan, np.nan
    noise = np.random.default_rng(0).normal(size=(1000, count)) @ batches
    noise /= np.sqrt(count * (count - 1))
    error = np.abs(mean + noise).mean(1).std()
    return float(np.abs(mean).mean()), float(error), float(np.abs(noise).mean())
