"""A narrow network's weights inside a wider one, which then computes the same function."""

import dataclasses

import jax
import numpy as np

from ..base import TRACE, Network
from .layers import READOUT


def require_wider(wide: Network, narrow: Network, num_columns: int) -> None:
    """Refuse unless `wide` has the weights of `narrow`, at the same or larger widths."""
    alike = type(wide) is type(narrow)
    if alike:
        widths = {name: getattr(narrow, name) for name in wide.widths}
        same = (dataclasses.replace(wide, **widths), narrow)
        first, second = ({n: w.shape for n, w in m.sample_sites(num_columns).items()} for m in same)
        alike = first == second
    if not alike:
        raise ValueError(
            "init must be a fit of the same kind of network. Only the widths, the scales and the "
            "likelihood's settings may differ."
        )
    for name in wide.widths:
        new = getattr(wide, name)
        old = getattr(narrow, name)
        if np.less(new, old).any():
            raise ValueError(f"init has {name}={old}, which does not fit inside {name}={new}.")


def widen_weights(
    wide: Network,
    narrow: Network,
    weights: dict[str, np.ndarray],
    fresh: dict[str, np.ndarray],
    num_columns: int,
) -> dict[str, np.ndarray]:
    """The `fresh` weights of `wide`, with those of `narrow` at the end of every axis.

    What leads from the old part into the new is all but 0, so the function stays. What leads back
    is fresh, so that the new part has a gradient.
    """
    found = jax.tree.map(np.copy, fresh)
    layout = wide.layout(num_columns)
    old_layout = narrow.layout(num_columns)
    chain = layout.weights.keys() - layout.scale_priors if layout else set()
    for name in found.keys() - chain:
        old = weights[name]
        if name == wide.linear:
            found[name] *= TRACE
        corner = _corner(found[name], old)
        corner[...] = old
        if name == READOUT:
            corner[..., :-1] *= np.sqrt((found[name].shape[-1] - 1) / (old.shape[-1] - 1))
    wide.keep_function(found, narrow)
    if layout and old_layout:
        for site, new in enumerate(layout.cores(found)):
            old = old_layout.core(weights, site)
            size, left, right = old.shape[-3:]
            grown = new.shape[-3:]
            new[..., -left:, :] *= TRACE
            if site == layout.centre:  # The new part must not close a ring by itself.
                new[..., :-left, :-right] *= TRACE
            _corner(new, old)[...] = old * np.sqrt(grown[0] * grown[1] / (size * left))
    return found


def _corner(array: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return array[tuple(slice(-size, None) for size in inside.shape)]
