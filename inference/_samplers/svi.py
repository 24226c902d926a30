"""`method="svi"`: NumPyro's stochastic variational inference on a `Target`, with its autoguides."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro import infer
from numpyro.infer import autoguide
from numpyro.infer.util import log_density

from ...models._checks import as_choice, as_count
from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._posterior.diagnostics import Diagnostics, judge_elbo, judge_guide
from .._posterior.draws import Draws, evaluate, pooled, probe_rows
from .._runtime.streams import Streams
from .._runtime.tasks import progress_bar
from .gibbs.method import Gibbs, runs_as_batch
from .gibbs.sweeps import Sweeps
from .method import WeightMethod, count_weights
from .runner import Execution, Problem, Schedule, State, run_chains
from .target import Target, WeightTarget, gradient_floats, resolve_collapse

_RANK = 8
GUIDES: dict[str, Callable[..., Any]] = {
    "mean-field": autoguide.AutoDiagonalNormal,
    "low-rank": functools.partial(autoguide.AutoLowRankMultivariateNormal, rank=_RANK),
    "full-rank": autoguide.AutoMultivariateNormal,
}
_FIRST_SCALE = 0.37
"""Between the prior's 1 and the small spread of what the data pin down."""
_RATES = (0.08, 0.004)
"""Adam's first rate crosses the prior in some tens of steps, and its last barely jitters."""
_CHUNK = 50
"""Steps in one compiled call, between which the progress bar moves."""
_PARTICLES = 4
"""On small problems they cost little more than one, and halve the gradient's noise."""
_NUM_RATIOS = 2000
"""These give the Pareto k to about 0.15."""
_DRIFTED_DRAWS, _DRIFTING_STEPS = 200, 10
"""These give the drift to about 0.1, for half the work of the default draws."""


@dataclasses.dataclass(frozen=True)
class SVI(WeightMethod):
    collapse: bool | None = None
    guide: str = "mean-field"
    num_steps: int = 2000
    num_sweeps: int | None = None

    name = "svi"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        collapse = resolve_collapse(self.collapse, model, x)
        sweepable = Gibbs.applies(model, x.shape[1]) and bool(model._multilinear(x.shape[1]))
        if self.num_sweeps and not sweepable:
            raise ValueError("num_sweeps needs a pure or neural-kernel MPS with normal cores.")
        num_sweeps = int(sweepable and collapse) if self.num_sweeps is None else self.num_sweeps
        return type(self)(
            collapse,
            as_choice(self.guide, "guide", GUIDES),
            as_count(self.num_steps, "num_steps"),
            as_count(num_sweeps, "num_sweeps", 0),
        )

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        size = count_weights(model, x.shape[1])
        parameters = size * (
            2 + {"mean-field": 0, "low-rank": _RANK, "full-rank": size}[self.guide]
        )
        # Each comes with a gradient, Adam's two moments and an average, and all are copied.
        return _PARTICLES * gradient_floats(model, x, bool(self.collapse)) + 10 * parameters

    def narrower(self, model: Network, x: np.ndarray) -> list[str]:
        return [
            *super().narrower(model, x),
            *["the mean-field guide"] * (self.guide != "mean-field"),
        ]

    def advice(self, problem: Problem, schedule: Schedule, diagnostics: Diagnostics) -> str:
        if diagnostics.elbo is not None and judge_elbo(diagnostics.elbo).problems:
            return "Raise num_steps."
        return 'A normal guide cannot hold this posterior. Use method="auto", which is exact.'

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        target, label = WeightTarget.build(problem, bool(self.collapse)), self.label(problem.model)
        streams = Streams(execution.seeds(schedule.num_chains + 1)[-1:])
        with progress_bar(label, self.num_steps, execution.progress) as advance:
            guide, elbo = fit_guide(target, self.guide, self.num_steps, streams, advance)
        draws = run_chains(
            functools.partial(
                GuideSampler, target=target, guide=guide, num_sweeps=self.num_sweeps or 0
            ),
            problem,
            dataclasses.replace(schedule, num_warmup=0),
            dataclasses.replace(execution, progress=False),
            label=label,
            batched=runs_as_batch(problem.model, problem.x),
        )
        drift = _drift(problem, draws, streams) if self.num_sweeps else None
        diagnostics = judge_guide(elbo, _pareto_k(target, guide, streams), drift)
        return self.posterior(problem, schedule, execution, draws, diagnostics)


