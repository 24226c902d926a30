"""What `tngp fit` says about a fit: its error on held-out rows, and each column's effect."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data._scaling import hold_out
from ...models._tensor.contraction import Open
from .._posterior.draws import pooled, probe_rows
from .encoding import ColumnChoice
from .pipeline import Settings, fit_table
from .posterior import TablePosterior

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_HELD_OUT = 5000
"""These give a coverage to half a percent, and the rest are better spent on the fit."""
_MAX_EFFECT_DRAWS = 200
"""Enough for a 90% band to look smooth."""


class HeldOut(NamedTuple):
    """Predictions for rows that took no part in a fit, not even in its tuning."""

    y: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    nll: float
    coverage: dict[float, float]
    """The share of the rows inside the interval of each level."""

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean((self.y - self.mean) ** 2)))


def choose_held_out(x: pd.DataFrame, share: float, seed: int) -> np.ndarray:
    """A mask of random rows. It spares those whose category the other rows would lack."""
    held = np.zeros(len(x), bool)
    held[hold_out(len(x), seed, min(share, _MAX_HELD_OUT / len(x)))[1]] = True
    for _, column in x.select_dtypes("category").items():
        held &= column.isin(column[~held]).to_numpy()
    if not held.any() or np.all(x[~held].nunique() < 2):
        raise ValueError(f"{len(x)} such rows are too few to hold any out. Use --holdout 0.")
    return held


def validate(
    x: pd.DataFrame, y: np.ndarray, held: np.ndarray, settings: Settings, **options: Any
) -> HeldOut:
    """Run the whole pipeline, with shorter chains, on the rows that are not `held`."""
    posterior = fit_table(x[~held], y[~held], settings, effort=0.3, **options)
    prediction, observed = posterior.predict(x[held]), y[held]
    probability = prediction._map(lambda predictive, rows: predictive.cdf(observed[rows]))
    coverage = {level: float(np.mean(abs(probability - 0.5) <= level / 2)) for level in LEVELS}
    nll = -float(prediction.log_density(observed).mean())
    return HeldOut(observed, prediction.mean, prediction.observation_std, nll, coverage)


class Effect(NamedTuple):
    """A column's partial dependence: the mean prediction over rows, as that column is varied."""

    column: ColumnChoice
    values: np.ndarray
    draws: np.ndarray
    """`(draws, values)`."""


def effects(posterior: TablePosterior) -> list[Effect]:
    """Each column's effect. The function is linear in a site's features, so one pass gives all."""
    model: Any = posterior.model
    x = posterior._x[probe_rows(len(posterior._x))]
    step = math.ceil(math.prod(posterior._draws_shape) / _MAX_EFFECT_DRAWS)
    weights = {name: values[::step] for name, values in pooled(posterior._weights()).items()}
    layout = model._layout(x.shape[1])
    parts = zip(layout.cores(weights), layout.scales(model.amplitude), strict=True)
    cores = [core * scale for core, scale in parts]
    encode, left = model.feature_map._column, np.ones((1, len(x)))
    rights, found = [left], []
    for site in range(len(cores) - 1, 0, -1):
        rights.append(Open.extend_right(rights[-1], cores[site], encode(x[:, site], site)))
    for site, (column, core) in enumerate(zip(posterior._used, cores, strict=True)):
        values = np.linspace(column.lower, column.upper, len(column.categories or range(61)))
        around = left @ rights.pop().mT / len(x)
        draws = (core * around[..., None, :, :]).sum((-2, -1)) @ encode(values, site)
        lost = np.interp(values, model.feature_map.knots[site], posterior._lost[site])
        unseen = np.random.default_rng(site).normal(size=(len(draws), 1)) * np.sqrt(lost)
        found.append(Effect(column, values, draws + model.amplitude * unseen + posterior._shift))
        left = Open.extend_left(left, core, encode(x[:, site], site))
    return found
