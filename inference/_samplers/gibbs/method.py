"""`method="gibbs"`: sweeps over the cores, or else HMC beside one exact block."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from ....models._networks.base import Multilinear, Network
from ..._posterior.base import Posterior
from ..._runtime.streams import Streams
from ..._runtime.tasks import raise_if_cancelled
from ..method import WeightMethod, count_functions, has_normal_weights
from ..runner import Execution, Problem, Schedule, State, run_chains
from ..start import prior_start
from ..target import gradient_floats
from .cores import CoreSweeps
from .sweeps import OVER_RELAXED, PLAIN, Sweeps, is_wide, rows_for
from .tempering import ladder
from .unchained import HMCWithinGibbs

_LARGEST_BATCHED_WORK = 400_000
"""Below this many multiplications for a core, Python's overhead dominates a sweep, and chains run
faster as one batch than in threads."""
_MAX_SCOUTS = 192
"""These miss a mode that draws 4% of the starts once in 2,500 chains."""
_SCOUTED_ENTRIES = 1536
"""Larger cores get fewer scouts: they cost more, and have fewer modes."""
_SCOUTING_STEPS = 30
"""By then a start has reached the bottom of its mode."""


@dataclasses.dataclass(frozen=True)
class Gibbs(WeightMethod):
    start: Callable[..., Sweeps] | None = None
    """Makes the sweeps from a problem, streams and `num_warmup`. By default, `start_sweeps`."""
    batched: bool = False
    """Whether all chains share one task, even if the linear block is not small."""

    name = "gibbs"

    @staticmethod
    def applies(model: Network, num_columns: int) -> bool:
        return has_normal_weights(model, num_columns)

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        if not self.applies(model, x.shape[1]):
            raise ValueError('Gibbs sweeps need normal cores. Use method="nuts" or "auto".')
        return self

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        if sweeps_for(model, x.shape[1]) is CoreSweeps:
            size = model.largest_core(x.shape[1])
            rows = len(x) * count_functions(model)
            side = min(size, 2 * rows)
            return rows * (3 * model.floats_per_row(x.shape[1]) + 2 * side) + 3 * side**2 + 6 * size
        if (structure := swept_chain(model, x.shape[1])) is None:
            return gradient_floats(model, x, collapse=model.likelihood.has_normal_form)
        rows = rows_for(structure, x.shape[1])
        return rows.working_floats(structure, len(x)) * count_functions(model)

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        model, x, _ = problem
        if sweeps_for(model, x.shape[1]) is None:
            factory = functools.partial(HMCWithinGibbs, num_warmup=schedule.num_warmup)
            batched = False
        else:
            factory = functools.partial(self.start or start_sweeps, num_warmup=schedule.num_warmup)
            batched = self.batched or runs_as_batch(model, x)
        label = self.label(model)
        draws = run_chains(factory, problem, schedule, execution, label=label, batched=batched)
        return self.posterior(problem, schedule, execution, draws)


def swept_chain(model: Network, num_columns: int) -> Multilinear | None:
    """The chain that sweeps walk along. They move one function at a time, so none may be shared."""
    return None if model.has_label_leg else model.multilinear(num_columns)


def sweeps_for(model: Network, num_columns: int) -> type[Sweeps | CoreSweeps] | None:
    """The sweeps that serve a network. They share a core only between independent functions."""
    if swept_chain(model, num_columns):
        return Sweeps
    is_coupled = model.has_label_leg and not model.likelihood.has_independent_functions
    return CoreSweeps if model.is_multilinear and not is_coupled else None


def plain_sweeps(problem: Problem, streams: Streams, start: State) -> Sweeps | CoreSweeps:
    """Without tempering or adaptation."""
    sweeps = sweeps_for(problem.model, problem.x.shape[1])
    assert sweeps is not None
    return sweeps(problem, streams, start)


def start_sweeps(
    problem: Problem, streams: Streams, num_warmup: int, start: State | None = None
) -> Sweeps | CoreSweeps:
    """Sweeps that are tempered if narrow. Without a `start`, they are also scouted or annealed."""
    sweeps = sweeps_for(problem.model, problem.x.shape[1])
    assert sweeps is not None
    powers = ladder(problem)
    if len(powers) > 1:  # The exchanges set the pace here, and over-relaxation gains nothing.
        if start is None:
            copies = _scout(sweeps, problem, streams, min(num_warmup, _SCOUTING_STEPS), len(powers))
        else:
            copies = jax.tree.map(lambda values: values.repeat(len(powers), 0), start)
        return sweeps(problem, streams.repeated(len(powers)), copies, ladder=powers)
    exact = problem.model.likelihood.has_normal_form
    hot = 0 if start else num_warmup // (2 if exact else 4)  # HMC needs the rest to adapt.
    start = start or prior_start(problem, streams)
    style = OVER_RELAXED if exact and _relaxation_pays(problem) else PLAIN
    return sweeps(problem, streams, start, num_annealed=hot, num_warmup=num_warmup, style=style)


def _relaxation_pays(problem: Problem) -> bool:
    structure = swept_chain(problem.model, problem.x.shape[1])
    if structure is None:
        return True
    has_bonds = structure.layout.num_sites > 1
    return (
        structure.feature_weights is None and has_bonds and not is_wide(structure, len(problem.y))
    )


def _scout(
    sweeps: type[Sweeps | CoreSweeps],
    problem: Problem,
    streams: Streams,
    num_steps: int,
    count: int,
) -> State:
    """For each chain, the `count` best fits among many short runs of its own, best first.

    The heaviest mode can be so narrow that it melts at a slightly larger noise. Annealing and
    tempering then lead away from it, while a few in a hundred cold starts fall into it.
    """
    entries = problem.model.largest_core(problem.x.shape[1])
    num_scouts = int(np.clip(_SCOUTED_ENTRIES // entries, count, _MAX_SCOUTS))
    many = streams.repeated(num_scouts)
    scouts = sweeps(problem, many, prior_start(problem, many))
    for _ in range(num_steps):
        raise_if_cancelled()
        scouts.step()
    state = scouts.state()
    fit = problem.model.likelihood.log_likelihood_given(problem.y, state.f)(state.parameters)
    best = (-fit).reshape(len(streams), num_scouts).argsort(1)[:, :count]
    rows = (best + num_scouts * np.arange(len(streams))[:, None]).ravel()
    return jax.tree.map(lambda values: values[rows], state)


def runs_as_batch(model: Network, x: np.ndarray) -> bool:
    """Whether the linear block is so small that all chains should share one task."""
    size = model.largest_core(x.shape[1])
    return len(x) * (size + min(size, len(x)) ** 2) <= _LARGEST_BATCHED_WORK
