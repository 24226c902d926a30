"""`suggest`: the next experiments, and what the runs so far say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ....data._table.runs import ADDED
from ....models._checks import as_choice, as_count, as_flag
from ..._runtime.tasks import serial_blas
from ..preparation.encoding import used_columns
from ..preparation.frames import as_frame
from . import batch, notes
from .runs import GOALS, Results
from .space import Space, read, row_keys
from .surrogate import Surrogate, log_improvement

MAX_COUNT = 1000
_LEAST_RESULTS = 4
"""Fewer cannot tell a kernel from noise."""
_POOL_EACH, _POOL = 16, (400, 1500)
"""A batch is chosen among so many rows for each pick, within these bounds."""
_DESIGN_ROWS, _MOST_RIVALS = 4000, 300
"""The rows that a design is chosen among, and the best runs that a pick is compared with."""


class Suggestion(NamedTuple):
    """All that `tngp suggest` says."""

    picks: pd.DataFrame
    notes: list[str]
    results: Results
    goal: str
    others: np.ndarray | None = None
    """The mean and the standard deviation at other rows of the space, `(2, rows)`."""


def suggest(
    x: Any,
    y: Any,
    candidates: Any = None,
    count: int = 5,
    goal: str = "maximize",
    seed: int = 0,
    *,
    ranges: Mapping | None = None,
    fixed: Mapping | None = None,
    replicates: bool = False,
) -> pd.DataFrame:
    """Choose the next experiments, by the table's model of those so far.

    Args:
        x: The runs' inputs: a data frame or an array. It may have no rows.
        y: Their results. NaN marks a run that is under way, and `"failed"` one that failed.
        candidates: The rows that may be run. By default they are every combination of the
            categories and the ranges of numbers in `x`.
        count: How many to pick, at most 1,000.
        goal: `"maximize"`, `"minimize"`, or `"explore"` to learn the whole function.
        seed: The same seed gives the same picks.
        ranges: For some columns, `(low, high)` or a list of categories.
        fixed: For some columns, the one value that they may have.
        replicates: Whether a row that was measured may be picked again.

    Returns:
        The picks' inputs, with the `mean` and `std` of their expected result and their
        `chance_to_improve` on all runs so far. With too few results to fit, the picks fill the
        space and those are NaN. Candidates keep their index. `attrs["notes"]` holds a summary.
    """
    options = (count, goal, seed, ranges or {}, fixed or {}, replicates)
    return suggestion(x, y, candidates, *options).picks


def suggestion(
    x: Any,
    y: Any,
    candidates: Any,
    count: int,
    goal: str,
    seed: int,
    ranges: Mapping,
    fixed: Mapping,
    replicates: bool,
) -> Suggestion:
    if as_count(count, "count") > MAX_COUNT:
        raise ValueError(f"count may be at most {MAX_COUNT:,}, but got {count:,}.")
    goal = as_choice(goal, "goal", GOALS)
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    runs, candidates, (ranges, fixed) = _frames(x, candidates, (ranges, fixed))
    results = Results.of(y, len(runs))
    space = Space.of(runs, candidates, ranges, fixed)
    known = read(runs, used_columns(space.columns))
    targets = results.fitted(goal)
    taken = known[~results.measured] if as_flag(replicates, "replicates") else known
    said = notes.on_the_runs(runs, results, space, known, goal)
    others = None
    with jax.enable_x64(True), serial_blas():
        if results.measured.sum() < _LEAST_RESULTS or np.nanmin(targets) == np.nanmax(targets):
            rows = space.sample(_DESIGN_ROWS, rng) if space.rows is None else space.rows
            pool = rng.permutation(_open(rows, taken, count))[:_DESIGN_ROWS]
            places = pool[batch.most_spread(space, rows[pool], known, count)]
            figures = np.full((len(ADDED), count), np.nan)
            said.append(
                f"A model needs {_LEAST_RESULTS} results that are not all alike, so these rows are "
                "a space-filling design."
            )
        else:
            done = ~np.isnan(targets)
            sign = -1.0 if goal == "minimize" else 1.0
            if space.rows is not None:
                _open(space.rows, taken, count)
            model = Surrogate.fit(runs.loc[done], targets[done], space, sign, seed)
            rows = _rows_to_weigh(model, space, known[results.measured], goal, rng)
            pool = _shortlist(model, rows, _open(rows, taken, count), goal, count, rng)
            places, figures, more = _picked(model, space, rows, pool, runs, results, goal, count)
            typical = model.posterior.predict_encoded(space.sample(_POOL[0], rng))
            said = said + more
            others = np.array([typical.mean, typical.std])
    picks = space.frame(rows[places], runs)
    if space.candidates is not None:
        picks = picks.set_axis(space.candidates.index[places])
        picks = picks.assign(**{n: space.candidates[n].array[places] for n in space.candidates})
    picks = picks.assign(**dict(zip(ADDED, figures, strict=True)))
    picks.attrs = {"notes": said}
    return Suggestion(picks, said, results, goal, others)


def _frames(x: Any, candidates: Any, limits: tuple) -> tuple[pd.DataFrame, Any, list[dict]]:
    """The runs, the candidates' columns that they share, and the limits by column name."""
    runs, named = as_frame(x, may_be_empty=True)
    runs = runs.drop(columns=[name for name in ADDED if name in runs])
    by_name = [{k if named or k in runs else f"x{k}": v for k, v in own.items()} for own in limits]
    if candidates is None:
        return runs, None, by_name
    rows, are_named = as_frame(candidates, may_be_empty=True)
    if not len(rows):
        raise ValueError("The space is empty: candidates has no rows.")
    if not (named and are_named):
        if rows.shape[1] != runs.shape[1]:
            raise ValueError(f"x has {runs.shape[1]} columns, but candidates has {rows.shape[1]}.")
        rows = rows.set_axis(runs.columns, axis=1)
    return runs, rows[[name for name in runs if name in rows]], by_name


