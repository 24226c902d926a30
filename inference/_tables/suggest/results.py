"""The results so far: those that were measured, those that failed, and those still awaited."""

import re
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.runs import FAILURES
from ..plan.plan import Goal

_CODE = re.compile(r"-?(9{3,}(\.9+)?|10{6,})")
"""The numbers that people write for a failure."""
_CODE_GAP, _WILD_GAP = 3.0, 20.0
"""In the other results' range, how far off such a code lies, or any number on the bad side."""
_LEAST_OTHERS = 3


class Results(NamedTuple):
    """A row for each goal, and a column for each run."""

    goals: dict[str, Goal]
    y: np.ndarray
    """NaN where a result is lacking, or has failed."""
    failed: np.ndarray

    @classmethod
    def of(cls, cells: pd.DataFrame, goals: dict[str, Goal]) -> Self:
        """A failure is an infinite number, one of the words `FAILURES`, or a number far off."""
        y = np.reshape([_numbers(name, cells[name].to_numpy()) for name in goals], (len(goals), -1))
        failed = np.isinf(y)
        y[failed] = np.nan
        failed |= np.array(list(map(_are_wild, y, goals.values())))
        failed |= failed.any(0) & np.isnan(y)  # A failed run will not give its other results.
        return cls(goals, np.where(failed, np.nan, y), failed)

    @property
    def measured(self) -> np.ndarray:
        """The mask of the runs with some result."""
        return np.asarray(~np.isnan(self.y).all(0))

    @property
    def pending(self) -> np.ndarray:
        return ~self.measured & ~self.failed.any(0)

    @property
    def explores(self) -> bool:
        return any(goal.aim == "explore" for goal in self.goals.values())

    def fitted(self) -> np.ndarray:
        """A failure counts as the worst result, so that runs like it are avoided."""
        y = self.y.copy()
        for own, failed, goal in zip(y, self.failed, self.goals.values(), strict=True):
            if not (self.explores or np.isnan(own).all()):
                own[failed] = own[np.nanargmin(goal.score(own))]
        return y

    def averaged(self, keys: np.ndarray) -> Self:
        """Each run has the mean of those with its key, which are its replicates."""
        means = pd.DataFrame(self.y.T).groupby(keys).transform("mean").to_numpy(float).T
        return self._replace(y=np.where(self.measured, means, np.nan))

    def within_limits(self) -> np.ndarray:
        """The mask of the runs that are not known to break a limit."""
        pairs = zip(self.goals.values(), self.y, strict=True)
        return ~np.any([goal.excess(own) > 0 for goal, own in pairs], 0)

    def front(self) -> np.ndarray:
        """The places of the runs within the limits that no other beats in every goal."""
        pairs = zip(self.goals.values(), self.y, strict=True)
        scores = np.transpose([goal.score(own) for goal, own in pairs if goal.aim])
        places = np.flatnonzero(self.within_limits() & ~np.isnan(self.y).any(0))
        kept: list[int] = []
        for place in places[np.lexsort(-scores[places].T[::-1])]:
            if not (scores[kept] >= scores[place]).all(1).any():
                kept.append(place)
        return np.array(kept, int)


def _numbers(name: str, array: Any) -> np.ndarray:
    cells = pd.Series(array, dtype=object)
    words = np.array([str(cell).strip().lower() for cell in cells], "T")
    failed = np.isin(words, FAILURES)
    empty = cells.isna().to_numpy() | (words == "")
    values = np.array(pd.to_numeric(cells.where(~empty), errors="coerce"), float)
    if (bad := np.isnan(values) & ~failed & ~empty).any():
        raise ValueError(
            f"{name} holds {cells.iloc[bad.argmax()]!r} at row {bad.argmax()} (counting from 0). "
            "It takes numbers, NaN for a run under way, and 'failed'. Write two outcomes as 0 "
            "and 1."
        )
    return np.where(failed, np.inf, values)


def _are_wild(y: np.ndarray, goal: Goal) -> np.ndarray:
    """The mask of the numbers that stand for a failure. One far on the good side is a find."""
    known = ~np.isnan(y)
    is_code = np.array([bool(_CODE.fullmatch(f"{v:f}".rstrip("0").rstrip("."))) for v in y], bool)
    others = y[known & ~is_code]
    wild = np.zeros(len(y), bool)
    if len(others) >= _LEAST_OTHERS and np.ptp(others):
        gaps = np.maximum(y - others.max(), others.min() - y)
        wild = is_code & (gaps > _CODE_GAP * np.ptp(others))
    if goal.aim == "explore" or (known & ~wild).sum() <= _LEAST_OTHERS:
        return wild
    scores = goal.score(y)
    best_first = -np.sort(-scores[known & ~wild])
    spans = best_first[0] - best_first[:-1]
    is_gap = (-np.diff(best_first) > _WILD_GAP * spans) & (spans > 0)
    is_gap[: max(_LEAST_OTHERS, len(best_first) // 2) - 1] = False
    if is_gap.any():
        wild |= scores < best_first[is_gap.argmax()]
    return wild
