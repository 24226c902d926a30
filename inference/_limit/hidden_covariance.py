"""The hidden network's covariance at finite width (Eq. 22): by Monte Carlo, and by Taylor."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...models import MPSHiddenNetwork
from ...models._checks import NoFormula, as_count, as_inputs, as_scale
from ...models._networks.base import require_network
from ...models._networks.parts.activations import activate, expected_product
from ...models._tensor.layout import CENTRE
from .._posterior.draws import draw_weights
from .._posterior.prior import batched
from .._runtime.memory import require_memory
from .check import MAX_CHECK_ROWS, Estimate


def monte_carlo_covariance(
    model: MPSHiddenNetwork,
    x: Any,
    num_samples: int = 10_000,
    *,
    centre: Any = 0.0,
    variance: float = 1.0,
    seed: int = 0,
) -> Estimate:
    """Estimate `E[f(x) f(x')]`, `(rows, rows)`, with its standard error, by Eq. 22.

    Each draw is of the shared cores. Given them a hidden unit's input is normal, so its own core is
    integrated exactly. With a non-normal central core or a `centre`, that core is drawn too.

    Args:
        centre, variance: Draw the cores as `centre + sqrt(variance) * prior draw`, as
            `taylor_covariance` assumes. The defaults give the model's own prior.
    """
    model, x, means = _prepare(model, x, centre)
    spread = as_scale(variance, "variance") ** 0.5
    count = as_count(num_samples, "num_samples", 2)
    chain = model.layout(x.shape[1])
    exact_centre = chain.weights[CENTRE].prior.is_normal and not means[CENTRE].any()
    shapes = {n: w for n, w in chain.weights.items() if not (exact_centre and n == CENTRE)}

    def draw(size: int, rng: np.random.Generator) -> np.ndarray:
        drawn = draw_weights(shapes, size, rng).items()
        weights = {n: means[n] * shapes[n].prior.std + spread * w for n, w in drawn}
        block = model.shared_block(weights, inputs)
        if exact_centre:
            gram = np.broadcast_to(variance * block.gram(), (size, len(x), len(x)))
            diagonal = gram.diagonal(0, 1, 2)
            return expected_product(model.activation, diagonal[..., None], diagonal[:, None], gram)
        hidden = activate(model.activation, block.apply(weights[CENTRE].reshape(size, -1)))
        return hidden[:, :, None] * hidden[:, None]

    per_row = len(x) + model.floats_per_row(x.shape[1])
    floats = sum(weight.size for weight in shapes.values()) + len(x) * per_row
    require_memory(4 * floats, "A draw of the cores", "Use a smaller width.")
    first = second = origin = None
    with jax.enable_x64(True):
        inputs = model.encode(x)
        for batch in batched(draw, floats)(count, np.random.default_rng(as_count(seed, "seed", 0))):
            if origin is None:  # Sums about a first draw keep a small variance accurate.
                origin = batch[0]
                first = 0
                second = 0
            first = first + (batch - origin).sum(0)
            second = second + ((batch - origin) ** 2).sum(0)
    assert first is not None
    assert second is not None
    error = np.sqrt(np.maximum(second - first**2 / count, 0) / (count * (count - 1)))
    mean = model.output_bias_std**2 + model.output_std**2 * (origin + first / count)
    return Estimate(mean, model.output_std**2 * error)


def taylor_covariance(model: MPSHiddenNetwork, x: Any, centre: Any, variance: float) -> np.ndarray:
    """`E[f(x) f(x')]`, `(rows, rows)`, by the expansion of section 3.4.2 and appendix C.

    It is for cores drawn as `N(centre, variance)`, not for the model's own prior, and its error is
    of order `variance**2`. The activation must be smooth.

    Args:
        centre: One array for each site, of shape `(features, left bond, right bond)` and in the
            units of a unit-variance core; or one number for all entries. Hidden units share it.
            A residual core's identity is left out.

    Warns:
        UserWarning: If every gradient vanishes at `centre`, as it does at zero with several sites.
    """
    model, x, means = _prepare(model, x, centre)
    variance = as_scale(variance, "variance")
    chain = model.layout(x.shape[1])
    if model.activation in ("relu", jax.nn.relu):
        raise NoFormula("relu has a kink, so no Taylor expansion. Use monte_carlo_covariance.")
    size = sum(weight.size for weight in chain.weights.values())
    require_memory(4 * size * len(x), "The expansion", "Use a smaller width or fewer rows.")
    with jax.enable_x64(True):
        inputs = jnp.array(model.encode(x))

        def psi(weights: dict[str, Any]) -> tuple[Any, Any]:
            raw = {name: w * chain.weights[name].prior.std for name, w in weights.items()}
            values = model.shared_block(raw, inputs).apply(raw[CENTRE].reshape(-1))
            return values, values

        jacobians, values = jax.jit(jax.jacrev(psi, has_aux=True))(means)
        a = functools.partial(activate, model.activation)
        derivatives = (a, jax.grad(a), jax.grad(jax.grad(a)))
        level, slope, curve = (np.array(jax.vmap(each)(values)) for each in derivatives)
    gradients = np.hstack([np.array(j).reshape(len(x), -1) for j in jacobians.values()])
    gram = gradients @ gradients.T
    if not gram.any():
        warnings.warn(
            "The expansion is degenerate: every gradient vanishes at this centre, so it gives the "
            "constant a(0)**2. Use a non-zero centre, or monte_carlo_covariance.",
            stacklevel=2,
        )
    # psi is linear in each single weight, so the Hessian's diagonal is a''(psi) * gradient**2.
    bend = np.outer(curve * gram.diagonal(), level)
    product = np.outer(level, level) + variance * (
        np.outer(slope, slope) * gram + (bend + bend.T) / 2
    )
    return model.output_bias_std**2 + model.output_std**2 * product


def _prepare(model: Any, x: Any, centre: Any) -> tuple[MPSHiddenNetwork, np.ndarray, dict]:
    """The model with one hidden unit, the checked rows, and the centre laid out as weights."""
    if not isinstance(model, MPSHiddenNetwork):
        raise ValueError(
            f"Expected an MPSHiddenNetwork, but got {type(model).__name__}. The other networks' "
            "covariance is their limit_kernel() at every width."
        )
    require_network(model)
    model.require_fixed_scales()
    x = as_inputs(x)
    if len(x) > MAX_CHECK_ROWS:
        raise ValueError(f"x takes at most {MAX_CHECK_ROWS} rows, but got {len(x):,}.")
    with jax.enable_x64(True):
        model.check_kernel(x)
    chain = model.layout(x.shape[1])
    require_memory(
        sum(w.size for w in chain.weights.values()), "The centre", "Use a smaller width."
    )
    means = {name: np.zeros(weight.shape) for name, weight in chain.weights.items()}
    wanted = [core.shape for core in chain.cores(means)]
    cores = [np.full(s, centre) for s in wanted] if np.isscalar(centre) else list(centre)
    if (shapes := [np.shape(core) for core in cores]) != wanted:
        raise ValueError(f"centre must hold arrays of shapes {wanted}, but got {shapes}.")
    for site, core in enumerate(cores):
        chain.core(means, site)[...] = core
        if not np.isfinite(chain.core(means, site)).all():
            raise ValueError(f"centre holds NaN or infinity at site {site}.")
    return dataclasses.replace(model, num_hidden=1), x, means
