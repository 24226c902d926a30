"""The skeleton that all samplers share: a state, a step, and the loop that keeps draws."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import jax
import numpy as np

from ...models._checks import as_count
from ...models._likelihoods.base import OWN_WEIGHTS, Likelihood
from ...models._networks.base import Network
from .._posterior.draws import FEWEST_PROBES, Draws, probe_rows
from .._runtime.compiled import make_room
from .._runtime.progress import progress_bar
from .._runtime.streams import Streams
from .._runtime.tasks import raise_if_cancelled, run_tasks

_OWN_SPREAD = 0.3
"""A likelihood's own weights start this near 0, so that no row starts out ignored."""


class Problem(NamedTuple):
    """A model and its checked data."""

    model: Network
    x: np.ndarray
    y: np.ndarray

    @property
    def likelihood(self) -> Likelihood:
        """The model's, at these rows."""
        return self.model.likelihood.at_rows(self.x)

    def select(self, rows: np.ndarray) -> "Problem":
        model = self.model
        own = self.model.likelihood.select_rows(rows)
        model = model if own is model.likelihood else dataclasses.replace(model, likelihood=own)
        return Problem(model, self.x[rows], self.y[rows])


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How many chains run, and how many steps each discards, makes and skips between."""

    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int = 1

    def __post_init__(self) -> None:
        as_count(self.num_chains, "num_chains")
        as_count(self.num_warmup, "num_warmup", 0)
        as_count(self.num_samples, "num_samples")

    @property
    def num_kept(self) -> int:
        return self.num_samples // self.thinning


class State(NamedTuple):
    """Where a batch of chains stands. Every array leads with the chain."""

    weights: dict[str, np.ndarray]
    parameters: dict[str, np.ndarray]
    """The likelihood's, the fixed ones too."""
    f: np.ndarray
    stats: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Execution:
    """From which seed and start the chains run, where, and whether they show it."""

    seed: int = 0
    progress: bool = False
    executor: Executor | None = None
    start: State | None = None
    """Each chain's. Without it, a sampler finds its own."""
    salt: tuple[int, ...] = ()
    """More entropy beside the seed."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", as_count(self.seed, "seed", 0))

    def seeds(self, count: int) -> list[np.random.SeedSequence]:
        return np.random.SeedSequence((self.seed, *self.salt)).spawn(count)

    def start_of(self, seeds: Sequence[np.random.SeedSequence]) -> State | None:
        """That of the chains which have these seeds."""
        chains = [seed.spawn_key[0] for seed in seeds]
        return jax.tree.map(lambda values: values[chains], self.start)


class Sampler(Protocol):
    """A batch of Markov chains."""

    def step(self) -> None:
        """Make one transition."""
        ...

    def state(self) -> State:
        """The current draw. Called only for the draws that are kept."""
        ...


SamplerFactory = Callable[..., Sampler]
"""It takes a problem and streams, and a `start` if the execution has one."""


def initial_parameters(
    likelihood: Likelihood, y: np.ndarray, streams: Streams
) -> dict[str, np.ndarray]:
    """Each chain's start: the likelihood's own guess, moved inside the prior's support."""
    start = {
        name: np.full(len(streams), value) for name, value in likelihood.fixed_parameters.items()
    }
    guesses = likelihood.guess_parameters(y, streams.uniform()) if likelihood.priors else {}
    for name, prior in likelihood.priors.items():
        lower = float(getattr(prior.support, "lower_bound", 0))
        upper = float(getattr(prior.support, "upper_bound", np.inf))
        near_lower = min(upper, 3 * lower) if lower else upper
        inside = (guesses[name] > lower) & (guesses[name] < upper)
        start[name] = np.where(inside, guesses[name], (lower + near_lower) / 2)
    if count := likelihood.num_own_weights:
        start[OWN_WEIGHTS] = _OWN_SPREAD * streams.normal(count)
    return start


def run_chains(
    factory: SamplerFactory,
    problem: Problem,
    schedule: Schedule,
    execution: Execution,
    *,
    label: str,
    batched: bool = False,
) -> Draws:
    """Run each chain as a task, or all in one if they are `batched`."""
    seeds = execution.seeds(schedule.num_chains)
    executor = execution.executor
    groups = [seeds] if batched and executor is None else [[seed] for seed in seeds]
    steps = schedule.num_warmup + schedule.num_samples
    with progress_bar(label, steps * len(seeds), execution.progress) as advance:
        local = dataclasses.replace(execution, executor=None)
        task = functools.partial(_run_group, factory, problem, schedule, local)
        if executor is None:
            parts = run_tasks(functools.partial(task, advance), groups)
        else:
            remote = functools.partial(task, None)
            parts = run_tasks(remote, groups, executor, lambda: advance(steps))
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *p: np.concatenate(p), *parts)


def _run_group(
    factory: SamplerFactory,
    problem: Problem,
    schedule: Schedule,
    execution: Execution,
    advance: Callable[[int], None] | None,
    seeds: Sequence[np.random.SeedSequence],
) -> Draws:
    make_room(problem.x)
    start = execution.start_of(seeds)
    sampler = factory(problem, Streams(seeds), **({"start": start} if start else {}))
    likelihood = problem.likelihood
    kept = []
    structure = None
    for step in range(1 - schedule.num_warmup, schedule.num_samples + 1):
        raise_if_cancelled()
        sampler.step()
        if step > 0 and step % schedule.thinning == 0:
            leaves, structure = jax.tree.flatten(_reduce(sampler.state(), likelihood, problem.y))
            if not kept:
                kept = [
                    np.empty((len(v), schedule.num_kept, *v.shape[1:]), v.dtype) for v in leaves
                ]
            for store, value in zip(kept, leaves, strict=True):
                store[:, step // schedule.thinning - 1] = value
        if advance:
            advance(len(seeds))
    assert structure is not None
    return jax.tree.unflatten(structure, kept)


def _reduce(state: State, likelihood: Likelihood, y: np.ndarray) -> Draws:
    """What is kept of a state."""
    log_likelihood = likelihood.log_likelihood_given(y, state.f)(state.parameters)
    f = (
        state.f
        if len(y) <= FEWEST_PROBES
        else state.f[..., probe_rows(len(y), likelihood.latent_shape)]
    )
    f = likelihood.identified_part(f).reshape(len(f), -1)
    return Draws(state.weights, state.parameters, f, log_likelihood, state.stats)
