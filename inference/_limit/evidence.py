"""The evidence `log p(y)`, by annealed importance sampling in both directions.

Particles go from the prior to the posterior through powers of the likelihood, which gives a
stochastic lower bound. Others go back from posterior draws, which gives an upper one (Grosse and
others, 2015). Bennett's acceptance ratio (1976) combines the two.
"""

import dataclasses
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
import scipy.special

from ...models._checks import as_choice, as_count
from ...models._likelihoods.recorded import Record
from ...models._networks.base import Network
from .._posterior import bartlett
from .._posterior.diagnostics import ConvergenceWarning
from .._posterior.draws import draw_weights, pooled
from .._posterior.gp import GPPosterior
from .._posterior.prior import draw_parameters
from .._runtime.memory import require_memory
from .._runtime.progress import progress_bar
from .._runtime.streams import Streams
from .._runtime.tasks import raise_if_cancelled, serial_blas
from .._samplers.exact_gp import ExactGP, sample_limit
from .._samplers.fit import Plan, check_data, choose_method, make_plan
from .._samplers.gibbs.method import Gibbs, sweeps_for
from .._samplers.kernel import RandomKernel, kernel_target
from .._samplers.limit_network import limit_problem, require_few_rows
from .._samplers.method import SampledMethod
from .._samplers.particles import HamiltonianParticles, Particles, SweptParticles
from .._samplers.runner import Execution, Problem, Schedule, State
from .._samplers.target import WeightTarget, resolve_collapse
from .check import Estimate

LARGEST_ERROR = 2.0
"""In nats. With more, the evidence cannot tell a model from one that is fifty times as likely."""
_NUM_PILOTS = 2
_STARTING = Schedule(num_chains=4, num_warmup=300, num_samples=100)
"""Of the fit whose draws the returning particles start from."""


class Annealing(NamedTuple):
    """The length of the path, and the particles that take it in each direction."""

    num_temperatures: int = 1000
    num_particles: int = 12


class Bounds(NamedTuple):
    estimate: Estimate
    lower: float
    upper: float


