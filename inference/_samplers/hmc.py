"""The one HMC, for a density that is a normal times a remainder (Shahbaba and others, 2014).

A step rotates exactly under the normal, and kicks with the remainder. Unlike a leapfrog step, its
size need not shrink as the dimension grows. Positions are taken from the normal's mean, and
gradients are multiplied by its covariance, so that the normal's own gradient is the position.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from ...models._arrays import namespace

Potential = Callable[[Any], tuple[Any, Any]]
"""From a position to minus the log density, and its gradient."""
Trajectory = Callable[[IntegratorState, np.ndarray, np.ndarray], IntegratorState]
"""From a start, and each chain's angle and number of steps, to the end."""

_U_TURN = (1.05 * np.pi, 1.8 * np.pi)
"""Under the normal, NUTS sees a U-turn only in a trajectory of between half and one revolution."""
_MAX_ANGLE = 1.1
"""Three such steps make a U-turn, and fewer would only flip the signs."""
_DIVERGENT = 1000
"""The rise in energy that counts as a divergence, as in NUTS."""


def split_step(potential: Potential, angle: Any, state: tuple) -> IntegratorState:
    """One step, in NumPy or in JAX."""
    z, velocity, _, gradient = state
    xp = namespace(z)
    velocity = velocity - angle / 2 * (gradient - z)
    cosine = xp.cos(angle)
    sine = xp.sin(angle)
    z, velocity = cosine * z + sine * velocity, cosine * velocity - sine * z
    energy, gradient = potential(z)
    return IntegratorState(z, velocity - angle / 2 * (gradient - z), energy, gradient)


def stepwise(potential: Potential) -> Trajectory:
    """The trajectories of a batch of chains in NumPy. A chain that is done stands still."""

    def trajectory(state: IntegratorState, angle: np.ndarray, num_steps: np.ndarray) -> Any:
        for step in range(int(num_steps.max())):
            state = split_step(potential, np.where(step < num_steps, angle, 0)[:, None], state)
        return state

    return trajectory


def without_resonance(angle: Any) -> Any:
    """Shorten a step of NUTS whose doublings would skip over the U-turn, and circle on and on."""
    angle = jnp.minimum(angle, _MAX_ANGLE)
    num_steps = 2 ** jnp.ceil(jnp.log2(_U_TURN[0] / angle + 1)) - 1
    return jnp.minimum(angle, _U_TURN[1] / num_steps)


@dataclasses.dataclass
class HMC:
    """The transition of a batch of chains, with the angles that warm-up has learnt for them.

    Attributes:
        lengths: A trajectory's range of angles. A quarter turn is an independent draw.
        most_steps: In one trajectory.
        acceptance: The rate that warm-up aims for.
        stats: ArviZ's statistics of the last transition.
    """

    lengths: tuple[float, float]
    most_steps: int
    angle: Any = 0.3
    acceptance: float = 0.8
    num_adapted: int = 0
    stats: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def rate(self) -> float:
        """Of Robbins and Monro's rule. It falls, so that the first states are forgotten."""
        return math.pow(self.num_adapted, -0.7)

    def move(
        self,
        start: IntegratorState,
        trajectory: Trajectory,
        uniform: np.ndarray,
        adapting: bool,
        kinetic: Callable[[np.ndarray], np.ndarray] = lambda v: np.vecdot(v, v) / 2,
    ) -> IntegratorState:
        """The next states, from a `start` with fresh velocities and two `uniform` numbers each."""
        fraction, threshold = uniform.T
        length = np.interp(fraction, [0, 1], self.lengths)
        num_steps = np.minimum(np.ceil(length / self.angle), self.most_steps).astype(int)
        angle = np.minimum(self.angle, length / num_steps)
        with np.errstate(over="ignore", invalid="ignore"):
            end = trajectory(start, angle, num_steps)
            before, after = (state.potential_energy + kinetic(state.r) for state in (start, end))
            acceptance = np.exp(
                np.where(np.isfinite(after), np.minimum(before - after, 0), -np.inf)
            )
            diverging = ~(after - before < _DIVERGENT)
        accepted = threshold <= acceptance
        self.stats = {
            "energy": np.where(accepted, after, before),
            "diverging": diverging,
            "acceptance_rate": acceptance,
            "n_steps": num_steps,
            "step_size": angle,
        }
        if adapting:
            self.num_adapted += 1
            change = np.exp(2 * self.rate * (acceptance - self.acceptance))
            self.angle = np.minimum(self.angle * change, _MAX_ANGLE)
        pairs = zip(end, start, strict=True)
        return IntegratorState(*(np.where(accepted, new.T, old.T).T for new, old in pairs))  # pyright: ignore
