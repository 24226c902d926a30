"""The binary tree tensor network."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._arrays import Array, row_products
from .._priors import Weight, independent
from .._tensor.blocks import LinearBlock
from .base import TRACE, Bond, Visit, Weights
from .features import FixedFeatureNetwork
from .parts.random_kernel import Gram, Randomness, Wishart
from .parts.sites import sample_scale

ROOT = "root"


@final
class TreeNetwork(FixedFeatureNetwork):
    """A balanced binary tree of cores over the sites' features.

    A leaf is `phi(x_k)`. A node is `v_c = sum_ab A[c, a, b] l_a r_b / sqrt(D)`, of its children `l`
    and `r`. The root has one output, which times the amplitude is `f`. The tree has the covariance
    of `PureMPS` at every width, and so the same limit. Its kurtosis is
    `3 * (1 + 2 / bond_dim)**(num_sites - 2)`.

    Args:
        num_sites: The number of leaves, from 2. Site `k` reads column `k mod d`, of `d` columns.
        bond_dim: The size `D` of each node's output.

    `amplitude`, `feature_map`, `share_cores`, `likelihood` and `num_outputs` are those of
    `PureMPS`. The root has the label leg.

    Example:
        >>> from tngp.models import kurtosis
        >>> kurtosis(TreeNetwork(num_sites=4, bond_dim=2), [0.5])
        array([12.])
    """

    bond_dim: int = eqx.field(static=True)

    widths = ("bond_dim",)
    scales = ("amplitude",)
    output_scales = ("amplitude",)
    scaled_weights = {"amplitude": (ROOT, slice(None))}  # noqa: RUF012
    linear = ROOT
    fewest_sites = 2

    def sample_function(self, inputs: Array) -> Array:
        """The generative story. The `inputs` are `phi(x_k)`, `(columns, features, rows)`."""
        amplitude = sample_scale("amplitude", self.amplitude)
        phi = self._scaled_features(inputs, amplitude)  # (sites, features, rows)

        def output(node: Node) -> Array:
            if node.is_leaf:
                return phi[..., node.start, :, :]
            left, right = map(output, node.children)
            shape = (1 if node.is_root else self.bond_dim, left.shape[-2], right.shape[-2])
            core = numpyro.sample(node.name, independent(dist.Normal(), *shape))
            return _contract(core, left, right)

        return output(self._root)[..., 0, :]

    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel, `amplitude**2 * prod_k phi(x_k) . phi(x'_k)`."""
        return self.product_kernel(x1, x2)

    # The same network in the forms that the samplers and the theory use.

    @property
    def _root(self) -> "Node":
        return Node(0, self.num_sites, is_root=True)

    def weights(self, num_columns: int) -> dict[str, Weight]:
        return _weights(self._root, self.bond_dim, max(self.site_sizes(num_columns)))

    def _outputs(self, weights: Weights, inputs: Array) -> dict["Node", Array]:
        """Those of the leaves, and of every node but the root."""
        phi = self._scaled_features(inputs, self.drawn_scale(weights, "amplitude"))
        found = {Node(k, k + 1): phi[..., k, :, :] for k in range(self.num_sites)}
        for node in self._root.nodes()[:-1]:
            found[node] = _contract(weights[node.name], *map(found.get, node.children))
        return found

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        outputs = self._outputs(weights, inputs)
        return LinearBlock(tuple(outputs[child] for child in self._root.children))

    def floats_per_row(self, num_columns: int) -> int:
        size = max(self.bond_dim, *self.site_sizes(num_columns))
        return size * (size + 2 * self.num_sites)

    @property
    def is_multilinear(self) -> bool:
        return True

    def largest_core(self, num_columns: int) -> int:
        return max(weight.size for weight in self.weights(num_columns).values())

    def visit_cores(self, weights: Weights, inputs: Array) -> Iterator[Visit]:
        outputs = self._outputs(weights, inputs)

        def visit(node: Node, slopes: np.ndarray) -> Iterator[Visit]:
            """The `slopes` are those of `f` by the node's output."""
            core = weights[node.name]
            left, right = node.children
            scaled = slopes / core.shape[-3] ** 0.5
            yield Visit(core, LinearBlock((scaled, outputs[left], outputs[right])))
            for child, sibling, axis in ((left, right, -2), (right, left, -1)):
                if not child.is_leaf:
                    turned = np.moveaxis(core, axis, -3)
                    yield from visit(child, _multiply(turned, scaled, outputs[sibling]))
            outputs[node] = _contract(core, outputs[left], outputs[right])

        return visit(self._root, np.ones((1, inputs.shape[-1])))

    def bonds_of(self, weights: Weights, num_columns: int) -> Iterator[Bond]:
        for node in self._root.nodes():
            core = weights[node.name]
            for child, parent in zip(node.children, (core, core.mT), strict=True):
                if not child.is_leaf:
                    yield Bond(np.moveaxis(weights[child.name], -3, -1), parent)

    def keep_function(self, weights: Weights, narrow: Self) -> None:
        """The old outputs must not read the new ones, and each is divided by a larger root."""
        old = narrow.bond_dim
        for node in self._root.nodes()[:-1]:
            own = weights[node.name][..., -old:, :, :]
            own *= (self.bond_dim / old) ** 0.5
            for child, turned in zip(node.children, (own, own.mT), strict=True):
                if not child.is_leaf:
                    turned[..., :-old, :] *= TRACE

    def randomness(self, num_columns: int) -> dict[str, Any]:
        bonds = {node.name: Wishart(self.bond_dim) for node in self._root.nodes()[:-1]}
        return bonds | self.scale_weights(num_columns)

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        """A node's Gram matrix is Wishart, given the product of its children's."""
        phi = self._scaled_features(inputs, self.drawn_scale(random, "amplitude"))

        def gram(node: Node) -> Gram:
            if node.is_leaf:
                return Gram.of(phi[..., node.start, :, :], num_anchors)
            left, right = map(gram, node.children)
            both = left.times(right)
            return both if node.is_root else random[node.name].wishart(both, self.bond_dim)

        return gram(self._root)

    def four_point(self, x: np.ndarray) -> float:
        """Each bond mixes the three pairings, as in a chain."""
        pairs, size = self._site_pairings(x)

        def pairings(node: Node) -> np.ndarray:
            if node.is_leaf:
                return pairs[node.start]
            left, right = map(pairings, node.children)
            both = left * right
            return both if node.is_root else both + (both.sum() - both) / self.bond_dim

        return size * pairings(self._root).sum()

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        return self._where_varying(x, 3 * np.float64(1 + 2 / self.bond_dim) ** (self.num_sites - 2))