def log_evidence(
    model: Network,
    x: Any,
    y: Any,
    method: str = "auto",
    *,
    num_temperatures: int = 1000,
    num_particles: int = 12,
    seed: int = 0,
    progress: bool = True,
    exposure: Any = None,
    censored: Any = None,
) -> Estimate:
    """`log p(y)` under the model's priors, in nats, as a `value` and its `error`.

    Args:
        method: `"auto"` for the finite network, or `"gp"` for its limit. Under normal noise and
            fixed scales, the limit's is in closed form, and its error is 0.
        num_temperatures: The steps between the prior and the posterior. More narrow the error.
        num_particles: The runs in each direction, from 4.

    The other arguments are those of `fit`.

    Warns:
        ConvergenceWarning: If its lower and its upper bound lie too far apart to tell.

    Example:
        >>> from tngp.models import Gaussian, PureMPS
        >>> model = PureMPS(num_sites=1, bond_dim=1, likelihood=Gaussian(1.0))
        >>> round(log_evidence(model, [0.0], [0.0], "gp").value, 3)  # log N(0; 0, 2)
        -1.266
    """
    x, y = check_data(model, x, y)
    record = Record.checked(y, exposure, censored)
    record.require_fitting(model.likelihood)
    kept = record.informative(len(y))
    model = dataclasses.replace(model, likelihood=record.select(kept).on(model.likelihood))
    problem = Problem(model, x[kept], y[kept])
    annealing = Annealing(
        as_count(num_temperatures, "num_temperatures", 2),
        as_count(num_particles, "num_particles", 4),
    )
    execution = Execution(seed, progress)
    if as_choice(method, "method", ("auto", "gp")) == "gp":
        found = limit_evidence(problem, annealing, execution)
    else:
        found = network_evidence(problem, annealing, execution)
    if not found.estimate.error <= LARGEST_ERROR:
        message = (
            f"Cannot tell the evidence: its bounds are {found.lower:.1f} and {found.upper:.1f}, "
            f"and its error is {found.estimate.error:.1f}. Raise num_temperatures."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return found.estimate


def require_limit_evidence(model: Network, num_rows: int) -> None:
    if not _has_closed_form(model, num_rows):
        require_few_rows(num_rows, "Without a closed form, the GP's evidence")


def _has_closed_form(model: Network, num_rows: int) -> bool:
    return model.likelihood.is_plain_noise(num_rows) and not model.inferred_scales


def limit_evidence(problem: Problem, annealing: Annealing, execution: Execution) -> Bounds:
    model, x, _ = problem
    require_limit_evidence(model, len(x))
    if _has_closed_form(model, len(x)):
        exact = make_plan(ExactGP(), model, x, _STARTING).run(problem, execution)
        assert isinstance(exact, GPPosterior)
        value = exact.log_marginal_likelihood
        return Bounds(Estimate(value, 0.0), value, value)
    with jax.enable_x64(True), serial_blas():
        posterior = sample_limit(problem, _STARTING, execution)
    return _anneal(limit_problem(problem), posterior, annealing, execution)


def plan_evidence(model: Network, x: np.ndarray, annealing: Annealing) -> Plan:
    """The fit that the returning particles start from. It refuses what would not fit in memory."""
    chosen = choose_method("auto", model, x, Schedule(4, 300, 1000), {})
    plan = make_plan(chosen, model, x, _STARTING)
    assert isinstance(plan.method, SampledMethod)
    count = 2 * (annealing.num_particles + _NUM_PILOTS)
    floats = 3 * plan.method.draw_floats(model, x) + plan.method.working_floats(model, x)
    remedy = "Use a smaller width, or fewer rows or particles."
    require_memory(count * floats, f"The evidence of {model.width_label}", remedy)
    return plan


def network_evidence(
    problem: Problem, annealing: Annealing, execution: Execution, posterior: Any = None
) -> Bounds:
    """A `posterior` spares a fit, if it is of the method that would be chosen."""
    plan = plan_evidence(problem.model, problem.x, annealing)
    if posterior is None or posterior.method != plan.method.name:
        posterior = plan.run(problem, execution)
    return _anneal(problem, posterior, annealing, execution)


def _anneal(problem: Problem, posterior: Any, annealing: Annealing, execution: Execution) -> Bounds:
    model, x, _ = problem
    is_swept = posterior.method == Gibbs.name and sweeps_for(model, x.shape[1]) is not None
    num_pilots = 0 if is_swept else _NUM_PILOTS
    count = annealing.num_particles + num_pilots
    seeds = dataclasses.replace(execution, salt=(1,)).seeds(2)
    streams = Streams(seeds[:1]).repeated(2 * count)
    rng = np.random.default_rng(seeds[1])
    with jax.enable_x64(True), serial_blas():
        start = jax.tree.map(
            lambda *parts: np.concatenate(parts),
            _from_prior(problem, posterior.method, count, rng),
            _from_posterior(posterior, count),
        )
        ends = np.repeat([0.0, 1.0], count)
        if is_swept:
            particles: Particles = SweptParticles(problem, streams, start, ends)
        else:
            target = _target(problem, posterior.method)
            particles = HamiltonianParticles(target, streams, start, ends, 2, num_pilots)
        powers = _choose_powers(particles, ends, annealing.num_temperatures)
        path = np.c_[powers, powers[::-1]].repeat(count, 1)
        logs = np.zeros(2 * count)
        label = f"evidence, {model.width_label}"
        with progress_bar(label, len(path) - 2, execution.progress) as advance:
            for own in path[1:-1]:
                raise_if_cancelled()
                logs += particles.temper(own)
                particles.step()
                advance(1)
        logs += particles.temper(path[-1])
    forward, backward = np.nan_to_num(logs, nan=-np.inf).reshape(2, count)[:, num_pilots:]
    return combine(forward, -backward)


def _target(problem: Problem, method: str) -> Any:
    if method == RandomKernel.name:
        return kernel_target(problem)
    model, x, _ = problem
    is_all_linear = len(model.sample_sites(x.shape[1])) == 1
    can_collapse = model.weights(x.shape[1])[model.linear].prior.is_normal and not is_all_linear
    collapse = can_collapse and problem.likelihood.has_normal_form
    return WeightTarget.build(problem, resolve_collapse(collapse, model, x))


def _from_prior(problem: Problem, method: str, count: int, rng: np.random.Generator) -> State:
    model, x, _ = problem
    if method == RandomKernel.name:
        sources = kernel_target(problem).sources
        weights = bartlett.draw_sites(sources, len(x), count, rng)
    else:
        weights = draw_weights(model.sample_sites(x.shape[1]), count, rng)
    return State(weights, draw_parameters(problem.likelihood, count, rng), np.zeros(count), {})


def _from_posterior(posterior: Any, count: int) -> State:
    """Draws that lie evenly along all the chains."""
    draws = posterior.draws
    chosen = np.linspace(0, draws.log_likelihood.size - 1, count).astype(int)
    state = State(pooled(draws.weights), pooled(draws.parameters), np.zeros(chosen[-1] + 1), {})
    return jax.tree.map(lambda values: values[chosen], state)


def _choose_powers(particles: Particles, ends: np.ndarray, count: int) -> np.ndarray:
    """From 0 to 1, evenly in the log of the power plus the least that a prior draw would notice.

    The log likelihood's spread falls about as one over that sum, so the steps are then alike.
    """
    at_prior = ends == 0
    misfit = -np.median(particles.temper(np.ones(len(ends)))[at_prior])
    particles.temper(ends)
    least = 1 / max(abs(misfit), 1.0)
    powers = np.geomspace(least, 1 + least, count + 1) - least
    return np.r_[0, powers[1:-1], 1]


def combine(forward: np.ndarray, backward: np.ndarray) -> Bounds:
    """From each particle's own estimate of the log evidence.

    The error joins half the gap between the bounds with the estimate's jackknife error.
    """
    lower = float(np.logaddexp.reduce(forward) - np.log(len(forward)))
    upper = float(np.log(len(backward)) - np.logaddexp.reduce(-backward))
    if not np.isfinite(upper - lower):
        return Bounds(Estimate(np.nan, np.inf), lower, upper)
    places = range(len(forward))
    others = [_bennett(np.delete(forward, k), np.delete(backward, k)) for k in places]
    error = np.hypot((upper - lower) / 2, np.std(others) * np.sqrt(len(others) - 1))
    return Bounds(Estimate(_bennett(forward, backward), float(error)), lower, upper)


def _bennett(forward: np.ndarray, backward: np.ndarray) -> float:
    def imbalance(value: float) -> float:
        there = np.logaddexp.reduce(scipy.special.log_expit(forward - value))
        return there - np.logaddexp.reduce(scipy.special.log_expit(value - backward))

    ends = np.max(forward), np.min(backward)
    root: Any = scipy.optimize.brentq(imbalance, min(ends) - 50, max(ends) + 50)
    return root
