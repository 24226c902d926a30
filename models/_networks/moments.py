"""Exact fourth moments: how far a finite network's prior is from normal."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from .._checks import NoFormula, as_inputs, as_scale, require_in_range
from .base import Network, require_network

_BOUNDLESS = 2**60
"""A width whose inverse is lost in rounding."""


def four_point(model: Network, x: Any) -> float:
    """`E[f(x_1) f(x_2) f(x_3) f(x_4)]` under the prior, for the four rows of `x`.

    For a chain it is `amplitude**4 Tr prod_k M_k W_k`, where `W_k` holds the three pairings of site
    `k`'s features, and `M_k` has 1 on its diagonal and `1 / D_k` elsewhere. At a residual site, the
    product of the four first features bypasses `M_k`. Layers of neurons need
    one integral, found by quasi-Monte Carlo to about 1e-4.

    Raises:
        ValueError: For non-normal cores and for the hidden network, which have no such formula.
    """
    x = _check(model, x)
    if len(x) != 4:
        raise ValueError(f"x must have 4 rows, one for each factor, but got {len(x)}.")
    with jax.enable_x64(True):
        require_in_range(2 * model.log_variance(x), np.float64, "The fourth moment")
        return float(model.four_point(x))


def kurtosis(model: Network, x: Any) -> np.ndarray:
    """The prior's exact `E[f**4] / E[f**2]**2` at each row of `x`. A GP's is 3.

    Raises:
        ValueError: For non-normal cores and for the hidden network, which have no such formula.

    Example:
        >>> from tngp.models import PureMPS
        >>> kurtosis(PureMPS(num_sites=3, bond_dim=2, boundary="open"), [0.5])
        array([12.])
    """
    x = _check(model, x)
    values = _kurtosis(model, x)
    if np.isinf(values).any():
        raise ValueError("The kurtosis is outside the range of float64. Widen the network.")
    return values


def minimum_width(
    model: Network, x: Any, tolerance: float = 0.1, *, fixed: Collection[str] = ()
) -> int:
    """The smallest `width` at which `model.with_width(width)` has an excess kurtosis of at most
    `tolerance` at every row of `x`.

    Args:
        fixed: The names of widths to leave as they are, such as `"phys_dim"`.

    Raises:
        ValueError: Where `kurtosis` does, and if the fixed widths alone exceed the tolerance.

    Example:
        >>> from tngp.models import PureMPS
        >>> minimum_width(PureMPS(num_sites=5, bond_dim=2), [0.5], tolerance=0.1)
        26
    """
    x = _check(model, x)
    tolerance = as_scale(tolerance, "tolerance")
    if tolerance < 1e-9:
        raise ValueError(f"tolerance must be at least 1e-9, but got {tolerance}.")

    @functools.cache
    def enough(width: int) -> bool:
        return bool(_kurtosis(model.with_width(width, fixed=fixed), x).max() - 3 <= tolerance)

    if fixed and not enough(_BOUNDLESS):
        raise NoFormula("The fixed widths alone keep the excess kurtosis above the tolerance.")
    narrow = 0
    wide = 1
    while not enough(wide):
        narrow = wide
        wide = 2 * wide
    while wide - narrow > 1:
        middle = (narrow + wide) // 2
        narrow, wide = (narrow, middle) if enough(middle) else (middle, wide)
    return wide


def _check(model: Network, x: Any) -> np.ndarray:
    require_network(model)
    model.require_fixed_scales()
    x = as_inputs(x)
    model.weights(x.shape[1])
    return x


def _kurtosis(model: Network, x: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True), np.errstate(all="ignore"):
        values = model.kurtosis(x)
    if np.isnan(values).any():
        row = np.isnan(values).argmax()
        raise ValueError(f"The prior has no variance at row {row}, so it has no kurtosis there.")
    return values
