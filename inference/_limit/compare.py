"""`compare`: finite networks of growing width beside their exact GP, on held-out rows."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ...data._scaling import hold_out
from ...models._checks import NoFormula, as_choice, as_count, as_inputs, as_targets
from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._posterior.diagnostics import judge_chains
from .._posterior.prediction import Prediction
from .._runtime.tasks import progress_bar, run_tasks
from .._samplers.fit import METHODS, Request, check_data, warn_unless_converged
from .correction import mean_correction

_MOST_GAP_ROWS = 2000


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
    if len(x_test) > _MOST_GAP_ROWS:
        raise ValueError(f"x_test takes at most {_MOST_GAP_ROWS:,} rows, but got {len(x_test):,}.")
    request = Request("gp", num_chains, num_warmup, num_samples)
    jobs = plan(model, x, widths, methods, request)
    gp = request.run(model, x, y, seed, progress=False)
    exact = gp.predict(x_test)
    task = functools.partial(
        _fit_one, (x, y, x_test, y_test), (exact.mean, exact.std), seed, progress and not executor
    )
    if executor is None:
        fits = [task(job) for job in jobs]
    else:
        with progress_bar("fits", len(jobs), progress) as advance:
            fits = run_tasks(task, jobs, executor, lambda: advance(1))
    for fit in fits:
        warn_unless_converged(fit.posterior.diagnostics, f"{fit.method} at width {fit.width}")
    return Comparison(gp, tuple(fits), x_test, y_test)


def plan(
    model: Network, x: np.ndarray, widths: Sequence[int], methods: Sequence[str], gp: Request
) -> list[tuple[Network, Request]]:
    """Check every fit of a comparison before any starts."""
    gp.resolve(model, x)
    methods = [methods] if isinstance(methods, str) else methods
    if np.ndim(widths) != 1 or len(widths) == 0 or len(methods) == 0:
        raise ValueError(f"Expected some widths and methods, but got {widths!r} and {methods!r}.")
    finite = [name for name in METHODS if name != "gp"]
    jobs = {}
    for wide in map(model.with_width, widths):
        for method in methods:
            request = dataclasses.replace(gp, method=as_choice(method, "Each method", finite))
            request = request.resolve(wide, x)
            jobs[wide._width, request.method] = (wide, request)
    return list(jobs.values())


def scores(prediction: Prediction, y: np.ndarray | None) -> dict[str, float | None]:
    """The root mean squared error and the mean negative log density."""
    if y is None:
        return {"rmse": None, "nll": None}
    rmse = np.sqrt(np.mean((prediction.mean - y) ** 2))
    return {"rmse": float(rmse), "nll": float(-prediction.log_density(y).mean())}


def _fit_one(
    rows: tuple, exact: tuple, seed: int, progress: bool, job: tuple[Network, Request]
) -> ComparedFit:
    (x, y, x_test, y_test), (mean, std), (model, request) = rows, exact, job
    start = time.perf_counter()
    posterior: Any = request.run(model, x, y, seed, progress)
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
        theory = float(
            (abs(mean_correction(model, x, y, x_test))[uncertain] / std[uncertain]).mean()
        )
    except NoFormula:
        theory = None
    return ComparedFit(
        width=model._width,
        method=request.method,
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
