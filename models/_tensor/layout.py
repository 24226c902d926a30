"""A chain's layout: which array holds each core, and the contraction around the central one."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from .._arrays import Array, namespace, pad_axis
from .._checks import NoFormula
from .._priors import Prior, Weight
from .blocks import LinearBlock
from .contraction import Open, Ring

CENTRE = "_centre"
"""The name of the central core's array."""

_LONGEST_UNROLLED = 4
"""Longer products are scanned, which keeps compile time flat, and carry a log scale."""


class MPSLayout:
    """The static layout of a chain. Use `cached_layout`.

    Cores of like shape and prior share one array, so there is no padding among the weights. The
    central core has an array of its own, since it is collapsed or carries the hidden index.
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        inner_bonds: tuple[int, ...],
        boundary: str,
        priors: tuple[Prior, ...],
        centre: int,
    ) -> None:
        count = len(sizes)
        self.num_sites, self.centre, self.priors = count, centre, priors
        self.is_ring = boundary == "periodic"
        self.geometry = Ring if self.is_ring else Open
        closing = inner_bonds[-1] if self.is_ring else 1
        self.bonds = (closing, *inner_bonds[: count - 1])
        """`D_k`, the bond to the left of each site."""
        self.shapes = [(sizes[k], self.bonds[k], self.bonds[(k + 1) % count]) for k in range(count)]
        groups: dict[tuple[tuple[int, ...], Prior], list[int]] = {}
        for k in range(count):
            if k != centre:
                groups.setdefault((self.shapes[k], priors[k]), []).append(k)
        self.weights = {CENTRE: Weight(self.shapes[centre], priors[centre])}
        self._places: dict[int, tuple[str, int]] = {}
        for number, ((shape, prior), sites) in enumerate(groups.items()):
            self.weights[f"_cores{number}"] = Weight((len(sites), *shape), prior)
            self._places |= {k: (f"_cores{number}", i) for i, k in enumerate(sites)}

    @property
    def largest_core(self) -> int:
        """The most entries in one core."""
        return max(map(math.prod, self.shapes))

    @property
    def is_normal(self) -> bool:
        return all(prior.is_normal for prior in self.priors)

    def core(self, weights: Mapping[str, Array], site: int) -> Array:
        """One site's core; for NumPy arrays, a view."""
        if site == self.centre:
            return weights[CENTRE]
        name, index = self._places[site]
        return weights[name][..., index, :, :, :]

    def cores(self, weights: Mapping[str, Array]) -> list[Array]:
        """Every site's core."""
        return [self.core(weights, site) for site in range(self.num_sites)]

    def scales(self, amplitude: Array) -> Array:
        """The factor on each site's features: its share of the amplitude over `sqrt(D_k)`."""
        divisors = np.sqrt(np.array(self.bonds, float)) * [prior.std for prior in self.priors]
        return amplitude ** (1 / self.num_sites) / divisors

    def site_features(self, features: Array, site: int) -> Array:
        """Select a site's unpadded features from `(..., columns, features, rows)`."""
        return features[..., site % features.shape[-3], : self.shapes[site][0], :]

    def log_shrinkage(self) -> float:
        """How far the log of a typical draw lies below the log of the standard deviation."""
        halves = np.array(self.bonds[1:], float) / 2
        return float((np.log(halves) - scipy.special.digamma(halves)).sum() / 2)

    def four_point(self, pairings: np.ndarray) -> float:
        """`Tr prod_k M_k W_k`, given each site's diagonal of `W_k`, `(sites, 3)`."""
        self._require_normal()
        product = np.eye(3)
        for bond, diagonal in zip(self.bonds, pairings, strict=True):
            product = product @ (np.eye(3) * (1 - 1 / bond) + 1 / bond) * diagonal
        return float(np.trace(product))

    def kurtosis(self) -> float:
        """The kurtosis of the chain's output, for any fixed features."""
        self._require_normal()
        inverse = 1 / np.array(self.bonds, float)
        return float(np.prod(1 + 2 * inverse) + 2 * np.prod(1 - inverse))

    def _require_normal(self) -> None:
        if not self.is_normal:
            raise NoFormula("The formulas for fourth moments hold only for normal cores.")

    def block(self, left: Array | None, features: Array, right: Array | None) -> LinearBlock:
        """The map from a core to the output, given its scaled features and its environments."""
        if self.is_ring and self.num_sites == 1:
            ones = namespace(features).ones_like(features[..., :1, :])
            return LinearBlock((features, np.eye(self.bonds[0]).reshape(-1, 1) * ones))
        return self.geometry.block(left, features, right)

    def centre_block(
        self, weights: Mapping[str, Array], features: Array, amplitude: Array
    ) -> LinearBlock:
        """Contract every core but the central one."""
        count, centre, scales = self.num_sites, self.centre, self.scales(amplitude)
        own = self.site_features(features, centre) * scales[centre]
        product = functools.partial(self._product, weights, features, scales)
        before, after = list(range(centre)), list(range(centre + 1, count))
        if self.is_ring:
            before, after = after + before, []
        left, left_exponent = product(self.geometry.extend_left, before)
        right, right_exponent = product(self.geometry.extend_right, after[::-1])
        if max(len(before), len(after)) > _LONGEST_UNROLLED:
            own = own * 2.0 ** (left_exponent + right_exponent)[..., None, :]
        return self.block(left, own, right)

    def _product(
        self,
        weights: Mapping[str, Array],
        features: Array,
        scales: Array,
        extend: Callable[..., Array],
        sites: Sequence[int],
    ) -> tuple[Array, Array]:
        """The environment of `sites`, and the power of two that was taken out of each row."""

        def site(k: int) -> tuple[Array, Array]:
            return self.core(weights, k), self.site_features(features, k) * scales[k]

        environment = None
        if len(sites) <= _LONGEST_UNROLLED:
            for k in sites:
                environment = extend(environment, *site(k))
            return environment, 0.0

        def step(state: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple, None]:
            environment, exponent = self.geometry.normalise(extend(state[0], *item))
            return (environment, state[1] + exponent), None

        state = step((None, 0.0), site(sites[0]))[0]
        for (left, right), group in itertools.groupby(sites[1:], lambda k: self.shapes[k][1:]):
            run = np.array(list(group))
            if left == right and namespace(state[0]) is not np:
                cores = self._stack(weights, run, features.shape[-2])
                scaled = jnp.asarray(features)[run % len(features)] * scales[run, None, None]
                state = jax.lax.scan(step, state, (cores, scaled))[0]
            else:
                for k in run:
                    state = step(state, site(k))[0]
        return state

    def _stack(self, weights: Mapping[str, Array], sites: np.ndarray, size: int) -> Array:
        """The cores of sites with like bonds in one array, padded to `size` features."""
        places = [self._places[k] for k in sites]
        arrays = {name: pad_axis(weights[name], 1, size) for name, _ in places}
        starts = dict(zip(arrays, np.cumsum([0, *map(len, arrays.values())]), strict=False))
        joined = jnp.concatenate(list(arrays.values()))
        return joined[np.array([starts[name] + index for name, index in places])]


cached_layout = functools.lru_cache(maxsize=64)(MPSLayout)
