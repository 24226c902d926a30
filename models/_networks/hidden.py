"""The network with an MPS as its hidden layer (Eq. 17 and 18)."""

from typing import Any, final

import equinox as eqx
import numpyro
import numpyro.distributions as dist

from .._arrays import Array
from .._likelihoods.forms import per_row
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .._tensor.layout import CENTRE
from .base import Weights
from .mps import FixedFeatureChain
from .parts.activations import Activation, activate, as_activation, lift
from .parts.layers import READOUT, readout_block, readout_kernel
from .parts.random_kernel import Gram, Normals, Randomness
from .parts.sites import sample_scale

_PSI = "psi"
"""The name of the hidden units' whitened inputs."""


@final
class MPSHiddenNetwork(FixedFeatureChain):
    """`f(x) = output_bias_std * b + output_std / sqrt(L) * sum_l w_l a(psi_l(x))`, Eq. 17 and 18.

    The `L = num_hidden` chains `psi_l` share every core but core `num_sites // 2`. The network
    tends to a GP with kernel `output_bias_std**2 + output_std**2 * T_a[K_mps]` as `bond_dim` and
    `num_hidden` both grow. At finite `bond_dim` its covariance differs from that kernel.

    Args:
        num_hidden: The number of hidden units.
        activation: `"erf"`, `"tanh"`, `"sigmoid"`, `"relu"`, `"gaussian"` or a JAX function.
        output_std: The scale of the read-out's weights: a number, or a NumPyro prior to infer it.
        output_bias_std: Likewise, that of its bias.

    The other arguments are those of `PureMPS`, and describe each `psi_l`. The middle core stays
    whole in a residual chain. With `share_cores`, classes differ only in their read-out.
    """

    num_hidden: int = eqx.field(static=True, default=8)
    activation: Activation = eqx.field(static=True, default="erf", kw_only=True)
    output_std: Any = eqx.field(default=1.0, kw_only=True)
    output_bias_std: Any = eqx.field(default=1.0, kw_only=True)

    widths = ("bond_dim", "num_hidden")
    scales = ("amplitude", "output_std", "output_bias_std")
    output_scales = ("output_std", "output_bias_std")
    linear = READOUT

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `phi(x_k)`, `(columns, features, rows)`."""
        chain = self.layout(len(inputs))
        # A core's entries are from `core_prior`, which is Normal(0, 1) by default. Each hidden unit
        # has a middle core of its own, and they share the others: "cores_0", "cores_1", ...
        middle = chain.core_arrays[CENTRE]
        centres: Array = numpyro.sample(
            "centre_core", independent(middle.prior.distribution, self.num_hidden, *middle.shape)
        )
        cores = {
            name: numpyro.sample(name, array.distribution)
            for name, array in chain.core_arrays.items()
            if name != CENTRE
        }
        amplitude = sample_scale("amplitude", self.amplitude)
        if self.scale_prior is not None:
            site_scale = numpyro.sample("site_scale", independent(self.scale_prior, self.num_sites))
            inputs = chain.scale_sites(inputs, site_scale)
        # Eq. 17. The shared cores contract to a linear map from a middle core to its psi_l.
        shared = chain.contract_others(cores, inputs, amplitude)
        psi = centres.reshape(*centres.shape[:-3], -1) @ shared.design()  # (units, rows)
        hidden = activate(self.activation, psi)

        # Eq. 18. The last weight is the bias.
        readout: Array = numpyro.sample("readout", independent(dist.Normal(), self.num_hidden + 1))
        w = readout[..., :-1, None]
        b = readout[..., -1:]
        output_std = per_row(sample_scale("output_std", self.output_std))
        output_bias_std = per_row(sample_scale("output_bias_std", self.output_bias_std))
        return output_bias_std * b + output_std * (w * hidden).sum(-2) / self.num_hidden**0.5

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel, `output_bias_std**2 + output_std**2 * T_a[K_mps]`."""
        hidden = lift(self.activation, self.product_kernel, x1, x2)
        return (
            self.typical_scale("output_bias_std") ** 2
            + self.typical_scale("output_std") ** 2 * hidden
        )

    # The same network in the forms that the samplers and the theory use.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.activation = as_activation(self.activation)

    def _centre(self) -> int:
        return self.num_sites // 2

    def weights(self, num_columns: int) -> dict[str, Weight]:
        cores = self.layout(num_columns).weights
        indexed = Weight((self.num_hidden, *cores[CENTRE].shape), cores[CENTRE].prior)
        return cores | {CENTRE: indexed, READOUT: Weight((self.num_hidden + 1,))}

    def shared_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        """The map from one unit's own core to its `psi_l`."""
        return self._centre_block(weights, inputs)

    def _hidden(self, weights: Weights, inputs: Array) -> Array:
        """`a(psi_l)`, `(..., num_hidden, rows)`."""
        own = weights[CENTRE].reshape(*weights[CENTRE].shape[:-3], -1)
        return activate(self.activation, own @ self.shared_block(weights, inputs).design())

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        return readout_block(self._hidden(weights, inputs), *self._readout_scales(weights))

    def randomness(self, num_columns: int) -> dict[str, Any]:
        return super().randomness(num_columns) | {_PSI: Normals(self.num_hidden)}

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        psi, _ = random[_PSI].colour(self._core_kernel(random, inputs, self._centre(), num_anchors))
        hidden = activate(self.activation, psi)
        return readout_kernel(hidden, num_anchors, *self._readout_scales(random))

    def _readout_scales(self, weights: Weights) -> list[Array]:
        return [self.drawn_scale(weights, name) for name in self.output_scales]

    def floats_per_row(self, num_columns: int) -> int:
        design = self.layout(num_columns).weights[CENTRE].size
        return super().floats_per_row(num_columns) + design + 3 * self.num_hidden
