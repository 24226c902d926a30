"""Steps of Hamiltonian dynamics for a posterior that stays near its standard normal prior."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState

_U_TURN = (1.05 * np.pi, 1.8 * np.pi)
"""Under the prior, NUTS sees a U-turn only in a trajectory of between half and one revolution."""
_MAX_ANGLE = 1.1
"""Three such steps make a U-turn, and fewer would only flip the signs."""


def split_step(potential: Callable[[Any], Any], angle: Any, state: tuple) -> Any:
    """Rotate exactly under the prior, and kick with the rest of the potential (Shahbaba and others,
    2014). Unlike a leapfrog step, its size need not shrink as the network widens.
    """
    z, momentum, _, gradient = state
    momentum = momentum - angle / 2 * (gradient - z)
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    z, momentum = cosine * z + sine * momentum, cosine * momentum - sine * z
    energy, gradient = jax.value_and_grad(potential)(z)
    return IntegratorState(z, momentum - angle / 2 * (gradient - z), energy, gradient)


def without_resonance(angle: Any) -> Any:
    """Shorten a step whose doublings would skip over the U-turn, and circle again and again."""
    angle = jnp.minimum(angle, _MAX_ANGLE)
    num_steps = 2 ** jnp.ceil(jnp.log2(_U_TURN[0] / angle + 1)) - 1
    return jnp.minimum(angle, _U_TURN[1] / num_steps)
