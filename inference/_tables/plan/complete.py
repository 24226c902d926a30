"""One whole plan, from the flags, a given plan and the sheet, in that order of authority."""

import graphlib
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....data._table.columns import listing
from ....data._table.labels import label, match_labels
from ..preparation.encoding import describe_columns
from .columns import (
    are_whole,
    holds_numbers,
    is_bookkeeping,
    observe,
    respell,
    spans_decades,
    widen,
)
from .habits import find_sums, find_ties
from .plan import Condition, Factor, Never, Plan, Sum, Together, is_number
from .reading import LARGEST, guess

_LOG_RANGE = 1000
"""A range whose ends differ by this factor is searched on a log scale, unless a plan says not."""
_MOSTLY, _MANY_WAITING = 0.8, 3
"""Empty cells are no chance if this share of the other runs have a value, or so many wait."""


class Request(NamedTuple):
    """All that a user has said about the space."""

    plan: Plan
    ranges: Mapping[str, Any]
    fixed: Mapping[str, Any]
    kept: Plan
    """From earlier rounds. The space is at least this wide."""


class Completed(NamedTuple):
    plan: Plan
    """With every factor, and every other column among those that it ignores."""
    runs: pd.DataFrame
    """With one spelling for each label."""
    given: frozenset[str]
    """The factors that the user has limited."""
    results: tuple[str, ...]
    """The ignored columns that look like results."""
    notes: list[str]


def complete(
    request: Request, runs: pd.DataFrame, candidates: pd.DataFrame | None, waiting: np.ndarray
) -> Completed:
    """`waiting` is the mask of the runs without any result."""
    plan = request.plan
    _check_names(request, list(runs))
    flags = {name: _flag(name, own, runs[name]) for name, own in request.ranges.items()}  # pyright: ignore
    flags |= {name: Factor.of_levels([value]) for name, value in request.fixed.items()}
    named = {*flags, *(name for _, name in plan.uses())}
    runs = runs.copy()
    factors = {}
    results = []
    notes = []
    for name in map(str, runs):
        listed = (
            None if candidates is None or name not in candidates else pd.Series(candidates[name])
        )
        said = [own[name] for own in (plan.factors, flags, request.kept.factors) if name in own]
        labels = [level for own in said for level in own.levels or ()]
        cells, slips = respell(pd.Series(runs[name]), [*labels, *_distinct(listed)])
        runs[name] = cells
        if name not in named and listed is None:
            if name in request.kept.ignore or _is_result(cells, waiting):
                results.append(name)
                continue
            if is_bookkeeping(name, cells):
                continue
        if name in plan.ignore or not (factor := _factor(request, flags, name, cells, listed)):
            continue
        if candidates is not None and listed is None and (len(factor.levels or "..") > 1 or said):
            raise ValueError(f"The candidates lack the column {name!r}, which the runs have.")
        factors[name] = factor
        notes += [f"In {name!r}, read {old!r} as {new!r}." for old, new in slips.items()]
        if factor.log and name not in plan.factors:
            notes.append(f"{name!r} spans decades, so it is searched on a log scale.")
    _check_rules(plan, factors, runs)

    habits = [] if candidates is not None else _habits(request, factors, runs)
    notes += map(_on_habit, habits)
    ignore = tuple(name for name in map(str, runs) if name not in factors)
    if results:
        notes.append(
            f"Left out {listing(results)}: empty wherever a result is awaited, so no factor. To "
            "aim at it too, name it as a target."
        )
    if others := [name for name in ignore if name not in (*results, *plan.ignore)]:
        notes.append(f"Left out {listing(others)}: identifiers, dates, notes or empty columns.")
    whole = plan._replace(factors=factors, rules=(*plan.rules, *habits), ignore=ignore)
    return Completed(whole, runs, frozenset([*flags, *plan.factors]), tuple(results), notes)


def _distinct(cells: pd.Series | None) -> list:
    return [] if cells is None or holds_numbers(cells) else list(cells.dropna().unique())


