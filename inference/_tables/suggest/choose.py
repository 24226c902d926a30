"""A batch of rows from a space: to fill it, to learn the results, or to improve them."""

import abc
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..plan.space import Space, row_keys
from . import batch
from .pool import Forecast, Screen, climb, scatter
from .surrogate import NUM_DRAWS, Surrogate

_POOL_EACH, _POOL = 16, (400, 1500)
"""A batch is chosen among so many rows for each pick, within these bounds."""
_DESIGN_ROWS, _MOST_RIVALS = 4000, 300
"""The rows that a design is chosen among, and the best runs that a pick is compared with."""
_SETTINGS, _MOST_SETTINGS_TRIED = 6, 200
"""So many values of the shared factors are compared, of those that leave room for a batch."""


class Batch(NamedTuple):
    rows: np.ndarray
    value: float
    """It compares batches of one size."""
    pool: np.ndarray
    """The rows that it was chosen among."""


class TooFewRows(ValueError):
    """The space has fewer rows left than a batch."""


@dataclasses.dataclass
class Chooser(abc.ABC):
    taken: np.ndarray
    """Rows that may not be picked."""
    rng: np.random.Generator

    @abc.abstractmethod
    def pick(self, space: Space, count: int) -> Batch:
        """The best batch, whatever it shares."""

    def choose(self, space: Space, count: int) -> Batch:
        """A setting that a batch shares is chosen by the best batch that it allows."""
        if not space.shared:
            return self.pick(space, count)
        others = space.sample(_DESIGN_ROWS, self.rng)
        others = others[self.open_places(others, 1)]
        free = self.pick(space, min(_SETTINGS, len(others)))
        settings = np.r_[free.rows, free.pool, others][:, space.shared]
        batches = []
        for setting in settings[~pd.Index(row_keys(settings)).duplicated()][:_MOST_SETTINGS_TRIED]:
            try:
                batches.append(self.pick(space.holding(setting), count))
            except TooFewRows:
                continue
            if len(batches) == _SETTINGS:
                break
        if not batches:
            raise TooFewRows(
                f"No setting of same_in_batch has {count:,} rows left to run. Lower the count."
            )
        return max(batches, key=lambda own: own.value)._replace(pool=free.pool)

    def open_places(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Those of the distinct rows that are not taken."""
        keys = pd.Index(row_keys(rows))
        places = np.flatnonzero(~keys.duplicated() & ~keys.isin(row_keys(self.taken)))
        if len(places) < count:
            raise TooFewRows(
                f"Only {len(places):,} rows of the space are left to run, but the count is "
                f"{count:,}. Lower it, widen the space, or allow replicates."
            )
        return places

    def random_rows(self, space: Space, count: int, most: int) -> np.ndarray:
        rows = space.sample(_DESIGN_ROWS, self.rng) if space.rows is None else space.rows
        return rows[self.rng.permutation(self.open_places(rows, count))[:most]]


@dataclasses.dataclass
class Design(Chooser):
    runs: np.ndarray
    has_candidates: bool

    def pick(self, space: Space, count: int) -> Batch:
        pool = self.random_rows(space, count, _DESIGN_ROWS)
        picks, value = batch.most_spread(space, pool, self.runs, count)
        if self.has_candidates:
            return Batch(pool[picks], value, pool)
        return Batch(batch.reach_ends(space, pool[picks], self.runs, self.rng), value, pool)


@dataclasses.dataclass
class Exploration(Chooser):
    models: list[Surrogate]
    pending: np.ndarray

    def pick(self, space: Space, count: int) -> Batch:
        pool = self.random_rows(space, count, max(_pool_size(count), 2 * _POOL[0]))
        # A batch that shares a setting is still to teach about the whole space.
        others = self.models[0].inputs.typical[: 0 if space.setting is None else None]
        f = [model.draws(np.r_[self.pending, pool, others]) for model in self.models]
        noises = [model.noise for model in self.models]
        picks, value = batch.most_informative(f, noises, len(self.pending), count, len(pool))
        return Batch(pool[picks], value, pool)


@dataclasses.dataclass
class Improvement(Chooser):
    forecast: Forecast
    measured: np.ndarray
    pending: np.ndarray

    @functools.cached_property
    def screen(self) -> Screen:
        return Screen.of(self.forecast, self.measured, self.rng)

    @functools.cached_property
    def rivals(self) -> np.ndarray:
        """The runs that a pick must beat."""
        return self.measured[self.screen.rank_runs()[:_MOST_RIVALS]]

    @functools.cached_property
    def _seeds(self) -> np.ndarray:
        return np.r_[self.forecast.seeds(self.rng), self.rivals[:_SETTINGS]]

    def pick(self, space: Space, count: int) -> Batch:
        pool = self._pool(space, count)
        before = np.r_[self.rivals, self.pending]
        values = self.utilities(self.forecast.draws(np.r_[before, pool]))
        best = values[:, : len(before)].max(1)
        picks, value = batch.most_improving(space, pool, values[:, len(before) :], best, count)
        return Batch(pool[picks], value, pool)

    def utilities(self, values: np.ndarray) -> np.ndarray:
        """Of joint draws, each in a direction of its own."""
        utility = self.forecast.utility
        return utility.volume(utility.reach(values, utility.directions(NUM_DRAWS, self.rng)))

    def _pool(self, space: Space, count: int) -> np.ndarray:
        rows = space.rows
        summits = np.zeros((0, len(space.axes)))
        if rows is None:
            rows = np.r_[
                scatter(space, self._seeds, self.rng), self.measured[space.holds(self.measured)]
            ]
            if _pool_size(count) > len(rows) / 2:
                rows = np.r_[rows, space.sample(_DESIGN_ROWS, self.rng)]
            self.open_places(rows, count)
            goals = self.forecast.utility.goals
            # For one result to raise or lower under no rule, the seeds are the summits already.
            if space.plan.rules or len(goals) > 1 or not goals[0].sign:
                summits = climb(self.forecast, space, rows, self.rng)
        rows = rows[self.open_places(rows, count)]
        rows = np.r_[rows[self.screen.rank(rows)[: _pool_size(count)]], summits]
        return rows[self.open_places(rows, count)]


def _pool_size(count: int) -> int:
    return int(np.clip(_POOL_EACH * count, *_POOL))
