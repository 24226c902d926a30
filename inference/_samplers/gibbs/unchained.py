"""Gibbs sampling without a chain to sweep: HMC for the other weights, then the linear block."""

from typing import Any

import jax
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from ..._runtime.streams import Streams
from ..hmc import HMC, split_step
from ..nuts import compiling
from ..runner import Problem, State
from ..target import Target, WeightTarget

_LENGTHS = (0.5, 1.5)
_FIRST_ANGLE = 0.05
"""Small enough to be accepted from a prior draw; warm-up soon raises it."""
_MAX_STEPS = 512
"""Bounds a step's time while the angle is still far too small."""


@jax.jit
def _trajectory(target: Target, start: IntegratorState, angle: Any, num_steps: Any) -> Any:
    """For a batch of one chain. Compiled, its steps need no Python between them."""
    potential = jax.value_and_grad(target.potential)
    start = jax.tree.map(lambda v: v[0], start)
    end = jax.lax.fori_loop(0, num_steps[0], lambda _, s: split_step(potential, angle[0], s), start)
    return jax.tree.map(lambda values: values[None], end)


class HMCWithinGibbs:
    """One chain. A normal form lets the linear block be integrated out, and drawn after the step.

    Without one, HMC moves that block too.
    """

    def __init__(
        self, problem: Problem, streams: Streams, num_warmup: int, start: State | None = None
    ) -> None:
        self.target = WeightTarget.build(problem, collapse=problem.model.likelihood.has_normal_form)
        self.on_device = jax.device_put(self.target)
        self.streams = streams
        self.num_warmup = num_warmup
        self.count, self.hmc = 0, HMC(_LENGTHS, _MAX_STEPS, _FIRST_ANGLE, self.target.acceptance)
        with compiling:
            z = self.target.initial(streams, start)
            unknown = IntegratorState(z, z, np.zeros(1), z)  # A step of no length fills it in.
            self.point = self._trajectory(unknown, np.zeros(1), np.ones(1, int))

    def _trajectory(self, *arguments: Any) -> IntegratorState:
        return jax.device_get(_trajectory(self.on_device, *arguments))

    def step(self) -> None:
        self.count += 1
        start = self.point._replace(r=self.streams.normal(self.target.size))
        adapting = self.count <= self.num_warmup
        self.point = self.hmc.move(start, self._trajectory, self.streams.uniform(2), adapting)

    def state(self) -> State:
        return self.target.complete(self.point.z, self.streams, self.hmc.stats)