class Node(NamedTuple):
    """The part of a tree over the sites from `start` up to `stop`."""

    start: int
    stop: int
    is_root: bool = False

    @property
    def name(self) -> str:
        """Its core's sample site, which gives its first and its last site."""
        return ROOT if self.is_root else f"node_{self.start}_{self.stop - 1}"

    @property
    def is_leaf(self) -> bool:
        return self.stop - self.start == 1

    @property
    def children(self) -> tuple["Node", "Node"]:
        middle = math.ceil((self.start + self.stop) / 2)
        return Node(self.start, middle), Node(middle, self.stop)

    def nodes(self) -> list["Node"]:
        """Those that have a core, each after its children."""
        return [] if self.is_leaf else [*(n for c in self.children for n in c.nodes()), self]


def _contract(core: Array, left: Array, right: Array) -> Array:
    """A node's output, `(..., outputs, rows)`."""
    return _multiply(core, left, right) / core.shape[-3] ** 0.5


def _multiply(core: Array, left: Array, right: Array) -> Array:
    return core.reshape(*core.shape[:-2], -1) @ row_products(left, right)


@functools.lru_cache(64)
def _weights(root: Node, bond_dim: int, num_features: int) -> dict[str, Weight]:
    found = {}
    for node in root.nodes():
        sizes = [num_features if child.is_leaf else bond_dim for child in node.children]
        found[node.name] = Weight((1 if node.is_root else bond_dim, *sizes))
    return found
