"""SVI on minibatches. Rows reach the device a few batches at a time, so memory stays flat."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro import infer

from ....models._arrays import Array, exact_products
from ....models._tensor.layout import RESIDUAL_CORES
from ..._posterior.draws import probe_rows
from ..._runtime.streams import Streams
from ..._runtime.tasks import raise_if_cancelled
from ..nuts import compiling
from ..runner import Problem, State
from ..target import WeightTarget
from .guide import autoguide_for, over_vectors

CHUNK = 25
"""Steps in one compiled call."""
_RATES = (0.03, 0.0015)
"""Adam's rate falls over three quarters of the steps, and the last quarter shows if it is done."""
_FIRST_SCALE, _FIRST_SLICES = 0.08, 0.1
"""The guide starts narrow and with its residual cores near the identity, where gradients are
smooth. Both are shares of the prior's standard deviation."""
_PASSES, _STEPS = 10, (2000, 50_000)
"""By default the steps make so many passes over the rows, within these bounds."""
_FLOAT32_REACH = 40.0
"""Float32 serves if the log of the prior's variance is within this, which leaves room to square."""


class Batch(WeightTarget):
    """The network's NumPyro model, with its plate of `num_rows` subsampled at `rows`."""

    rows: Array
    num_rows: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, batch_size: int) -> Self:
        x = problem.x[rows]
        return cls(
            model=problem.model,
            inputs=problem.model.encode(x),
            likelihood=problem.model.likelihood.select_rows(rows).at_rows(x),
            y=problem.y[rows],
            collapse=False,
            rows=rows,
            num_rows=len(problem.y),
            batch_size=batch_size,
        )

    def numpyro_model(self) -> None:
        with numpyro.handlers.substitute(data={"row": self.rows}):
            self.model.sample_model(self.inputs, self.likelihood, self.y, num_rows=self.num_rows)

    @property
    def rows_in_a_step(self) -> int:
        return self.batch_size


class BatchELBO(infer.ELBO):
    """The ELBO for each row, from one draw of the guide and one batch. It is unbiased."""

    def loss(
        self, rng_key: Any, param_map: Any, model: Any, guide: Any, *args: Any, **_: Any
    ) -> Any:
        (batch,) = args
        posterior = over_vectors(guide, param_map)
        return (batch.potential(posterior.sample(rng_key)) - posterior.entropy()) / batch.num_rows


def usual_steps(num_rows: int, batch_size: int) -> int:
    return int(np.clip(_PASSES * num_rows // batch_size, *_STEPS))


def fit_guide_in_batches(
    problem: Problem,
    kind: str,
    batch_size: int,
    num_steps: int,
    streams: Streams,
    start: State | None,
    advance: Callable[[int], None],
) -> tuple[dist.Distribution, np.ndarray]:
    """The guide over a `Batch`'s vector, averaged over the last quarter, and each step's ELBO."""
    probes = Batch.of(problem, probe_rows(len(problem.y)), batch_size)
    z = probes.initial(streams, start)[0]
    for name, stretch in probes.split(z).items():
        stretch *= _FIRST_SLICES if start is None and name.startswith(RESIDUAL_CORES) else 1
    is_wide = needs_float64(problem.select(probes.rows))
    chunks = _chunks(problem, batch_size, np.random.default_rng(streams.jax_keys()[0]))
    setup = (tuple(site.shape for site in probes.sites.values()), kind)
    trace = []
    total = None
    count = 0
    with jax.enable_x64(is_wide), exact_products():
        model = jax.tree.map(
            np.array, problem.model
        )  # JAX must not see an array at two precisions.
        with compiling:
            state = _start(*setup, z, streams.jax_keys()[0])
            step = _optimise.lower(*setup, model, state, 0.0, next(chunks)).compile()
        for done, chunk in zip(range(0, num_steps, CHUNK), chunks, strict=False):
            raise_if_cancelled()
            rate = float(np.interp(done / num_steps, [0, 0.75], _RATES))
            # Waiting for the last call keeps the host from running far ahead with its batches.
            state, parameters, losses = step(model, jax.block_until_ready(state), rate, chunk)
            trace.append(losses)
            if done + CHUNK > 0.75 * num_steps:
                latest = jax.tree.map(lambda v: np.array(v, float), parameters)
                count = count + 1
                total = jax.tree.map(np.add, total, latest) if total else latest
            advance(CHUNK)
    guide = _as_distribution(*setup, jax.tree.map(lambda values: values / count, total))
    return jax.device_get(guide), -len(problem.y) * np.concatenate(trace, dtype=float)


def needs_float64(problem: Problem) -> bool:
    logs = problem.model.log_variance(problem.x)
    return bool(abs(logs[np.isfinite(logs)]).max(initial=0) > _FLOAT32_REACH)


def shuffled(num_rows: int, length: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless stretches of so many rows. Each pass over the rows is a permutation."""
    waiting = np.zeros(0, int)
    while True:
        while len(waiting) < length:
            waiting = np.r_[waiting, rng.permutation(num_rows)]
        rows, waiting = np.split(waiting, [length])
        yield rows


def _chunks(problem: Problem, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """`CHUNK` batches at a time, stacked and without their model."""
    for rows in shuffled(len(problem.y), CHUNK * batch_size, rng):
        batches = (Batch.of(problem, own, batch_size) for own in rows.reshape(CHUNK, -1))
        yield jax.tree.map(lambda *v: np.stack(v), *(_with_model(b, None) for b in batches))


def _with_model(batch: Batch, model: Any) -> Batch:
    return eqx.tree_at(lambda b: b.model, batch, model, is_leaf=lambda leaf: leaf is None)


def _build(shapes: tuple, kind: str, start: Any, rate: Any, key: Any) -> tuple[infer.SVI, Any]:
    def step(directions: Any, _: Any) -> Any:
        """Adam moves every entry equally far, so a factor's long rows must move more slowly."""
        return jax.tree.map(lambda d: -rate * d / math.prod(d.shape[1:]) ** 0.5, directions)

    clipped = (optax.zero_nans(), optax.clip_by_global_norm(1.0))
    adam = optax.chain(*clipped, optax.scale_by_adam(b2=0.99), optax.stateless(step))
    guide = autoguide_for(shapes, kind, start, _FIRST_SCALE)
    svi = infer.SVI(guide.model, guide, adam, BatchELBO())
    return svi, svi.init(key)


def _anywhere(shapes: tuple) -> np.ndarray:
    return np.zeros(sum(map(math.prod, shapes)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(shapes: tuple, kind: str, start: Any, key: Any) -> Any:
    return _build(shapes, kind, start, 0.0, key)[1]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _optimise(shapes: tuple, kind: str, model: Any, state: Any, rate: Any, chunk: Batch) -> tuple:
    svi = _build(shapes, kind, _anywhere(shapes), rate, state.rng_key)[0]
    state, losses = jax.lax.scan(lambda s, b: svi.update(s, _with_model(b, model)), state, chunk)
    return state, svi.get_params(state), losses


@functools.partial(jax.jit, static_argnums=(0, 1))
def _as_distribution(shapes: tuple, kind: str, parameters: Any) -> dist.Distribution:
    svi = _build(shapes, kind, _anywhere(shapes), 0.0, jax.random.PRNGKey(0))[0]
    return over_vectors(svi.guide, parameters)
