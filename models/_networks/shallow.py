"""The ordinary network with one hidden layer (Eq. 7)."""

from typing import Any, final

import equinox as eqx
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, pairings
from .._likelihoods.forms import per_row
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .base import Weights
from .numpy_network import NumPyNetwork
from .parts.activations import (
    Activation,
    activate,
    as_activation,
    even_moments,
    expected_four,
    lift,
)
from .parts.layers import (
    NEURONS,
    READOUT,
    affine_inputs,
    affine_kernel,
    readout_block,
    readout_kernel,
    scale_inputs,
)
from .parts.random_kernel import Gram, Randomness
from .parts.sites import sample_scale


@final
class ShallowNetwork(NumPyNetwork):
    """`f(x) = output_bias_std * b + output_std / sqrt(L) * sum_l w_l a(u_l)`, of Theorem 1.

    Here `u_l = weight_std * w_l . x / sqrt(d) + bias_std * b_l`. The covariance is
    `output_bias_std**2 + output_std**2 * T_a[K_0]` at every width, and the network tends to a GP
    as `L = num_hidden` grows. The arguments are those of `NeuralKernelMPS` and `MPSHiddenNetwork`.
    """

    num_hidden: int = eqx.field(static=True)
    activation: Activation = eqx.field(static=True, default="erf", kw_only=True)
    weight_std: Any = eqx.field(default=1.0, kw_only=True)
    bias_std: Any = eqx.field(default=1.0, kw_only=True)
    output_std: Any = eqx.field(default=1.0, kw_only=True)
    output_bias_std: Any = eqx.field(default=1.0, kw_only=True)

    widths = ("num_hidden",)
    scales = ("weight_std", "bias_std", "output_std", "output_bias_std")
    output_scales = ("output_std", "output_bias_std")
    linear = READOUT

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `[x / sqrt(d), 1]`, `(columns + 1, rows)`."""
        shape = (self.num_hidden, len(inputs))  # A neuron's last weight is its bias.
        neurons = numpyro.sample("neurons", independent(dist.Normal(), *shape))
        weight_std = sample_scale("weight_std", self.weight_std)
        bias_std = sample_scale("bias_std", self.bias_std)
        u = neurons @ scale_inputs(inputs, weight_std, bias_std)
        hidden = activate(self.activation, u)

        readout: Array = numpyro.sample("readout", independent(dist.Normal(), self.num_hidden + 1))
        w = readout[..., :-1, None]
        b = readout[..., -1:]
        output_std = per_row(sample_scale("output_std", self.output_std))
        output_bias_std = per_row(sample_scale("output_bias_std", self.output_bias_std))
        return output_bias_std * b + output_std * (w * hidden).sum(-2) / self.num_hidden**0.5

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel, `output_bias_std**2 + output_std**2 * T_a[K_0]`."""
        hidden = lift(self.activation, self._input_kernel, x1, x2)
        return (
            self.typical_scale("output_bias_std") ** 2
            + self.typical_scale("output_std") ** 2 * hidden
        )

    def _input_kernel(self, x1: Array, x2: Array | None) -> Array:
        """`K_0 = weight_std**2 * x . x' / d + bias_std**2`, the covariance of `u`."""
        return affine_kernel(
            x1, x2, self.typical_scale("weight_std"), self.typical_scale("bias_std")
        )

    # The same network in the forms that the samplers and the theory use.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.activation = as_activation(self.activation)

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return {
            NEURONS: Weight((self.num_hidden, num_columns + 1)),
            READOUT: Weight((self.num_hidden + 1,)),
        }

    def encode(self, x: Array) -> Array:
        return affine_inputs(x)

    def _scale_inputs(self, weights: Weights, inputs: Array) -> Array:
        weight_std = self.drawn_scale(weights, "weight_std")
        return scale_inputs(inputs, weight_std, self.drawn_scale(weights, "bias_std"))

    def num_columns(self, inputs: Array) -> int:
        return len(inputs) - 1

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        hidden = activate(self.activation, weights[NEURONS] @ self._scale_inputs(weights, inputs))
        return readout_block(hidden, *self._readout_scales(weights))

    def log_variance(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(self._input_kernel(x, None))

    def _readout_scales(self, weights: Weights) -> list[Array]:
        return [self.drawn_scale(weights, name) for name in self.output_scales]

    def floats_per_row(self, num_columns: int) -> int:
        return 4 * self.num_hidden

    def randomness(self, num_columns: int) -> dict[str, Any]:
        return {NEURONS: self.weights(num_columns)[NEURONS]} | self.scale_weights(num_columns)

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        hidden = activate(self.activation, random[NEURONS] @ self._scale_inputs(random, inputs))
        return readout_kernel(hidden, num_anchors, *self._readout_scales(random))

    def four_point(self, x: np.ndarray) -> float:
        pairs = pairings(lift(self.activation, self._input_kernel, x, x))
        together = expected_four(self.activation, self._input_kernel(x, x))
        cumulant = self.output_std**4 * (together - pairs).sum() / self.num_hidden
        return pairings(self.kernel_matrix(x, x)).sum() + cumulant

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        second, fourth = even_moments(self.activation, self._input_kernel(x, None))
        cumulant = 3 * self.output_std**4 * (fourth - second**2) / self.num_hidden
        return 3 + cumulant / self.kernel_matrix(x, None) ** 2
