"""What the runs and their model say, in a few plain lines."""

from typing import Any

import numpy as np
import pandas as pd

from ....data._table.columns import listing, row_listing
from ....data._table.labels import label
from ..plan.space import Space, row_keys
from .outlook import SMALL, Outlook
from .pool import Forecast
from .results import Results

_MOST_NAMED, _MOST_TRADE_OFFS = 12, 8


def on_the_runs(index: pd.Index, results: Results, space: Space, known: np.ndarray) -> list[str]:
    def rows(mask: Any) -> str:
        return row_listing(index[mask].tolist())

    notes = []
    if (failed := results.failed.any(0)).any():
        rule = "counts as unknown" if results.explores else "counts as the worst result"
        notes.append(f"A failed run {rule}, and is not repeated: {rows(failed)}.")
    if results.pending.any():
        notes.append(f"Under way, and allowed for: {rows(results.pending)}.")
    if results.explores or not results.measured.any():
        return notes
    keys = row_keys(known)
    means = results.averaged(keys)
    front = means.front()
    if not len(front):
        return [*notes, "No run so far has every result, and keeps every limit."]

    def describe(run: int) -> str:
        count = np.sum(results.measured & (keys == keys[run]))
        names = [f"{name} " if len(results.goals) > 1 else "" for name in results.goals]
        values = [f"{name}{value:.4g}" for name, value in zip(names, means.y[:, run], strict=True)]
        values += [f"the mean of {count} runs"] if count > 1 else []
        return f"{', '.join(values)}, in row {index[run]}: {_row(known[run], space)}."

    if sum(goal.aim is not None for goal in results.goals.values()) == 1:
        return [*notes, f"Best so far: {describe(front[0])}"]
    shown = front[np.unique(np.linspace(0, len(front) - 1, _MOST_TRADE_OFFS).round().astype(int))]
    notes.append(f"The best trade-offs so far are {row_listing(index[front].tolist())}.")
    return notes + [f"  {describe(run)}" for run in shown]


def on_too_few(names: list[str], least: int) -> str:
    return f"{listing(names)} is left aside until it has {least} results that are not all alike."


def on_the_best(forecast: Forecast, rows: np.ndarray, space: Space) -> list[str]:
    """With several aims, no one row is the best."""
    utility = forecast.utility
    if utility.num_aims > 1:
        return []
    best = rows[utility.reach(forecast.centres(rows), np.ones((1, 1, 1))).argmax(1)]
    (model,) = (m for m, goal in zip(forecast.models, utility.goals, strict=True) if goal.aim)
    found = model.predict(best)
    return [
        f"The model's best: {found.mean[0]:.4g} ± {found.std[0]:.2g}, at {_row(best[0], space)}."
    ]


def on_the_gain(outlook: Outlook, forecast: Forecast) -> str:
    utility = forecast.utility
    if outlook.gain > 1e6:
        return "More runs are likely to gain: the model expects none so far to keep the limits."
    if utility.num_aims == 1:
        (scale,) = (s for s, goal in zip(utility.scales, utility.goals, strict=True) if goal.aim)
        gain = f"the best row left should beat the best run by {outlook.size * scale:.2g}"
    else:
        gain = f"the rows left should add {outlook.gain:.1%} to the trade-offs' hypervolume"
    if outlook.is_hopeful:
        return f"More runs are likely to gain: {gain}."
    if outlook.is_done:
        return f"More runs are unlikely to gain much: {gain}, and the later runs gained little."
    return f"It is too early to stop: {gain}, but the runs are few, or have gained of late."


def on_the_doubt(name: str, doubt: float, spread: float) -> str:
    return (
        f"A prediction{name} is typically uncertain by {doubt:.3g}, and the results spread by "
        f"{spread:.3g}. More runs are {'' if doubt > SMALL * spread else 'un'}likely to gain much."
    )


def _row(row: np.ndarray, space: Space) -> str:
    def text(value: object) -> str:
        return f"{value:.6g}" if isinstance(value, float) else label(value)

    values = space.frame(row[None]).astype(object).iloc[0].dropna()
    cells = [f"{name} {text(value)}" for name, value in values.items()]
    return ", ".join(cells[:_MOST_NAMED]) + (", ..." if len(cells) > _MOST_NAMED else "")
