"""A position on a chain, with the environments to either side of it."""

from typing import Any

import numpy as np

from ....models._likelihoods.forms import NormalForm
from ....models._tensor.blocks import LinearBlock
from .rows import Rows


class Cursor:
    """Walks back and forth along a batch of chains, and owns their weights.

    Every environment but the one just passed stays valid, so a step costs one contraction. A move
    may change the current core and, just before `advance`, the next. After any other change it
    calls `refresh_site` or `contract`.

    Attributes:
        cores: Views of `weights`, `(chains, features, left, right)`. A residual core's identity
            is not among them.
        direction: 1 or -1, the way that `advance` goes.
    """

    def __init__(self, rows: Rows, weights: dict[str, np.ndarray], site: int = 0) -> None:
        self.rows = rows
        self.layout = rows.layout
        self.weights = {name: values.copy() for name, values in weights.items()}
        self.cores = self.layout.cores(self.weights)
        self.contract(site)

    @property
    def core(self) -> np.ndarray:
        return self.cores[self.site]

    def blocks(self) -> list[LinearBlock]:
        """The current core's linear block, for each block of rows."""
        if self._blocks is None:
            self._blocks = self._blocks_of(self._features)
        return self._blocks

    def blocks_with(self, features: list[np.ndarray]) -> list[LinearBlock]:
        """What `blocks` would be if the current site had these features."""
        return self._blocks_of(self._multiply(self.site, features))

    def _blocks_of(self, features: list[np.ndarray]) -> list[LinearBlock]:
        if self.layout.residual[self.site]:
            features = [phi[..., 1:, :] for phi in features]
        parts = zip(self._lefts[-1], features, self._rights[-1], strict=True)
        return [self.layout.block(*part) for part in parts]

    def offset(self) -> np.ndarray | float:
        """The part of the function that does not depend on the current core, `(chains, rows)`."""
        if not self.layout.residual[self.site]:
            return 0.0
        parts = zip(self._lefts[-1], self._features, self._rights[-1], strict=True)
        return np.concatenate([self.layout.through_identity(self.site, *p) for p in parts], -1)

    def block(self) -> LinearBlock:
        """The same, as one block over all the rows."""
        blocks = self.blocks()
        if len(blocks) == 1:
            return blocks[0]
        factors = zip(*(block.factors for block in blocks), strict=True)
        return LinearBlock(tuple(np.concatenate(parts, axis=-1) for parts in factors))

    def values(self) -> np.ndarray:
        """The function at every row, `(chains, rows)`."""
        return self.offset() + self.apply(self.core.reshape(len(self.core), -1))

    def apply(self, flat: np.ndarray) -> np.ndarray:
        """What this current core, `(chains, size)`, would add to the `offset`."""
        return np.concatenate([block.apply(flat) for block in self.blocks()], axis=-1)

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """The adjoint of `apply`."""
        parts = zip(self.blocks(), self.rows.slices, strict=True)
        return np.sum([block.adjoint(values[:, rows]) for block, rows in parts], axis=0)

    def sums(self, form: NormalForm) -> tuple[np.ndarray, np.ndarray]:
        """The current core's `design @ design.T` and `design @ target`."""
        return self.rows.sums(self.site, self.blocks(), form, self.multipliers(self.site))

    def multipliers(self, site: int) -> np.ndarray:
        """The inferred scales' factor on each of a site's features, `(..., features)`."""
        return self.layout.multipliers(self.weights)[..., site, : self.layout.shapes[site][0]]

    def advance(self) -> None:
        """Cross the next bond, and turn at the chain's ends."""
        if (last := self.layout.num_sites - 1) == 0:
            return
        behind, ahead = (self._lefts, self._rights)[:: self.direction]
        ahead.pop()
        behind.append(self._extend(self.site, behind[-1], self._features, self.direction))
        self.site += self.direction
        if self.site in (0, last):
            self.direction = -self.direction
        self.refresh_site()

    def refresh_site(self) -> None:
        """Read the current site's features again."""
        self._features = self._features_of(self.site)
        self._blocks = None

    def contract(self, site: int = 0) -> None:
        """Go to this site, and contract all the others afresh."""
        empty: list[Any] = [None] * len(self.rows.slices)
        self._lefts, self._rights = [empty], [empty]  # Stacks, whose tops are the current site's.
        for k in range(site):
            self._lefts.append(self._extend(k, self._lefts[-1], self._features_of(k), 1))
        for k in range(self.layout.num_sites - 1, site, -1):
            self._rights.append(self._extend(k, self._rights[-1], self._features_of(k), -1))
        self.site = site
        self.direction = 1
        self.refresh_site()

    def _extend(self, site: int, environments: list, features: list, direction: int) -> list:
        pairs = zip(environments, features, strict=True)
        core = self.cores[site]
        return [self.layout.extend(site, before, core, phi, direction) for before, phi in pairs]

    def _features_of(self, site: int) -> list[np.ndarray]:
        return self._multiply(site, self.rows.features(site, self.weights))

    def _multiply(self, site: int, features: list[np.ndarray]) -> list[np.ndarray]:
        if not self.layout.scale_priors:
            return features
        factors = self.multipliers(site)
        return [factors[..., None] * phi for phi in features]
