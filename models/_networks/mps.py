"""What the architectures that contain a chain have in common."""

import abc
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._arrays import Array, inner, namespace
from .._checks import as_choice, as_count
from .._features.maps import PaperFeatures, as_feature_map
from .._priors import Prior, site_priors
from .._tensor.layout import Chain, layout
from .base import Network, Weights

BOUNDARIES = ("periodic", "open")


class ChainNetwork(Network):
    """A network built on a matrix product state."""

    num_sites: int = eqx.field(static=True)
    bond_dim: int = eqx.field(static=True)
    amplitude: float = eqx.field(default=1.0, kw_only=True)
    boundary: str = eqx.field(static=True, default="periodic", kw_only=True)
    core_prior: Any = eqx.field(default=None, kw_only=True)
    _priors: tuple[Prior, ...] = eqx.field(static=True, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.num_sites = as_count(self.num_sites, "num_sites")
        self.boundary = as_choice(self.boundary, "boundary", BOUNDARIES)
        if isinstance(self.core_prior, list):
            self.core_prior = tuple(self.core_prior)
        self._priors = site_priors(self.core_prior, self.num_sites)

    @abc.abstractmethod
    def _site_sizes(self, num_columns: int) -> tuple[int, ...]:
        """Each site's number of features."""

    def _centre(self) -> int:
        """The normal core nearest the middle, which can be collapsed; else the middle one."""
        middle = self.num_sites // 2
        normal = [k for k, prior in enumerate(self._priors) if prior.is_normal]
        return min(normal, key=lambda k: abs(k - middle), default=middle)

    def _chain(self, num_columns: int) -> Chain:
        sizes = self._site_sizes(num_columns)
        return layout(sizes, self.bond_dim, self.boundary, self._priors, self._centre())

    def _cores(self, weights: Weights, num_columns: int) -> list[Array]:
        chain = self._chain(num_columns)
        return [chain.core(weights, site) for site in range(self.num_sites)]

    def _log_shrinkage(self, num_columns: int) -> float:
        return self._chain(num_columns).log_shrinkage()

    def _floats_per_row(self, num_columns: int) -> int:
        size, bond = max(self._site_sizes(num_columns)), self.bond_dim
        return size + bond * (size + 3 + (4 * bond if self.boundary == "periodic" else 0))


class FixedFeatureNetwork(ChainNetwork):
    """A chain whose site `k` reads column `k mod d` through a fixed feature map."""

    feature_map: Any = eqx.field(default_factory=PaperFeatures, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.feature_map = as_feature_map(self.feature_map)

    def _site_sizes(self, num_columns: int) -> tuple[int, ...]:
        if num_columns > self.num_sites:
            raise ValueError(
                f"x has {num_columns} columns but the chain has {self.num_sites} sites. Each site "
                f"reads one column, so num_sites must be at least {num_columns}."
            )
        sizes = self.feature_map._sizes(num_columns)
        return tuple(sizes[k % num_columns] for k in range(self.num_sites))

    def _encode(self, x: Array) -> Array:
        return self.feature_map._encode(x)

    def _unit_features(self, x: Array) -> tuple[Array, Array]:
        """Features of unit norm, and the chain's log standard deviation, which restores them."""
        features = self._encode(x)
        xp = namespace(features, self.amplitude)
        largest = xp.abs(features).max(1, keepdims=True)
        live = largest > 0
        features = features / xp.where(live, largest, 1)
        norms = xp.sqrt(xp.where(live, (features**2).sum(1, keepdims=True), 1))
        logs = (xp.log(xp.where(live, largest, 1)) + xp.log(norms))[:, 0]
        repeats = np.bincount(np.arange(self.num_sites) % x.shape[1])
        log_std = xp.log(self.amplitude) + repeats @ logs
        return features / norms, xp.where(live.all((0, 1)), log_std, -np.inf)

    def _log_variance(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            logs = [self._unit_features(x[i : i + 4096])[1] for i in range(0, len(x), 4096)]
        return 2 * np.concatenate(logs)

    def _chain_kernel(self, x1: Array, x2: Array | None) -> Array:
        """`K_mps`, as a product of correlations times the standard deviations."""
        first, log_first = self._unit_features(x1)
        xp = namespace(log_first)
        if x2 is None:
            return xp.exp(2 * log_first)
        second, log_second = self._unit_features(x2)
        total = xp.exp(log_first[:, None] + log_second)
        columns = np.arange(self.num_sites) % len(first)
        if xp is np:
            for column in columns:
                total *= inner(first[column], second[column])
            return total
        factors = (first[columns], second[columns])
        return jax.lax.scan(lambda so_far, pair: (so_far * inner(*pair), None), total, factors)[0]
