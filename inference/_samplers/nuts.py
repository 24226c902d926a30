"""`method="nuts"`: NumPyro's NUTS on a `Target`, compiled once for all chains."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._runtime.streams import Streams
from .method import WeightMethod
from .runner import Execution, Problem, Schedule, State, run_chains
from .target import Target, WeightTarget, gradient_floats, resolve_collapse

compiling = threading.Lock()
"""Held for each chain's first step, so that only one chain compiles."""


@dataclasses.dataclass(frozen=True)
class NUTS(WeightMethod):
    collapse: bool | None = None

    name = "nuts"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        # NUTS needs something to move, and one site with fixed noise is all linear block.
        more = len(model.weights(x.shape[1])) > 1 or bool(model.likelihood._priors)
        return type(self)(resolve_collapse(self.collapse, model, x) and more)

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return gradient_floats(model, x, bool(self.collapse))

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        build = functools.partial(WeightTarget.build, collapse=bool(self.collapse))
        factory = functools.partial(NUTSChain, build=build, num_warmup=schedule.num_warmup)
        draws = run_chains(factory, problem, schedule, execution, label=self.label(problem.model))
        return self.posterior(problem, schedule, execution, draws)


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
        # Where every coordinate has unit variance, an estimated mass matrix only adds noise.
        adapt_mass_matrix=not target.stays_near_prior,
        trajectory_length=None,  # pyright: ignore[reportArgumentType]
        rng_key=key,
    )
    return state, transition


@functools.partial(jax.jit, static_argnames="num_warmup")
def _start(target: Target, z: Any, key: Any, num_warmup: int) -> Any:
    start = ParamInfo(z, *jax.value_and_grad(target.potential)(z))
    return _kernel(target, start, key, num_warmup)[0]


class NUTSChain:
    """One chain of the No-U-Turn sampler. It works a few steps ahead, outside Python's lock."""

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        build: Callable[[Problem], Target],
        num_warmup: int,
    ) -> None:
        self.target = build(problem)
        self.on_device, self.length = jax.device_put(self.target), self.target.batch_length
        self.streams, self.position = streams.repeated(self.length), self.length - 1
        key = streams.jax_keys()[0]
        with compiling:
            z = self.target.initial(streams)[0]
            self.last = _start(self.on_device, z, key, num_warmup)
            lowered = _advance.lower(self.on_device, self.last, num_warmup, self.length)
            self._advance = lowered.compile()

    def step(self) -> None:
        self.position = (self.position + 1) % self.length
        if self.position == 0:
            self.last, batch = self._advance(self.on_device, self.last)
            self.batch, self.states = jax.tree.map(np.asarray, batch), None

    def state(self) -> State:
        if self.states is None:
            points, stats = self.batch
            self.states = self.target.complete(points, self.streams, stats)
        return jax.tree.map(lambda values: values[self.position, None], self.states)
