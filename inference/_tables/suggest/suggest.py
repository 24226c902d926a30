"""`suggest`: the next experiments, and what the runs so far say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ....data._table.figures import CHANCE, figure_names
from ....models._checks import as_count, as_flag
from ..._runtime.tasks import run_tasks, serial_blas
from ..plan.space import Space, row_keys
from . import notes
from .campaign import Campaign
from .choose import Batch, Design, Exploration, Improvement
from .outlook import Outlook
from .pool import Forecast
from .results import Results
from .surrogate import Inputs, Surrogate
from .utility import Utility

MAX_COUNT = 1000
_LEAST_RESULTS = 4
"""Fewer cannot tell a kernel from noise."""


class Suggestion(NamedTuple):
    """All that `tngp suggest` says."""

    picks: pd.DataFrame
    notes: list[str]
    results: Results
    front: np.ndarray
    """The places of the best trade-offs among the runs."""
    figures: dict[str, np.ndarray]
    """For each result that has a model, the mean and the standard deviation at the picks."""
    others: dict[str, np.ndarray]
    """The same at other rows of the space."""
    outlook: Outlook | None


def suggest(
    x: Any,
    y: Any,
    candidates: Any = None,
    count: int = 5,
    goal: str | Mapping | None = None,
    seed: int = 0,
    *,
    ranges: Mapping | None = None,
    fixed: Mapping | None = None,
    replicates: bool = False,
    plan: Any = None,
) -> pd.DataFrame:
    """Choose the next experiments, by the table's model of those so far.

    Args:
        x: The runs' inputs: a data frame or an array. It may have no rows.
        y: Their results, or a frame with a column for each. NaN marks one that is lacking or
            under way, and `"failed"` one that failed.
        candidates: The rows that may be run. By default they are every combination of the
            categories and the ranges of numbers in `x` that keeps what all its rows obey.
        count: How many to pick, at most 1,000.
        goal: `"maximize"`, `"minimize"`, or `"explore"` to learn the whole function. Or a dict by
            result, whose values may also be like `{"near": 7.4}` or `{"below": 0.5}`. By default
            it is the plan's goals, or else `"maximize"`.
        seed: The same seed gives the same picks.
        ranges: For some columns, `(low, high)` or a list of categories.
        fixed: For some columns, the one value that they may have.
        replicates: Whether a row that was measured may be picked again.
        plan: The path of a TOML file, or the same as a dict, with factors, goals and rules.
            docs/plans.md gives the format.

    Returns:
        The picks' inputs, with the `mean` and `std` of their expected result and their
        `chance_to_improve` on all runs so far. Several results each have a `NAME_mean` and a
        `NAME_std`. With too few results to fit, the picks fill the space and those are NaN.
        Candidates keep their index. `attrs["notes"]` holds a summary.
    """
    campaign = Campaign.of(x, y, candidates, goal, ranges, fixed, plan)
    return suggestion(campaign, count, seed, replicates).picks


def suggestion(campaign: Campaign, count: int, seed: int, replicates: bool) -> Suggestion:
    if as_count(count, "count") > MAX_COUNT:
        raise ValueError(f"count may be at most {MAX_COUNT:,}, but got {count:,}.")
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    completed, results, candidates, _ = campaign
    space = Space.of(completed.plan, completed.runs, candidates, completed.given)
    known = space.blank(space.read(completed.runs))
    may_repeat = results.measured & ~results.failed.any(0) & as_flag(replicates, "replicates")
    taken = known[~may_repeat]
    pending = known[results.pending]
    said = completed.notes + notes.on_the_runs(completed.runs.index, results, space, known)
    design = Design(taken, rng, known, has_candidates=candidates is not None)
    if space.rows is not None:
        design.open_places(space.rows, count)

    outlook = None
    with jax.enable_x64(True), serial_blas():
        models = _fit_models(space, known, results, seed)
        if not models:
            batch = design.choose(space, count)
            said.append(
                f"A model needs {_LEAST_RESULTS} results that are not all alike, so these rows are "
                "a space-filling design."
            )
        elif results.explores:
            batch = Exploration(taken, rng, list(models.values()), pending).choose(space, count)
            said += _on_the_doubts(models, results)
        else:
            goals = [results.goals[name] for name in models]
            y = results.y[[name in models for name in results.goals]]
            forecast = Forecast(list(models.values()), Utility.of(goals, y))
            chooser = Improvement(taken, rng, forecast, known[results.measured], pending)
            batch = chooser.choose(space, count)
            outlook = Outlook.of(chooser, batch, results)
            said += notes.on_the_best(forecast, np.r_[chooser.rivals, batch.pool], space)
            said.append(notes.on_the_gain(outlook, forecast))
        figures = {name: _moments(model, batch.rows) for name, model in models.items()}
        others = {name: _moments(model, model.inputs.typical) for name, model in models.items()}
        chances = outlook.chances if outlook else _chances_to_exceed(models, batch, known, results)

    if models and (lacking := [name for name in results.goals if name not in models]):
        said.append(notes.on_too_few(lacking, _LEAST_RESULTS))
    for model in models.values():
        said += [f"The model did not converge: {p}." for p in model.posterior.diagnostics.problems]
    picks = _as_frame(campaign, space, batch.rows)
    values = [figures.get(name, np.full((2, count), np.nan)) for name in results.goals]
    names = figure_names(list(results.goals), list(picks))
    picks = picks.assign(**dict(zip(names[:-1], np.concatenate(values), strict=True)))
    picks[CHANCE] = chances
    picks.attrs = {"notes": said}
    front = (
        results.averaged(row_keys(known)).front()
        if len(known) and not results.explores
        else np.zeros(0, int)
    )
    return Suggestion(picks, said, results, front, figures, others, outlook)


def _fit_models(
    space: Space, known: np.ndarray, results: Results, seed: int
) -> dict[str, Surrogate]:
    """One for each result that has enough values, or none if no result with an aim has."""
    fitted = {}
    for name, measured, y in zip(results.goals, results.y, results.fitted(), strict=True):
        values = measured[~np.isnan(measured)]
        if len(values) >= _LEAST_RESULTS and np.ptp(values):
            fitted[name] = y
    if not any(results.goals[name].aim for name in fitted):
        return {}
    inputs = Inputs.of(space, known, seed)

    def fit(numbered: tuple[int, np.ndarray]) -> Surrogate:
        """Each has a seed of its own, so that their draws are independent."""
        return Surrogate.fit(inputs, known, numbered[1], (seed + numbered[0]) % 2**32)

    return dict(zip(fitted, run_tasks(fit, list(enumerate(fitted.values()))), strict=True))


def _moments(model: Surrogate, rows: np.ndarray) -> np.ndarray:
    prediction = model.predict(rows)
    return np.array([prediction.mean, prediction.std])


def _on_the_doubts(models: dict[str, Surrogate], results: Results) -> list[str]:
    said = []
    for name, y in zip(results.goals, results.y, strict=True):
        if model := models.get(name):
            doubt = np.sqrt(np.mean(model.predict(model.inputs.typical).std ** 2))
            of = f" of {name}" if len(results.goals) > 1 else ""
            said.append(notes.on_the_doubt(of, doubt, float(np.nanstd(y))))
    return said


def _chances_to_exceed(
    models: dict[str, Surrogate], batch: Batch, known: np.ndarray, results: Results
) -> np.ndarray | float:
    """An explored result has no aim, so this is its chance to be the highest."""
    if len(results.goals) > 1 or not models:
        return np.nan
    (model,) = models.values()
    measured = known[results.measured]
    rivals = measured[np.argsort(-model.marginals(measured)[0])[: len(batch.pool)]]
    f = model.draws(np.r_[rivals, batch.rows])
    return (f[:, len(rivals) :] > f[:, : len(rivals)].max(1, keepdims=True)).mean(0)


def _as_frame(campaign: Campaign, space: Space, rows: np.ndarray) -> pd.DataFrame:
    """In the runs' own columns. Candidates keep their index, and their cells as they are."""
    completed, _, candidates, spelling = campaign
    picks = space.frame(rows).assign(**dict.fromkeys(completed.plan.ignore))
    if candidates is not None:
        keys = pd.Index(row_keys(space.read_candidates(candidates)))
        firsts = np.flatnonzero(~keys.duplicated())
        places = firsts[keys[firsts].get_indexer(row_keys(rows))]
        picks = picks.set_axis(candidates.index[places])
        picks = picks.assign(**{name: candidates[name].array[places] for name in candidates})
    return picks[list(completed.runs)].rename(columns=spelling)  # pyright: ignore
