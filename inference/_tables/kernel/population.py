"""The part of a table's function that all groups share."""

import numpy as np

from .product import Located, ProductKernel

AVERAGE = -1.0
"""The category of a row that stands for the average over all groups that there could be."""


class PopulationKernel(ProductKernel):
    """Between rows of `AVERAGE`, it is the kernel between rows of two different new groups."""

    def among(self, rows: Located, dtype: type = np.float64) -> np.ndarray:
        is_average = self._is_average(rows)
        if not is_average.any():
            return super().among(rows, dtype)
        return self.between(rows, rows._replace(positions=rows.positions - is_average))

    def variances(self, rows: Located) -> np.ndarray:
        if self._is_average(rows).any():
            return self.among(rows).diagonal()
        return super().variances(rows)

    def own_variances(self, x: np.ndarray) -> np.ndarray:
        """What one new group adds to the average."""
        (rows,) = self.locate(x)
        return (super().variances(rows) - self.variances(rows)).clip(0)

    def _is_average(self, rows: Located) -> np.ndarray:
        return self.axes.categorical[:, None] & (rows.positions == AVERAGE)
