"""A plan is data. A file, the flags and what a sheet shows all become one of these."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

AIMS = ("maximize", "minimize", "explore")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


class Condition(NamedTuple):
    """A factor has one of these `values`, or else lies strictly between two numbers."""

    name: str
    values: tuple | None = None
    above: float = -math.inf
    below: float = math.inf


class Factor(NamedTuple):
    """The values that a column may take: its `levels`, or else a range."""

    levels: tuple | None = None
    lower: float = math.nan
    upper: float = math.nan
    log: bool = False
    step: float | None = None
    only_if: tuple[Condition, ...] = ()
    """Unless all of these hold, the factor is left empty."""
    is_categorical: bool = False

    @classmethod
    def of_levels(cls, levels: Any) -> "Factor":
        return cls(tuple(levels), is_categorical=not all(map(is_number, levels)))


class Goal(NamedTuple):
    """What is wanted of one result. It may have an aim, limits, or both."""

    aim: str | None = None
    """One of `AIMS`, or `"near"`."""
    near: float = math.nan
    above: float = -math.inf
    below: float = math.inf

    @property
    def sign(self) -> int:
        """1 or -1 if the aim is to raise or to lower the result, and otherwise 0."""
        return {"maximize": 1, "minimize": -1}.get(self.aim or "", 0)

    def score(self, values: np.ndarray) -> np.ndarray:
        """Higher is better. Without an aim, it is the margin to the limits."""
        if self.aim == "near":
            return -abs(values - self.near)
        return self.sign * values if self.sign else -self.excess(values)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far each value lies beyond the limits. Within them, it is 0 or less."""
        return np.maximum(values - self.below, self.above - values)


class Sum(NamedTuple):
    """A weighted sum lies in a closed interval. An empty factor counts as 0."""

    weights: dict[str, float]
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.weights)


class Never(NamedTuple):
    """No row meets all these conditions."""

    conditions: tuple[Condition, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(condition.name for condition in self.conditions)


class Together(NamedTuple):
    """Factors that move as one: they have the values of one of these `rows`."""

    names: tuple[str, ...]
    rows: tuple[tuple, ...]


class SameInBatch(NamedTuple):
    names: tuple[str, ...]


Rule = Sum | Never | Together | SameInBatch


class Plan(NamedTuple):
    """Each part may be left out, and is then taken from the sheet."""

    factors: dict[str, Factor]
    goals: dict[str, Goal]
    rules: tuple[Rule, ...] = ()
    ignore: tuple[str, ...] = ()
    """Columns that are neither factors nor results."""
    source: str = "The plan"
    """For messages."""

    def uses(self) -> list[tuple[str, str]]:
        """Each place that names a factor, with that name."""
        found = []
        for name, factor in self.factors.items():
            found.append(("factors", name))
            found += [(f"factors.{name}.only_if", own.name) for own in factor.only_if]
        for number, rule in enumerate(self.rules, 1):
            found += [(f"rule {number}", name) for name in rule.names]
        return found

    def refusal(self, place: str, cause: str) -> ValueError:
        return ValueError(f"{self.source}, {place}: {cause}")