def _is_result(cells: pd.Series, waiting: np.ndarray) -> bool:
    """Whether it is filled in only with the results. A factor that is often empty is not that."""
    is_filled = cells.notna().to_numpy()
    if not waiting.any() or waiting.all() or is_filled[waiting].any():
        return False
    return bool(is_filled[~waiting].mean() >= _MOSTLY or waiting.sum() >= _MANY_WAITING)


def _check_names(request: Request, columns: list[str]) -> None:
    plan = request.plan
    if unknown := [name for name in (*request.ranges, *request.fixed) if name not in columns]:
        raise ValueError(f"The runs have no column {unknown[0]!r}, only {listing(columns)}.")
    if both := [name for name in request.ranges if name in request.fixed]:
        raise ValueError(f"Column {both[0]!r} has both a range and a fixed value. Give one.")
    for place, name in (*plan.uses(), *(("ignore", name) for name in plan.ignore)):
        if name in plan.goals:
            raise plan.refusal(place, f"{name!r} is a result. Give its limits among the goals.")
        if name not in columns:
            raise plan.refusal(place, f"the runs have no column {name!r}. {guess(name, columns)}")
        if name in plan.ignore and place != "ignore":
            raise plan.refusal(place, f"{name!r} is also listed under ignore.")


def _flag(name: str, value: Any, cells: pd.Series) -> Factor:
    """Two numbers are the ends of a range. Anything else lists levels."""
    if isinstance(value, Factor):
        return value
    values = [value] if np.ndim(value) == 0 else list(value)
    if not values:
        raise ValueError(f"The space is empty: the range of {name!r} has no value.")
    if not all(map(is_number, values)):
        return Factor.of_levels(values)
    ends = np.array(values, float)
    if not (abs(ends) <= LARGEST).all():
        raise ValueError(
            f"The range of {name!r} must be two finite numbers up to {LARGEST:g}, not {value!r}."
        )
    if len(values) != 2:
        return Factor.of_levels(values)
    lower, upper = ends.tolist()
    if lower > upper:
        raise ValueError(f"The range of {name!r} is upside down: {lower:g} is above {upper:g}.")
    seen = cells.dropna().to_numpy(float) if holds_numbers(cells) else np.zeros(0)
    are_integers = all(isinstance(end, numbers.Integral) for end in values)
    is_whole = are_integers and len(seen) > 0 and are_whole(np.r_[seen, ends])
    is_log = lower > 0 and (upper >= _LOG_RANGE * lower or (len(seen) > 2 and spans_decades(seen)))
    return Factor(lower=lower, upper=upper, log=is_log, step=1.0 if is_whole else None)


def _factor(
    request: Request,
    flags: dict[str, Factor],
    name: str,
    cells: pd.Series,
    listed: pd.Series | None,
) -> Factor | None:
    planned = request.plan.factors.get(name)
    factor = _within_plan(flags[name], planned) if name in flags else planned
    parts = [cells] if listed is None else [cells, listed]
    if factor is None:
        seen = observe(name, parts)
        kept = request.kept.factors.get(name)
        return widen(kept, seen) if kept else seen

    are_labels = any(own.count() and not holds_numbers(own) for own in parts)
    are_labels |= cells.dtype == "category"
    if are_labels and factor.levels is None:
        if describe_columns(cells.to_frame())[0][0].kind == "date":
            raise ValueError(f"Column {name!r} holds dates, which are no factor.")
        raise ValueError(f"Column {name!r} holds categories, so its range must list some.")
    if factor.is_categorical and factor.levels and all(map(holds_numbers, parts)):
        seen = list(map(label, cells.dropna().unique()))
        if not (planned or (match_labels(factor.levels, seen) >= 0).any()):
            raise ValueError(f"Column {name!r} holds numbers, so it takes no {factor.levels[0]!r}.")
    return factor._replace(is_categorical=factor.is_categorical or bool(are_labels))


