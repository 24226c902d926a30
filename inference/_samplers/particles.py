"""Many short chains at once, each under the likelihood raised to a power of its own."""

import dataclasses
from typing import Any, Protocol

import jax
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from .._runtime.streams import Streams
from .gibbs.method import plain_sweeps
from .hmc import HMC, split_step
from .runner import Problem, State
from .target import Target

_LENGTHS, _MOST_STEPS = (0.5, 1.5), 16
"""Of a trajectory. More steps would cost more than the temperatures that they spare."""
_ACCEPTANCE, _ADAPTATION = 0.8, 0.5
"""The rate that the pilots aim for, and the change in their log step for each unit of a miss."""
_NO_POWER = 1e-30
"""It stands for 0, at which a normal form would have no variance."""


class Particles(Protocol):
    def temper(self, powers: np.ndarray) -> np.ndarray:
        """Take these powers, and return the log of each particle's new density over its old."""
        ...

    def step(self) -> None:
        """Make a transition that leaves each one's density invariant."""
        ...


class SweptParticles:
    def __init__(
        self, problem: Problem, streams: Streams, start: State, powers: np.ndarray
    ) -> None:
        self.sweeps = plain_sweeps(problem, streams, start)
        self.sweeps.current.powers = powers

    def temper(self, powers: np.ndarray) -> np.ndarray:
        state = self.sweeps.current
        fit = state.likelihood.log_likelihood_given(state.y, state.values())(state.parameters)
        change = powers - state.powers
        state.powers = powers
        return change * fit

    def step(self) -> None:
        self.sweeps.full_pass()


class HamiltonianParticles:
    """HMC on a `Target`. The particles form equal groups, each with its own step size.

    A group's first few are *pilots*, whose acceptance alone sets that size. The others are then
    exact Markov chains.
    """

    def __init__(
        self,
        target: Target,
        streams: Streams,
        start: State,
        powers: np.ndarray,
        num_groups: int,
        num_pilots: int,
    ) -> None:
        self.target = target
        self.streams = streams
        self.num_groups = num_groups
        self.num_pilots = num_pilots
        self.hmc = HMC(_LENGTHS, _MOST_STEPS, np.full(len(powers), 0.1))
        self._on_device = jax.device_put(target)
        z = target.initial(streams, start)
        self.point = IntegratorState(z, z, np.zeros(len(z)), z)
        self.temper(powers)

    def temper(self, powers: np.ndarray) -> np.ndarray:
        self.powers = np.maximum(powers, _NO_POWER)
        before = self.point.potential_energy
        count = len(powers)  # A step of no length evaluates the potential.
        self.point = self._trajectory(self.point, np.zeros(count), np.ones(count, int))
        return before - self.point.potential_energy

    def step(self) -> None:
        start = self.point._replace(r=self.streams.normal(self.target.size))
        self.point = self.hmc.move(start, self._trajectory, self.streams.uniform(2), False)
        rates = self.hmc.stats["acceptance_rate"].reshape(self.num_groups, -1)
        misses = rates[:, : self.num_pilots].mean(1) - _ACCEPTANCE
        factors = np.exp(_ADAPTATION * misses).repeat(rates.shape[1])
        self.hmc.angle = np.minimum(self.hmc.angle * factors, 1.0)

    def _trajectory(self, *arguments: Any) -> IntegratorState:
        return jax.device_get(_trajectories(self._on_device, self.powers, *arguments))


@jax.jit
def _trajectories(target: Target, *arguments: Any) -> IntegratorState:
    def one(power: Any, start: IntegratorState, angle: Any, num_steps: Any) -> IntegratorState:
        potential = jax.value_and_grad(dataclasses.replace(target, power=power).potential)
        return jax.lax.fori_loop(0, num_steps, lambda _, s: split_step(potential, angle, s), start)

    return jax.lax.map(lambda own: one(*own), arguments)
