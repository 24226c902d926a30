"""The training rows of a sweep, in blocks: their features, and the sums over them."""

from collections.abc import Mapping

import numpy as np

from ....models._networks.base import Multilinear, Network
from ....models._tensor.blocks import LinearBlock
from ..conditional import prefers_weight_space

BLOCK_FLOATS = 2**21
"""The most numbers in one block's design matrix."""
FEWEST_ROWS = 256
MOST_CACHED_FEATURES = 2**27
"""Past this many numbers, features are computed again each time that they are needed."""


class Rows:
    """Cuts the rows into blocks, so that no design matrix grows with their number."""

    def __init__(self, model: Network, structure: Multilinear, x: np.ndarray) -> None:
        self.structure, self.chain, self.x = structure, structure.chain, x
        self.scales = self.chain.scales(structure.amplitude)
        self._cache: dict[int, list[np.ndarray]] = {}
        self._caches = len(x) * sum(s[0] for s in self.chain.shapes) <= MOST_CACHED_FEATURES
        if structure.feature_map is None:
            self.inputs, length = model._encode(x), len(x)
        else:
            length = max(FEWEST_ROWS, BLOCK_FLOATS // self._floats_per_row())
        self.slices = [slice(start, start + length) for start in range(0, len(x), length)]

    def _floats_per_row(self) -> int:
        return max(int(np.prod(shape)) for shape in self.chain.shapes)

    def prefers_weight_space(self, size: int) -> bool:
        """Whether a core of this size is drawn faster from `sums` than in data space."""
        return prefers_weight_space(size, len(self.x))

    def featurise(self, site: int, units: np.ndarray) -> np.ndarray:
        """A site's scaled features for the given feature weights."""
        assert self.structure.featurise is not None
        return self.structure.featurise(units, self.inputs) * self.scales[site]

    def features(self, site: int, weights: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """A site's scaled features, `(features, rows)`, for each block."""
        if self.structure.feature_weights is not None:
            return [self.featurise(site, weights[self.structure.feature_weights][:, site])]
        if site in self._cache:
            return self._cache[site]
        column, encode = site % self.x.shape[1], self.structure.feature_map._column
        blocks = [encode(self.x[rows, column], column) * self.scales[site] for rows in self.slices]
        if self._caches:
            self._cache[site] = blocks
        return blocks

    def sums(
        self, site: int, blocks: list[LinearBlock], y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`design @ design.T` and `design @ y`, over all the rows."""
        products = projection = np.zeros(())
        for block, rows in zip(blocks, self.slices, strict=True):
            design = block.design()
            products, projection = products + design @ design.mT, projection + design @ y[rows]
        return products, projection
