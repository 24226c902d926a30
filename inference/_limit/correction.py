"""The finite network's posterior mean, to first order in one over the width."""

from typing import Any

import jax
import numpy as np

from ...models._checks import NoFormula, as_inputs
from ...models._networks.base import Network
from .._runtime.memory import require_gp_size
from .._samplers.fit import check_data


def mean_correction(model: Network, x: Any, y: Any, x_new: Any) -> np.ndarray:
    """`finite posterior mean - GP posterior mean` at `x_new`, to first order in `1 / bond_dim`.

    The cost is `O(sites * rows**3)`, whatever the width. The neglected terms are of relative size
    `rows / bond_dim` or more, so trust it to a tenth only from some twenty times the rows.

    Raises:
        ValueError: Unless the model is an open `PureMPS` with normal cores and fixed noise, and
            every bond is at least the number of training rows.
    """
    x, y = check_data(model, x, y)
    x_new = as_inputs(x_new, "x_new", x.shape[1])
    model.require_fixed_scales()
    structure = model.multilinear(x.shape[1])
    if not structure or not structure.feature_map or structure.layout.is_ring:
        raise NoFormula("The first-order correction holds only for an open PureMPS.")
    chain = structure.layout
    count = len(x)
    if any(chain.residual):
        raise NoFormula(
            "The first-order correction rests on Wishart bonds, which are not residual."
        )
    likelihood = model.likelihood
    if likelihood.priors or not likelihood.is_plain_noise(count) or not chain.is_normal:
        raise NoFormula("The first-order correction needs normal cores and fixed noise.")
    if model.smallest_width < count:
        raise NoFormula(
            f"The first-order correction needs a width of at least the {count:,} training rows, "
            f"but got {model.smallest_width:,}."
        )
    require_gp_size(count + len(x_new), "Use fewer training or new rows.")
    with jax.enable_x64(True):
        features = model.encode(np.concatenate([x, x_new]))

    def product(sites: range) -> np.ndarray:
        """The product of these sites' kernels, `(all rows, training rows)`."""
        total = np.ones((features.shape[-1], count))
        for phi in (chain.site_features(features, site) for site in sites):
            total *= phi.T @ phi[:, :count]
        return total

    kernel = structure.amplitude**2 * product(range(chain.num_sites))
    noise = likelihood.normal_form(y, likelihood.fixed_parameters).variance
    precision = np.linalg.inv(kernel[:count] + noise * np.eye(count))
    alpha = precision @ y
    total = np.zeros(len(kernel))
    for bond in range(1, chain.num_sites):
        left = product(range(bond))
        right = structure.amplitude**2 * product(range(bond, chain.num_sites))
        inner_left = left[:count]
        inner_right = right[:count]
        # The sum over b, c, d of R_ab R_cd (L_ac L_bd + L_ad L_bc) times
        # alpha_b (alpha_c alpha_d - P_cd) / 2 - P_bc alpha_d, as R_ab middle_bc L_ac.
        curvature = inner_right * (np.outer(alpha, alpha) - precision)
        middle = alpha[:, None] * (inner_left @ curvature)
        middle -= precision * ((inner_left * alpha) @ inner_right)
        middle -= ((precision * inner_left) @ inner_right) * alpha
        total += ((right @ middle) * left).sum(1) / chain.bonds[bond]
    return total[count:] - kernel[count:] @ (precision @ total[:count])
