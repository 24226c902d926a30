"""The base of the built-in networks, whose one body of mathematics runs on NumPy and on JAX."""

import abc

from .._arrays import Array
from .._tensor.blocks import LinearBlock
from .base import Network, Weights, defining_class

_FREE_TO_OVERRIDE = ("limit_kernel", "with_width")


class NumPyNetwork(Network):
    """A network that needs no compilation, since it broadcasts over batch axes itself.

    Its sweeps, prior draws and formulas each rely on what the network is. So the concrete classes
    are final: inference refuses a subclass that redefines any part of one.
    """

    def linear_block(self, weights: Weights, x: Array) -> LinearBlock:
        shapes = self.weights_and_scales(x.shape[1])
        drawn = {name: weights[name] * shapes[name].prior.std for name in weights.keys() & shapes}
        *others, last = self.encoded_block(drawn, self.encode(x)).factors
        return LinearBlock((*others, last * shapes[self.linear].prior.std))

    def covariance(self, x1: Array, x2: Array) -> Array:
        self.require_fixed_scales()
        return self.kernel_matrix(x1, x2)

    @abc.abstractmethod
    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock: ...

    @abc.abstractmethod
    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array: ...

    def find_overrides(self) -> list[str]:
        ours = [kind for kind in type(self).__mro__ if kind.__module__.startswith(str(__package__))]
        methods = {name for kind in ours for name, value in vars(kind).items() if callable(value)}
        sealed = {name for name in methods if name == "__call__" or not name.startswith("__")}
        sealed -= set(_FREE_TO_OVERRIDE)
        return sorted(name for name in sealed if defining_class(self, name) not in ours)
