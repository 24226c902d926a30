"""The size of the noise in files of formats 2 and 3. A fit no longer makes one."""

from typing import NamedTuple

import numpy as np

from ...models._arrays import Array, namespace
from .._posterior.schema import stored
from .._tables.kernel.axes import Axes

_MAX_ORDER, _MAX_COSINES = 8, 320
"""For each input, and for all together."""
_ROWS_AT_ONCE = 2**14
"""The basis of so many rows stays small."""


@stored("Spread", "fitted", "sites", "weights")
class RankSize(NamedTuple):
    """A log size that is additive in the ranks of the fitted value and of the sites."""

    fitted: Axes
    """Of the fitted value alone."""
    sites: Axes
    weights: np.ndarray
    """The level, then each input's cosines and its weight for a missing value."""

    varies = True

    def __call__(self, fitted: Array, x: Array) -> Array:
        if len(self.weights) == 1:
            return np.full(len(x), self.weights[0])
        blocks = (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(x), _ROWS_AT_ONCE))
        logs = [self.weights @ self._basis(fitted[rows], x[rows]) for rows in blocks]
        return namespace(fitted, x).concatenate(logs)

    def _basis(self, fitted: Array, x: Array) -> Array:
        """`(weights, rows)`."""
        xp = namespace(fitted, x)
        ranks = xp.concatenate([self.fitted.ranks(fitted[:, None]), self.sites.ranks(x)])
        orders = np.arange(1, np.clip(_MAX_COSINES // len(ranks), 1, _MAX_ORDER) + 1)[:, None]
        cosines = xp.nan_to_num(xp.cos(np.pi * orders * ranks[:, None]) / orders)
        inputs = xp.concatenate([cosines, xp.isnan(ranks)[:, None]], 1)
        return xp.concatenate([xp.ones((1, len(x))), inputs.reshape(-1, len(x))])
