"""The pure MPS (Eq. 8)."""

from typing import final

import numpy as np

from .._arrays import Array, pairings
from .._priors import Weight
from .._tensor.blocks import LinearBlock
from .._tensor.layout import CENTRE
from .base import Multilinear, Weights
from .mps import FixedFeatureNetwork
from .random_kernel import Gram, Randomness


@final
class PureMPS(FixedFeatureNetwork):
    """`f(x) = amplitude * Tr prod_k (sum_j phi_j(x_k) A_k[j] / sqrt(D_k))`, the paper's Eq. 8.

    Its covariance is `amplitude**2 * prod_k phi(x_k) . phi(x'_k)` at every width, and it tends to
    a GP as `bond_dim` grows.

    Args:
        num_sites: The number of cores. Site `k` reads column `k mod d`, of `d` columns.
        bond_dim: The size `D` of the bonds between cores: one for all, or one for each. Entry `k`
            joins sites `k` and `k + 1`, and a ring has one more, which joins its ends.
        amplitude: The overall scale of `f`.
        boundary: `"periodic"` for a ring, or `"open"` for a chain whose end bonds have size 1.
        feature_map: `phi`: one of the feature maps, or a JAX function from a number to a vector.
        core_prior: A NumPyro distribution, or one for each site; normal by default. It gives the
            shape only: draws are divided by its standard deviation.
        likelihood: The distribution of `y` given `f`. By default `Gaussian(HalfNormal(1))`.

    Example:
        >>> kernel = PureMPS(num_sites=2, bond_dim=4).limit_kernel()
        >>> float(kernel([0.5], [0.5])[0, 0])
        0.25
    """

    widths = ("bond_dim",)
    scales = ("amplitude",)
    _output_scales = ("amplitude",)
    linear = CENTRE

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return self._layout(num_columns).weights

    def _block(self, weights: Weights, inputs: Array) -> LinearBlock:
        return self._layout(len(inputs)).centre_block(weights, inputs, self.amplitude)

    def _kernel(self, x1: Array, x2: Array | None) -> Array:
        return self._chain_kernel(x1, x2)

    def _multilinear(self, num_columns: int) -> Multilinear:
        return Multilinear(self._layout(num_columns), self.amplitude, self.feature_map)

    def _random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        return self._core_kernel(random, inputs, self.num_sites - 1, num_anchors)

    def _four_point(self, x: np.ndarray) -> float:
        features, log_std = self._unit_features(x)
        by_column = pairings(features.mT @ features)
        by_site = by_column[np.arange(self.num_sites) % x.shape[1]]
        return self._layout(x.shape[1]).four_point(by_site) * np.exp(log_std.sum())

    def _kurtosis(self, x: np.ndarray) -> np.ndarray:
        return np.where(
            np.isneginf(self._log_variance(x)), np.nan, self._layout(x.shape[1]).kurtosis()
        )

    def _convergence_order(self) -> int:
        return 2 if self.boundary == "periodic" else 1
