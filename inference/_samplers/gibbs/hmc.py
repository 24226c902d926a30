"""Gibbs sampling without a chain to sweep: HMC for the other weights, then the linear block."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._runtime.streams import Streams
from ..nuts import compiling
from ..runner import Problem, State
from ..target import Target, WeightTarget

_TARGET_ACCEPTANCE = 0.8
_DIVERGENT = 1000
"""The rise in energy that counts as a divergence. Both are NUTS's defaults."""
_FIRST_ANGLE = 0.05
"""Small enough to be accepted from a prior draw; warm-up soon raises it."""
_MAX_STEPS = 512
"""Bounds a step's time while the angle is still far too small."""


@jax.jit
def _trajectory(target: Target, z: Any, momentum: Any, angle: Any, num_steps: Any) -> tuple:
    """Split HMC (Shahbaba and others, 2014): rotate exactly under the standard normal prior, and
    kick with the rest of the potential. The step size then does not shrink with the width.
    """

    def step(index: Any, carry: tuple) -> tuple:
        z, momentum, first, _ = carry
        turn = jnp.where(index == 0, 0, angle)
        cosine, sine = jnp.cos(turn), jnp.sin(turn)
        z, momentum = cosine * z + sine * momentum, cosine * momentum - sine * z
        potential, gradient = jax.value_and_grad(target.potential)(z)
        kick = jnp.where((index == 0) | (index == num_steps), angle / 2, angle)
        first = jnp.where(index == 0, potential, first)
        return z, momentum - kick * (gradient - z), first, potential

    end, last_momentum, first, last = jax.lax.fori_loop(
        0, num_steps + 1, step, (z, momentum, 0.0, 0.0)
    )
    before, after = first + momentum @ momentum / 2, last + last_momentum @ last_momentum / 2
    return end, jnp.stack([before, after])


class HMCWithinGibbs:
    """One chain. The linear block is integrated out of the HMC step, and drawn after it."""

    def __init__(self, problem: Problem, streams: Streams, num_warmup: int) -> None:
        self.target = WeightTarget.build(problem, collapse=True)
        self.on_device = jax.device_put(self.target)
        self.streams, self.num_warmup = streams, num_warmup
        self.count, self.log_step, self.stats = 0, math.log(_FIRST_ANGLE), {}
        with compiling:
            self.z = self.target.initial(streams)[0]
            _trajectory(self.on_device, self.z, self.z, 0.0, 0)

    def step(self) -> None:
        jitter, length, threshold = self.streams.uniform(3)[0].tolist()
        angle = math.exp(self.log_step) * (0.8 + 0.4 * jitter)
        num_steps = min(_MAX_STEPS, math.ceil((0.5 + length) / angle))  # About one radian.
        momentum = self.streams.normal(len(self.z))[0]
        end, energies = _trajectory(self.on_device, self.z, momentum, angle, num_steps)
        before, after = np.asarray(energies).tolist()
        acceptance = math.exp(min(0, before - after)) if math.isfinite(after) else 0.0
        if threshold <= acceptance:
            self.z = np.asarray(end)
        self.stats = {
            "energy": after if threshold <= acceptance else before,
            "diverging": not after - before < _DIVERGENT,
            "acceptance_rate": acceptance,
            "n_steps": num_steps,
            "step_size": angle,
        }
        self.count += 1
        if self.count <= self.num_warmup:  # Robbins and Monro's rule, up to one radian a step.
            change = 2 * (acceptance - _TARGET_ACCEPTANCE) / (self.count + 2) ** 0.6
            self.log_step = min(self.log_step + change, 0.0)

    def state(self) -> State:
        stats = {name: np.array([value]) for name, value in self.stats.items()}
        return self.target.complete(self.z[None], self.streams, stats)
