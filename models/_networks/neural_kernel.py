"""The neural-kernel MPS (Eq. 15 and 16)."""

from typing import Any, final

import equinox as eqx
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, namespace, pairings
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .._tensor.layout import CENTRE
from .base import Multilinear, Weights
from .mps import ChainNetwork
from .parts.activations import (
    Activation,
    activate,
    as_activation,
    even_moments,
    expected_four,
    lift,
)
from .parts.layers import NEURONS, affine_inputs, affine_kernel, scale_inputs
from .parts.random_kernel import Gram, Randomness
from .parts.sites import sample_scale


@final
class NeuralKernelMPS(ChainNetwork):
    """An MPS whose site features are a random layer of neurons, the paper's Eq. 15 and 16.

    Site `k` has the `s = phys_dim` features `a(u_kj) / sqrt(s)`, with
    `u_kj = weight_std * w_kj . x / sqrt(d) + bias_std * b_kj`, so every site reads all of `x`. The
    covariance is `amplitude**2 * T_a[K_0]**num_sites` at every width, and the network tends to a
    GP as `bond_dim` and `phys_dim` both grow.

    Args:
        phys_dim: The number of neurons at each site.
        activation: `"erf"`, `"tanh"`, `"sigmoid"`, `"relu"`, `"gaussian"` or a JAX function.
        weight_std: The scale of the neurons' weights: a number, or a NumPyro prior to infer it.
        bias_std: Likewise, that of their biases.

    The other arguments are those of `PureMPS`, less `feature_map`, `residual` and `scale_prior`.
    """

    phys_dim: int = eqx.field(static=True, default=2)
    activation: Activation = eqx.field(static=True, default="erf", kw_only=True)
    weight_std: Any = eqx.field(default=1.0, kw_only=True)
    bias_std: Any = eqx.field(default=1.0, kw_only=True)

    widths = ("bond_dim", "phys_dim")
    scales = ("amplitude", "weight_std", "bias_std")
    output_scales = ("amplitude",)
    scaled_weights = {  # noqa: RUF012
        "weight_std": (NEURONS, slice(-1)),
        "bias_std": (NEURONS, slice(-1, None)),
    }
    linear = CENTRE

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `[x / sqrt(d), 1]`, `(columns + 1, rows)`."""
        # Each site has `phys_dim` neurons. A neuron's last weight is its bias.
        shape = (self.num_sites, self.phys_dim, len(inputs))
        neurons = numpyro.sample("neurons", independent(dist.Normal(), *shape))
        weight_std = sample_scale("weight_std", self.weight_std)
        bias_std = sample_scale("bias_std", self.bias_std)
        u = neurons @ scale_inputs(inputs, weight_std, bias_std)[..., None, :, :]
        features = activate(self.activation, u) / self.phys_dim**0.5  # Eq. 15

        # Each core A_k is (features, left bond, right bond), with entries from `core_prior`, which
        # is Normal(0, 1) by default. Like cores share one array: "centre_core", "cores_0", ...
        chain = self.layout(self.num_columns(inputs))
        cores = {
            name: numpyro.sample(name, array.distribution)
            for name, array in chain.core_arrays.items()
        }
        amplitude = sample_scale("amplitude", self.amplitude)
        # amplitude * Tr prod_k (sum_j features[k, j] * A_k[j] / sqrt(D_k)), in _tensor/layout.py
        return chain.contract(cores, features, amplitude)  # Eq. 16

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel, `amplitude**2 * T_a[K_0]**num_sites`."""
        site = lift(self.activation, self._input_kernel, x1, x2)  # T_a[K_0]
        share = self.typical_amplitude ** (
            2 / self.num_sites
        )  # Inside the power, it stays in range.
        return namespace(site).power(share * site, self.num_sites)

    def _input_kernel(self, x1: Array, x2: Array | None) -> Array:
        """`K_0 = weight_std**2 * x . x' / d + bias_std**2`, the covariance of `u`."""
        return affine_kernel(
            x1, x2, self.typical_scale("weight_std"), self.typical_scale("bias_std")
        )

    # The same network in the forms that the samplers and the theory use.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.activation = as_activation(self.activation)

    def site_sizes(self, num_columns: int) -> tuple[int, ...]:
        return (self.phys_dim,) * self.num_sites

    def weights(self, num_columns: int) -> dict[str, Weight]:
        units = Weight((self.num_sites, self.phys_dim, num_columns + 1))
        return self.layout(num_columns).weights | {NEURONS: units}

    def encode(self, x: Array) -> Array:
        return affine_inputs(x)

    def _scale_inputs(self, weights: Weights, inputs: Array) -> Array:
        weight_std = self.drawn_scale(weights, "weight_std")
        return scale_inputs(inputs, weight_std, self.drawn_scale(weights, "bias_std"))

    def num_columns(self, inputs: Array) -> int:
        return len(inputs) - 1

    def _featurise(self, neurons: Array, weights: Weights, inputs: Array) -> Array:
        """One site's features."""
        u = neurons @ self._scale_inputs(weights, inputs)
        return activate(self.activation, u) / self.phys_dim**0.5

    def site_features(self, weights: Weights, inputs: Array) -> Array:
        u = weights[NEURONS] @ self._scale_inputs(weights, inputs)[..., None, :, :]
        return activate(self.activation, u) / self.phys_dim**0.5

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        features = self.site_features(weights, inputs)
        return self._centre_block(weights, features)

    def log_variance(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            site = lift(self.activation, self._input_kernel, x, None)
            return 2 * np.log(self.typical_amplitude) + self.num_sites * np.log(site)

    def floats_per_row(self, num_columns: int) -> int:
        return super().floats_per_row(num_columns) + 2 * self.num_sites * self.phys_dim

    def multilinear(self, num_columns: int) -> Multilinear:
        return Multilinear(
            self.layout(num_columns), self.typical_amplitude, None, NEURONS, self._featurise
        )

    def randomness(self, num_columns: int) -> dict[str, Any]:
        return super().randomness(num_columns) | {NEURONS: self.weights(num_columns)[NEURONS]}

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        features = self.site_features(random, inputs)
        return self._core_kernel(random, features, self.num_sites - 1, num_anchors)

    def four_point(self, x: np.ndarray) -> float:
        pairs = pairings(lift(self.activation, self._input_kernel, x, x))
        together = expected_four(self.activation, self._input_kernel(x, x))
        site = (pairs + (together - pairs) / self.phys_dim) * self.typical_amplitude ** (
            4 / self.num_sites
        )
        return self.layout(x.shape[1]).four_point(np.tile(site, (self.num_sites, 1)))

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        second, fourth = even_moments(self.activation, self._input_kernel(x, None))
        site = 1 + (fourth / second**2 - 1) / self.phys_dim
        return self.layout(x.shape[1]).kurtosis() * site**self.num_sites
