"""The simple forecasts that a fit to rows in time must beat."""

from typing import Any

import numpy as np
import pandas as pd

from ..preparation.encoding import CYCLES, ColumnChoice


def naive_forecasts(
    column: ColumnChoice, times: np.ndarray, y: np.ndarray, held: np.ndarray, series: np.ndarray
) -> dict[str, np.ndarray]:
    """The last value, and that of the last season, for the held rows, by name.

    Args:
        series: Each row's. A row looks back in its own, or in all if that has no earlier row.
    """
    past = pd.DataFrame({"time": times, "series": series, "y": y}).loc[~held].dropna()
    if past.empty:
        return {}
    end = past["time"].max()
    new = pd.DataFrame({"series": series[held]})
    wanted = {"the last value": np.full(held.sum(), end)}
    if cycles := [CYCLES[part] for part in column.sites if part in CYCLES]:
        period = max(cycles)
        steps = past["time"].drop_duplicates().sort_values().diff()
        slack = steps.median() / 2 if len(steps) > 1 else 0
        seasons = np.ceil((times[held] - end - slack) / period).clip(1)
        wanted["the last season"] = times[held] - period * seasons
    found = {}
    for name, when in wanted.items():
        asked = new.assign(time=when).sort_values("time")
        nearest = _nearest(asked, past, ["series"]).fillna(_nearest(asked, past, []))
        found[name] = nearest.to_numpy()[asked.index.argsort()]
    return found


def _nearest(asked: pd.DataFrame, past: pd.DataFrame, by: list[str]) -> Any:
    """The mean target at the past time that is nearest to each asked one."""
    means: Any = past.groupby(["time", *by], as_index=False)["y"].mean()
    return pd.merge_asof(asked, means, on="time", by=by or None, direction="nearest")["y"]
