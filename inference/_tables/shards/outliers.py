"""Gross errors among the rows in shards, by the rule for a table in memory.

The limit cannot predict every row in time. So the sample's chain names the suspects in one pass,
and the limit judges them beside the sample's own rows.
"""

import functools
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from ....models._likelihoods.forms import Normals, Rows
from ..._posterior.draws import evaluate
from ..._runtime.shards import Shards
from ..._samplers.runner import State
from ..._samplers.shards.survey import KEY, LABEL, Part, blame, stacked
from ..finite.chain import Chain
from ..limit.fit import Fit
from ..limit.outliers import can_find_outliers, count_suspects, find_outliers, handful
from ..limit.steps import Limit
from .reader import Reader, Sample

_SURPRISE = "\0surprise"


def find_gross_errors(
    parts: Shards, sample: Sample, rounds: Sequence[Limit], chain: Chain, state: State, seed: int
) -> dict[float, str]:
    """The key and the name of each row to set aside.

    Args:
        rounds: The limit's fits to the sample, each without the errors that those before showed.
        state: Of the chain, after its warm-up on the sample.
    """
    aside = {float(sample.keys[place]): label for place, label in rounds[-1].table.aside}
    judges = [limit for limit in rounds if can_find_outliers(limit.fit)]
    most = handful(sample.table.num_rows or 0)
    if not judges or len(aside) >= most:
        return aside
    count = count_suspects(most)
    one_chain = jax.tree.map(lambda values: values[:1], state)
    name = functools.partial(_suspects, sample.reader, chain, one_chain, count, seed)
    suspects = parts.map(name).reduce(functools.partial(_worst, count))
    for limit in judges:
        others = suspects.loc[~suspects[KEY].isin([*sample.keys, *aside])]
        keys = np.r_[sample.keys[limit.table.places], others[KEY]]
        labels = np.r_[limit.table.labels, others[LABEL]]
        fit = _with_rows(limit, sample.reader.rows(others)) if len(others) else limit.fit
        known = np.isin(sample.keys[limit.table.places], list(aside)).sum()
        found = find_outliers(fit, most - len(aside) + known)
        aside |= dict(zip(keys[found].tolist(), labels[found], strict=True))
    return aside


def _suspects(
    reader: Reader, chain: Chain, state: State, count: int, seed: int, number: int, part: Part
) -> pd.DataFrame | None:
    """The shard's least likely rows. A target that the likelihood cannot have comes first."""
    if not len(part.y):
        return None
    with blame(part.name), np.errstate(all="ignore"):
        keyed = part.keyed(seed, number)
        if not len(keyed):
            return None
        problem = chain.on(reader.rows(keyed)).problem
        f = evaluate(chain.model, state.weights, problem.x)
        (logs,) = problem.likelihood.log_density(problem.y, f, state.parameters)
    surprise = np.nan_to_num(-np.asarray(logs), nan=np.inf)
    return part.label(keyed.assign(**{_SURPRISE: surprise}).nlargest(count, _SURPRISE))


def _worst(count: int, found: list[pd.DataFrame | None]) -> pd.DataFrame | None:
    frames = [rows for rows in found if rows is not None]
    return stacked(frames).nlargest(count, _SURPRISE) if frames else None


def _with_rows(limit: Limit, more: Rows) -> Fit:
    """The limit's fit, with rows that it has not seen and what it predicts for them."""
    pairs = zip(limit.fit.rows, more, strict=True)
    rows = Rows(*(None if own is None else np.concatenate([own, new]) for own, new in pairs))  # pyright: ignore
    left_out = np.concatenate([limit.fit.left_out, limit.gp.predict(more.x)], -1)
    return limit.fit.on(rows)._replace(left_out=Normals(*left_out))
