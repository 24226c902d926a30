"""The held-out scores of a fit in shards."""

import functools

import pandas as pd

from ..._runtime.shards import Shards
from ..._samplers.runner import Execution
from ..._samplers.shards.survey import BY, KEY, Part, Survey, split
from ..preparation.prepare import Settings
from ..scores.scores import score_rows
from ..scores.splits import Rule
from ..scores.validation import Scored, halved, score_split
from .fit import SURVEYED, ShardedFit, fit_shards


def score_warm_up(fitted: ShardedFit, description: str) -> list[Scored]:
    """On the random rows that sat it out, if there are any."""
    return (
        [Scored(score_rows(fitted.trial, fitted.held), description)] if len(fitted.held.y) else []
    )


def validate_by(
    parts: Shards,
    survey: Survey,
    name: str,
    share: float,
    settings: Settings,
    execution: Execution,
    target: str,
) -> Scored:
    """A trial fit's scores on surveyed rows that a column holds out: `BY`, or else an input."""
    rows = survey.rows.nsmallest(SURVEYED, KEY)
    column = BY if BY in rows else name
    cells = pd.Series(rows[column], name=name)
    rule = Rule.of(cells, share, execution.seed, name in (settings.group_columns or ()))
    x, y, record = split(rows)
    held = rule.split(cells, x, y, settings.likelihood)
    rest = parts.map(functools.partial(_without, rule, column))
    trial = fit_shards(rest, halved(settings, survey.num_rows), execution, target)
    return score_split([trial.with_sample], x, y, record, held)


def _without(rule: Rule, column: str, _: int, part: Part) -> Part:
    kept = ~rule.holds(part.x[column])
    record = {name: values[kept] for name, values in part.record.items()}
    return part._replace(x=part.x.loc[kept], y=part.y[kept], record=record)