def _pareto_k(target: Target, guide: dist.Distribution, streams: Streams) -> float:
    from .._posterior.arviz_export import smoothed_weights  # xarray is slow to import.

    ratios = np.array(_log_ratios(target, guide, streams.jax_keys()[0]))
    return float(smoothed_weights(np.nan_to_num(ratios, nan=-1e300)[None])[1][0])


@jax.jit
def _log_ratios(target: Target, guide: dist.Distribution, key: Any) -> Any:
    def one(key: Any) -> Any:
        z = guide.sample(key)
        return log_density(_flat_model, (target,), {}, {"z": z})[0] - guide.log_prob(z)

    return jax.lax.map(one, jax.random.split(key, _NUM_RATIOS))


def _drift(problem: Problem, draws: Draws, streams: Streams) -> float:
    """How far more sweeps move the draws' mean, in standard deviations, beyond what chance does.

    The data pin the function at the training rows, so it is compared between pairs of them.
    """
    model, x, _ = problem
    rows = x[probe_rows(len(x))]
    between = (rows + np.roll(rows, 1, axis=0)) / 2
    weights, parameters = pooled(draws.weights), pooled(draws.parameters)
    count = min(_DRIFTED_DRAWS, draws.log_likelihood.size)
    length = WeightTarget.build(problem, True).batch_length
    before, after = [], []
    for start in range(0, count, length):
        chosen = operator.itemgetter(slice(start, min(start + length, count)))
        state = State(*jax.tree.map(chosen, (weights, parameters)), np.zeros(()), {})
        before.append(evaluate(model, state.weights, between))
        sweeps = Sweeps(problem, streams.repeated(len(before[-1])), state)
        for _ in range(_DRIFTING_STEPS):
            sweeps.step()
        after.append(evaluate(model, sweeps.state().weights, between))
    before, after = np.concatenate(before), np.concatenate(after)
    change = (after - before) / np.where(after.std(0) > 0, after.std(0), 1)
    return float(np.sqrt(max(0, np.mean(change.mean(0) ** 2 - change.var(0) / count))))


def fit_guide(
    target: Target, kind: str, num_steps: int, streams: Streams, advance: Callable[[int], None]
) -> tuple[dist.Distribution, np.ndarray]:
    """Maximise the ELBO with Adam; return the guide over the target's vector, and each step's ELBO.

    The rate falls over the first half and then stays, so that the second half can show whether the
    ELBO still rises. The guide is averaged over the last quarter.
    """
    start = target.initial(streams)[0] if target.size else np.zeros(1)
    state = _start(target, kind, start, streams.jax_keys()[0])
    trace, average, count = [], None, 0
    for done in range(0, num_steps, _CHUNK):
        rate = float(np.interp(2 * done / num_steps, [0, 1], _RATES))
        state, parameters, losses = _optimise(target, kind, start, state, rate)
        trace.append(-np.array(losses))
        if done + _CHUNK > 0.75 * num_steps:
            count += 1
            latest = jax.tree.map(np.array, parameters)
            average = {n: v + (latest[n] - v) / count for n, v in (average or latest).items()}
        advance(_CHUNK)
    return jax.device_get(_as_distribution(target, kind, start, average)), np.concatenate(trace)


def _flat_model(target: Target) -> None:
    """The target as one site. An autoguide needs a coordinate, so an empty one gets a spare."""
    support, shape = dist.constraints.real_vector, (target.size,)
    if target.size:
        z = numpyro.sample("z", dist.ImproperUniform(support, (), shape))
    else:
        z = jnp.asarray(numpyro.sample("z", dist.Normal(jnp.zeros(1)).to_event(1)))[:0]
    with numpyro.handlers.block():  # The target's own sites are not the guide's to fill.
        potential = target.potential(z)
    numpyro.factor("density", -potential)


