"""What every architecture provides: a NumPyro model, a limit kernel and a linear block."""

import abc
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import tinygp

from .._arrays import Array, Frozen, is_traced
from .._checks import NoFormula, as_count, as_inputs, as_scale, as_targets, require_in_range
from .._likelihoods.gaussian import Gaussian
from .._priors import Weight
from .._tensor.blocks import LinearBlock
from .._tensor.layout import Chain

Weights = Mapping[str, Array]


class Multilinear(NamedTuple):
    """The structure of a network whose output is linear in every core of a chain.

    Either `feature_map` fixes the features, or site `k`'s features are
    `featurise(weights[feature_weights][k], inputs)`, and depend on no other weights.
    """

    chain: Chain
    amplitude: float
    feature_map: Any = None
    feature_weights: str | None = None
    featurise: Callable[[Array, Array], Array] | None = None


class Network(Frozen):
    """Base of the architectures. An instance is frozen, and is a NumPyro model.

    Inference uses only the private methods below, so an architecture is one subclass. They take
    checked arrays, from NumPy or JAX; NumPy weights may have leading batch axes.
    """

    likelihood: Gaussian = eqx.field(
        default_factory=lambda: Gaussian(dist.HalfNormal(1.0)), kw_only=True
    )

    _widths: ClassVar[tuple[str, ...]]
    """The fields that must all grow for the GP limit."""
    _scales: ClassVar[tuple[str, ...]]
    """The fields that are hyperparameters of the limit kernel."""
    _output_scales: ClassVar[tuple[str, ...]]
    """Those of them that multiply the output."""
    _linear: ClassVar[str]
    """The name of the weights that `_block` multiplies."""
    _linear_ndim: ClassVar[int]
    """Their number of axes, without batch axes."""

    def __post_init__(self) -> None:
        if not isinstance(self.likelihood, Gaussian):
            raise ValueError(f"likelihood must be Gaussian(std), but got {self.likelihood!r}.")
        for name in self._widths:
            setattr(self, name, as_count(getattr(self, name), name))
        for name in self._scales:
            setattr(self, name, as_scale(getattr(self, name), name, allow_zero="bias" in name))

    def __call__(self, x: Any, y: Any = None) -> None:
        """The NumPyro model. Its stable sites are `f` and `y`, `(rows,)`, and `noise_std`."""
        x = as_inputs(x)
        y = None if y is None else jnp.asarray(as_targets(y, len(x)))
        shapes = self._weights(x.shape[1])
        if not is_traced(x, self):
            self._check_draws(x, jnp.result_type(float))
        weights = {
            name: numpyro.sample(name, prior.distribution.expand(shape).to_event(len(shape)))
            for name, (shape, prior) in shapes.items()
        }
        f = self._forward(weights, jnp.asarray(self._encode(x)))
        self.likelihood._observe(numpyro.deterministic("f", f), y)

    def limit_kernel(self) -> tinygp.kernels.Kernel:
        """The covariance of the GP that this network tends to as its widths grow."""
        return LimitKernel(self)

    def with_width(self, width: int) -> Self:
        """A copy in which every width that the GP limit needs is `width`."""
        return dataclasses.replace(self, **dict.fromkeys(self._widths, as_count(width, "width")))

    @property
    def _width(self) -> int:
        return min(getattr(self, name) for name in self._widths)

    @abc.abstractmethod
    def _weights(self, num_columns: int) -> dict[str, Weight]:
        """Each array of weights. Refuses a number of columns that the network cannot read."""

    @abc.abstractmethod
    def _encode(self, x: Array) -> Array:
        """Turn `(rows, columns)` into the `inputs` of the methods below, with rows last."""

    @abc.abstractmethod
    def _block(self, weights: Weights, inputs: Array) -> LinearBlock:
        """The map from the weights named `_linear` to `f`, given all the others."""

    @abc.abstractmethod
    def _kernel(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel's matrix, or its diagonal at `x1` if `x2` is None."""

    @abc.abstractmethod
    def _log_variance(self, x: np.ndarray) -> np.ndarray:
        """The log variance, at each row, of the value that is at risk of under- or overflow."""

    @abc.abstractmethod
    def _floats_per_row(self, num_columns: int) -> int:
        """About how many numbers `_forward` holds at once, for one row and one draw."""

    def _log_shrinkage(self, num_columns: int) -> float:
        """How far the log of that value typically lies below the log of its standard deviation."""
        return 0.0

    def _multilinear(self, num_columns: int) -> Multilinear | None:
        """The chain, if the output is linear in each of its cores."""
        return None

    def _four_point(self, x: np.ndarray) -> float:
        """The prior's fourth moment across four rows."""
        raise NoFormula(f"{type(self).__name__} has no formula for its fourth moments.")

    def _kurtosis(self, x: np.ndarray) -> np.ndarray:
        """The prior's kurtosis at each row; NaN where it has no variance."""
        raise NoFormula(f"{type(self).__name__} has no formula for its kurtosis.")

    def _convergence_order(self) -> int:
        """The distance from the GP falls as this power of the width."""
        return 1

    def _cores(self, weights: Weights, num_columns: int) -> list[Array]:
        """Each site's core."""
        return []

    def _forward(self, weights: Weights, inputs: Array) -> Array:
        """The function values, `(..., rows)`."""
        block, linear = self._block(weights, inputs), weights[self._linear]
        batch = linear.shape[: linear.ndim - self._linear_ndim]
        return block.apply(linear.reshape(*batch, -1))

    def _check_draws(self, x: np.ndarray, dtype: Any) -> None:
        """Refuse inputs at which draws would silently be 0 or infinite."""
        log_std = self._log_variance(x) / 2
        require_in_range(log_std, dtype, "The prior's standard deviation")
        typical = log_std - self._log_shrinkage(x.shape[1])
        require_in_range(typical, np.float64, "A typical prior draw")
        if ((typical < np.log(np.finfo(dtype).tiny)) & np.isfinite(typical)).any():
            warnings.warn(
                f"Typical draws of this long chain are too small for {np.dtype(dtype)} and round "
                "to 0. Work inside jax.enable_x64(True), or widen the bonds.",
                RuntimeWarning,
                stacklevel=3,
            )

    def _check_kernel(self, x: np.ndarray, dtype: Any = np.float64) -> None:
        """Refuse inputs that the network cannot read, or whose variance `dtype` cannot hold."""
        self._weights(x.shape[1])
        require_in_range(self._log_variance(x), dtype, "The kernel")


def require_network(model: Any) -> None:
    """Refuse anything but one of the networks."""
    if not isinstance(model, Network):
        raise ValueError(f"model must be a network from tngp.models, but got {model!r}.")


class LimitKernel(tinygp.kernels.Kernel):
    """A network's limit kernel, which checks its arguments and keeps the caller's precision."""

    network: Network

    def evaluate(self, X1: Array, X2: Array) -> Array:
        return self(jnp.reshape(X1, (1, -1)), jnp.reshape(X2, (1, -1)))[0, 0]

    def __call__(self, X1: Any, X2: Any = None) -> Array:
        x1 = as_inputs(X1, "x1")
        x2 = None if X2 is None else as_inputs(X2, "x2", x1.shape[1])
        self.network._weights(x1.shape[1])
        if is_traced(x1, x2, self):
            return self.network._kernel(jnp.asarray(x1), None if x2 is None else jnp.asarray(x2))
        for x in (x1,) if x2 is None else (x1, x2):
            self.network._check_kernel(x, jnp.result_type(float))
        return jnp.asarray(self.network._kernel(x1, x2))
