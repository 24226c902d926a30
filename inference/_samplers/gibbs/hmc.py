"""Gibbs sampling without a chain to sweep: HMC for the other weights, then the linear block."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from ..._runtime.streams import Streams
from ..integrators import split_step
from ..nuts import compiling
from ..runner import Problem, State
from ..target import Target, WeightTarget

_DIVERGENT = 1000
"""The rise in energy that counts as a divergence, as in NUTS."""
_FIRST_ANGLE = 0.05
"""Small enough to be accepted from a prior draw; warm-up soon raises it."""
_MAX_STEPS = 512
"""Bounds a step's time while the angle is still far too small."""


@jax.jit
def _trajectory(target: Target, start: IntegratorState, angle: Any, num_steps: Any) -> tuple:
    """The end of a trajectory of split steps, and the energy before and after."""
    end = jax.lax.fori_loop(
        0, num_steps, lambda _, s: split_step(target.potential, angle, s), start
    )
    return end, jnp.stack([s.potential_energy + s.r @ s.r / 2 for s in (start, end)])


class HMCWithinGibbs:
    """One chain. A normal form lets the linear block be integrated out, and drawn after the step.

    Without one, HMC moves that block too.
    """

    def __init__(self, problem: Problem, streams: Streams, num_warmup: int) -> None:
        self.target = WeightTarget.build(
            problem, collapse=problem.model.likelihood._has_normal_form
        )
        self.on_device = jax.device_put(self.target)
        self.streams, self.num_warmup = streams, num_warmup
        self.count, self.log_step, self.stats = 0, math.log(_FIRST_ANGLE), {}
        with compiling:
            z = self.target.initial(streams)[0]
            unknown = IntegratorState(z, z, np.zeros(()), z)  # A step of no length fills it in.
            self.point = jax.device_get(_trajectory(self.on_device, unknown, 0.0, 1)[0])

    def step(self) -> None:
        jitter, length, threshold = self.streams.uniform(3)[0].tolist()
        angle = math.exp(self.log_step) * (0.8 + 0.4 * jitter)
        num_steps = min(_MAX_STEPS, math.ceil((0.5 + length) / angle))  # About one radian.
        start = self.point._replace(r=self.streams.normal(len(self.point.z))[0])
        end, energies = _trajectory(self.on_device, start, angle, num_steps)
        before, after = np.asarray(energies).tolist()
        acceptance = math.exp(min(0, before - after)) if math.isfinite(after) else 0.0
        if threshold <= acceptance:
            self.point = jax.tree.map(np.asarray, end)
        self.stats = {
            "energy": after if threshold <= acceptance else before,
            "diverging": not after - before < _DIVERGENT,
            "acceptance_rate": acceptance,
            "n_steps": num_steps,
            "step_size": angle,
        }
        self.count += 1
        if self.count <= self.num_warmup:  # Robbins and Monro's rule, up to one radian a step.
            change = 2 * (acceptance - self.target.acceptance) / (self.count + 2) ** 0.6
            self.log_step = min(self.log_step + change, 0.0)

    def state(self) -> State:
        stats = {name: np.array([value]) for name, value in self.stats.items()}
        return self.target.complete(self.point.z[None], self.streams, stats)
