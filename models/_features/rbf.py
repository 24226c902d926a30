"""Nystrom features of the RBF kernel."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, is_traced, namespace
from .._checks import as_count, as_scale
from .maps import ColumnwiseFeatures, FeatureMap

_MAX_FEATURES = 48
"""Enough for a lengthscale of a thirtieth of the bounds."""
_KERNEL_TOLERANCE = 1e-6
_MOST_FADED = 0.01
_JITTER = 1e-8
"""Well below the tolerance, and well above the rounding of the nodes' kernel matrix in float64."""


class RBFFeatures(ColumnwiseFeatures):
    """Nystrom features with `phi(t) . phi(t') = exp(-(t - t')**2 / (2 lengthscale**2))`.

    With one site for each column, the limit kernel is the ARD-RBF kernel. That holds inside
    `bounds` only. Outside them the features fade, so a row that has lost over 1% of its prior
    variance there is refused.

    Args:
        lengthscale: One number, or one for each column. It may be a NumPyro model's sample.
        bounds: `(lower, upper)` of the inputs, each one number or one for each column.
        num_features: One count, or one for each column. By default each column gets the fewest
            that reproduce the kernel to 1e-6, and at most 48. A lengthscale that is a JAX array
            gets 48, since a model's shapes must not depend on a sampled value.
    """

    lengthscale: Any
    bounds: Any
    num_features: Any = eqx.field(static=True, default=None)
    _counts: tuple[int, ...] = eqx.field(static=True, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.bounds, tuple | list | np.ndarray) or len(self.bounds) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), but got {self.bounds!r}.")
        if self.num_features is None and namespace(*jax.tree.leaves(self.lengthscale)) is jnp:
            self.num_features = _MAX_FEATURES
        self.lengthscale = _per_column(self.lengthscale, lambda v: as_scale(v, "lengthscale"))
        self.bounds = tuple(_per_column(bound, float) for bound in self.bounds)
        if self.num_features is not None:
            self.num_features = _per_column(
                self.num_features, lambda v: as_count(v, "num_features")
            )
        lengths = {len(v) for v in (self.lengthscale, *self.bounds, self.num_features or (0,))}
        if len(lengths - {1}) > 1:
            raise ValueError(
                "lengthscale, bounds and num_features must each have one entry or one for each "
                f"column, but their lengths include {sorted(lengths - {1})}."
            )
        self._counts = tuple(self._count(column) for column in range(max(lengths)))

    def _settings(self, column: int) -> tuple[Array, ...]:
        return tuple(v[column % len(v)] for v in (self.lengthscale, *self.bounds))

    def _count(self, column: int) -> int:
        lengthscale, lower, upper = self._settings(column)
        if not -math.inf < lower < upper < math.inf:
            raise ValueError(f"bounds must be finite with lower < upper, but got {lower, upper}.")
        if self.num_features is not None:
            return self.num_features[column % len(self.num_features)]
        grid, lost = np.linspace(lower, upper, 257), 1.0  # Five points between any two nodes.
        for count in range(1, _MAX_FEATURES + 1):
            features = _nystrom(grid, lengthscale, _nodes(lower, upper, count))
            lost = 1 - (features**2).sum(0).min()
            if lost < _KERNEL_TOLERANCE:
                return count
        if lost > 0.01:
            warnings.warn(
                f"{_MAX_FEATURES} features miss the RBF kernel by {lost:.2g} at lengthscale "
                f"{lengthscale:.3g} on [{lower:.3g}, {upper:.3g}]. Set a larger num_features.",
                stacklevel=2,
            )
        return _MAX_FEATURES

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        if len(self._counts) not in (1, num_columns):
            raise ValueError(
                f"RBFFeatures was set up for {len(self._counts)} columns, but x has {num_columns}."
            )
        return self._counts * (num_columns // len(self._counts))

    def encode_column(self, t: Array, column: int) -> Array:
        lengthscale, lower, upper = self._settings(column)
        nodes = _nodes(lower, upper, self._counts[column % len(self._counts)])
        if namespace(t, lengthscale, nodes) is jnp and jnp.result_type(float) == np.float32:
            return _in_float64(*(jnp.array(v, float) for v in (t, lengthscale, nodes)))
        features = _nystrom(t, lengthscale, nodes)
        if not is_traced(features):
            _refuse_faded(np.asarray(t), np.asarray(features), lower, upper)
        return features

    def encode(self, x: Array) -> Array:
        if len(self._counts) == 1:
            return FeatureMap.encode(self, x)
        return ColumnwiseFeatures.encode(self, x)

    def lengthscale_range(self, num_columns: int) -> np.ndarray:
        """The shortest resolvable and the longest useful lengthscale, `(columns, 2)`."""
        spans = np.broadcast_to(np.subtract(self.bounds[1], self.bounds[0]), num_columns)
        return spans[:, None] * np.array([1 / 30, 1000])


def _refuse_faded(t: np.ndarray, features: np.ndarray, lower: float, upper: float) -> None:
    """A prediction at such a row would look more certain than the prior."""
    if (outside := (t < lower) | (t > upper)).any():
        kept = np.vecdot(features.T, features.T)
        typical = kept[~outside].min(initial=1.0)  # Few features lose some inside the bounds too.
        if (faded := outside & (kept < (1 - _MOST_FADED) * typical)).any():
            raise ValueError(
                f"x holds {t[faded][0]:g}, too far outside the bounds of RBFFeatures, {lower:g} to "
                f"{upper:g}. Set bounds that hold every row that you will fit or predict."
            )


def _per_column(values: Any, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    many = isinstance(values, tuple | list) or np.ndim(values) > 0
    if many and len(values) == 0:
        raise ValueError("RBFFeatures got an empty list; give a value, or one for each column.")
    return tuple(map(convert, values if many else [values]))


def _nodes(lower: Array, upper: Array, count: int) -> Array:
    """Between Chebyshev's spacing, which suits long lengthscales, and even spacing."""
    chebyshev = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    unit = np.arcsin(0.9 * chebyshev) / np.arcsin(0.9)
    return (lower + upper) / 2 + (upper - lower) / 2 * unit


def _rbf(distance: Array) -> Array:
    return namespace(distance).exp(-(distance**2) / 2)


def _whitener(lengthscale: Array, nodes: Array) -> Array:
    among = _rbf((nodes[:, None] - nodes) / lengthscale)
    linalg = namespace(among).linalg
    return linalg.inv(linalg.cholesky(among + _JITTER * np.eye(len(nodes))))


def _nystrom(t: Array, lengthscale: Array, nodes: Array) -> Array:
    """The kernel between the nodes and `t`, whitened by that among the nodes, `(nodes, rows)`."""
    return _whitener(lengthscale, nodes) @ _rbf((nodes[:, None] - t) / lengthscale)


@jax.custom_jvp
def _in_float64(t: Array, lengthscale: Array, nodes: Array) -> Array:
    """`_nystrom` for a caller in float32, which cannot resolve the jitter. NumPy does the work."""
    return _call_numpy(t, lengthscale, nodes)[0]


@_in_float64.defjvp
def _in_float64_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    features, by_t, by_lengthscale = _call_numpy(*primals)
    return features, by_t * tangents[0] + by_lengthscale * tangents[1]


def _call_numpy(t: Array, lengthscale: Array, nodes: Array) -> Array:
    result = jax.ShapeDtypeStruct((3, len(nodes), len(t)), np.float32)
    call = functools.partial(jax.pure_callback, vmap_method="sequential")
    return call(_with_derivatives, result, t, lengthscale, nodes)


def _with_derivatives(*arguments: Array) -> np.ndarray:
    """The features, and their derivatives by `t` and by the lengthscale, `(3, nodes, rows)`."""
    t, lengthscale, nodes = (np.asarray(argument, float) for argument in arguments)
    with np.errstate(all="ignore"):
        whitener = _whitener(lengthscale, nodes)
        across, among = ((nodes[:, None] - points) / lengthscale for points in (t, nodes))
        features = whitener @ _rbf(across)
        by_t = whitener @ (_rbf(across) * across) / lengthscale
        # A Cholesky factor L changes by L times the lower half of L^-1 dK L^-T.
        change = whitener @ (_rbf(among) * among**2) @ whitener.T
        lower_half = np.tril(change) - np.diag(change.diagonal()) / 2
        by_log_lengthscale = whitener @ (_rbf(across) * across**2) - lower_half @ features
        return np.stack([features, by_t, by_log_lengthscale / lengthscale]).astype(np.float32)
