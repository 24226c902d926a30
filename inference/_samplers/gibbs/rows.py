"""The training rows of a sweep, in blocks: their features, and the sums over them."""

from collections.abc import Mapping

import numpy as np

from ....models._likelihoods.forms import NormalForm
from ....models._networks.base import Multilinear, Network
from ....models._tensor.blocks import LinearBlock
from ..conditional import design_sums, prefers_weight_space

BLOCK_FLOATS = 2**21
"""The most numbers in one block's design matrix: 16 MB."""
MIN_BLOCK_ROWS = 256
"""Fewer would leave the matrix products too thin to run at full speed."""
_MAX_CACHED_FEATURES = 2**27
"""Past a gigabyte, features are computed again each time that they are needed."""


class Rows:
    """Cuts the rows into blocks, so that no design matrix grows with their number."""

    def __init__(self, model: Network, structure: Multilinear, x: np.ndarray) -> None:
        self.structure = structure
        self.layout = structure.layout
        self.x = x
        self.scales = self.layout.scales(structure.amplitude)
        self._cache: dict[int, list[np.ndarray]] = {}
        self._caches = _count_features(structure, len(x)) <= _MAX_CACHED_FEATURES
        if structure.feature_map is None:
            self.inputs = model.encode(x)
            length = len(x)
        else:
            length = max(MIN_BLOCK_ROWS, BLOCK_FLOATS // self._floats_per_row())
        self.slices = [slice(start, start + length) for start in range(0, len(x), length)]

    @classmethod
    def working_floats(cls, structure: Multilinear, num_rows: int) -> int:
        """About how many numbers one chain of sweeps works with."""
        bonds = structure.layout.bonds
        largest = structure.layout.largest_core
        environments = (sum(bonds) + 2 * max(bonds)) * bonds[0] * num_rows
        features = min(_MAX_CACHED_FEATURES, _count_features(structure, num_rows))
        design = largest * num_rows if structure.feature_map is None else BLOCK_FLOATS
        solve = 3 * min(largest, 2 * num_rows) ** 2
        return environments + features + 2 * design + solve + 4 * num_rows + 4 * largest

    def _floats_per_row(self) -> int:
        return self.layout.largest_core

    def prefers_weight_space(self, size: int) -> bool:
        """Whether a core of this size is drawn faster from `sums` than in data space."""
        return prefers_weight_space(size, len(self.x))

    def featurise(
        self, site: int, units: np.ndarray, weights: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """A site's scaled features for the given feature weights."""
        assert self.structure.featurise is not None
        return self.structure.featurise(units, weights, self.inputs) * self.scales[site]

    def features(self, site: int, weights: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """A site's scaled features, `(features, rows)`, for each block."""
        if self.structure.feature_weights is not None:
            return [self.featurise(site, weights[self.structure.feature_weights][:, site], weights)]
        if site in self._cache:
            return self._cache[site]
        encode = self.structure.feature_map.at_site
        blocks = [encode(self.x[rows], site) * self.scales[site] for rows in self.slices]
        if self._caches:
            self._cache[site] = blocks
        return blocks

    def sums(
        self, site: int, blocks: list[LinearBlock], form: NormalForm, multipliers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`design @ design.T` and `design @ target`, weighted, over all the rows.

        Args:
            multipliers: The inferred scales' factors, which the blocks' features already have.
        """
        products = projection = np.zeros(())
        for block, rows in zip(blocks, self.slices, strict=True):
            more_products, more_projection = design_sums(*form.whiten(block, rows))
            products = products + more_products
            projection = projection + more_projection
        return products, projection


def _count_features(structure: Multilinear, num_rows: int) -> int:
    return num_rows * sum(shape[0] for shape in structure.layout.shapes)
