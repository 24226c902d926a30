"""The few hundred rows of a space among which a batch is chosen.

Joint draws at every row would cost too much. So rows are screened by guesses, each of which puts
every row the same number of its own standard deviations from its mean.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.special

from ..plan.space import Space
from .surrogate import Surrogate
from .utility import Utility, spread_evenly

_GUESSES, _GUESSES_OF_SEVERAL = 32, 256
_BOLDNESS = 2.0
"""A single result's guesses are drawn with this standard deviation, so that some are far out."""
_VALUES_AT_ONCE = 2**20
_SEARCHED_DRAWS, _RANDOM_ROWS = 48, 2000
"""In a space that is not listed. Half of the random rows lie near the draws' best rows."""
_CLIMBERS, _NEIGHBOURS, _REACHES = 48, 16, (0.8, 0.6, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01)
"""Each climber tries so many neighbours within each of these shares of the ranges."""


class Forecast(NamedTuple):
    """A model for each result, and what is wanted of them."""

    models: list[Surrogate]
    utility: Utility

    def guess(self, rows: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """The results, `(results, guesses, rows)`, at deviations of a shape that broadcasts."""
        values = []
        for model, own in zip(self.models, deviations, strict=True):
            mean, std = model.marginals(rows)
            values.append(model.result_at(mean + own * std))
        return np.array(values)

    def centres(self, rows: np.ndarray) -> np.ndarray:
        """`(results, 1, rows)`."""
        return self.guess(rows, np.zeros((len(self.models), 1, 1)))

    def draws(self, rows: np.ndarray) -> np.ndarray:
        """Joint draws of the results, `(results, draws, rows)`."""
        return np.array([model.result_at(model.draws(rows)) for model in self.models])

    def seeds(self, rng: np.random.Generator) -> np.ndarray:
        """The best rows of draws of each result that is to be raised or lowered."""
        pairs = [
            (m, g.sign) for m, g in zip(self.models, self.utility.goals, strict=True) if g.sign
        ]
        found = [model.extremes(sign, _SEARCHED_DRAWS // len(pairs), rng) for model, sign in pairs]
        return np.concatenate([*found, self.models[0].inputs.typical[:1]])


class Screen(NamedTuple):
    """Weighted guesses, each with a direction and the best that the runs reach along it."""

    forecast: Forecast
    deviations: np.ndarray
    weights: np.ndarray
    directions: np.ndarray
    reached: np.ndarray
    """`(guesses, runs)`."""

    @classmethod
    def of(cls, forecast: Forecast, runs: np.ndarray, rng: np.random.Generator) -> Self:
        size = len(forecast.models)
        count = _GUESSES if size == 1 else _GUESSES_OF_SEVERAL
        normals = scipy.special.ndtri(spread_evenly(count, size, rng))
        deviations = _BOLDNESS ** (1 / size**0.5) * normals
        weights = np.exp((normals**2 - deviations**2).sum(0) / 2)
        directions = forecast.utility.directions(count, rng)
        reached = forecast.utility.reach(forecast.centres(runs), directions)
        return cls(forecast, deviations[..., None], weights, directions, reached)

    def rank_runs(self) -> np.ndarray:
        """Their places, from those that lead in some direction."""
        return np.argsort((self.reached.max(1, keepdims=True) - self.reached).min(0), stable=True)

    def rank(self, rows: np.ndarray) -> np.ndarray:
        """Their places by expected gain. Those that never gain follow, by how near they come."""
        utility = self.forecast.utility
        best = self.reached.max(1, keepdims=True)
        keys = []
        for part in np.array_split(rows, 1 + len(rows) * len(best) // _VALUES_AT_ONCE):
            reach = utility.reach(self.forecast.guess(part, self.deviations), self.directions)
            gains = (utility.volume(reach) - utility.volume(best)).clip(0)
            keys.append([(reach - best).max(0), self.weights @ gains])
        return np.lexsort(-np.concatenate(keys, 1))


def scatter(space: Space, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows of a space that is not listed: these seeds, repaired, and others near and far."""
    far = space.sample(_RANDOM_ROWS // 2, rng)
    seeds, holds = space.repair(seeds, rng)
    if not holds.any():
        return far
    centres = rng.choice(seeds[holds], _RANDOM_ROWS // 2)
    return np.r_[seeds[holds], space.near(centres, rng.random(len(centres)) ** 3, rng), far]


def climb(
    forecast: Forecast, space: Space, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The best rows of some hopeful guesses. They find a rule's edge, and trade-offs."""
    utility = forecast.utility
    normals = scipy.special.ndtri(spread_evenly(_CLIMBERS, len(utility.goals), rng))
    signs = np.array([[goal.sign] for goal in utility.goals])
    deviations = np.where(signs, signs * abs(normals), normals)[..., None]
    directions = utility.directions(_CLIMBERS, rng)
    reach = utility.reach(forecast.guess(rows, deviations), directions)
    rows = rows[reach.argmax(1)]
    best = reach.max(1)
    deviations, directions = (own.repeat(_NEIGHBOURS, 1).mT for own in (deviations, directions))
    for most in _REACHES:
        starts = rows.repeat(_NEIGHBOURS, 0)
        tried = space.near(starts, most * rng.random(len(starts)), rng)
        reach = utility.reach(forecast.guess(tried, deviations), directions).reshape(len(rows), -1)
        is_better = reach.max(1) > best
        leaders = tried[_NEIGHBOURS * np.arange(len(rows)) + reach.argmax(1)]
        rows = np.where(is_better[:, None], leaders, rows)
        best = np.maximum(best, reach.max(1))
    return rows
