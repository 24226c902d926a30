"""Stochastic-gradient Langevin dynamics, for a table's chain that is too costly to sweep.

Each chain descends to a mode with Adam, and then adds the noise under which its steps sample the
posterior (Li and others, 2016; Zhang and others, 2020). No step is rejected, so that holds only as
the steps get small. A normal guide underfits such a chain by far.
"""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ....models._arrays import exact_products
from ....models._networks.base import Network
from ..._posterior.base import Posterior
from ..._posterior.draws import probe_rows
from ..._runtime.streams import Streams
from ..._runtime.tasks import raise_if_cancelled
from ..._samplers.method import WeightMethod, count_weights
from ..._samplers.runner import Execution, Problem, Schedule, State, run_chains
from ..._samplers.svi.minibatch import CHUNK, Batch, needs_float64, shuffled
from ..._samplers.target import gradient_floats

_BATCH_SIZE = 256
_WARM_CHUNKS = 10
"""A step of the warm-up has so many chunks of minibatches, and a later step has one."""
_RATES = (0.05, 0.001)
"""Adam's rate falls from the first to the second in the warm-up, and then stays."""
_MEMORY = 100
"""Adam knows the sizes of the slopes after so many steps. Until then, noise could be any size."""
_ADAM: Any = optax.scale_by_adam(b2=1 - 1 / _MEMORY)


@dataclasses.dataclass(frozen=True)
class Langevin(WeightMethod):
    """It needs a start. The network's scales stay there: at a mode they would undo the prior."""

    name = "sgld"

    def resolve(self, model: Network, x: np.ndarray) -> Self:
        return self

    def working_floats(self, model: Network, x: np.ndarray) -> int:
        return gradient_floats(model, x[:_BATCH_SIZE], False)

    def run(self, problem: Problem, schedule: Schedule, execution: Execution) -> Posterior:
        """Only the probes are evaluated at each draw."""
        rows = probe_rows(len(problem.y), problem.model.likelihood.latent_shape)
        factory = functools.partial(LangevinChain, whole=problem, num_warmup=schedule.num_warmup)
        label = self.label(problem.model)
        draws = run_chains(factory, problem.select(rows), schedule, execution, label=label)
        draws = draws._replace(log_likelihood=draws.log_likelihood * len(problem.y) / len(rows))
        return self.posterior(problem, schedule, execution, draws)


def langevin_work(model: Network, num_columns: int, num_warmup: int, num_samples: int) -> float:
    """One chain's time, in multiplications."""
    steps = CHUNK * (_WARM_CHUNKS * num_warmup + num_samples)
    return steps * (1e7 + 6.0 * _BATCH_SIZE * count_weights(model, num_columns))


class LangevinChain:
    """One chain on the `whole` problem. Its states give the function at the rows of `shown`."""

    def __init__(
        self, shown: Problem, streams: Streams, start: State, whole: Problem, num_warmup: int
    ) -> None:
        self.shown = Batch.of(shown, np.arange(len(shown.y)), _BATCH_SIZE)
        self.whole = whole
        self.streams = streams
        self.is_wide = needs_float64(shown)
        self.rates = np.linspace(_RATES[1], _RATES[0], _WARM_CHUNKS * num_warmup).tolist()
        self.rng = np.random.default_rng(streams.jax_keys()[0])
        self.rows = shuffled(len(whole.y), CHUNK * _BATCH_SIZE, self.rng)
        self.z, self.is_free = self.shown.initial(streams, start)[0], np.ones(self.shown.size, bool)
        for name in whole.model.inferred_scales:
            self.shown.split(self.is_free)[name][...] = False
        with jax.enable_x64(self.is_wide), exact_products():
            self.moments = _ADAM.init(self.z.copy())
        for _ in range(0 if num_warmup else _MEMORY // CHUNK):
            self._chunk(_RATES[1], is_sampling=False)

    def step(self) -> None:
        if not self.rates:
            return self._chunk(_RATES[1], is_sampling=True)
        for _ in range(_WARM_CHUNKS):
            self._chunk(self.rates.pop(), is_sampling=False)

    def _chunk(self, rate: float, is_sampling: bool) -> None:
        raise_if_cancelled()
        # JAX must not see one array at two precisions, so it gets copies.
        known = jax.tree.map(np.array, (self.whole.select(next(self.rows)), self.z))
        settings = (self.is_free, rate, is_sampling, self.rng.integers(2**31))
        with jax.enable_x64(self.is_wide), exact_products():
            moved = _move(len(self.whole.y), *known, self.moments, *settings)
        self.z, self.moments = jax.device_get(moved)

    def weights(self) -> dict[str, np.ndarray]:
        return self.shown.unpack(np.array(self.z, float)[None])[0]

    def state(self) -> State:
        return self.shown.complete(np.array(self.z, float)[None], self.streams, {})


@functools.partial(jax.jit, static_argnums=0)
def _move(
    num_rows: int,
    chunk: Problem,
    z: Any,
    moments: Any,
    is_free: Any,
    rate: Any,
    is_sampling: Any,
    seed: Any,
) -> tuple:
    def step(state: tuple, item: tuple) -> tuple[tuple, None]:
        z, moments = state
        rows, key = item
        batch = dataclasses.replace(Batch.of(chunk, rows, _BATCH_SIZE), num_rows=num_rows)
        slopes = is_free * jnp.nan_to_num(jax.grad(batch.potential)(z), posinf=0, neginf=0)
        divisor = jnp.maximum(num_rows, jnp.linalg.norm(slopes))  # No wild batch outweighs others.
        directions, moments = _ADAM.update(slopes / divisor, moments)

        def diffusion() -> jax.Array:
            """With Adam's factors, but not its momentum, whose lag would widen the posterior."""
            factors = is_free * rate / divisor / (jnp.sqrt(moments.nu) + 1e-8)
            noise = jax.random.normal(key, z.shape, z.dtype)
            return jnp.sqrt(2 * factors) * noise - factors * slopes

        return (z + jax.lax.cond(is_sampling, diffusion, lambda: -rate * directions), moments), None

    rows = jnp.arange(CHUNK * _BATCH_SIZE).reshape(CHUNK, -1)
    keys = jax.random.split(jax.random.key(seed), CHUNK)
    return jax.lax.scan(step, (z, moments), (rows, keys))[0]
