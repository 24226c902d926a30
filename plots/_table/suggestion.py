"""The report of `tngp suggest`."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...data._table.labels import label
from ...inference._tables.plan.plan import Goal
from ...inference._tables.suggest.suggest import Suggestion
from .._report import Section, render
from .._style import COLOURS, LIMIT, amount, grid, short

_MOST_PAIRS = 6


def suggestion_page(found: Suggestion, source: str) -> str:
    def cell(value: object) -> str:
        if pd.isna(value):  # pyright: ignore
            return ""
        return amount(value, 4) if isinstance(value, float) else short(label(value))

    rows = [
        [short(str(name)) for name in found.picks],
        *(list(map(cell, row)) for row in found.picks.itertuples(False)),
    ]
    results = found.results
    sections = [Section("The next runs", table=rows)]
    if results.measured.any() and len(results.goals) > 1:
        text = (
            "Each point is a run as it was measured. No other run within the limits is better than "
            "one of the best in every goal. A pick's bars are one standard deviation."
        )
        sections.append(Section("The trade-offs so far", text, [_trade_offs(found)]))
    if results.measured.any():
        text = "Each result, in the order of the table."
        sections.append(Section("Progress so far", text, [_progress(found)]))
    if found.others:
        text = "Grey points are other rows of the space. A pick is promising, uncertain, or both."
        sections.append(Section("The picks among the predictions", text, [_picks(found)]))
    title = f"The next experiments for {', '.join(results.goals)}, from {source}"
    return render(title, found.notes, sections)


def _panels(count: int, height: float) -> tuple[Figure, list]:
    columns = min(count, 3)
    figure, panels = grid(math.ceil(count / columns), columns, (6.4 if count == 1 else 3.8, height))
    for spare in panels.flat[count:]:
        spare.remove()
    return figure, list(panels.flat[:count])


def _legend(figure: Figure) -> None:
    entries = {}
    for panel in figure.axes:
        handles, names = panel.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    figure.legend(entries.values(), entries, frameon=False, loc="outside upper right", ncols=5)


def _mark_goal(line: Callable, goal: Goal) -> None:
    for value in filter(math.isfinite, (goal.above, goal.below)):
        line(value, color=LIMIT, ls="--", lw=1, label="limit")
    if goal.aim == "near":
        line(goal.near, color=LIMIT, ls=":", lw=1, label="aim")


def _trade_offs(found: Suggestion) -> Figure:
    results = found.results
    y = dict(zip(results.goals, results.y, strict=True))
    pairs = list(itertools.combinations(results.goals, 2))[:_MOST_PAIRS]
    figure, panels = _panels(len(pairs), 3.6)
    for panel, (across, up) in zip(panels, pairs, strict=True):
        panel.plot(y[across], y[up], "o", color=LIMIT, alpha=0.35, ms=4, mew=0, label="runs")
        best = found.front
        panel.plot(y[across][best], y[up][best], "o", color=COLOURS[0], ms=6, label="the best")
        if across in found.figures and up in found.figures:
            (x, x_std), (z, z_std) = found.figures[across], found.figures[up]
            panel.errorbar(x, z, z_std, x_std, "s", color=COLOURS[1], ms=4, lw=0.8, label="picks")
        _mark_goal(panel.axvline, results.goals[across])
        _mark_goal(panel.axhline, results.goals[up])
        panel.set_xlabel(_name(across, results.goals[across]), parse_math=False)
        panel.set_ylabel(_name(up, results.goals[up]), parse_math=False)
    _legend(figure)
    return figure


def _name(name: str, goal: Goal) -> str:
    return short(name) + {1: " (higher is better)", -1: " (lower is better)", 0: ""}[goal.sign]


def _progress(found: Suggestion) -> Figure:
    results = found.results
    figure, panels = _panels(len(results.goals), 3.2)
    runs = np.arange(1, results.y.shape[1] + 1)
    for panel, (name, goal), y in zip(panels, results.goals.items(), results.y, strict=True):
        panel.plot(runs, y, "o", color=COLOURS[0], ms=4, label="result")
        if goal.sign:
            scores = np.where(results.within_limits(), goal.score(y), np.nan)
            best = goal.sign * np.fmax.accumulate(scores)
            panel.step(runs, best, where="post", color=COLOURS[1], label="best so far")
        _mark_goal(panel.axhline, goal)
        panel.set_xlabel("run")
        panel.set_ylabel(short(name), parse_math=False)
        panel.xaxis.get_major_locator().set_params(integer=True)
    _legend(figure)
    return figure


def _picks(found: Suggestion) -> Figure:
    figure, panels = _panels(len(found.others), 3.6)
    for panel, (name, others) in zip(panels, found.others.items(), strict=True):
        panel.plot(*others, ".", color=LIMIT, alpha=0.3, mew=0, label="other rows")
        panel.plot(*found.figures[name], "o", color=COLOURS[1], label="picks")
        panel.set_xlabel(f"expected {short(name)}", parse_math=False)
        panel.set_ylabel("its standard deviation")
    _legend(figure)
    return figure
