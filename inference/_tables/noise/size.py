"""How the size of a noise varies from row to row, and the prior on that."""

from typing import NamedTuple, Self

import numpy as np

from ....models._arrays import Array, namespace
from ..._posterior.schema import stored
from ..kernel.axes import Axes

_MAX_ORDER = 4
"""Of a column's cosines."""
_LEAST_SHARE = 1 / 32
"""A rarer category has no term of its own."""
_DEGREES, _SPREAD = 3.0, 0.2
"""The prior on each column's weights is one multivariate Student-t. Its peak leaves most columns
without any effect, and its tails let a few have a large one."""
_NOTICEABLE = 0.1
"""A log size whose standard deviation over the rows is smaller is described as constant."""
_ROWS_AT_ONCE = 2**14
"""The basis of so many rows stays small."""


@stored(
    "LogSize",
    "axes",
    "columns",
    "orders",
    "values",
    "means",
    "weights",
    "level",
    "reads_prediction",
)
class LogSize(NamedTuple):
    """`level + weights . basis`. Each term of the basis reads one column.

    A number has cosines of its rank, and a category an indicator for each common level. Either has
    one more indicator if some rows lack a value.

    Attributes:
        axes: The columns: the sites, and then the prediction if `reads_prediction`.
        columns: Each term's.
        orders: Each term's number of half waves, or 0 for an indicator.
        values: The category that a term indicates, or NaN for a missing value.
        means: Each term's, over the training rows. The basis is centred by them.
    """

    axes: Axes
    columns: np.ndarray
    orders: np.ndarray
    values: np.ndarray
    means: np.ndarray
    weights: np.ndarray
    level: float = 0.0
    reads_prediction: bool = False

    @classmethod
    def flat(cls, axes: Axes, x: np.ndarray) -> Self:
        """With the terms that these rows can tell apart, and weights of 0."""
        x = x[:: 1 + len(x) // _ROWS_AT_ONCE]
        terms = []
        for column, cells in enumerate(x.T):
            distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if axes.categorical[column]:
                terms += [(column, 0, own) for own in distinct[counts >= _LEAST_SHARE * len(x)]]
            else:
                orders = range(1, min(len(distinct), _MAX_ORDER + 1))
                terms += [(column, order, np.nan) for order in orders]
            if np.isnan(cells).any():
                terms.append((column, 0, np.nan))
        columns, orders, values = np.reshape(terms, (-1, 3)).T
        zeros = np.zeros(len(terms))
        size = cls(axes, columns.astype(int), orders, values, means=zeros, weights=zeros)
        return size._replace(means=size.basis(x).mean(1))

    def without_terms(self) -> Self:
        names = ("columns", "orders", "values", "means", "weights")
        return self._replace(**{name: getattr(self, name)[:0] for name in names})

    def __call__(self, prediction: Array, x: Array) -> Array:
        xp = namespace(prediction, x)
        x = xp.column_stack([x, prediction]) if self.reads_prediction else x
        parts = (x[start : start + _ROWS_AT_ONCE] for start in range(0, len(x), _ROWS_AT_ONCE))
        return self.level + xp.concatenate([self.weights @ self.basis(part) for part in parts])

    def basis(self, x: Array) -> Array:
        """`(terms, rows)`. A higher order has a smaller amplitude, which makes the prior smooth."""
        xp = namespace(x)
        orders = self.orders[:, None].copy()
        values = self.values[:, None].copy()
        cells = x.T[self.columns.copy()]
        ranks = self.axes.ranks(x)[self.columns.copy()]
        cosines = xp.nan_to_num(xp.cos(np.pi * orders * ranks)) / np.maximum(orders, 1)
        indicators = xp.where(np.isnan(values), xp.isnan(cells), cells == values)
        return xp.where(orders > 0, cosines, indicators) - self.means[:, None].copy()

    def precisions(self, weights: np.ndarray) -> np.ndarray:
        """The prior's pull on each weight, over that weight."""
        squares, counts = self._by_column(weights)
        return ((_DEGREES + counts) / (_DEGREES * self.spread**2 + squares))[self.columns]

    @property
    def spread(self) -> float:
        """More columns share the same total."""
        return _SPREAD / len(self.axes.categorical) ** 0.5

    def log_prior(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Up to a constant, with its gradient."""
        squares, counts = self._by_column(weights)
        value = -(_DEGREES + counts) / 2 @ np.log1p(squares / (_DEGREES * self.spread**2))
        return float(value), -self.precisions(weights) * weights

    @property
    def num_fitted(self) -> float:
        """The effective number of weights that the rows have set."""
        return float(np.minimum(self.precisions(self.weights) * self.weights**2, 1).sum())

    @property
    def varies(self) -> bool:
        variances = np.where(self.orders > 0, 0.5 / np.maximum(self.orders, 1) ** 2, 0)
        variances += (self.orders == 0) * self.means * (1 - self.means)
        return bool(variances @ self.weights**2 > _NOTICEABLE**2)

    def _by_column(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of each column's squared weights, and their number."""
        return np.bincount(self.columns, weights**2), np.bincount(self.columns)
