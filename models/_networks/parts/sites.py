"""A network's weights as sample sites: drawing them, and finding them among a run's draws."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from ..._arrays import Array
from ..._priors import Weight, independent

_SAME_FEATURES = "If an RBF lengthscale is sampled, set num_features."


def sample_weights(weights: Mapping[str, Weight]) -> dict[str, Array]:
    """Add a sample site for each array of weights to the running NumPyro model."""
    return {name: numpyro.sample(name, weight.distribution) for name, weight in weights.items()}


def sample_scale(name: str, scale: Any) -> Array:
    """A number as it is, or a draw from a prior."""
    return numpyro.sample(name, scale) if isinstance(scale, dist.Distribution) else scale


class ForEachFunction(Messenger):
    """An effect handler that tells a story of one function for all that a likelihood reads.

    Like a plate, it gives sample sites a first axis: those whose shape in `sites` has one.
    """

    def __init__(self, sites: Mapping[str, Weight]) -> None:
        super().__init__()
        self.sites = sites

    def process_message(self, msg: dict) -> None:
        if msg["type"] == "sample" and msg["name"] in self.sites:
            shape = msg["expected_shape"] = self.sites[msg["name"]].shape
            if len(shape) > msg["fn"].event_dim:
                msg["fn"] = independent(msg["fn"], shape[0])

    def postprocess_message(self, msg: dict) -> None:
        shape = msg.get("expected_shape")
        if shape is not None and jnp.shape(msg["value"]) != shape:
            raise ValueError(
                f"The site {msg['name']!r} must have shape {shape}, but got "
                f"{jnp.shape(msg['value'])}. Call a network outside any plate, and give Predictive "
                f"batch_ndims=2 for (chains, draws). {_SAME_FEATURES}"
            )


def select_weights(
    shapes: Mapping[str, Weight], given: Mapping[str, Array], network: str | None
) -> tuple[dict[str, Array], tuple[int, ...]]:
    """A network's own weights as JAX arrays, and the batch axes that they share."""
    prefix = "" if network is None else f"{network}/"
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
