"""A network's limit as a tinygp kernel."""

from typing import Any

import jax.numpy as jnp
import tinygp

from ..._arrays import Array, is_traced
from ..._checks import as_inputs


class LimitKernel(tinygp.kernels.Kernel):
    """A network's limit kernel, which checks its arguments and keeps the caller's precision."""

    network: Any

    def evaluate(self, X1: Array, X2: Array) -> Array:
        return self(jnp.reshape(X1, (1, -1)), jnp.reshape(X2, (1, -1)))[0, 0]

    def __call__(self, X1: Any, X2: Any = None) -> Array:
        x1 = as_inputs(X1, "x1")
        x2 = None if X2 is None else as_inputs(X2, "x2", x1.shape[1])
        self.network.weights(x1.shape[1])
        if is_traced(x1, x2, self):
            return self.network.kernel_matrix(
                jnp.asarray(x1), None if x2 is None else jnp.asarray(x2)
            )
        for x in (x1,) if x2 is None else (x1, x2):
            self.network.check_kernel(x, jnp.result_type(float))
        return jnp.asarray(self.network.kernel_matrix(x1, x2))
