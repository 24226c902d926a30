"""One utility of a joint draw, for any number of goals and limits (Golovin and Zhang, 2020).

Each aim becomes a score `u_j` that rises from 0 at a reference point. With `m` aims and a direction
`d` that is uniform on the positive part of the unit sphere,

    hypervolume of a set = c_m E[ max over its rows of (min_j u_j / d_j)_+ ** m ]

Each draw has a direction of its own, so a gain in the expected best is a gain in hypervolume.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.special
from scipy.stats import qmc

from ..plan.plan import Goal

_MARGIN = 0.1
"""The reference lies this share of the scores' range below the worst, so that every run counts."""


class Utility(NamedTuple):
    goals: list[Goal]
    references: np.ndarray
    scales: np.ndarray
    """Each result's standard deviation."""

    @classmethod
    def of(cls, goals: list[Goal], y: np.ndarray) -> Self:
        scores = np.array([goal.score(own) for goal, own in zip(goals, y, strict=True)])
        worst = np.nanmin(scores, 1)
        return cls(goals, worst - _MARGIN * (np.nanmax(scores, 1) - worst), np.nanstd(y, 1))

    @property
    def num_aims(self) -> int:
        return sum(goal.aim is not None for goal in self.goals)

    def directions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`(aims, count, 1)`, spread evenly."""
        normals = scipy.special.ndtri((1 + spread_evenly(count, self.num_aims, rng)) / 2)
        return (normals / np.linalg.norm(normals, axis=0))[..., None]

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Those of the aims, from every result's `values`, `(results, ...)`."""
        each = zip(self.goals, values, self.references, self.scales, strict=True)
        return np.array([(g.score(own) - low) / scale for g, own, low, scale in each if g.aim])

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far the limits are broken, in all. Where they are kept, it is 0."""
        each = zip(self.goals, values, self.scales, strict=True)
        return np.sum([goal.excess(own).clip(0) / scale for goal, own, scale in each], 0)

    def reach(self, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How far each draw's results get along its direction, `(draws, rows)`.

        Where they break a limit it is below 0, and rises towards the limit.
        """
        reach = (self.scores(values) / directions).min(0)
        excess = self.excess(values)
        return np.where(excess > 0, -excess, reach)

    def volume(self, reach: np.ndarray) -> np.ndarray:
        """The utility. Its expected maximum over some rows is their hypervolume."""
        count = self.num_aims
        constant = math.pi ** (count / 2) / (2**count * math.gamma(count / 2 + 1))
        return constant * reach.clip(0) ** count


def spread_evenly(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform numbers, `(size, count)`."""
    return qmc.Halton(size, rng=rng).random(count).T.clip(1e-9, 1 - 1e-9)
