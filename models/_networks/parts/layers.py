"""The dense layers around a chain: an affine input layer and a linear read-out."""

import numpy as np

from ..._arrays import Array, inner, namespace
from ..._tensor.blocks import LinearBlock
from .random_kernel import Gram

NEURONS = "neurons"
"""The name of the input layer's weights; each neuron's last entry is its bias."""
READOUT = "readout"
"""The name of the read-out's weights; the last entry is the bias."""


def affine_inputs(x: Array) -> Array:
    """`[x / sqrt(d), 1]`, `(columns + 1, rows)`, whose last entry meets a neuron's bias."""
    xp = namespace(x)
    return xp.concatenate([x.T / x.shape[1] ** 0.5, xp.ones((1, len(x)))])


def scale_inputs(inputs: Array, weight_std: Array, bias_std: Array) -> Array:
    """So that `u = neurons @ inputs`. The scales may have batch axes."""
    is_bias = np.arange(len(inputs))[:, None] == len(inputs) - 1
    return inputs * (~is_bias * _per_matrix(weight_std) + is_bias * _per_matrix(bias_std))


def _per_matrix(scale: Array) -> Array:
    return namespace(scale).asarray(scale)[..., None, None]


def affine_kernel(x1: Array, x2: Array | None, weight_std: Array, bias_std: Array) -> Array:
    """`K_0`, the covariance of `u`: a matrix, or its diagonal if `x2` is None."""
    return weight_std**2 / x1.shape[1] * inner(x1.T, None if x2 is None else x2.T) + bias_std**2


def readout_block(hidden: Array, output_std: Array, output_bias_std: Array) -> LinearBlock:
    """The block of `output_bias_std * b + output_std / sqrt(L) * sum_l w_l hidden_l`."""
    xp = namespace(hidden, output_std, output_bias_std)
    scaled = hidden * (_per_matrix(output_std) / hidden.shape[-2] ** 0.5)
    constant = xp.ones_like(hidden[..., :1, :]) * _per_matrix(output_bias_std)
    return LinearBlock((xp.concatenate([scaled, constant], axis=-2),))


def readout_kernel(
    hidden: Array, num_anchors: int, output_std: Array, output_bias_std: Array
) -> Gram:
    """The covariance of that block's output."""
    scale = output_std**2 / hidden.shape[-2]
    return Gram.of(hidden, num_anchors).affine(scale, output_bias_std**2)
