"""The held-out scores of a fit in shards."""

import functools

import pandas as pd

from ....models._likelihoods.recorded import Record
from ..._runtime.shards import Shards
from ..._samplers.runner import Execution
from ..._samplers.shards.survey import BY, KEY, Part, Survey, split
from ..preparation.prepare import Settings
from ..scores.scores import HeldOut, score_rows
from ..scores.validation import Rule, halved, score_split
from .fit import SURVEYED, ShardedFit, fit_shards


def score_warm_up(fitted: ShardedFit) -> HeldOut | None:
    """On the random rows that sat it out."""
    x, y, _, *record = fitted.held
    return score_rows(fitted.trial, x, y, record=Record(*record)) if len(y) else None


def validate_by(
    parts: Shards,
    survey: Survey,
    name: str,
    share: float,
    settings: Settings,
    execution: Execution,
    target: str,
) -> tuple[HeldOut, str]:
    """A trial fit's scores on surveyed rows that the column `BY` holds out, and words for them."""
    rows = survey.rows.nsmallest(SURVEYED, KEY)
    cells = pd.Series(rows[BY], name=name)
    rule = Rule.of(cells, share, execution.seed)
    x, y, record = split(rows)
    held = rule.split(cells, x, y, settings.likelihood)
    rest = parts.map(functools.partial(_without, rule))
    trial = fit_shards(rest, halved(settings, survey.num_rows), execution, target)
    return score_split(trial.with_sample, x, y, record, held), held.description


def _without(rule: Rule, _: int, part: Part) -> Part:
    kept = ~rule.holds(part.x[BY])
    record = {name: values[kept] for name, values in part.record.items()}
    return part._replace(x=part.x.loc[kept], y=part.y[kept], record=record)
