"""`method="nuts"`: NumPyro's NUTS on a `Target`, compiled once for all chains."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import hmc_util

from ...models._networks.base import Network
from .._posterior.base import Posterior
from .._runtime.streams import Streams
from .hmc import split_step, without_resonance
from .method import WeightMethod
from .runner import Execution, Problem, Schedule, State, run_chains
from .target import Target, WeightTarget, gradient_floats, resolve_collapse

_FIRST_STEP_SIZE = 0.1
"""Small enough to leave a prior draw; warm-up soon corrects it."""

compiling = threading.Lock()
"""Held for each chain's first step, so that only one chain compiles."""


@dataclasses.dataclass(frozen=True)
class NUTS(WeightMethod):
    collapse: bool | None = None

    name = "nuts"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        # NUTS needs something to move, and one site with fixed noise is all linear block.
        more = len(model.weights_and_scales(x.shape[1])) > 1 or bool(
            model.likelihood.at_rows(x[:1]).inferred_names
        )
        return type(self)(resolve_collapse(self.collapse, model, x) and more)

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return gradient_floats(model, x, bool(self.collapse))

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        build = functools.partial(WeightTarget.build, collapse=bool(self.collapse))
        factory = functools.partial(NUTSChain, build=build, num_warmup=schedule.num_warmup)
        draws = run_chains(factory, problem, schedule, execution, label=self.label(problem.model))
        return self.posterior(problem, schedule, execution, draws)


class _Carry(NamedTuple):
    count: Any
    point: hmc_util.IntegratorState
    adapted: hmc_util.HMCAdaptState
    key: Any


def _adapter(target: Target, num_warmup: int) -> tuple[Any, Any]:
    # Where every coordinate has unit variance, an estimated mass matrix only adds noise.
    return hmc_util.warmup_adapter(
        num_warmup,
        adapt_mass_matrix=not target.stays_near_prior,
        target_accept_prob=target.acceptance,
    )


@functools.partial(jax.jit, static_argnames="num_warmup")
def _start(target: Target, z: Any, key: Any, num_warmup: int) -> _Carry:
    point = hmc_util.IntegratorState(z, 0 * z, *jax.value_and_grad(target.potential)(z))
    adapted = _adapter(target, num_warmup)[0](point, key, _FIRST_STEP_SIZE)
    return _Carry(jnp.zeros((), int), point, adapted, key)


@functools.partial(jax.jit, static_argnames=("num_warmup", "length"))
def _advance(target: Target, carry: _Carry, num_warmup: int, length: int) -> tuple:
    """NumPyro's tree and adaptation. Its `NUTS` class would not take another integrator."""
    kinetic = hmc_util.euclidean_kinetic_energy
    adapt = _adapter(target, num_warmup)[1]
    leapfrog = hmc_util.velocity_verlet(target.potential, kinetic)[1]

    def rotate(angle: Any, _mass: Any, point: Any) -> Any:
        return split_step(jax.value_and_grad(target.potential), angle, point)

    def step(carry: _Carry, _: None) -> tuple:
        count, point, adapted, key = carry
        key, for_momentum, for_tree = jax.random.split(key, 3)
        momentum = adapted.mass_matrix_sqrt * jax.random.normal(for_momentum, point.z.shape)
        integrator = leapfrog
        size = adapted.step_size
        if target.stays_near_prior:
            integrator = rotate
            size = without_resonance(size)
        start = point._replace(r=momentum)
        mass = adapted.inverse_mass_matrix
        tree = hmc_util.build_tree(integrator, kinetic, start, mass, size, for_tree)
        point = start._replace(
            z=tree.z_proposal, potential_energy=tree.z_proposal_pe, z_grad=tree.z_proposal_grad
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        adapted = jax.lax.cond(
            count < num_warmup, lambda: adapt(count, acceptance, point, adapted), lambda: adapted
        )
        stats = {
            "energy": tree.z_proposal_energy,
            "lp": -point.potential_energy,
            "diverging": tree.diverging,
            "acceptance_rate": acceptance,
            "n_steps": tree.num_proposals,
            "step_size": size,
        }
        return _Carry(count + 1, point, adapted, key), (point.z, stats)

    return jax.lax.scan(step, carry, length=length)


class NUTSChain:
    """One chain of the No-U-Turn sampler. It works a few steps ahead, outside Python's lock."""

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        build: Callable[[Problem], Target],
        num_warmup: int,
        start: State | None = None,
    ) -> None:
        self.target = build(problem)
        self.on_device = jax.device_put(self.target)
        self.length = self.target.batch_length
        self.streams = streams.repeated(self.length)
        self.position = self.length - 1
        key = streams.jax_keys()[0]
        with compiling:
            z = self.target.initial(streams, start)[0]
            self.last = _start(self.on_device, z, key, num_warmup)
            lowered = _advance.lower(self.on_device, self.last, num_warmup, self.length)
            self._advance = lowered.compile()

    def step(self) -> None:
        self.position = (self.position + 1) % self.length
        if self.position == 0:
            self.last, batch = self._advance(self.on_device, self.last)
            self.batch = jax.tree.map(np.asarray, batch)
            self.states = None

    def state(self) -> State:
        if self.states is None:
            points, stats = self.batch
            self.states = self.target.complete(points, self.streams, stats)
        return jax.tree.map(lambda values: values[self.position, None], self.states)
