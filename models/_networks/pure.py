"""The pure MPS (Eq. 8)."""

from collections.abc import Iterator
from typing import final

import numpy as np
import numpyro

from .._arrays import Array, pairings
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .._tensor.layout import CENTRE
from .base import Bond, Multilinear, Visit, Weights
from .mps import FixedFeatureChain
from .parts.random_kernel import Gram, Randomness
from .parts.sites import sample_scale


@final
class PureMPS(FixedFeatureChain):
    """`f(x) = amplitude * Tr prod_k (sum_j phi_j(x_k) A_k[j] / sqrt(D_k))`, the paper's Eq. 8.

    Its covariance is `amplitude**2 * prod_k phi(x_k) . phi(x'_k)` at every width, and it tends to
    a GP as `bond_dim` grows.

    Args:
        num_sites: The number of cores. Site `k` reads column `k mod d`, of `d` columns.
        bond_dim: The size `D` of the bonds between cores: one for all, or one for each. Entry `k`
            joins sites `k` and `k + 1`, and a ring has one more, which joins its ends.
        amplitude: The overall scale of `f`: a number, or a NumPyro prior to infer it.
        boundary: `"periodic"` for a ring, or `"open"` for a chain whose end bonds have size 1.
        feature_map: `phi`: one of the feature maps, or a JAX function from a number to a vector;
            or a list with one for each site.
        residual: Make the first feature's slice of each inner core the identity. The limit is the
            same, and the distance from it no longer grows with the sites. The end cores stay whole,
            or in a ring the middle one.
        scale_prior: A NumPyro prior on each site's scale, which multiplies its features after the
            first. A site whose scale is near 0 ignores its column, if the first is constant.
        share_cores: Under `Categorical`, give the classes one chain, whose middle core has a leg
            for the label. That core stays whole in a residual chain.
        core_prior: A NumPyro distribution, or one for each site; normal by default. It gives the
            shape only: draws are divided by its standard deviation.
        likelihood: The distribution of `y` given `f`. By default `Gaussian(HalfNormal(1))`.
        num_outputs: The columns of `y`, which share all cores but the one with the label leg. Each
            has its own copy of the `likelihood`, or its entry of a list. NaN is a missing target.

    Example:
        >>> kernel = PureMPS(num_sites=2, bond_dim=4).limit_kernel()
        >>> float(kernel([0.5], [0.5])[0, 0])
        0.25
    """

    widths = ("bond_dim",)
    scales = ("amplitude",)
    output_scales = ("amplitude",)
    scaled_weights = {"amplitude": (CENTRE, slice(None))}  # noqa: RUF012
    linear = CENTRE

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `phi(x_k)`, `(columns, features, rows)`."""
        chain = self.layout(len(inputs))
        # Each core A_k is (features, left bond, right bond), with entries from `core_prior`, which
        # is Normal(0, 1) by default. Like cores share one array: "centre_core", "cores_0", ...
        cores = {
            name: numpyro.sample(name, array.distribution)
            for name, array in chain.core_arrays.items()
        }
        amplitude = sample_scale("amplitude", self.amplitude)
        if self.scale_prior is not None:
            site_scale = numpyro.sample("site_scale", independent(self.scale_prior, self.num_sites))
            inputs = chain.scale_sites(inputs, site_scale)
        # amplitude * Tr prod_k (sum_j inputs[k, j] * A_k[j] / sqrt(D_k)), in _tensor/layout.py
        return chain.contract(cores, inputs, amplitude)

    def covariance(self, x1: Array, x2: Array) -> Array:
        """The limit kernel. `product_kernel` is the same, in a form that cannot overflow."""
        self.require_fixed_scales()
        phi1, phi2 = (self.site_features({}, self.encode(x)) for x in (x1, x2))
        return self.amplitude**2 * (phi1.mT @ phi2).prod(0)

    # The same network in the forms that the samplers and the theory use.

    def _centre(self) -> int:
        """The output is linear only in a whole core, and an open residual chain has its ends."""
        at_end = (
            self.residual
            and self.boundary == "open"
            and not self.share_cores
            and self.num_outputs == 1
        )
        return self.num_sites - 1 if at_end else super()._centre()

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return self.layout(num_columns).weights

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        return self._centre_block(weights, inputs)

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        return self.product_kernel(x1, x2)

    def multilinear(self, num_columns: int) -> Multilinear:
        return Multilinear(self.layout(num_columns), self.typical_amplitude, self.feature_map)

    @property
    def is_multilinear(self) -> bool:
        return self.scale_prior is None

    def visit_cores(self, weights: Weights, inputs: Array) -> Iterator[Visit]:
        chain = self.layout(len(inputs))
        scales = chain.scales(self.drawn_scale(weights, "amplitude"))[..., None, None]
        features = [
            chain.site_features(inputs, k) * scales[..., k, :, :] for k in range(self.num_sites)
        ]
        cores = chain.cores(weights)
        rights: list[Array] = [None]
        for k in range(self.num_sites - 1, 0, -1):
            rights.append(chain.extend(k, rights[-1], cores[k], features[k], -1))
        left = None
        for k, (core, phi) in enumerate(zip(cores, features, strict=True)):
            right = rights.pop()
            if chain.residual[k]:
                offset = chain.through_identity(k, left, phi, right)
                yield Visit(core, chain.block(left, phi[..., 1:, :], right), offset)
            else:
                yield Visit(core, chain.block(left, phi, right))
            left = chain.extend(k, left, core, phi, 1)

    def bonds_of(self, weights: Weights, num_columns: int) -> Iterator[Bond]:
        chain = self.layout(num_columns)
        cores = chain.cores(weights)
        for k in range(self.num_sites - 1):
            if not (chain.residual[k] or chain.residual[k + 1]):
                yield Bond(cores[k], cores[k + 1])

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        return self._core_kernel(random, inputs, self.num_sites - 1, num_anchors)

    def four_point(self, x: np.ndarray) -> float:
        features, log_std = self._unit_features(x)
        features = features[np.arange(self.num_sites) % len(features)]
        terms = pairings(features.mT @ features), features[:, 0].prod(-1)
        return self.layout(x.shape[1]).four_point(*terms) * np.exp(log_std.sum())

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        terms = self._identity_terms(x) if self.residual else 0.0
        values = self.layout(x.shape[1]).kurtosis(terms)
        return self._where_varying(x, values)

    def convergence_order(self) -> int:
        return 2 if self.boundary == "periodic" else 1
