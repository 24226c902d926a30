"""A network as a GP with a random kernel, which needs no cores.

Given all but its last linear block, a network with normal weights is a GP. In an open chain the
Gram matrix of the state at some rows is a Markov chain, `G <- Wishart(D, G * g_k) / D`, so a bond
costs the same at any size. The first rows are *anchors*, which are drawn jointly. Each later row
is drawn given the anchors alone, so it does not depend on the others.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.scipy.linalg
import numpy as np

from ..._arrays import Array, namespace

JITTER = 1e-9
"""Over each row's variance. Gram matrices are often singular, and this keeps their factors smooth.
Stored draws depend on it."""


class Wishart(NamedTuple):
    """A bond's randomness: the Gram matrix of `degrees` normal vectors."""

    degrees: int


class Normals(NamedTuple):
    """The randomness of units whose inputs are normal, given a Gram matrix."""

    num_units: int


class Gram(NamedTuple):
    """A covariance: of the anchors with all rows, and of each row with itself."""

    matrix: Array
    """`(..., anchors, rows)`."""
    diagonal: Array
    """`(..., rows)`."""

    @classmethod
    def of(cls, features: Array, num_anchors: int) -> "Gram":
        """The inner products of features `(..., size, rows)`."""
        matrix = features[..., :num_anchors].mT @ features
        if num_anchors == features.shape[-1]:
            return cls(matrix, matrix.diagonal(0, -2, -1))
        return cls(matrix, (features * features).sum(-2))

    def times(self, other: "Gram") -> "Gram":
        return Gram(self.matrix * other.matrix, self.diagonal * other.diagonal)

    def affine(self, scale: Array, shift: Array = 0.0) -> "Gram":
        """The scale and the shift may have batch axes."""
        scale, shift = (namespace(value).asarray(value)[..., None] for value in (scale, shift))
        return Gram(
            shift[..., None] + scale[..., None] * self.matrix, shift + scale * self.diagonal
        )


class Whitened(NamedTuple):
    """Vectors over the rows, before a Gram matrix colours them.

    For a `Wishart` they are the rows of Bartlett's triangular factor, and otherwise normal.
    """

    anchored: Array
    """`(..., vectors, anchors)`."""
    fresh: Array = None
    """`(..., vectors)`: standard normal numbers for a later row's own part."""
    beyond: Array = 0.0
    """`(...)`: the squared norm of that part in a wide bond's other directions."""

    def colour(self, gram: Gram) -> tuple[Array, Array]:
        """Values `(..., vectors, rows)`, and each row's variance that the anchors leave."""
        xp = namespace(gram.matrix, self.anchored)
        count = gram.matrix.shape[-2]
        live = gram.diagonal > 0
        std = xp.sqrt(xp.where(live, gram.diagonal, 1))
        correlation = gram.matrix / std[..., :count, None] / std[..., None, :]
        factor = xp.linalg.cholesky(correlation[..., :count] + JITTER * np.eye(count))
        if self.fresh is None:
            return self.anchored @ (factor.mT * (std * live)[..., None, :]), 0.0
        later = solve_lower(factor, correlation[..., count:])
        left = xp.maximum(1 + JITTER - (later * later).sum(-2), JITTER)
        own = xp.concatenate([xp.zeros_like(std[..., :count]), xp.sqrt(left)], -1) * std * live
        root = xp.concatenate([factor.mT, later], -1) * (std * live)[..., None, :]
        return self.anchored @ root + self.fresh[..., None] * own[..., None, :], own * own

    def wishart(self, gram: Gram, degrees: int) -> Gram:
        """A draw of `Wishart(degrees, gram) / degrees`."""
        values, unexplained = self.colour(gram)
        drawn = Gram.of(values, gram.matrix.shape[-2])
        beyond = namespace(self.beyond).asarray(self.beyond)[..., None] * unexplained
        return Gram(drawn.matrix, drawn.diagonal + beyond).affine(1 / degrees)


Randomness = Mapping[str, Any]
"""By name: a `Whitened` for each `Wishart` and `Normals`, and an array for each `Weight`."""


def solve_lower(factor: Array, right: Array) -> Array:
    """`factor^-1 right`. NumPy has no batched triangular solve."""
    if namespace(factor, right) is np:
        return np.linalg.inv(factor) @ right
    return jax.scipy.linalg.solve_triangular(factor, right, lower=True)


def bond_name(bond: int) -> str:
    return f"bond_{bond}"


def through_bonds(
    random: Randomness, sizes: tuple[int, ...], steps: Iterable[tuple[Gram, int]]
) -> Gram:
    """The state's Gram matrix after each site's features, and then the bond that follows them."""
    state = Gram(1.0, 1.0)
    for features, bond in steps:
        state = random[bond_name(bond)].wishart(state.times(features), sizes[bond])
    return state
