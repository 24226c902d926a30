"""`fit`: check the request, and choose and run a method."""

import dataclasses
import warnings
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from ...models._checks import as_choice, as_inputs, frame_names
from ...models._likelihoods.recorded import Record
from ...models._networks.base import Network, require_network
from .._posterior.base import Posterior
from .._posterior.diagnostics import ConvergenceWarning, Diagnostics
from .._posterior.findings import Failure
from .._posterior.sampled import SampledPosterior
from .._runtime.collections import is_sharded
from .._runtime.compiled import make_room
from .._runtime.memory import MAX_FIT_ROWS
from .._runtime.tasks import serial_blas
from .exact_gp import ExactGP
from .gibbs.method import Gibbs
from .kernel import RandomKernel
from .method import MORE_DRAWS, Method, WeightMethod, explains_nothing
from .nuts import NUTS
from .runner import Execution, Problem, Schedule
from .shards.network import fit_sharded
from .start import continuing
from .svi.method import SVI

METHODS: dict[str, type[Method]] = {
    kind.name: kind for kind in (ExactGP, NUTS, SVI, Gibbs, RandomKernel)
}
_CHEAP_KERNEL_ROWS = 64
_ENOUGH_KEPT = 100
"""With more rows the random kernel takes minutes, so thinned sweeps that keep this many draws a
chain are the better choice."""


def fit(
    model: Network,
    x: Any,
    y: Any,
    method: str = "auto",
    *,
    seed: int = 0,
    num_chains: int = 4,
    num_warmup: int = 300,
    num_samples: int = 1000,
    progress: bool = True,
    executor: Executor | None = None,
    collapse: bool | None = None,
    guide: str | None = None,
    num_steps: int | None = None,
    num_sweeps: int | None = None,
    batch_size: int | None = None,
    init: Posterior | None = None,
    exposure: Any = None,
    censored: Any = None,
) -> Posterior:
    """Fit `model` as given: nothing is rescaled or tuned. Works in float64.

    Args:
        model: A network from `tngp.models`.
        x: Inputs, `(rows, columns)`, or `(rows,)` for one column. A data frame's names are
            remembered, and match the columns of new frames. A Dask array stays in its shards:
            docs/cluster.md says how it is fitted.
        y: Targets, `(rows,)` or `(rows, 1)`. Several outputs are `(rows, outputs)`, with NaN for
            a missing one.
        method: `"gibbs"`, `"nuts"` or `"svi"` for the finite network's weights, `"kernel"` for an
            open one at any width, or `"gp"` for its limit. `"auto"` takes Gibbs if all cores are
            normal and NUTS otherwise, but `"kernel"` where it can if the weights are too many
            to keep every draw.
        seed: The same seed gives the same draws, with any `executor`.
        num_chains: The number of chains. SVI, and the GP under normal noise of one size, arrange
            independent draws in as many.
        num_warmup: The steps that each chain discards.
        num_samples: The draws of each chain. They are thinned if they would exceed 512 MiB.
        progress: Show a progress bar on stderr.
        executor: Runs each chain as a task. By default chains share this machine's cores.
        collapse: For NUTS and SVI: integrate out the block that the output is linear in, and
            redraw it exactly. By default it is done where it is valid and pays.
        guide: For SVI: `"mean-field"`, `"kronecker"`, `"low-rank"` or `"full-rank"`. The first is
            the default, and with `batch_size` the second.
        num_steps: For SVI: the optimiser's steps, 2,000 by default.
        num_sweeps: For SVI: exact Gibbs sweeps applied to each draw from the guide. By default 1
            for a pure or neural-kernel MPS with normal cores, unless its noise is normal and not
            collapsed; otherwise 0. With `batch_size`, it is 0.
        batch_size: For SVI: the rows that each step looks at. Each chain then fits a guide of its
            own, in float32, and the default steps suit the number of rows.
        init: An earlier fit, whose last draws the chains start from. Its network may be narrower,
            and its rows may differ. To continue a run, pass it with a short `num_warmup`.
        exposure: For each row, what multiplies its expected count or amount. `predict` then needs
            one too. A row whose exposure is 0 says nothing, and is left out.
        censored: For each row, True or 1 if the truth is above `y`, and -1 if it is below.

    Returns:
        The posterior. If it did not converge, a `ConvergenceWarning` says why.

    Example:
        >>> from tngp.models import Gaussian, PureMPS
        >>> model = PureMPS(num_sites=2, bond_dim=4, likelihood=Gaussian(0.1))
        >>> posterior = fit(model, [0.0, 0.5, 1.0], [1.0, 0.0, 1.0], progress=False)
        >>> posterior.method, posterior.sample([0.2, 0.7]).shape
        ('gibbs', (4, 1000, 2))
    """
    options = {
        "collapse": collapse,
        "guide": guide,
        "num_steps": num_steps,
        "num_sweeps": num_sweeps,
        "batch_size": batch_size,
    }
    schedule = Schedule(num_chains, num_warmup, num_samples)
    execution = Execution(seed, progress, executor)
    if is_sharded(x):
        if method not in ("auto", "gibbs") or any(v is not None for v in (init, *options.values())):
            raise ValueError('Dask arrays are fitted by method="gibbs", and take no init.')
        arrays = {"x": x, "y": y, "exposure": exposure, "censored": censored}
        sampled = with_explanatory_check(*fit_sharded(model, arrays, schedule, execution))
        warn_unless_converged(sampled.diagnostics, "The gibbs fit")
        return dataclasses.replace(
            sampled, column_names=tuple(map(str, getattr(x, "columns", ()))) or None
        )
    names = frame_names(x)
    x, y = check_data(model, x, y)
    record = Record.checked(y, exposure, censored)
    record.require_fitting(model.likelihood)
    if not (kept := record.informative(len(y))).any():
        raise ValueError("The exposure is 0 in every row, so there is nothing to fit.")
    if not kept.all():
        x = x[kept]
        y = y[kept]
        record = record.select(kept)
    given = model
    likelihood = record.on(model.likelihood)
    if likelihood is not model.likelihood:
        model = dataclasses.replace(model, likelihood=likelihood)
    problem = Problem(model, x, y)
    if init is not None and method == "auto":
        method = Gibbs.name if Gibbs.applies(model, x.shape[1]) else NUTS.name
    plan = make_plan(choose_method(method, model, x, schedule, options), model, x, schedule)
    if init is not None:
        if not isinstance(plan.method, WeightMethod):
            raise ValueError(
                f"init applies to gibbs, nuts and svi, not {method}: it has no weights."
            )
        execution = continuing(init, problem, num_chains, execution)
    posterior = with_explanatory_check(plan.run(problem, execution), problem)
    advice = plan.advice(problem, posterior.diagnostics)
    warn_unless_converged(posterior.diagnostics, f"The {posterior.method} fit", advice)
    return dataclasses.replace(posterior, model=given, column_names=names, record=record)