def _within_plan(flag: Factor, planned: Factor | None) -> Factor:
    """A flag moves a factor's ends or names its levels, and the plan's other choices stay."""
    if planned is None:
        return flag
    flag = flag._replace(only_if=planned.only_if)
    if flag.levels is not None:
        return flag._replace(is_categorical=flag.is_categorical or planned.is_categorical)
    if planned.levels is not None:
        inside = [v for v in planned.levels if is_number(v) and flag.lower <= v <= flag.upper]
        if not inside:
            raise ValueError(f"The space is empty: none of {listing(planned.levels)} is in range.")
        return planned._replace(levels=tuple(inside))
    lower = flag.lower
    if step := planned.step:
        lower = planned.lower + step * math.ceil((lower - planned.lower) / step - 1e-9)
        if lower > flag.upper:
            raise ValueError(
                f"The space is empty: no step lies from {flag.lower:g} to {flag.upper:g}."
            )
    return flag._replace(lower=lower, step=step, log=planned.log and lower > 0)


def _check_rules(plan: Plan, factors: dict[str, Factor], runs: pd.DataFrame) -> None:
    for place, name in plan.uses():
        if name not in factors:
            raise plan.refusal(
                place, f"the runs show no values of {name!r}. List it under factors."
            )
    conditions = [(f"factors.{n}.only_if", c) for n, own in factors.items() for c in own.only_if]
    for number, rule in enumerate(plan.rules, 1):
        place = f"rule {number}"
        if isinstance(rule, Never):
            conditions += [(place, own) for own in rule.conditions]
        elif isinstance(rule, Sum):
            conditions += [(place, Condition(name)) for name in rule.names]
        elif isinstance(rule, Together):
            columns = zip(rule.names, zip(*rule.rows, strict=True), strict=True)
            conditions += [
                (place, Condition(*own)) for own in columns if not factors[own[0]].is_categorical
            ]
    for place, (name, values, *_) in conditions:
        factor = factors[name]
        if not factor.is_categorical:
            if odd := [value for value in values or () if not is_number(value)]:
                raise plan.refusal(place, f"{name!r} holds numbers, so it is never {odd[0]!r}.")
            continue
        if values is None:
            raise plan.refusal(place, f"{name!r} holds categories, but this needs numbers.")
        planned = plan.factors.get(name, factor).levels or ()
        known = [*map(label, (*planned, *(factor.levels or ()), *runs[name].dropna().unique()))]
        if odd := [
            label(v) for v, at in zip(values, match_labels(values, known), strict=True) if at < 0
        ]:
            raise plan.refusal(
                place, f"{name!r} is never {odd[0]!r}. {guess(odd[0], sorted({*known}))}"
            )
    try:
        order_of_conditions(factors)
    except graphlib.CycleError as error:
        circle = listing(error.args[1][1:])
        raise plan.refusal("factors", f"only_if runs in a circle through {circle}.") from None


def order_of_conditions(factors: dict[str, Factor]) -> list[str]:
    """The factors, each after those on which it depends."""
    graph = {name: [own.name for own in factor.only_if] for name, factor in factors.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def _habits(request: Request, factors: dict[str, Factor], runs: pd.DataFrame) -> list:
    """A plan that lists all of a habit's columns has the say over them."""
    plan = request.plan
    ruled = {name for rule in plan.rules if isinstance(rule, Sum | Together) for name in rule.names}
    free = [name for name in factors if name not in ruled and len(runs[name].dropna())]
    numbers = [name for name in free if not factors[name].is_categorical]
    sums = find_sums(pd.DataFrame(runs[numbers]).astype(float))
    summed = {name for rule in sums for name in rule.names}

    def may_be_tied(name: str) -> bool:
        """A value that the user asks for, and that no run has, shows that the column is free."""
        factor = factors[name]
        if name in summed or factor.only_if:
            return False
        if name not in (*request.ranges, *request.fixed, *request.kept.factors):
            return True
        seen = list(map(label, runs[name].dropna().unique()))
        return factor.levels is not None and bool((match_labels(factor.levels, seen) >= 0).all())

    ties = find_ties(pd.DataFrame(runs[free]), list(filter(may_be_tied, free)))
    return [rule for rule in (*sums, *ties) if not plan.factors.keys() >= {*rule.names}]


def _on_habit(rule: Sum | Together) -> str:
    names = listing(rule.names)
    kept = f"sum to {rule.at_most:g}" if isinstance(rule, Sum) else "move as one"
    return f"In every run, {names} {kept}, so they do in the picks. A plan can say otherwise."
