"""NumPyro's NUTS on a `Target`, compiled once for all chains."""

import functools
import threading
from typing import Any

import jax
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from .._runtime.streams import Streams
from .runner import Problem, State
from .target import Target, batch_length

compiling = threading.Lock()
"""Held for each chain's first step, so that only one chain compiles."""


@functools.partial(jax.jit, static_argnames=("num_warmup", "length"))
def _advance(target: Target, state: Any, num_warmup: int, length: int) -> tuple:
    start = ParamInfo(state.z, state.potential_energy, state.z_grad)
    transition = _kernel(target, start, state.rng_key, num_warmup)[1]

    def step(state: Any, _: None) -> tuple:
        state = transition(state)
        stats = {
            "energy": state.energy,
            "lp": -state.potential_energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (state.z, stats)

    return jax.lax.scan(step, state, length=length)


def _kernel(target: Target, start: ParamInfo, key: Any, num_warmup: int) -> tuple[Any, Any]:
    """NumPyro's first state and its transition."""
    initialise, transition = hmc(potential_fn=target.potential, algo="NUTS")
    state = initialise(
        start,
        num_warmup,
        step_size=0.1,
        # With the linear block gone, the rest stays near its unit-variance prior, and an
        # estimated mass matrix would only add noise.
        adapt_mass_matrix=not target.collapse,
        trajectory_length=None,  # pyright: ignore[reportArgumentType]
        rng_key=key,
    )
    return state, transition


@functools.partial(jax.jit, static_argnames="num_warmup")
def _start(target: Target, z: Any, key: Any, num_warmup: int) -> Any:
    start = ParamInfo(z, *jax.value_and_grad(target.potential)(z))
    return _kernel(target, start, key, num_warmup)[0]


class NUTS:
    """One chain of the No-U-Turn sampler. It works a few steps ahead, outside Python's lock."""

    def __init__(self, problem: Problem, streams: Streams, collapse: bool) -> None:
        self.target = Target.build(problem.model, problem.x, problem.y, collapse)
        self.streams, self.num_warmup = streams, problem.num_warmup
        self.on_device, self.length = jax.device_put(self.target), batch_length(self.target)
        key = (streams.uniform(2)[0] * (2**32 - 1)).astype(np.uint32)
        self.position = self.length - 1
        with compiling:
            z = self.target.initial(streams)[0]
            self.last = _start(self.on_device, z, key, self.num_warmup)
            self._advance = _advance.lower(
                self.on_device, self.last, self.num_warmup, self.length
            ).compile()

    def step(self) -> None:
        self.position = (self.position + 1) % self.length
        if self.position == 0:
            self.last, batch = self._advance(self.on_device, self.last)
            self.batch, self.states = jax.tree.map(np.asarray, batch), None

    def state(self) -> State:
        if self.states is None:
            self.streams.copies = self.length
            self.states = self.target.complete(self.batch[0], self.streams, self.batch[1])
        return jax.tree.map(lambda values: values[self.position, None], self.states)
