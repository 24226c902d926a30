"""What the tensor networks share: sites, and their fixed features with the kernel they give."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from .._arrays import Array, inner, is_traced, namespace, pairings
from .._checks import as_count, as_flag
from .._features.maps import PaperFeatures, as_feature_maps
from .base import Weights
from .numpy_network import NumPyNetwork

ROWS_AT_ONCE = 4096
"""Checking the variance of millions of rows must not hold all their features."""


class TensorNetwork(NumPyNetwork):
    """A network that contracts cores with a vector of features at each site."""

    num_sites: int = eqx.field(static=True)
    amplitude: Any = eqx.field(default=1.0, kw_only=True)
    share_cores: bool = eqx.field(static=True, default=False, kw_only=True)

    fewest_sites: ClassVar[int] = 1

    def __post_init__(self) -> None:
        self.num_sites = as_count(self.num_sites, "num_sites", self.fewest_sites)
        self.share_cores = as_flag(self.share_cores, "share_cores")
        super().__post_init__()

    @property
    def typical_amplitude(self) -> Array:
        return self.typical_scale("amplitude")

    @property
    def has_label_leg(self) -> bool:
        return super().has_label_leg or (self.share_cores and bool(self.likelihood.latent_shape))

    @abc.abstractmethod
    def site_sizes(self, num_columns: int) -> tuple[int, ...]:
        """Each site's number of features."""


class FixedFeatureNetwork(TensorNetwork):
    """One whose site `k` reads column `k mod d` through a fixed feature map."""

    feature_map: Any = eqx.field(default_factory=PaperFeatures, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.feature_map = as_feature_maps(self.feature_map, self.num_sites)

    def product_kernel(self, x1: Array, x2: Array | None) -> Array:
        """`K_mps = amplitude**2 * prod_k phi(x_k) . phi(x'_k)`, or its diagonal if `x2` is None.

        It stays in range as a product of correlations, times the standard deviations.
        """
        first, log_first = self._unit_features(x1)
        xp = namespace(log_first)
        columns = np.arange(self.num_sites) % len(first)
        if x2 is None:
            return xp.exp(2 * log_first) * inner(first, None)[columns].prod(0)
        second, log_second = self._unit_features(x2)
        total = xp.exp(log_first[:, None] + log_second)
        if xp is np:
            for column in columns:
                total *= inner(first[column], second[column])
            return total
        factors = (first[columns], second[columns])
        return jax.lax.scan(lambda so_far, pair: (so_far * inner(*pair), None), total, factors)[0]

    def site_sizes(self, num_columns: int) -> tuple[int, ...]:
        if num_columns > self.num_sites:
            raise ValueError(
                f"x has {num_columns} columns but the network has {self.num_sites} sites. Each "
                f"site reads one column, so num_sites must be at least {num_columns}."
            )
        sizes = self.feature_map.sizes(num_columns)
        return tuple(sizes[k % len(sizes)] for k in range(self.num_sites))

    def encode(self, x: Array) -> Array:
        return self.feature_map.encode(x)

    def site_features(self, weights: Weights, inputs: Array) -> Array:
        return inputs[np.arange(self.num_sites) % len(inputs)]

    def _typical_features(self, x: Array) -> Array:
        return self.encode(x)

    def _unit_features(self, x: Array) -> tuple[Array, Array]:
        """Features of unit norm, and the log of the factor that restores the output's size.

        The norms count as constants, so gradients pass through the features alone. They are then
        right even where a site's features vanish, which stay 0. An inferred scale is at its median.
        """
        features = self._typical_features(x)
        xp = namespace(features, self.typical_amplitude)
        sizes = jax.lax.stop_gradient(features) if is_traced(features) else features
        largest = xp.abs(sizes).max(1, keepdims=True)
        live = largest > 0
        largest = xp.where(live, largest, 1)
        norms = xp.sqrt(xp.where(live, ((sizes / largest) ** 2).sum(1, keepdims=True), 1))
        repeats = np.bincount(np.arange(self.num_sites) % len(features))
        log_scale = (
            xp.log(self.typical_amplitude) + repeats @ (xp.log(largest) + xp.log(norms))[:, 0]
        )
        # A vanishing site makes the row 0 however large the others are, and not infinity times 0.
        ceiling = xp.where(live.all((0, 1)), np.inf, np.log(np.finfo(log_scale.dtype).max) / 3)
        return features / largest / norms, xp.minimum(log_scale, ceiling)

    def log_variance(self, x: np.ndarray) -> np.ndarray:
        logs = []
        for start in range(0, len(x), ROWS_AT_ONCE):
            with np.errstate(over="ignore", invalid="ignore"):
                features, log_scale = self._unit_features(x[start : start + ROWS_AT_ONCE])
            logs.append(np.where(features.any(1).all(0), 2 * log_scale, -np.inf))
        return np.concatenate(logs)

    def _scaled_features(self, inputs: Array, amplitude: Array) -> Array:
        """Each site's features times its share of the amplitude, which keeps products in range."""
        share = namespace(amplitude).asarray(amplitude) ** (1 / self.num_sites)
        return self.site_features({}, inputs) * share[..., None, None, None]

    def _site_pairings(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """Of four rows' unit features, `(sites, 3)`, and the product of the rows' stds."""
        features, log_std = self._unit_features(x)
        features = self.site_features({}, features)
        return pairings(features.mT @ features), float(np.exp(log_std.sum()))

    def _where_varying(self, x: np.ndarray, values: Array) -> np.ndarray:
        """NaN at the rows where the prior has no variance."""
        return np.where(np.isneginf(self.log_variance(x)), np.nan, values)
