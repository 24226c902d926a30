"""Feature maps: the vector `phi(t)` that a site makes of its column."""

import abc
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._arrays import Array, Frozen, call_jax, is_traced, namespace, pad_axis
from .._checks import as_count, as_inputs, as_scale


class FeatureMap(Frozen):
    """Base of the feature maps."""

    def __call__(self, x: Any) -> Array:
        """Features of shape `(rows, columns, features)`; shorter columns end in zeros."""
        return self._encode(as_inputs(x)).transpose(2, 0, 1)

    @abc.abstractmethod
    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        """Each column's number of features."""

    @abc.abstractmethod
    def _column(self, t: Array, column: int) -> Array:
        """Map one column's values `(rows,)` to `(features, rows)`."""

    def _encode(self, x: Array) -> Array:
        """Map `(rows, columns)` to `(columns, most features, rows)`."""
        flat = self._column(x.T.reshape(-1), 0)
        return flat.reshape(len(flat), x.shape[1], len(x)).swapaxes(0, 1)


class ColumnwiseFeatures(FeatureMap):
    """Base of the feature maps that treat each column differently."""

    def _encode(self, x: Array) -> Array:
        size = max(self._sizes(x.shape[1]))
        columns = [pad_axis(self._column(x[:, i], i), 0, size) for i in range(x.shape[1])]
        return namespace(*columns).stack(columns)


class PaperFeatures(FeatureMap):
    """The paper's `phi(t) = [t, 1 - t]`, meant for `t` between 0 and 1."""

    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        return (2,) * num_columns

    def _column(self, t: Array, column: int) -> Array:
        return namespace(t).stack([t, 1 - t])


class CosineSineFeatures(FeatureMap):
    """`phi(t) = [cos(pi t / 2), sin(pi t / 2)]`. Its unit norm keeps long chains in range."""

    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        return (2,) * num_columns

    def _column(self, t: Array, column: int) -> Array:
        xp = namespace(t)
        return xp.stack([xp.cos(np.pi / 2 * t), xp.sin(np.pi / 2 * t)])


class PolynomialFeatures(FeatureMap):
    """`phi(t) = [1, t, ..., t**degree]`."""

    degree: int = eqx.field(static=True, default=2)

    def __post_init__(self) -> None:
        self.degree = as_count(self.degree, "degree")

    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        return (self.degree + 1,) * num_columns

    def _column(self, t: Array, column: int) -> Array:
        return namespace(t).stack([t**power for power in range(self.degree + 1)])


class CallableFeatures(FeatureMap):
    """A user's JAX function from one number to a vector."""

    function: Callable[[Array], Array] = eqx.field(static=True)

    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        shape = jax.eval_shape(jax.vmap(self.function), np.zeros(3)).shape
        if len(shape) != 2:
            raise ValueError(f"feature_map must map a number to a vector, but gave {shape[1:]}.")
        return (shape[1],) * num_columns

    def _column(self, t: Array, column: int) -> Array:
        return call_jax(jax.vmap(self.function), t).T


_MOST_FEATURES = 48
_KERNEL_TOLERANCE = 1e-6


class RBFFeatures(ColumnwiseFeatures):
    """Nystrom features with `phi(t) . phi(t') = exp(-(t - t')**2 / (2 lengthscale**2))`.

    With one site for each column, the limit kernel is the ARD-RBF kernel. That holds inside
    `bounds` only: outside them the features fade, and the prior variance with them.

    Args:
        lengthscale: One number, or one for each column.
        bounds: `(lower, upper)` of the inputs, each one number or one for each column.
        num_features: One count, or one for each column. By default each column gets the fewest
            that reproduce the kernel to 1e-6, and at most 48.
    """

    lengthscale: Any
    bounds: Any
    num_features: Any = eqx.field(static=True, default=None)
    _counts: tuple[int, ...] = eqx.field(static=True, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.bounds, tuple | list | np.ndarray) or len(self.bounds) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), but got {self.bounds!r}.")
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
        if is_traced(lengthscale):
            return _MOST_FEATURES
        grid, lost = np.linspace(lower, upper, 257), 1.0
        for count in range(1, _MOST_FEATURES + 1):
            lost = 1 - (_nystrom(grid, lengthscale, lower, upper, count) ** 2).sum(0).min()
            if lost < _KERNEL_TOLERANCE:
                return count
        if lost > 0.01:
            warnings.warn(
                f"{_MOST_FEATURES} features miss the RBF kernel by {lost:.2g} at lengthscale "
                f"{lengthscale:.3g} on [{lower:.3g}, {upper:.3g}]. Set a larger num_features.",
                stacklevel=2,
            )
        return _MOST_FEATURES

    def _sizes(self, num_columns: int) -> tuple[int, ...]:
        if len(self._counts) not in (1, num_columns):
            raise ValueError(
                f"RBFFeatures was set up for {len(self._counts)} columns, but x has {num_columns}."
            )
        return self._counts * (num_columns // len(self._counts))

    def _column(self, t: Array, column: int) -> Array:
        count = self._counts[column % len(self._counts)]
        lengthscale, lower, upper = self._settings(column)
        return _nystrom(t, lengthscale, lower, upper, count)

    def _encode(self, x: Array) -> Array:
        if len(self._counts) == 1:
            return FeatureMap._encode(self, x)
        return ColumnwiseFeatures._encode(self, x)

    def _lengthscale_range(self, num_columns: int) -> np.ndarray:
        """The shortest resolvable and the longest useful lengthscale, `(columns, 2)`."""
        spans = np.broadcast_to(np.subtract(self.bounds[1], self.bounds[0]), num_columns)
        return spans[:, None] * np.array([1 / 30, 1000])


def as_feature_map(feature_map: Any) -> FeatureMap:
    """Return a feature map, wrapping a plain function."""
    if isinstance(feature_map, FeatureMap):
        return feature_map
    if callable(feature_map) and not isinstance(feature_map, type):
        return CallableFeatures(feature_map)
    raise ValueError(
        "feature_map must be PaperFeatures(), CosineSineFeatures(), PolynomialFeatures(...), "
        f"RBFFeatures(...) or a function, but got {feature_map!r}."
    )


def _per_column(values: Any, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    many = isinstance(values, tuple | list) or np.ndim(values) > 0
    if many and len(values) == 0:
        raise ValueError("RBFFeatures got an empty list; give a value, or one for each column.")
    return tuple(map(convert, values if many else [values]))


def _nystrom(t: Array, lengthscale: Array, lower: float, upper: float, count: int) -> Array:
    """Whitened kernel columns at nodes between Chebyshev's and even spacing, `(count, rows)`."""
    xp = namespace(t, lengthscale)
    unit = np.arcsin(0.9 * np.cos(np.pi * (np.arange(count) + 0.5) / count)) / np.arcsin(0.9)
    nodes = (lower + upper) / 2 + (upper - lower) / 2 * unit
    among, across = (xp.exp(-(((nodes[:, None] - v) / lengthscale) ** 2) / 2) for v in (nodes, t))
    return xp.linalg.inv(xp.linalg.cholesky(among + 1e-8 * np.eye(count))) @ across
