"""A network's weights as NumPyro sites: sampling them, and finding them among a run's draws."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpyro

from .._arrays import Array
from .._priors import Weight

_SAME_FEATURES = "If an RBF lengthscale is sampled, set num_features."


def sample_weights(shapes: Mapping[str, Weight], prefix: str = "") -> dict[str, Array]:
    """Add a site for each array of weights to the running NumPyro model."""
    weights: dict[str, Array] = {}
    for name, weight in shapes.items():
        prior = weight.prior.distribution.expand(weight.shape).to_event(len(weight.shape))
        weights[name] = numpyro.sample(prefix + name, prior)
        if weights[name].shape != weight.shape:
            raise ValueError(
                f"The site {prefix + name!r} must have shape {weight.shape}, but got "
                f"{weights[name].shape}. Call a network outside any plate, and give Predictive "
                f"batch_ndims=2 for (chains, draws). {_SAME_FEATURES}"
            )
    return weights


def site_prefix(name: str | None) -> str:
    """What the names of a named network's sites begin with."""
    return "" if name is None else f"{name}/"


def select_weights(
    shapes: Mapping[str, Weight], given: Mapping[str, Array], prefix: str
) -> tuple[dict[str, Array], tuple[int, ...]]:
    """A network's own weights as JAX arrays, and the batch axes that they share."""
    if missing := [prefix + name for name in shapes if prefix + name not in given]:
        raise ValueError(f"weights lacks the sites {missing}; it has {list(given)}.")
    own = {name: jnp.array(given[prefix + name], float) for name in shapes}
    first = next(iter(shapes))
    batch = own[first].shape[: max(0, own[first].ndim - len(shapes[first].shape))]
    for name, weight in shapes.items():
        if own[name].shape != batch + weight.shape:
            raise ValueError(
                f"The weights {prefix + name!r} must have shape {batch + weight.shape}, but got "
                f"{own[name].shape}. {_SAME_FEATURES}"
            )
    return own, batch
