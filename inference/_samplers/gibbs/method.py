"""`method="gibbs"`: sweeps along a chain, or HMC beside an exact block where there is none."""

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
        if (structure := swept_chain(model, x.shape[1])) is None:
            return gradient_floats(model, x, collapse=model.likelihood.has_normal_form)
        return rows_for(structure, x).working_floats(structure, len(x)) * count_functions(model)

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        model, x, _ = problem
        if swept_chain(model, x.shape[1]) is None:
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


def start_sweeps(
    problem: Problem, streams: Streams, num_warmup: int, start: State | None = None
) -> Sweeps:
    """Sweeps that are tempered if narrow. Without a `start`, they are also scouted or annealed."""
    structure = problem.model.multilinear(problem.x.shape[1])
    powers = ladder(problem)
    assert structure is not None
    if len(powers) > 1:  # The exchanges set the pace here, and over-relaxation gains nothing.
        if start is None:
            copies = _scout(problem, streams, min(num_warmup, _SCOUTING_STEPS), len(powers))
        else:
            copies = jax.tree.map(lambda values: values.repeat(len(powers), 0), start)
        return Sweeps(problem, streams.repeated(len(powers)), copies, ladder=powers)
    fixed_features = structure.feature_weights is None
    has_bonds = structure.layout.num_sites > 1
    exact = problem.model.likelihood.has_normal_form
    relaxes = exact and fixed_features and has_bonds and not is_wide(structure, len(problem.y))
    hot = 0 if start else num_warmup // (2 if exact else 4)  # HMC needs the rest to adapt.
    start = start or prior_start(problem, streams)
    style = OVER_RELAXED if relaxes else PLAIN
    return Sweeps(problem, streams, start, num_annealed=hot, num_warmup=num_warmup, style=style)


def _scout(problem: Problem, streams: Streams, num_steps: int, count: int) -> State:
    """For each chain, the `count` best fits among many short runs of its own, best first.

    The heaviest mode can be so narrow that it melts at a slightly larger noise. Annealing and
    tempering then lead away from it, while a few in a hundred cold starts fall into it.
    """
    entries = problem.model.weights(problem.x.shape[1])[problem.model.linear].size
    num_scouts = int(np.clip(_SCOUTED_ENTRIES // entries, count, _MAX_SCOUTS))
    many = streams.repeated(num_scouts)
    scouts = Sweeps(problem, many, prior_start(problem, many))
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
    size = model.weights(x.shape[1])[model.linear].size
    return len(x) * (size + min(size, len(x)) ** 2) <= _LARGEST_BATCHED_WORK
