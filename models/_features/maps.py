"""The base of the feature maps, and those that are one formula."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._arrays import Array, Frozen, call_jax, namespace, pad_axis
from .._checks import as_count, as_inputs


class FeatureMap(Frozen):
    """Base of the feature maps."""

    def __call__(self, x: Any) -> Array:
        """Features of shape `(rows, columns, features)`; shorter columns end in zeros."""
        return self.encode(as_inputs(x)).transpose(2, 0, 1)

    @abc.abstractmethod
    def sizes(self, num_columns: int) -> tuple[int, ...]:
        """Each column's number of features."""

    @abc.abstractmethod
    def encode_column(self, t: Array, column: int) -> Array:
        """Map one column's values `(rows,)` to `(features, rows)`."""

    def encode(self, x: Array) -> Array:
        """Map `(rows, columns)` to `(columns, most features, rows)`."""
        flat = self.encode_column(x.T.reshape(-1), 0)
        return flat.reshape(len(flat), x.shape[1], len(x)).swapaxes(0, 1)

    def at_site(self, x: Array, site: int) -> Array:
        """One site's features, `(features, rows)`. Site `k` reads column `k mod d`."""
        return self.encode_column(x[:, site % x.shape[1]], site % x.shape[1])


class ColumnwiseFeatures(FeatureMap):
    """Base of the feature maps that treat each column differently."""

    def encode(self, x: Array) -> Array:
        size = max(self.sizes(x.shape[1]))
        columns = [pad_axis(self.encode_column(x[:, i], i), 0, size) for i in range(x.shape[1])]
        return namespace(*columns).stack(columns)


class PaperFeatures(FeatureMap):
    """The paper's `phi(t) = [t, 1 - t]`, meant for `t` between 0 and 1."""

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        return (2,) * num_columns

    def encode_column(self, t: Array, column: int) -> Array:
        return namespace(t).stack([t, 1 - t])


class CosineSineFeatures(FeatureMap):
    """`phi(t) = [cos(pi t / 2), sin(pi t / 2)]`. Its unit norm keeps long chains in range."""

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        return (2,) * num_columns

    def encode_column(self, t: Array, column: int) -> Array:
        xp = namespace(t)
        return xp.stack([xp.cos(np.pi / 2 * t), xp.sin(np.pi / 2 * t)])


class PolynomialFeatures(FeatureMap):
    """`phi(t) = [1, t, ..., t**degree]`."""

    degree: int = eqx.field(static=True, default=2)

    def __post_init__(self) -> None:
        self.degree = as_count(self.degree, "degree")

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        return (self.degree + 1,) * num_columns

    def encode_column(self, t: Array, column: int) -> Array:
        return namespace(t).stack([t**power for power in range(self.degree + 1)])


class CallableFeatures(FeatureMap):
    """A user's JAX function from one number to a vector."""

    function: Callable[[Array], Array] = eqx.field(static=True)

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        shape = jax.eval_shape(jax.vmap(self.function), np.zeros(3)).shape
        if len(shape) != 2:
            raise ValueError(f"feature_map must map a number to a vector, but gave {shape[1:]}.")
        return (shape[1],) * num_columns

    def encode_column(self, t: Array, column: int) -> Array:
        return call_jax(jax.vmap(self.function), t).T


class FeatureMaps(FeatureMap):
    """One map for each site. Its `column` arguments count the sites, and so does `encode`."""

    maps: tuple[FeatureMap, ...]

    def sizes(self, num_columns: int) -> tuple[int, ...]:
        return tuple(each.sizes(1)[0] for each in self.maps)

    def encode_column(self, t: Array, column: int) -> Array:
        return self.maps[column].encode_column(t, 0)

    def encode(self, x: Array) -> Array:
        size = max(self.sizes(x.shape[1]))
        sites = [pad_axis(self.at_site(x, site), 0, size) for site in range(len(self.maps))]
        return namespace(*sites).stack(sites)

    def at_site(self, x: Array, site: int) -> Array:
        return self.encode_column(x[:, site % x.shape[1]], site)


def as_feature_maps(feature_map: Any, num_sites: int) -> FeatureMap:
    """Return the features of a chain, from one map or from one for each site."""
    each = feature_map.maps if isinstance(feature_map, FeatureMaps) else feature_map
    if not isinstance(each, list | tuple):
        return _as_feature_map(each)
    if len(each) != num_sites:
        raise ValueError(
            f"feature_map must be one map or one for each of the {num_sites} sites, but got "
            f"{len(each)}."
        )
    return FeatureMaps(tuple(map(_as_feature_map, each)))


def _as_feature_map(feature_map: Any) -> FeatureMap:
    if isinstance(feature_map, FeatureMap):
        return feature_map
    if callable(feature_map) and not isinstance(feature_map, type):
        return CallableFeatures(feature_map)
    raise ValueError(
        "feature_map must be PaperFeatures(), CosineSineFeatures(), PolynomialFeatures(...), "
        f"RBFFeatures(...) or a function, but got {feature_map!r}."
    )