class _PathELBO(infer.ELBO):
    """The ELBO with only the path derivative (Roeder and others, 2017).

    The gradient's noise then vanishes as the guide nears the posterior.
    """

    def loss(self, rng_key: Any, param_map: Any, model: Any, guide: Any, *_: Any, **__: Any) -> Any:
        posterior = _over_vectors(guide, param_map)
        z = posterior.sample(rng_key, (self.num_particles,))
        log_joint = jax.vmap(lambda point: log_density(model, (), {}, {"z": point})[0])(z)
        return (jax.lax.stop_gradient(posterior).log_prob(z) - log_joint).mean()


def _over_vectors(guide: Any, parameters: Any) -> Any:
    """The guide's distribution. NumPyro gives a diagonal one as a batch of numbers."""
    posterior = guide.get_posterior(parameters)
    return posterior.to_event(len(posterior.batch_shape))


def _build(target: Target, kind: str, start: Any, rate: Any, key: Any) -> tuple[infer.SVI, Any]:
    """NumPyro's SVI and its first state. Built under `jit`, it keeps the data as arguments."""
    model = functools.partial(_flat_model, target)
    init_loc_fn = infer.init_to_value(values={"z": start})
    guide = GUIDES[kind](model, init_loc_fn=init_loc_fn, init_scale=_FIRST_SCALE)

    def step(directions: Any, _: Any) -> Any:
        """Adam moves every entry equally far, so a factor's long rows must move more slowly."""
        return jax.tree.map(
            lambda d: -rate * d / max(1, np.prod(d.shape[1:]) / _RANK) ** 0.5, directions
        )

    adam = optax.chain(optax.zero_nans(), optax.scale_by_adam(b2=0.99), optax.stateless(step))
    svi = infer.SVI(model, guide, adam, _PathELBO(_PARTICLES))
    return svi, svi.init(key)


@functools.partial(jax.jit, static_argnames="kind")
def _start(target: Target, kind: str, start: Any, key: Any) -> Any:
    return _build(target, kind, start, 0.0, key)[1]


@functools.partial(jax.jit, static_argnames="kind")
def _optimise(target: Target, kind: str, start: Any, state: Any, rate: Any) -> tuple:
    svi = _build(target, kind, start, rate, state.rng_key)[0]
    state, losses = jax.lax.scan(lambda state, _: svi.update(state), state, length=_CHUNK)
    return state, svi.get_params(state), losses


@functools.partial(jax.jit, static_argnames="kind")
def _as_distribution(target: Target, kind: str, start: Any, parameters: Any) -> dist.Distribution:
    guide: Any = _build(target, kind, start, 0.0, jax.random.PRNGKey(0))[0].guide
    return _over_vectors(guide, parameters)


@functools.partial(jax.jit, static_argnames="count")
def _draw(guide: dist.Distribution, key: Any, count: int) -> Any:
    return guide.sample(key, (count,))


class GuideSampler:
    """Independent draws from a fitted guide, in the form of chains.

    Each draw may then take exact Gibbs sweeps. They leave the posterior invariant, so they can only
    bring the draws closer to it, and they restore the coupling between cores that a normal guide
    cannot hold.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        target: Target,
        guide: dist.Distribution,
        num_sweeps: int,
    ) -> None:
        self.problem, self.streams, self.target = problem, streams, target
        self.guide, self.num_sweeps = guide, num_sweeps
        self.length, self.position = target.batch_length, 0

    def step(self) -> None:
        pass

    def state(self) -> State:
        if self.position == 0:
            self.states = self._draw_batch()
        chosen = slice(self.position, None, self.length)
        self.position = (self.position + 1) % self.length
        return jax.tree.map(lambda values: values[chosen], self.states)

    def _draw_batch(self) -> State:
        z = np.concatenate([_draw(self.guide, key, self.length) for key in self.streams.jax_keys()])
        streams = self.streams.repeated(self.length)
        states = self.target.complete(z, streams, {})
        if not self.num_sweeps:
            return states
        sweeps = Sweeps(self.problem, streams, states)
        sweeps.step(self.num_sweeps * sweeps.cursor.layout.num_sites)
        return sweeps.state()
