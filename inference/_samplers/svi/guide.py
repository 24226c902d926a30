"""NumPyro's SVI and autoguides, on a `Target`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro import infer
from numpyro.infer import autoguide
from numpyro.infer.util import log_density

from ..._runtime.streams import Streams
from ..runner import State
from ..target import Target
from .kronecker import AutoKroneckerNormal

RANK = 8
GUIDES: dict[str, Callable[..., Any]] = {
    "mean-field": autoguide.AutoDiagonalNormal,
    "low-rank": functools.partial(autoguide.AutoLowRankMultivariateNormal, rank=RANK),
    "full-rank": autoguide.AutoMultivariateNormal,
    "kronecker": AutoKroneckerNormal,
}
_FIRST_SCALE = 0.37
"""Between the prior's 1 and the small spread of what the data pin down."""
_RATES = (0.08, 0.004)
"""Adam's first rate crosses the prior in some tens of steps, and its last barely jitters."""
_CHUNK = 50
"""Steps in one compiled call, between which the progress bar moves."""
PARTICLES = 4
"""On small problems they cost little more than one, and halve the gradient's noise."""


def fit_guide(
    target: Target,
    kind: str,
    num_steps: int,
    streams: Streams,
    init: State | None,
    advance: Callable[[int], None],
) -> tuple[dist.Distribution, np.ndarray]:
    """Maximise the ELBO with Adam; return the guide over the target's vector, and each step's ELBO.

    The rate falls over the first half and then stays, so that the second half can show whether the
    ELBO still rises. The guide is averaged over the last quarter.
    """
    start = target.initial(streams, init)[0] if target.size else np.zeros(1)
    state = _start(target, kind, start, streams.jax_keys()[0])
    trace = []
    average = None
    count = 0
    for done in range(0, num_steps, _CHUNK):
        rate = float(np.interp(2 * done / num_steps, [0, 1], _RATES))
        state, parameters, losses = _optimise(target, kind, start, state, rate)
        trace.append(-np.array(losses))
        if done + _CHUNK > 0.75 * num_steps:
            count += 1
            latest = jax.tree.map(np.array, parameters)
            average = {n: v + (latest[n] - v) / count for n, v in (average or latest).items()}
        advance(_CHUNK)
    return jax.device_get(_as_distribution(target, kind, start, average)), np.concatenate(trace)


def flat_model(target: Target) -> None:
    """The target as one site. An autoguide needs a coordinate, so an empty one gets a spare."""
    support = dist.constraints.real_vector
    shape = (target.size,)
    if target.size:
        z = numpyro.sample("z", dist.ImproperUniform(support, (), shape))
    else:
        z = jnp.asarray(numpyro.sample("z", dist.Normal(jnp.zeros(1)).to_event(1)))[:0]
    with numpyro.handlers.block():  # The target's own sites are not the guide's to fill.
        potential = target.potential(z)
    numpyro.factor("density", -potential)


class _PathELBO(infer.ELBO):
    """The ELBO with only the path derivative (Roeder and others, 2017).

    The gradient's noise then vanishes as the guide nears the posterior.
    """

    def loss(self, rng_key: Any, param_map: Any, model: Any, guide: Any, *_: Any, **__: Any) -> Any:
        posterior = over_vectors(guide, param_map)
        z = posterior.sample(rng_key, (self.num_particles,))
        log_joint = jax.vmap(lambda point: log_density(model, (), {}, {"z": point})[0])(z)
        return (jax.lax.stop_gradient(posterior).log_prob(z) - log_joint).mean()


def autoguide_for(shapes: tuple, kind: str, start: Any, scale: float) -> Any:
    """The guide of a vector that holds arrays of these shapes. It needs no more of the model."""
    support = dist.constraints.real_vector
    size = sum(map(math.prod, shapes))

    def vector() -> None:
        numpyro.sample("z", dist.ImproperUniform(support, (), (size,)))

    own = {"shapes": shapes} if GUIDES[kind] is AutoKroneckerNormal else {}
    init_loc_fn = infer.init_to_value(values={"z": start})
    return GUIDES[kind](vector, init_loc_fn=init_loc_fn, init_scale=scale, **own)


def over_vectors(guide: Any, parameters: Any) -> Any:
    """The guide's distribution. NumPyro gives a diagonal one as a batch of numbers."""
    posterior = guide.get_posterior(parameters)
    return posterior.to_event(len(posterior.batch_shape))


def _build(target: Target, kind: str, start: Any, rate: Any, key: Any) -> tuple[infer.SVI, Any]:
    """NumPyro's SVI and its first state. Built under `jit`, it keeps the data as arguments."""
    shapes = tuple(site.shape for site in target.sites.values()) or ((1,),)
    model = functools.partial(flat_model, target)
    guide = autoguide_for(shapes, kind, start, _FIRST_SCALE)

    def step(directions: Any, _: Any) -> Any:
        """Adam moves every entry equally far, so a factor's long rows must move more slowly."""
        return jax.tree.map(
            lambda d: -rate * d / max(1, np.prod(d.shape[1:]) / RANK) ** 0.5, directions
        )

    adam = optax.chain(optax.zero_nans(), optax.scale_by_adam(b2=0.99), optax.stateless(step))
    svi = infer.SVI(model, guide, adam, _PathELBO(PARTICLES))
    return svi, svi.init(key)


@functools.partial(jax.jit, static_argnames="kind")
def _start(target: Target, kind: str, start: Any, key: Any) -> Any:
    return _build(target, kind, start, 0.0, key)[1]


@functools.partial(jax.jit, static_argnames="kind")
def _optimise(target: Target, kind: str, start: Any, state: Any, rate: Any) -> tuple:
    svi = _build(target, kind, start, rate, state.rng_key)[0]
    state, losses = jax.lax.scan(lambda state, _: svi.update(state), state, length=_CHUNK)
    return state, svi.get_params(state), losses


@functools.partial(jax.jit, static_argnames="kind")
def _as_distribution(target: Target, kind: str, start: Any, parameters: Any) -> dist.Distribution:
    guide: Any = _build(target, kind, start, 0.0, jax.random.PRNGKey(0))[0].guide
    return over_vectors(guide, parameters)
