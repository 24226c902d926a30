"""What the architectures that contain a chain have in common."""

from typing import Any

import equinox as eqx
import numpy as np

from .._arrays import Array
from .._checks import NoFormula, as_choice, as_count, as_flag
from .._priors import Prior, site_priors
from .._tensor.blocks import LinearBlock
from .._tensor.layout import AMPLITUDE, SITE_SCALE, MPSLayout, cached_layout
from .base import Weights
from .features import ROWS_AT_ONCE, FixedFeatureNetwork, TensorNetwork
from .parts.random_kernel import Gram, Randomness, Wishart, bond_name, through_bonds

BOUNDARIES = ("periodic", "open")


class ChainNetwork(TensorNetwork):
    """A network built on a matrix product state."""

    bond_dim: Any = eqx.field(static=True)
    boundary: str = eqx.field(static=True, default="periodic", kw_only=True)
    core_prior: Any = eqx.field(default=None, kw_only=True)
    _priors: tuple[Prior, ...] = eqx.field(static=True, init=False, repr=False)

    def __post_init__(self) -> None:
        self.boundary = as_choice(self.boundary, "boundary", BOUNDARIES)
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

    def _centre(self) -> int:
        """The normal core nearest the middle, which can be collapsed; else the middle one."""
        middle = self.num_sites // 2
        normal = [k for k, prior in enumerate(self._priors) if prior.is_normal]
        return min(normal, key=lambda k: abs(k - middle), default=middle)

    def layout(self, num_columns: int) -> MPSLayout:
        chain = (self.site_sizes(num_columns), self._bonds, self.boundary, self._priors)
        scales = tuple(pair for pair in self._scale_priors if pair[0] in (AMPLITUDE, SITE_SCALE))
        return cached_layout(*chain, self._centre(), self.is_residual, scales)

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
        return bonds | self.scale_weights(num_columns)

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


class FixedFeatureChain(FixedFeatureNetwork, ChainNetwork):
    """A chain of fixed features, which may be residual and may have a scale at each site."""

    residual: bool = eqx.field(static=True, default=False, kw_only=True)
    scale_prior: Any = eqx.field(default=None, kw_only=True)
    site_scale: Any = eqx.field(init=False, default=None, repr=False)
    """Only `with_scales` sets it, for the limit kernel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.residual = as_flag(self.residual, "residual")
        if self.residual and len(set(self._bonds)) > 1:
            raise ValueError(
                "A residual core's first slice is the identity, so all bonds must be equal, but "
                f"got bond_dim={self.bond_dim}."
            )
        if self.scale_prior is not None:
            self.scale_prior = self._infer_scale(SITE_SCALE, self.scale_prior, "scale_prior")

    @property
    def is_residual(self) -> bool:
        return self.residual

    def _typical_features(self, x: Array) -> Array:
        scales = self.site_scale
        if prior := self.inferred_scales.get(SITE_SCALE):
            scales = np.full(self.num_sites, prior.median)
        if scales is None:
            return self.encode(x)
        return self.layout(x.shape[1]).scale_sites(self.encode(x), scales)

    def _identity_terms(self, x: np.ndarray) -> np.ndarray:
        """The fourth power of each site's first feature, at unit norm, `(rows, sites)`."""
        features = self._unit_features(x)[0]
        return features[np.arange(self.num_sites) % len(features), 0].T ** 4

    def _log_shrinkage(self, x: np.ndarray) -> float:
        terms = self._identity_terms(x[:ROWS_AT_ONCE]).mean(0) if self.residual else 0.0
        return self.layout(x.shape[1]).log_shrinkage(terms)
