"""A user's runs, results, goals and plan, checked against each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.columns import listing, name_key
from ....data._table.figures import find_figures
from ....models._checks import as_targets, frame_names
from ..plan.complete import Completed, Request, complete
from ..plan.plan import Goal, Plan
from ..plan.reading import guess, read_goal, read_plan
from ..preparation.frames import as_frame
from ..preparation.target import unmasked
from .results import Results

MAX_RESULTS = 12
"""The joint draws of so many take about a gigabyte."""


class Campaign(NamedTuple):
    """Its columns are spelled as in the plan."""

    completed: Completed
    results: Results
    candidates: pd.DataFrame | None
    spelling: dict[str, str]
    """The runs' own name for each column."""

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        candidates: Any = None,
        goal: Any = None,
        ranges: Mapping | None = None,
        fixed: Mapping | None = None,
        plan: Any = None,
        kept: Any = None,
    ) -> Self:
        plan = read_plan(plan)
        if x is None or (np.shape(x) in ((0,), (0, 0)) and plan.factors):
            x = pd.DataFrame(columns=pd.Index([*plan.factors, *plan.ignore]))
        runs, named = as_frame(x, may_be_empty=True)
        cells, goals = _read_results(y, runs, goal, plan)
        others = [*goals, *(frame_names(y) or ())] if named else []
        runs = runs.drop(
            columns=[name for name in runs if name in (*others, *find_figures(list(runs)))]
        )
        candidates = _match_candidates(candidates, runs, named)

        planned = {name_key(name): name for name in (*plan.ignore, *(n for _, n in plan.uses()))}
        exact = {*planned.values()} & {*runs}
        names = {n: planned.get(name_key(n), n) for n in runs}
        names = {old: old if new in exact else new for old, new in names.items()}
        ranges, fixed = (
            {names.get(n, n): v for n, v in _by_name(own or {}, runs, named).items()}
            for own in (ranges, fixed)
        )
        runs = runs.rename(columns=names)
        candidates = None if candidates is None else candidates.rename(columns=names)

        results = Results.of(cells, goals)
        request = Request(plan._replace(goals=goals), ranges, fixed, read_plan(kept))
        completed = complete(request, runs, candidates, results.pending)
        return cls(completed, results, candidates, {new: old for old, new in names.items()})


def _by_name(limits: Mapping, runs: pd.DataFrame, named: bool) -> dict[str, Any]:
    return {str(k) if named or k in runs else f"x{k}": value for k, value in limits.items()}


def _read_results(
    y: Any, runs: pd.DataFrame, goal: Any, plan: Plan
) -> tuple[pd.DataFrame, dict[str, Goal]]:
    """A column for each goal. Those that are given go before the plan's."""
    num_runs = len(runs)
    goals = dict(plan.goals)
    if isinstance(goal, Mapping):
        given = {str(name): read_goal(own) for name, own in goal.items()}
        goals = {
            n: own for n, own in goals.items() if name_key(n) not in map(name_key, given)
        } | given
    if not num_runs and goals and (y is None or not len(y)):
        cells = pd.DataFrame(columns=pd.Index(goals))
    elif frame_names(y) or isinstance(y, Mapping):
        cells = as_frame(pd.DataFrame(y) if isinstance(y, Mapping) else y, may_be_empty=True)[0]
    else:
        array = np.asarray(unmasked(y), object)
        if len(goals) > 1:
            raise ValueError(f"y must be a frame with a column for each of {listing([*goals])}.")
        as_targets(np.zeros(array.shape), num_runs)
        name = str(getattr(y, "name", None) or "y")
        while name in runs:  # A series keeps the name of a factor that it was computed from.
            name += "'"
        cells = pd.DataFrame({next(iter(goals), name): array.ravel()})
    if len(cells) != num_runs:
        raise ValueError(f"x has {num_runs} rows but y has {len(cells)}; they must be equal.")
    if not isinstance(goal, Mapping) and (goal or not goals):
        aim = read_goal(goal or "maximize").aim
        goals = {n: own._replace(aim=own.aim and aim) for n, own in goals.items()}
        goals = goals or dict.fromkeys(map(str, cells), Goal(aim))

    columns = {name_key(name): name for name in cells} | {name: name for name in cells}
    if absent := [name for name in goals if name not in columns and name_key(name) not in columns]:
        cause = f"there is no result {absent[0]!r}. {guess(absent[0], list(map(str, cells)))}"
        raise (
            plan.refusal("goals", cause)
            if absent[0] in plan.goals
            else ValueError(f"In y, {cause}")
        )
    _check_goals(goals)
    return cells, {columns.get(n) or columns[name_key(n)]: own for n, own in goals.items()}


def _check_goals(goals: dict[str, Goal]) -> None:
    aims = {goal.aim for goal in goals.values()}
    if not any(aims):
        raise ValueError("The goals have only limits. Add one to maximize, minimize or bring near.")
    has_limits = any(np.isfinite([goal.above, goal.below]).any() for goal in goals.values())
    if "explore" in aims and (len(aims) > 1 or has_limits):
        raise ValueError(
            "explore learns the whole function, so it goes with no other goal or limit."
        )
    if len(goals) > MAX_RESULTS:
        raise ValueError(f"There may be at most {MAX_RESULTS} results, but got {len(goals)}.")


def _match_candidates(candidates: Any, runs: pd.DataFrame, named: bool) -> pd.DataFrame | None:
    """The columns that they share with the runs."""
    if candidates is None:
        return None
    rows, are_named = as_frame(candidates, may_be_empty=True)
    if not len(rows):
        raise ValueError("The space is empty: candidates has no rows.")
    if not (named and are_named):
        if rows.shape[1] != runs.shape[1]:
            raise ValueError(f"x has {runs.shape[1]} columns, but candidates has {rows.shape[1]}.")
        rows = rows.set_axis(runs.columns, axis=1)
    return pd.DataFrame(rows[[name for name in runs if name in rows]])
