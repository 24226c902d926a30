"""The canonical polyadic (CP) network."""

import itertools
from collections.abc import Iterator
from typing import Self, final

import equinox as eqx
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .base import Bond, Visit, Weights
from .features import FixedFeatureNetwork
from .parts.sites import sample_scale

FIRST, OTHERS = "first_factor", "factors"


@final
class CPNetwork(FixedFeatureNetwork):
    """`f(x) = amplitude / sqrt(rank) * sum_r prod_k A_k[r] . phi(x_k)`.

    It has the covariance of `PureMPS` at every rank, and so the same limit. Its kurtosis is
    `3 + (3**num_sites - 3) / rank`, so the rank must grow exponentially in the sites.

    Args:
        num_sites: The number of factors, from 2. Site `k` reads column `k mod d`, of `d` columns.
        rank: The number of products that are summed.

    `amplitude`, `feature_map`, `share_cores`, `likelihood` and `num_outputs` are those of
    `PureMPS`. The first factor has the label leg.

    Example:
        >>> from tngp.models import kurtosis
        >>> kurtosis(CPNetwork(num_sites=3, rank=8), [0.5])
        array([6.])
    """

    rank: int = eqx.field(static=True)

    widths = ("rank",)
    scales = ("amplitude",)
    output_scales = ("amplitude",)
    scaled_weights = {"amplitude": (FIRST, slice(None))}  # noqa: RUF012
    linear = FIRST
    fewest_sites = 2

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `phi(x_k)`, `(columns, features, rows)`."""
        shape = (self.rank, inputs.shape[1])
        first = numpyro.sample("first_factor", independent(dist.Normal(), *shape))
        others = numpyro.sample("factors", independent(dist.Normal(), self.num_sites - 1, *shape))
        amplitude = sample_scale("amplitude", self.amplitude)
        phi = self._scaled_features(inputs, amplitude)  # (sites, features, rows)
        products = (first @ phi[..., 0, :, :]) * (others @ phi[..., 1:, :, :]).prod(-3)
        return products.sum(-2) / self.rank**0.5

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel, `amplitude**2 * prod_k phi(x_k) . phi(x'_k)`."""
        return self.product_kernel(x1, x2)

    # The same network in the forms that the samplers and the theory use.

    def weights(self, num_columns: int) -> dict[str, Weight]:
        shape = (self.rank, max(self.site_sizes(num_columns)))
        return {FIRST: Weight(shape), OTHERS: Weight((self.num_sites - 1, *shape))}

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        phi = self._scaled_features(inputs, self.drawn_scale(weights, "amplitude"))
        rest = (weights[OTHERS] @ phi[..., 1:, :, :]).prod(-3) / self.rank**0.5
        return LinearBlock((rest, phi[..., 0, :, :]))

    def floats_per_row(self, num_columns: int) -> int:
        return self.num_sites * (self.rank + max(self.site_sizes(num_columns)))

    @property
    def is_multilinear(self) -> bool:
        return True

    def visit_cores(self, weights: Weights, inputs: Array) -> Iterator[Visit]:
        scaled = self._scaled_features(inputs, self.drawn_scale(weights, "amplitude"))
        sites = list(zip(_factors(weights), np.moveaxis(scaled, -3, 0), strict=True))
        later = [np.full((self.rank, inputs.shape[-1]), self.rank**-0.5)]
        for factor, phi in sites[:0:-1]:
            later.append(later[-1] * (factor @ phi))
        earlier = 1.0
        for factor, phi in sites:
            yield Visit(factor, LinearBlock((earlier * later.pop(), phi)))
            earlier = earlier * (factor @ phi)

    def bonds_of(self, weights: Weights, num_columns: int) -> Iterator[Bond]:
        for left, right in itertools.pairwise(_factors(weights)):
            yield Bond(left.mT, right, is_diagonal=True)

    def keep_function(self, weights: Weights, narrow: Self) -> None:
        weights[FIRST][...] *= (self.rank / narrow.rank) ** 0.5

    def four_point(self, x: np.ndarray) -> float:
        """Two different products pair up like a GP, and one product does so at each site apart."""
        pairs, size = self._site_pairings(x)
        return size * ((1 - 1 / self.rank) * pairs.prod(0).sum() + pairs.sum(1).prod() / self.rank)

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        return self._where_varying(x, 3 + (np.float64(3) ** self.num_sites - 3) / self.rank)


def _factors(weights: Weights) -> list[np.ndarray]:
    return [weights[FIRST], *np.moveaxis(weights[OTHERS], -3, 0)]
