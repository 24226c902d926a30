"""A chain's layout: which array holds each core, and the contraction around the central one."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from .._arrays import Array, namespace, pad_axis
from .._checks import NoFormula
from .._priors import Prior, ScalePrior, Weight
from .blocks import LinearBlock
from .contraction import Open, Ring

CENTRE = "centre_core"
"""The name of the central core's array."""
RESIDUAL_CORES = "residual_cores"
"""What the names of the residual cores' arrays begin with."""
AMPLITUDE, SITE_SCALE = "amplitude", "site_scale"
"""The names of the scales that have a prior."""

_LONGEST_UNROLLED = 4
"""Longer products are scanned, which keeps compile time flat, and carry a log scale."""


class MPSLayout:
    """The static layout of a chain. Use `cached_layout`.

    Cores of like shape and prior share one array, so there is no padding among the weights. The
    central core has an array of its own, since it is collapsed or carries the hidden index.

    Attributes:
        core_arrays: The arrays that hold the cores, by their sample sites' names.
        weights: Those, and the scales that are inferred.
        residual: For each site, whether its core's first slice is the identity. Its weights are
            then the other slices.
        scale_priors: By name, those of the amplitude and the sites' scales that are inferred.
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        inner_bonds: tuple[int, ...],
        boundary: str,
        priors: tuple[Prior, ...],
        centre: int,
        residual: bool,
        scale_priors: tuple[tuple[str, ScalePrior], ...],
    ) -> None:
        count = len(sizes)
        self.num_sites = count
        self.centre = centre
        self.priors = priors
        self.is_ring = boundary == "periodic"
        self.scale_priors = dict(scale_priors)
        self.geometry = Ring if self.is_ring else Open
        closing = inner_bonds[-1] if self.is_ring else 1
        self.bonds = (closing, *inner_bonds[: count - 1])
        """`D_k`, the bond to the left of each site."""
        self.shapes = [(sizes[k], self.bonds[k], self.bonds[(k + 1) % count]) for k in range(count)]
        self._divisors = [math.sqrt(d) * p.std for d, p in zip(self.bonds, priors, strict=True)]
        whole = {centre} if self.is_ring else {0, centre, count - 1}
        self.residual = [residual and k not in whole for k in range(count)]
        groups: dict[tuple[tuple[int, ...], Prior, bool], list[int]] = {}
        for k, (size, *bonds) in enumerate(self.shapes):
            if self.residual[k] and size < 2:
                raise ValueError(f"A residual core needs two features, but site {k} has only one.")
            if k != centre:
                shape = (size - self.residual[k], *bonds)
                groups.setdefault((shape, priors[k], self.residual[k]), []).append(k)
        self.weights = {CENTRE: Weight(self.shapes[centre], priors[centre])}
        self._places: dict[int, tuple[str, int]] = {}
        for number, ((shape, prior, is_residual), sites) in enumerate(groups.items()):
            name = f"{RESIDUAL_CORES if is_residual else 'cores'}_{number}"
            self.weights[name] = Weight((len(sites), *shape), prior)
            self._places |= {k: (name, i) for i, k in enumerate(sites)}
        self.core_arrays = dict(self.weights)
        for name, prior in scale_priors:
            self.weights[name] = Weight(((count,) if name == SITE_SCALE else ()), prior)

    @property
    def largest_core(self) -> int:
        """The most entries in one core."""
        return max(map(math.prod, self.shapes))

    @property
    def is_normal(self) -> bool:
        return all(prior.is_normal for prior in self.priors)

    @property
    def has_wishart_bonds(self) -> bool:
        """Whether the Gram matrix of the state is Wishart at each bond, given the one before."""
        return self.is_normal and not self.is_ring and not any(self.residual)

    def core(self, weights: Mapping[str, Array], site: int) -> Array:
        """One site's weights; for NumPy arrays, a view."""
        if site == self.centre:
            return weights[CENTRE]
        name, index = self._places[site]
        return weights[name][..., index, :, :, :]

    def cores(self, weights: Mapping[str, Array]) -> list[Array]:
        """Every site's weights."""
        return [self.core(weights, site) for site in range(self.num_sites)]

    def whole_cores(self, weights: Mapping[str, np.ndarray], amplitude: float) -> list[np.ndarray]:
        """Every site's core, with any identity slice, and with its scales absorbed."""
        factors = self.multipliers(weights) * self.scales(amplitude)[:, None]
        cores = []
        for site, core in enumerate(self.cores(weights)):
            if self.residual[site]:
                first = np.eye(self.bonds[site]) * self._divisors[site] + 0 * core[..., :1, :, :]
                core = np.concatenate([first, core], -3)
            own = factors[..., site, : core.shape[-3], None, None]
            # Labels and hidden units have axes of their own, after those of the scales.
            cores.append(core * np.expand_dims(own, tuple(range(-4, own.ndim - core.ndim - 4, -1))))
        return cores

    def scales(self, amplitude: Array) -> Array:
        """The factor on each site's features: its share of the amplitude over `sqrt(D_k)`."""
        share = namespace(amplitude).asarray(amplitude)[..., None] ** (1 / self.num_sites)
        return share / np.array(self._divisors)

    def scale_sites(self, features: Array, site_scale: Array) -> Array:
        """Each site's own features, with those after the first times its scale."""
        columns = np.arange(self.num_sites) % features.shape[-3]
        is_first = np.arange(features.shape[-2])[:, None] == 0
        return features[..., columns, :, :] * (is_first + ~is_first * site_scale[..., None, None])

    def multipliers(self, weights: Mapping[str, Array]) -> Array:
        """The inferred scales' factor on each feature, `(..., sites, most features)`.

        A site's scale multiplies its features after the first. `scales` holds the amplitude's
        median, and the central site the rest of it.
        """
        sites, features = np.indices((self.num_sites, max(self.shapes)[0]))
        found: Array = np.ones(sites.shape)
        if SITE_SCALE in self.scale_priors:
            found = (features == 0) + (features > 0) * weights[SITE_SCALE][..., None]
        if prior := self.scale_priors.get(AMPLITUDE):
            relative = weights[AMPLITUDE][..., None, None] / prior.median
            found = found * ((sites != self.centre) + (sites == self.centre) * relative)
        return found

    def multiply(self, weights: Mapping[str, Array], features: Array) -> Array:
        """Features `(..., columns, features, rows)` times those. They are then each site's own."""
        if not self.scale_priors:
            return features
        columns = np.arange(self.num_sites) % features.shape[-3]
        return features[..., columns, :, :] * self.multipliers(weights)[..., None]

    def site_features(self, features: Array, site: int) -> Array:
        """Select a site's unpadded features from `(..., columns, features, rows)`."""
        return features[..., site % features.shape[-3], : self.shapes[site][0], :]

    def log_shrinkage(self, identity_terms: np.ndarray | float) -> float:
        """How far the log of a typical draw lies below the log of the standard deviation."""
        halves = np.array(self.bonds, float) / 2
        each = (np.log(halves) - scipy.special.digamma(halves)) * self._mixed(identity_terms)
        return float(each[1:].sum() / 2)

    def four_point(self, pairings: np.ndarray, identity_terms: np.ndarray | float = 0.0) -> float:
        """`Tr prod_k (P_k I + M_k (W_k - P_k))`, given each site's diagonal of `W_k`, `(sites, 3)`.

        Args:
            identity_terms: `P_k`, the product of the first feature at the four rows, `(sites,)`.
                It counts only at residual sites.
        """
        self._require_normal()
        product = np.eye(3)
        passed = 1 - self._mixed(identity_terms)
        for bond, diagonal, term in zip(self.bonds, pairings, passed, strict=True):
            mixing = np.eye(3) * (1 - 1 / bond) + 1 / bond
            product = term * product + product @ mixing * (diagonal - term)
        return float(np.trace(product))

    def kurtosis(self, identity_terms: np.ndarray | float = 0.0) -> np.ndarray:
        """That at one row, for features of unit norm. The terms may lead with an axis for rows."""
        self._require_normal()
        inverse = self._mixed(identity_terms) / self.bonds
        return np.prod(1 + 2 * inverse, -1) + 2 * np.prod(1 - inverse, -1)

    def _mixed(self, identity_terms: np.ndarray | float) -> np.ndarray:
        return 1 - identity_terms * np.array(self.residual)

    def _require_normal(self) -> None:
        if not self.is_normal:
            raise NoFormula("The formulas for fourth moments hold only for normal cores.")

    def block(self, left: Array | None, features: Array, right: Array | None) -> LinearBlock:
        """The map from a core to the output, given its scaled features and its environments."""
        if self.is_ring and self.num_sites == 1:
            ones = namespace(features).ones_like(features[..., :1, :])
            return LinearBlock((features, np.eye(self.bonds[0]).reshape(-1, 1) * ones))
        return self.geometry.block(left, features, right)

    def extend(
        self, site: int, environment: Array, core: Array, features: Array, direction: int
    ) -> Array:
        """Take a site into the environment on its left (`direction` 1) or on its right (-1)."""
        extend = self.geometry.extend_left if direction > 0 else self.geometry.extend_right
        if not self.residual[site]:
            return extend(environment, core, features)
        first = features[..., 0, :] * self._divisors[site]
        passed = self.geometry.through_identity(environment, first, self.bonds[site])
        return passed + extend(environment, core, features[..., 1:, :])

    def through_identity(self, site: int, left: Array, features: Array, right: Array) -> Array:
        """The part of the output that passes through a residual site's first slice."""
        identity = np.eye(self.bonds[site]).ravel() * self._divisors[site]
        return self.block(left, features[..., :1, :], right).apply(identity)

    def contract(self, cores: Mapping[str, Array], features: Array, amplitude: Array) -> Array:
        """`amplitude * Tr prod_k (sum_j features[k, j] * A_k[j] / sqrt(D_k))`, `(..., rows)`."""
        centre = cores[CENTRE]
        others = self.contract_others(cores, features, amplitude)
        return others.apply(centre.reshape(*centre.shape[:-3], -1))

    def contract_others(
        self, cores: Mapping[str, Array], features: Array, amplitude: Array
    ) -> LinearBlock:
        """The same without the central core, as the linear map from that core to the output."""
        scales = self.scales(amplitude)[..., None, None]
        product = functools.partial(self._product, cores, features, scales)
        before = list(range(self.centre))
        after = list(range(self.centre + 1, self.num_sites))
        if self.is_ring:
            before = after + before
            after = []
        left, left_exponent = product(1, before)
        right, right_exponent = product(-1, after[::-1])
        own = self.site_features(features, self.centre) * scales[..., self.centre, :, :]
        if max(len(before), len(after)) > _LONGEST_UNROLLED:
            own = own * 2.0 ** (left_exponent + right_exponent)[..., None, :]
        return self.block(left, own, right)

    def _product(
        self,
        weights: Mapping[str, Array],
        features: Array,
        scales: Array,
        direction: int,
        sites: Sequence[int],
    ) -> tuple[Array, Array]:
        """The environment of `sites`, and the power of two that was taken out of each row."""

        def site(k: int) -> tuple[Array, Array]:
            return self.core(weights, k), self.site_features(features, k) * scales[..., k, :, :]

        environment = None
        if len(sites) <= _LONGEST_UNROLLED:
            for k in sites:
                environment = self.extend(k, environment, *site(k), direction)
            return environment, 0.0

        def step(k: int, state: tuple, item: tuple[Array, Array]) -> tuple[tuple, None]:
            extended = self.extend(k, state[0], *item, direction)
            environment, exponent = self.geometry.normalise(extended)
            return (environment, state[1] + exponent), None

        def kind(k: int) -> tuple:
            """Sites of one kind take the same step, so one scan serves a run of them."""
            return self.shapes[k][1:], self.residual[k] and self._divisors[k]

        state = step(sites[0], (None, 0.0), site(sites[0]))[0]
        for ((left, right), _), group in itertools.groupby(sites[1:], kind):
            run = np.array(list(group))
            if left == right and namespace(state[0]) is not np:
                size = max(self.shapes[k][0] for k in run)
                cores = self._stack(weights, run, size - self.residual[run[0]])
                own = jnp.asarray(features)[..., run % features.shape[-3], :size, :]
                scaled = own * scales[..., run, :, :]
                items = jnp.moveaxis(cores, -4, 0), jnp.moveaxis(scaled, -3, 0)
                state = jax.lax.scan(functools.partial(step, run[0]), state, items)[0]
            else:
                for k in run:
                    state = step(k, state, site(k))[0]
        return state

    def _stack(self, weights: Mapping[str, Array], sites: np.ndarray, size: int) -> Array:
        """The cores of sites with like bonds in one array, padded to `size` features."""
        places = [self._places[k] for k in sites]
        arrays = {name: pad_axis(weights[name], -3, size) for name, _ in places}
        counts = [array.shape[-4] for array in arrays.values()]
        starts = dict(zip(arrays, np.cumsum([0, *counts]), strict=False))
        joined = jnp.concatenate(list(arrays.values()), -4)
        return joined[..., np.array([starts[name] + index for name, index in places]), :, :, :]


cached_layout = functools.lru_cache(maxsize=64)(MPSLayout)
