"""The rows that a plan allows. One `repair` serves the first design and the search."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import pandas as pd

from ....data._table.columns import listing
from .axis import Axis, are_equal
from .complete import order_of_conditions
from .plan import Condition, Never, Plan, SameInBatch, Sum, Together
from .sums import Sums

MOST_LISTED = 20_000
"""A space of more combinations is searched."""
_TRIES, _LEAST_TRIED = 12, 2000
"""Random rows that break a rule are drawn again: so many times, and at least so many at once."""
_LEADING = 100.0
"""The weight of a tie's first column, which the others follow."""


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """Its rows have a number for each factor, and NaN for one that does not apply."""

    plan: Plan
    axes: list[Axis]
    listed: np.ndarray | None = None
    """The candidates that keep the plan, if there are any."""
    setting: np.ndarray | None = None
    """The values of the shared factors, once a batch has chosen them."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        runs: pd.DataFrame,
        candidates: pd.DataFrame | None = None,
        given: Collection[str] = (),
    ) -> Self:
        """Candidates are filtered by the rules, and by the factors that are `given`."""
        frames = [runs] if candidates is None else [runs, candidates]
        axes = [
            Axis.of(name, factor, [pd.Series(own[name]) for own in frames if name in own])
            for name, factor in plan.factors.items()
        ]
        space = cls(plan, axes)
        if candidates is None:
            has_varied = np.any(runs[list(plan.factors)].nunique() > 1)
            if all(axis.size == 1 for axis in axes) and not has_varied:
                raise ValueError("No column can vary. Give candidates, or a range for some column.")
            space._refuse_if_empty()
            return space
        rows = space.read_candidates(candidates)
        if not (kept := space.holds(rows, given)).any():
            raise ValueError("The space is empty: no candidate keeps the ranges and the rules.")
        return cls(plan, axes, rows[kept])

    def _refuse_if_empty(self) -> None:
        rules = self.plan.rules
        if not rules or len(self.sample(1, np.random.default_rng(0))):
            return
        for count, rule in enumerate(rules, 1):
            fewer = type(self)(self.plan._replace(rules=rules[:count]), self.axes)
            if not len(fewer.sample(1, np.random.default_rng(0))):
                earlier = " and the rules before it" if count > 1 else ""
                raise self.plan.refusal(
                    f"rule {count}",
                    f"no row was found that keeps this rule on {listing(rule.names)}, within the "
                    f"factors' values{earlier}.",
                )

    @functools.cached_property
    def places(self) -> dict[str, int]:
        return {axis.name: place for place, axis in enumerate(self.axes)}

    @functools.cached_property
    def shared(self) -> list[int]:
        """The places of the factors that a batch shares."""
        names = {n for rule in self.plan.rules if isinstance(rule, SameInBatch) for n in rule.names}
        return sorted(self.places[name] for name in names)

    @functools.cached_property
    def _sums(self) -> Sums:
        return Sums.of([rule for rule in self.plan.rules if isinstance(rule, Sum)], self.axes)

    @functools.cached_property
    def _ties(self) -> list[tuple[list[int], np.ndarray]]:
        """Each one's columns, and those of its rows that their factors allow."""
        ties = []
        for rule in self.plan.rules:
            if isinstance(rule, Together):
                places = [self.places[name] for name in rule.names]
                columns = zip(places, zip(*rule.rows, strict=True), strict=True)
                table = np.array([self.axes[k].codes(own) for k, own in columns])
                allowed = [self.axes[k].allows(own) for k, own in zip(places, table, strict=True)]
                ties.append((places, table.T[np.all(allowed, 0)]))
        return ties

    @functools.cached_property
    def rows(self) -> np.ndarray | None:
        """All of them, if they are candidates or few."""
        if self.listed is not None:
            return self.listed
        tied = {place for places, _ in self._ties for place in places}
        alone = [k for k in range(len(self.axes)) if k not in tied]
        sizes = [*(len(table) for _, table in self._ties), *(self.axes[k].size for k in alone)]
        if not all(sizes):
            return np.zeros((0, len(self.axes)))
        if math.prod(sizes) > MOST_LISTED:
            return None
        parts = [*self._ties, *(([k], self.axes[k].listed()[:, None]) for k in alone)]
        choices = np.array([*itertools.product(*(range(int(size)) for size in sizes))])
        rows = np.empty((len(choices), len(self.axes)))
        for (places, table), own in zip(parts, choices.T, strict=True):
            rows[:, places] = table[own]
        rows = self.blank(rows)
        return rows[self.holds(rows) & ~pd.Index(row_keys(rows)).duplicated()]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return np.stack([axis.read(pd.Series(frame[axis.name])) for axis in self.axes], 1)

    def read_candidates(self, candidates: pd.DataFrame) -> np.ndarray:
        """They may lack a factor that has one value."""
        absent = (axis for axis in self.axes if axis.name not in candidates)
        constants = {axis.name: axis.write(np.full(len(candidates), axis.lower)) for axis in absent}
        return self.read(candidates.assign(**constants))

    def frame(self, rows: np.ndarray) -> pd.DataFrame:
        """The inverse of `read`."""
        columns = {axis.name: axis.write(own) for axis, own in zip(self.axes, rows.T, strict=True)}
        return pd.DataFrame(columns).infer_objects()

    def _meets(self, conditions: Sequence[Condition], rows: np.ndarray) -> np.ndarray:
        meets = np.ones(len(rows), bool)
        for condition in conditions:
            place = self.places[condition.name]
            meets &= self.axes[place].meets(condition, rows[:, place])
        return meets

    def blank(self, rows: np.ndarray) -> np.ndarray:
        """With NaN for each factor that does not apply."""
        rows = rows.copy()
        for name in order_of_conditions(self.plan.factors):
            rows[~self._meets(self.plan.factors[name].only_if, rows), self.places[name]] = np.nan
        return rows

    def holds(self, rows: np.ndarray, checked: Collection[str] | None = None) -> np.ndarray:
        """The mask of the rows that keep every rule, and the factors that are `checked`, or all."""
        holds = self._sums.hold(rows)
        for axis, values in zip(self.axes, rows.T, strict=True):
            if checked is None or axis.name in checked:
                applies = self._meets(self.plan.factors[axis.name].only_if, rows)
                holds &= np.where(applies, axis.allows(values), np.isnan(values))
        for places, table in self._ties:
            own = rows[:, places]
            is_listed = np.zeros(len(rows), bool)
            for row in table:
                is_listed |= (are_equal(own, row) | np.isnan(own)).all(1)
            holds &= is_listed
        for rule in self.plan.rules:
            if isinstance(rule, Never):
                holds &= ~self._meets(rule.conditions, rows)
        if self.setting is not None:
            holds &= row_keys(rows[:, self.shared]) == row_keys(self.setting[None])
        return holds

    def repair(
        self, rows: np.ndarray, rng: np.random.Generator, spreads: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows near these, and the mask of those that now keep the plan.

        Args:
            spreads: Whether a row that broke a limit on a sum lands anywhere within it.
        """
        rows = np.where(np.isnan(rows), self._draw(len(rows), rng), rows)
        rows = np.transpose([axis.snap(own) for axis, own in zip(self.axes, rows.T, strict=True)])
        for places, table in (tie for tie in self._ties if len(tie[1])):
            gaps = np.array(
                [
                    self.axes[k].distances(rows[:, [k]], own)
                    for k, own in zip(places, table.T, strict=True)
                ]
            )
            gaps[0] *= _LEADING
            rows[:, places] = table[gaps.sum(0).argmin(1)]
        rows = self._sums.repair(self.blank(rows), rng if spreads else None)
        return rows, self.holds(rows)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A Latin hypercube."""
        shares = ((rng.permutation(count) + rng.random(count)) / count for _ in self.axes)
        return np.transpose([axis.draw(own) for axis, own in zip(self.axes, shares, strict=True)])

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random rows. They are fewer if the rules leave little room."""
        if self.rows is not None:
            return self.rows[rng.permutation(len(self.rows))[:count]]
        found = np.zeros((0, len(self.axes)))
        for attempt in range(_TRIES):
            size = max(count, _LEAST_TRIED) if attempt else count
            rows, holds = self.repair(self._draw(size, rng), rng, spreads=True)
            found = np.r_[found, rows[holds]]
            if len(found) >= count:
                break
        return found[:count]

    def near(self, rows: np.ndarray, reach: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A neighbour of each row, or else the row itself.

        Args:
            reach: For each row, the share of a range that it may move, and a level's chance to.
        """
        moved = self._draw(len(rows), rng)
        for place, axis in enumerate(self.axes):
            own = rows[:, place]
            if axis.levels is None:
                shifts = reach * (rng.random(len(rows)) - 0.5)
                moved[:, place] = axis.along(axis.shares(own) + shifts)
            else:
                moved[:, place] = np.where(rng.random(len(rows)) < reach, moved[:, place], own)
        moved, holds = self.repair(moved, rng)
        return np.where(holds[:, None], moved, rows)

    def holding(self, setting: np.ndarray) -> Self:
        """The part of the space in which the shared factors have these values."""
        part = dataclasses.replace(self, setting=setting)
        if self.rows is not None:
            return dataclasses.replace(part, listed=self.rows[part.holds(self.rows, checked=())])
        axes = list(self.axes)
        for place, value in zip(self.shared, setting, strict=True):
            if not np.isnan(value):
                axes[place] = axes[place]._replace(
                    lower=value, upper=value, levels=np.array([value])
                )
        return dataclasses.replace(part, axes=axes)

    def distances(self, rows: np.ndarray, row: np.ndarray) -> np.ndarray:
        """In each column, from 0 to 1, `(rows, columns)`."""
        each = zip(self.axes, rows.T, row, strict=True)
        return np.transpose([axis.distances(own, value) for axis, own, value in each])


def row_keys(rows: np.ndarray) -> np.ndarray:
    """Equal for rows that are equal but for the last digits of a number."""
    mantissas, exponents = np.frexp(np.nan_to_num(rows, nan=np.pi * 1e300))
    plain = pd.DataFrame(np.ldexp(mantissas.round(9), exponents) + 0.0)
    return pd.util.hash_pandas_object(plain, index=False).to_numpy()  # pyright: ignore
