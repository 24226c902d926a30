"""`method="gibbs"`: sweeps along a chain, or HMC beside an exact block where there is none."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from ....models._networks.base import Network
from ..._posterior.base import Posterior
from ..._runtime.streams import Streams
from ..method import WeightMethod, has_normal_weights
from ..runner import Execution, Problem, Schedule, State, initial_parameters, run_chains
from ..target import gradient_floats
from .hmc import HMCWithinGibbs
from .sweeps import Sweeps, rows_for
from .tempering import ladder

_LARGEST_BATCHED_WORK = 400_000
"""Below this many multiplications for a core, Python's overhead dominates a sweep, and chains run
faster as one batch than in threads."""


@dataclasses.dataclass(frozen=True)
class Gibbs(WeightMethod):
    start: Callable[[Problem, Streams], Sweeps] | None = None
    """Makes the sweeps. By default they start from the prior, and are annealed and tempered."""

    name = "gibbs"

    @staticmethod
    def applies(model: Network, num_columns: int) -> bool:
        return model.likelihood._has_normal_form and has_normal_weights(model, num_columns)

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        if not self.applies(model, x.shape[1]):
            raise ValueError(
                'Gibbs sweeps need normal cores and normal noise. Use method="nuts" or "auto".'
            )
        return self

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        structure = model._multilinear(x.shape[1])
        if structure is None:
            return gradient_floats(model, x, collapse=True)
        return rows_for(structure, x).working_floats(structure, len(x))

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        model, x, _ = problem
        if model._multilinear(x.shape[1]) is None:
            factory = functools.partial(HMCWithinGibbs, num_warmup=schedule.num_warmup)
            batched = False
        else:
            factory = self.start or functools.partial(from_prior, num_warmup=schedule.num_warmup)
            batched = runs_as_batch(model, x)
        label = self.label(model)
        draws = run_chains(factory, problem, schedule, execution, label=label, batched=batched)
        return self.posterior(problem, schedule, execution, draws)


def from_prior(problem: Problem, streams: Streams, num_warmup: int) -> Sweeps:
    """Sweeps from prior draws, which are annealed for half of the warm-up."""
    powers = ladder(problem)
    streams = streams.repeated(len(powers))
    parameters = initial_parameters(problem, streams)
    shapes = problem.model.weights(problem.x.shape[1])
    weights = {name: streams.normal(*weight.shape) for name, weight in shapes.items()}
    start = State(weights, parameters, np.zeros(()), {})
    return Sweeps(problem, streams, start, ladder=powers, num_annealed=num_warmup // 2)


def runs_as_batch(model: Network, x: np.ndarray) -> bool:
    """Whether the linear block is so small that all chains should share one task."""
    size = model.weights(x.shape[1])[model.linear].size
    return len(x) * (size + min(size, len(x)) ** 2) <= _LARGEST_BATCHED_WORK
