"""What the architectures that contain a chain have in common."""

import abc
from typing import Any

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist

from .._arrays import Array, inner, is_traced, namespace
from .._checks import NoFormula, as_choice, as_count, as_flag
from .._features.maps import PaperFeatures, as_feature_maps
from .._priors import Prior, ScalePrior, site_priors
from .._tensor.blocks import LinearBlock
from .._tensor.layout import AMPLITUDE, SITE_SCALE, MPSLayout, cached_layout
from .base import Weights
from .numpy_network import NumPyNetwork
from .random_kernel import Gram, Randomness, Wishart, bond_name, through_bonds

BOUNDARIES = ("periodic", "open")
_ROWS_AT_ONCE = 4096
"""Checking the variance of millions of rows must not hold all their features."""


class ChainNetwork(NumPyNetwork):
    """A network built on a matrix product state."""

    num_sites: int = eqx.field(static=True)
    bond_dim: Any = eqx.field(static=True)
    amplitude: Any = eqx.field(default=1.0, kw_only=True)
    boundary: str = eqx.field(static=True, default="periodic", kw_only=True)
    core_prior: Any = eqx.field(default=None, kw_only=True)
    share_cores: bool = eqx.field(static=True, default=False, kw_only=True)
    _priors: tuple[Prior, ...] = eqx.field(static=True, init=False, repr=False)
    _scale_priors: tuple[tuple[str, ScalePrior], ...] = eqx.field(
        static=True, init=False, repr=False
    )

    def __post_init__(self) -> None:
        self.num_sites = as_count(self.num_sites, "num_sites")
        self.boundary = as_choice(self.boundary, "boundary", BOUNDARIES)
        self.share_cores = as_flag(self.share_cores, "share_cores")
        self._scale_priors = ()
        super().__post_init__()
        if isinstance(self.core_prior, list):
            self.core_prior = tuple(self.core_prior)
        self._priors = site_priors(self.core_prior, self.num_sites)

    def _as_width(self, value: Any, name: str) -> Any:
        if name != "bond_dim" or np.ndim(value) != 1:
            return as_count(value, name)
        if len(value) != self._num_bonds:
            raise ValueError(
                f"bond_dim must be one number, or one for each of the {self._num_bonds} bonds of "
                f"{self.num_sites} sites with {self.boundary} boundary, but got {len(value)}."
            )
        return tuple(as_count(size, "Each bond_dim") for size in value)

    def _as_scale(self, value: Any, name: str) -> Any:
        if name != AMPLITUDE or not isinstance(value, dist.Distribution):
            return super()._as_scale(value, name)
        return self._inferring(AMPLITUDE, value, name)

    def _inferring(self, site: str, distribution: Any, argument: str) -> Any:
        """Record the prior of a scale, and return its checked distribution."""
        prior = ScalePrior.of(distribution, argument)
        self._scale_priors += ((site, prior),)
        return prior.distribution

    @property
    def inferred_scales(self) -> dict[str, ScalePrior]:
        return dict(self._scale_priors)

    @property
    def typical_amplitude(self) -> Array:
        """The amplitude, or its prior's median."""
        prior = self.inferred_scales.get(AMPLITUDE)
        return prior.median if prior else self.amplitude

    @property
    def has_label_leg(self) -> bool:
        return self.share_cores and bool(self.likelihood.latent_shape)

    @property
    def is_residual(self) -> bool:
        return False

    @property
    def _num_bonds(self) -> int:
        return self.num_sites - (self.boundary == "open")

    @property
    def _bonds(self) -> tuple[int, ...]:
        each = isinstance(self.bond_dim, tuple)
        return self.bond_dim if each else (self.bond_dim,) * self._num_bonds

    @abc.abstractmethod
    def site_sizes(self, num_columns: int) -> tuple[int, ...]:
        """Each site's number of features."""

    def _centre(self) -> int:
        """The normal core nearest the middle, which can be collapsed; else the middle one."""
        middle = self.num_sites // 2
        normal = [k for k, prior in enumerate(self._priors) if prior.is_normal]
        return min(normal, key=lambda k: abs(k - middle), default=middle)

    def layout(self, num_columns: int) -> MPSLayout:
        chain = (self.site_sizes(num_columns), self._bonds, self.boundary, self._priors)
        return cached_layout(*chain, self._centre(), self.is_residual, self._scale_priors)

    def randomness(self, num_columns: int) -> dict[str, Any]:
        if self.boundary == "periodic":
            raise NoFormula(
                "A ring has no random kernel: its state is a matrix, whose Gram matrix is not a "
                'Markov chain. Use boundary="open".'
            )
        layout = self.layout(num_columns)
        if any(layout.residual):
            raise NoFormula(
                "A residual chain has no random kernel here: its identity slices make each bond's "
                'Gram matrix a non-central Wishart. Use method="gibbs".'
            )
        if not layout.is_normal:
            raise NoFormula(
                "The random kernel needs normal cores: only then is a bond's Gram matrix Wishart."
            )
        bonds = {bond_name(bond): Wishart(size) for bond, size in enumerate(self._bonds)}
        return bonds | {name: layout.weights[name] for name in layout.scale_priors}

    def _centre_block(self, weights: Weights, features: Array) -> LinearBlock:
        """`contract_others` for the samplers, which hold inferred scales in the features."""
        chain = self.layout(features.shape[-3])
        features = chain.multiply(weights, features)
        return chain.contract_others(weights, features, self.typical_amplitude)

    def _core_kernel(self, random: Randomness, features: Array, site: int, anchors: int) -> Gram:
        """The chain's covariance given every core but that of `site`."""
        features = self.layout(features.shape[-3]).multiply(random, features)
        grams = Gram.of(features, anchors).affine(self.typical_amplitude ** (2 / self.num_sites))

        def gram(k: int) -> Gram:
            own = k % features.shape[-3]
            return Gram(grams.matrix[..., own, :, :], grams.diagonal[..., own, :])

        before = range(site)
        after = range(self.num_sites - 1, site, -1)
        left = through_bonds(random, self._bonds, ((gram(k), k) for k in before))
        right = through_bonds(random, self._bonds, ((gram(k), k - 1) for k in after))
        return left.times(gram(site)).times(right)

    def floats_per_row(self, num_columns: int) -> int:
        """The features, their products with an environment, and a few vectors or matrices."""
        size = max(self.site_sizes(num_columns))
        bond = max(self._bonds, default=1)
        return size + bond * (size + 3 + (4 * bond if self.boundary == "periodic" else 0))


