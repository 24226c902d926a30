"""Stochastic variational inference on a `Target`, with normal guides."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...models._arrays import Array, namespace
from .._runtime.streams import Streams
from .gibbs.sweeps import Sweeps
from .runner import Problem, State
from .target import Target, batch_length

GUIDES = ("mean-field", "low-rank", "full-rank")
LOW_RANK = 8
_CHUNK = 50
_PARTICLES = 4

Guide = dict[str, Any]


def guide_floats(kind: str, size: int) -> int:
    """About how many numbers fitting a guide works with."""
    parameters = 2 + {"mean-field": 0, "low-rank": 2 * LOW_RANK, "full-rank": size}[kind]
    return size * (8 * parameters + 2 * _CHUNK * _PARTICLES)


def _transform(guide: Guide, noise: Array) -> Array:
    """Map standard normal `noise`, `(..., size)`, to draws from the guide.

    The factors are divided by the size because Adam moves every entry equally far.
    """
    xp, size = namespace(noise, guide["loc"]), max(1, len(guide["loc"]))
    if "lower" in guide:
        noise = noise + noise @ xp.tril(guide["lower"], -1).T / size**0.5
    if "out" in guide:
        noise = noise + noise @ guide["in"] @ guide["out"].T / size
    return guide["loc"] + xp.exp(guide["log_scale"]) * noise


def _log_determinant(guide: Guide) -> Array:
    """Of `_transform`: the guide's entropy, less the standard normal's."""
    total = guide["log_scale"].sum()
    if "out" in guide:
        inner = guide["out"].T @ guide["in"] / max(1, len(guide["loc"]))
        total += jnp.linalg.slogdet(jnp.eye(LOW_RANK) + inner)[1]
    return total


_ADAM = optax.chain(optax.zero_nans(), optax.scale_by_adam(b2=0.99))


@jax.jit
def _optimise(target: Target, guide: Guide, state: Any, noise: Array, rate: Any) -> tuple:
    def elbo(guide: Guide, noise: Array) -> Array:
        potential = jax.vmap(target.potential)(_transform(guide, noise))
        return ((noise * noise).sum(-1) / 2 - potential).mean() + _log_determinant(guide)

    def step(carry: tuple, noise: Array) -> tuple:
        value, gradient = jax.value_and_grad(elbo)(carry[0], noise)
        direction, state = _ADAM.update(gradient, carry[1])
        return (jax.tree.map(lambda p, d: p + rate * d, carry[0], direction), state), value

    return jax.lax.scan(step, (guide, state), noise)


_start = jax.jit(_ADAM.init)


def fit_guide(
    target: Target, kind: str, num_steps: int, streams: Streams, advance: Callable[[int], None]
) -> tuple[Guide, np.ndarray]:
    """Maximise the ELBO with Adam; return the guide and the ELBO at each step.

    The rate falls over the first half and then stays, so that the second half can show whether the
    ELBO still rises. The guide is averaged over the last quarter.
    """
    size = target.size
    guide = {"loc": target.initial(streams)[0], "log_scale": np.full(size, -1.0)}
    if kind == "full-rank":
        guide["lower"] = np.zeros((size, size))
    if kind == "low-rank":
        guide["in"], guide["out"] = streams.normal(size, LOW_RANK)[0], np.zeros((size, LOW_RANK))
    guide = jax.device_put(guide)
    state, trace, average, count = _start(guide), [], jax.tree.map(np.zeros_like, guide), 0
    for done in range(0, num_steps, _CHUNK):
        rate = float(np.interp(2 * done / num_steps, [0, 1], [0.08, 0.004]))
        noise = streams.normal(_CHUNK, _PARTICLES, size)[0]
        (guide, state), elbo = _optimise(target, guide, state, noise, rate)
        trace.append(np.array(elbo))
        if done + _CHUNK > 0.75 * num_steps:
            count += 1
            average = {n: v + (np.asarray(guide[n]) - v) / count for n, v in average.items()}
        advance(_CHUNK)
    return average, np.concatenate(trace)


class GuideSampler:
    """Independent draws from a fitted guide, in the form of chains.

    Each draw may then take exact Gibbs sweeps. They leave the posterior invariant, so they can only
    bring the draws closer to it, and they restore the coupling between cores that a normal guide
    cannot hold.
    """

    def __init__(
        self, problem: Problem, streams: Streams, target: Target, guide: Guide, num_sweeps: int
    ) -> None:
        self.problem, self.streams, self.target = problem, streams, target
        self.guide, self.num_sweeps = guide, num_sweeps
        self.length = streams.copies = batch_length(target)
        self.position = 0

    def step(self) -> None:
        pass

    def state(self) -> State:
        if self.position == 0:
            z = _transform(self.guide, self.streams.normal(1, len(self.guide["loc"])))[:, 0]
            self.states = self.target.complete(z, self.streams, {})
            if self.num_sweeps:
                sweeps = Sweeps(self.problem, self.streams, self.states)
                sweeps.step(self.num_sweeps * sweeps.chain.num_sites)
                self.states = sweeps.state()
        chosen = slice(self.position, None, self.length)
        self.position = (self.position + 1) % self.length
        return jax.tree.map(lambda values: values[chosen], self.states)
