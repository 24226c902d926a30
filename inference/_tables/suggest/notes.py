"""What the runs and their model say, in a few plain lines."""

import numpy as np
import pandas as pd

from ....data._table.columns import listing, row_listing
from ....data._table.labels import label
from ..preparation.encoding import used_columns
from .runs import Results
from .space import Space, row_keys

_SMALL = 0.1
"""A gain or a doubt below this share of the results' standard deviation is not worth more runs."""
_MOST_NAMED = 12


def on_the_runs(
    runs: pd.DataFrame, results: Results, space: Space, known: np.ndarray, goal: str
) -> list[str]:
    def rows(mask: np.ndarray) -> str:
        return row_listing(runs.index[mask].tolist())

    notes = []
    if labels := [name for name, value in space.constants.items() if value is None]:
        notes.append(f"Left out {listing(labels)}: identifiers, dates, notes or empty columns.")
    if results.failed.any():
        rule = "counts as unknown" if goal == "explore" else "counts as the worst result"
        notes.append(f"A failed run {rule}, and is not repeated: {rows(results.failed)}.")
    if results.pending.any():
        notes.append(f"Under way, and allowed for: {rows(results.pending)}.")
    if goal != "explore" and results.measured.any():
        alike = pd.Series(results.y).groupby(row_keys(known))
        means = alike.transform("mean").to_numpy()
        sign = -1 if goal == "minimize" else 1
        row = int(np.nanargmax(np.where(results.measured, sign * means, np.nan)))
        count = alike.transform("count").iloc[row]
        value = f"{means[row]:.4g}" + (f", the mean of {count} runs" if count > 1 else "")
        notes.append(
            f"Best so far: {value}, in row {runs.index[row]}: {_row(runs.iloc[row], space)}."
        )
    return notes


def on_the_best(row: pd.Series, mean: float, std: float, space: Space) -> str:
    return f"The model's best: {mean:.4g} ± {std:.2g}, at {_row(row, space)}."


def on_the_gain(gain: float, results: Results) -> str:
    outlook = "likely to gain" if gain > _SMALL * np.nanstd(results.y) else "unlikely to gain much"
    return f"More runs are {outlook}: the best row left should beat the best run by {gain:.2g}."


def on_the_doubt(doubt: float, results: Results) -> str:
    spread = np.nanstd(results.y)
    return (
        f"A prediction is typically uncertain by {doubt:.3g}, and the results spread by "
        f"{spread:.3g}. More runs are {'' if doubt > _SMALL * spread else 'un'}likely to gain much."
    )


def _row(row: pd.Series, space: Space) -> str:
    def text(value: object) -> str:
        return f"{value:.6g}" if isinstance(value, float) else label(value)

    cells = [f"{column.name} {text(row[column.name])}" for column in used_columns(space.columns)]
    return ", ".join(cells[:_MOST_NAMED]) + (", ..." if len(cells) > _MOST_NAMED else "")