class FixedFeatureNetwork(ChainNetwork):
    """A chain whose site `k` reads column `k mod d` through a fixed feature map."""

    feature_map: Any = eqx.field(default_factory=PaperFeatures, kw_only=True)
    residual: bool = eqx.field(static=True, default=False, kw_only=True)
    scale_prior: Any = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.feature_map = as_feature_maps(self.feature_map, self.num_sites)
        self.residual = as_flag(self.residual, "residual")
        if self.residual and len(set(self._bonds)) > 1:
            raise ValueError(
                "A residual core's first slice is the identity, so all bonds must be equal, but "
                f"got bond_dim={self.bond_dim}."
            )
        if self.scale_prior is not None:
            self.scale_prior = self._inferring(SITE_SCALE, self.scale_prior, "scale_prior")

    @property
    def is_residual(self) -> bool:
        return self.residual

    def site_sizes(self, num_columns: int) -> tuple[int, ...]:
        if num_columns > self.num_sites:
            raise ValueError(
                f"x has {num_columns} columns but the chain has {self.num_sites} sites. Each site "
                f"reads one column, so num_sites must be at least {num_columns}."
            )
        sizes = self.feature_map.sizes(num_columns)
        return tuple(sizes[k % len(sizes)] for k in range(self.num_sites))

    def encode(self, x: Array) -> Array:
        return self.feature_map.encode(x)

    def _unit_features(self, x: Array) -> tuple[Array, Array]:
        """Features of unit norm, and the log of the factor that restores the chain's size.

        The norms count as constants, so gradients pass through the features alone. They are then
        right even where a site's features vanish, which stay 0. An inferred scale is at its median.
        """
        shapes = self.weights(x.shape[1])
        priors = self.inferred_scales
        medians = {name: np.full(shapes[name].shape, p.median) for name, p in priors.items()}
        features = self.layout(x.shape[1]).multiply(medians, self.encode(x))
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
        for start in range(0, len(x), _ROWS_AT_ONCE):
            with np.errstate(over="ignore", invalid="ignore"):
                features, log_scale = self._unit_features(x[start : start + _ROWS_AT_ONCE])
            logs.append(np.where(features.any(1).all(0), 2 * log_scale, -np.inf))
        return np.concatenate(logs)

    def _identity_terms(self, x: np.ndarray) -> np.ndarray:
        """The fourth power of each site's first feature, at unit norm, `(rows, sites)`."""
        features = self._unit_features(x)[0]
        return features[np.arange(self.num_sites) % len(features), 0].T ** 4

    def _log_shrinkage(self, x: np.ndarray) -> float:
        terms = self._identity_terms(x[:_ROWS_AT_ONCE]).mean(0) if self.residual else 0.0
        return self.layout(x.shape[1]).log_shrinkage(terms)

    def _chain_kernel(self, x1: Array, x2: Array | None) -> Array:
        """`PureMPS.covariance`, kept in range as correlations times standard deviations."""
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
