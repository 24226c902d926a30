"""The ordinary network with one hidden layer (Eq. 7)."""

from typing import Any, final

import equinox as eqx
import numpy as np

from .._arrays import Array, pairings
from .._priors import Weight
from .._tensor.blocks import LinearBlock
from .activations import Activation, activate, as_activation, even_moments, expected_four, lift
from .base import Weights
from .layers import READOUT, UNITS, affine_inputs, affine_kernel, readout_block, readout_kernel
from .numpy_network import NumPyNetwork
from .random_kernel import Gram, Randomness


@final
class ShallowNetwork(NumPyNetwork):
    """`f(x) = output_bias_std * b + output_std / sqrt(L) * sum_l w_l a(u_l)`, of Theorem 1.

    Here `u_l = weight_std * w_l . x / sqrt(d) + bias_std * b_l`. The covariance is
    `output_bias_std**2 + output_std**2 * T_a[K_0]` at every width, and the network tends to a GP
    as `L = num_hidden` grows. The arguments are those of `NeuralKernelMPS` and `MPSHiddenNetwork`.
    """

    num_hidden: int = eqx.field(static=True)
    activation: Activation = eqx.field(static=True, default="erf", kw_only=True)
    weight_std: float = eqx.field(default=1.0, kw_only=True)
    bias_std: float = eqx.field(default=1.0, kw_only=True)
    output_std: float = eqx.field(default=1.0, kw_only=True)
    output_bias_std: float = eqx.field(default=1.0, kw_only=True)

    widths = ("num_hidden",)
    scales = ("weight_std", "bias_std", "output_std", "output_bias_std")
    _output_scales = ("output_std", "output_bias_std")
    linear = READOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        self.activation = as_activation(self.activation)

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return {
            UNITS: Weight((self.num_hidden, num_columns + 1)),
            READOUT: Weight((self.num_hidden + 1,)),
        }

    def _encode(self, x: Array) -> Array:
        return affine_inputs(x, self.weight_std, self.bias_std)

    def _num_columns(self, inputs: Array) -> int:
        return len(inputs) - 1

    def _block(self, weights: Weights, inputs: Array) -> LinearBlock:
        hidden = activate(self.activation, weights[UNITS] @ inputs)
        return readout_block(hidden, self.output_std, self.output_bias_std)

    def _input_kernel(self, x1: Array, x2: Array | None) -> Array:
        return affine_kernel(x1, x2, self.weight_std, self.bias_std)

    def _kernel(self, x1: Array, x2: Array | None) -> Array:
        hidden = lift(self.activation, self._input_kernel, x1, x2)
        return self.output_bias_std**2 + self.output_std**2 * hidden

    def _log_variance(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(self._input_kernel(x, None))

    def _floats_per_row(self, num_columns: int) -> int:
        return 4 * self.num_hidden

    def _randomness(self, num_columns: int) -> dict[str, Any]:
        return {UNITS: self.weights(num_columns)[UNITS]}

    def _random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        hidden = activate(self.activation, random[UNITS] @ inputs)
        return readout_kernel(hidden, num_anchors, self.output_std, self.output_bias_std)

    def _four_point(self, x: np.ndarray) -> float:
        pairs = pairings(lift(self.activation, self._input_kernel, x, x))
        together = expected_four(self.activation, self._input_kernel(x, x))
        cumulant = self.output_std**4 * (together - pairs).sum() / self.num_hidden
        return pairings(self._kernel(x, x)).sum() + cumulant

    def _kurtosis(self, x: np.ndarray) -> np.ndarray:
        second, fourth = even_moments(self.activation, self._input_kernel(x, None))
        cumulant = 3 * self.output_std**4 * (fourth - second**2) / self.num_hidden
        return 3 + cumulant / self._kernel(x, None) ** 2
