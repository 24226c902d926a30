"""The experiments so far: those with a result, those that failed, and those under way."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.runs import FAILURES
from ....models._checks import as_targets
from ..preparation.target import unmasked

GOALS = ("maximize", "minimize", "explore")


class Results(NamedTuple):
    """Each run's target."""

    y: np.ndarray
    """NaN for a run that is under way, or that failed."""
    failed: np.ndarray

    @classmethod
    def of(cls, y: Any, num_rows: int) -> Self:
        """A failure is an infinite number, or one of the words `FAILURES`."""
        array = np.asarray(unmasked(y), object)
        as_targets(np.zeros(array.shape), num_rows)
        cells = pd.Series(array.ravel(), dtype=object)
        words = np.array([str(cell).strip().lower() for cell in cells], "T")
        failed = np.isin(words, FAILURES)
        empty = cells.isna().to_numpy() | (words == "")
        values = np.array(pd.to_numeric(cells, errors="coerce"), float)
        if (bad := np.isnan(values) & ~failed & ~empty).any():
            raise ValueError(
                f"y holds {cells.iloc[bad.argmax()]!r} at row {bad.argmax()} (counting from 0). "
                "It takes numbers, NaN for a run under way, and 'failed'. Write two outcomes as 0 "
                "and 1."
            )
        failed |= np.isinf(values)
        return cls(np.where(failed, np.nan, values), failed)

    @property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @property
    def pending(self) -> np.ndarray:
        return ~self.measured & ~self.failed

    def fitted(self, goal: str) -> np.ndarray:
        """A failure counts as the worst result, so that runs like it are avoided."""
        if goal == "explore" or not self.measured.any():
            return self.y
        return np.where(
            self.failed, (np.nanmin if goal == "maximize" else np.nanmax)(self.y), self.y
        )