def check_data(model: Network, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Convert the data, and refuse what the model cannot read."""
    require_network(model)
    if hasattr(x, "__len__") and np.ndim(y) and len(x) > MAX_FIT_ROWS:
        raise ValueError(f"A fit takes at most {MAX_FIT_ROWS:,} rows, but got {len(x):,}.")
    x = as_inputs(x)
    y = model.likelihood.read_targets(y, len(x))
    model.likelihood.check_inputs(x)
    make_room(x)
    with jax.enable_x64(True):
        model.check_kernel(x)
    return x, y


def with_explanatory_check(posterior: Posterior, problem: Problem) -> Posterior:
    """Chains that all miss the function agree with each other, so R-hat cannot show it."""
    if not (isinstance(posterior, SampledPosterior) and explains_nothing(problem, posterior.draws)):
        return posterior
    diagnostics = posterior.diagnostics.with_findings(Failure.EXPLAINS_NOTHING())
    return dataclasses.replace(posterior, diagnostics=diagnostics)


def warn_unless_converged(
    diagnostics: Diagnostics, what: str, advice: str = MORE_DRAWS, stacklevel: int = 3
) -> None:
    """Issue the `ConvergenceWarning`, by default pointing at the caller's caller."""
    if diagnostics.problems:
        message = f"{what} did not converge: {'; '.join(diagnostics.problems)}. {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


class Plan(NamedTuple):
    """A method and a schedule that were checked against a model and its rows."""

    method: Method
    schedule: Schedule

    def run(self, problem: Problem, execution: Execution) -> Posterior:
        with jax.enable_x64(True), serial_blas():
            return self.method.run(problem, self.schedule, execution)

    def advice(self, problem: Problem, diagnostics: Diagnostics) -> str:
        """What could make this fit converge."""
        if diagnostics.failed(Failure.EXPLAINS_NOTHING):
            return (
                "Either the inputs say nothing about y, or the chains did not find what they say. "
                "Try a wider bond, other features, or more rows."
            )
        advice = self.method.advice(problem, self.schedule, diagnostics)
        if self.schedule.thinning > 1:
            advice += _kernel_hint(self.method, problem.model, problem.x)
        return advice


def make_plan(method: Method, model: Network, x: np.ndarray, schedule: Schedule) -> Plan:
    """Refuse what cannot be done, before anything compiles or takes memory."""
    method = method.resolve(model, x)
    try:
        return Plan(method, method.budget(model, x, schedule))
    except ValueError as error:
        raise ValueError(f"{error}{_kernel_hint(method, model, x)}") from None


def choose_method(
    name: str, model: Network, x: np.ndarray, schedule: Schedule, options: dict[str, Any]
) -> Method:
    """The method of this name, with those of the `options` that are not None."""
    if as_choice(name, "method", ["auto", *METHODS]) == "auto":
        name = _automatic(model, x, schedule)
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        users = [key for key, kind in METHODS.items() if option in _options(kind)]
        if name not in users:
            raise ValueError(f"{option} applies to {' and '.join(users)}, not {name}.")
    return METHODS[name](**given)


def _automatic(model: Network, x: np.ndarray, schedule: Schedule) -> str:
    if not Gibbs.applies(model, x.shape[1]):
        return NUTS.name
    if not _kernel_is_smaller(model, x):
        return Gibbs.name
    kept = Gibbs().thinned(model, x, schedule).num_kept
    enough = schedule.num_samples if len(x) <= _CHEAP_KERNEL_ROWS else _ENOUGH_KEPT
    return Gibbs.name if kept >= min(enough, schedule.num_samples) else RandomKernel.name


def _kernel_is_smaller(model: Network, x: np.ndarray) -> bool:
    if not RandomKernel.applies(model, x):
        return False
    return RandomKernel().draw_floats(model, x) < Gibbs().draw_floats(model, x)


def _kernel_hint(method: Method, model: Network, x: np.ndarray) -> str:
    helps = method.name != RandomKernel.name and _kernel_is_smaller(model, x)
    return ' Or use method="kernel", which needs no cores.' if helps else ""


def _options(kind: type[Method]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
