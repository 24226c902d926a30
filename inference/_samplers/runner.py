"""The skeleton that all samplers share: a state, a step, and the loop that keeps draws."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import jax
import numpy as np

from ...models._networks.base import Network
from .._runtime.streams import Streams
from .._runtime.tasks import progress_bar, raise_if_cancelled, run_tasks

MOST_PROBES = 256


@dataclasses.dataclass(frozen=True)
class Problem:
    """A model, its checked data, and how many steps to discard, make and skip between."""

    model: Network
    x: np.ndarray
    y: np.ndarray
    num_warmup: int
    num_samples: int
    thinning: int = 1


class State(NamedTuple):
    """Where a batch of chains stands. Every array leads with the chain."""

    weights: dict[str, np.ndarray]
    noise_std: np.ndarray
    f: np.ndarray
    stats: dict[str, np.ndarray]


class Draws(NamedTuple):
    """What a fit keeps. Every array leads with `(chains, draws)`; `f` is at the probe rows."""

    weights: dict[str, np.ndarray]
    noise_std: np.ndarray
    f: np.ndarray
    log_likelihood: np.ndarray
    stats: dict[str, np.ndarray]

    def judged(self) -> np.ndarray:
        """The quantities that convergence is judged on, `(chains, draws, quantities)`."""
        return np.dstack([self.f, self.noise_std, self.log_likelihood])


class Sampler(Protocol):
    """A batch of Markov chains."""

    def step(self) -> None:
        """Make one transition."""
        ...

    def state(self) -> State:
        """The current draw. Called only for the draws that are kept."""
        ...


SamplerFactory = Callable[[Problem, Streams], Sampler]


def probe_rows(num_rows: int) -> np.ndarray:
    """The evenly spread training rows whose function values judge convergence."""
    return np.linspace(0, num_rows - 1, min(num_rows, MOST_PROBES)).round().astype(int)


def to_draw(state: State, y: np.ndarray) -> Draws:
    """Reduce a state to what is kept."""
    variance = state.noise_std**2
    misfit = ((y - state.f) ** 2).sum(-1)
    log_likelihood = -(misfit / variance + len(y) * np.log(2 * np.pi * variance)) / 2
    f = state.f if len(y) <= MOST_PROBES else state.f[..., probe_rows(len(y))]
    return Draws(state.weights, state.noise_std, f, log_likelihood, state.stats)


def run_chains(
    factory: SamplerFactory,
    problem: Problem,
    seeds: Sequence[np.random.SeedSequence],
    *,
    batched: bool,
    executor: Executor | None,
    label: str,
    progress: bool,
) -> Draws:
    """Run one chain for each seed: each as a task, or all in one if they are `batched`."""
    groups = [seeds] if batched and executor is None else [[seed] for seed in seeds]
    steps = problem.num_warmup + problem.num_samples
    with progress_bar(label, steps * len(seeds), progress) as advance:
        if executor is None:
            parts = run_tasks(functools.partial(_run_group, factory, problem, advance), groups)
        else:
            task = functools.partial(_run_group, factory, problem, None)
            parts = run_tasks(task, groups, executor, lambda: advance(steps))
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *p: np.concatenate(p), *parts)


def _run_group(
    factory: SamplerFactory,
    problem: Problem,
    advance: Callable[[int], None] | None,
    seeds: Sequence[np.random.SeedSequence],
) -> Draws:
    sampler = factory(problem, Streams(seeds))
    num_kept, kept, structure = problem.num_samples // problem.thinning, [], None
    for step in range(1 - problem.num_warmup, problem.num_samples + 1):
        raise_if_cancelled()
        sampler.step()
        if step > 0 and step % problem.thinning == 0:
            leaves, structure = jax.tree.flatten(to_draw(sampler.state(), problem.y))
            kept = kept or [np.empty((len(v), num_kept, *v.shape[1:]), v.dtype) for v in leaves]
            for store, value in zip(kept, leaves, strict=True):
                store[:, step // problem.thinning - 1] = value
        if advance:
            advance(len(seeds))
    assert structure is not None
    return jax.tree.unflatten(structure, kept)