def _open(rows: np.ndarray, taken: np.ndarray, count: int) -> np.ndarray:
    """The places of the distinct rows that are not taken."""
    keys = pd.Index(row_keys(rows))
    places = np.flatnonzero(~keys.duplicated() & ~keys.isin(row_keys(taken)))
    if len(places) < count:
        raise ValueError(
            f"Only {len(places):,} rows of the space are left to run, but the count is {count:,}. "
            "Lower it, widen the space, or allow replicates."
        )
    return places


def _rows_to_weigh(
    model: Surrogate, space: Space, measured: np.ndarray, goal: str, rng: np.random.Generator
) -> np.ndarray:
    if space.rows is not None:
        return space.rows
    if goal == "explore":
        return space.sample(_DESIGN_ROWS, rng)
    return np.r_[model.promising(space, rng), measured[space.holds(measured)]]


def _shortlist(
    model: Surrogate,
    rows: np.ndarray,
    places: np.ndarray,
    goal: str,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """To explore, random rows stand for the space. Otherwise the best mean leads the likeliest."""
    size = int(np.clip(_POOL_EACH * count, *_POOL))
    if goal == "explore":
        return rng.permutation(places)[: max(size, 2 * _POOL[0])]
    mean, std = model.marginals(rows[places])
    scores = log_improvement(mean, std, model.marginals(model.posterior.x)[0].max())
    scores[mean.argmax()] = np.inf
    return places[np.argsort(-scores, stable=True)[:size]]


def _picked(
    model: Surrogate,
    space: Space,
    rows: np.ndarray,
    pool: np.ndarray,
    runs: pd.DataFrame,
    results: Results,
    goal: str,
    count: int,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The picks' places among the rows, their figures, and what the model believes."""
    known = read(runs, model.posterior.used_columns)
    measured = known[results.measured]
    pending = known[results.pending]
    rivals = measured[np.argsort(-model.marginals(measured)[0])[:_MOST_RIVALS]]
    everything = np.r_[rivals, pending, rows[pool]]
    f, values = model.draws(everything)
    best = values[:, : len(rivals)].max(1)
    own = values[:, -len(pool) :]
    if goal == "explore":
        picks = batch.most_informative(f[:, len(rivals) :], model.noise, len(pending), count)
    else:
        picks = batch.most_improving(space, rows[pool], own, values[:, : -len(pool)].max(1), count)
    prediction = model.posterior.predict_encoded(everything)
    mean = prediction.mean
    std = prediction.std
    chances = (own[:, picks] > best[:, None] + 1e-6 * std.max()).mean(0)
    figures = np.array([mean[-len(pool) :][picks], std[-len(pool) :][picks], chances])

    if goal == "explore":
        said = [notes.on_the_doubt(np.sqrt(np.mean(std[-len(pool) :] ** 2)), results)]
    else:
        top = int(np.argmax(model.sign * mean))
        row = space.frame(everything[[top]], runs).iloc[0]
        said = [
            notes.on_the_best(row, mean[top], std[top], space),
            notes.on_the_gain(np.maximum(own.max(1) - best, 0).mean(), results),
        ]
    said += [f"The model did not converge: {p}." for p in model.posterior.diagnostics.problems]
    return pool[picks], figures, said
