"""Step 2: the kernel and the noise's size, at the maximum of one marginal likelihood."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ..._gp.partition import members
from ..._gp.search import Outcome, maximise
from ..budget import Budget
from .fit import Blocks, Fit

TOLERANCE = 1e-3
"""In nats for each row, over a few steps. That moves a prediction by under 0.05 of its std."""
_NEAR_SHARE = 0.75
_LEAST_ROWS = 200
"""Fewer rows have the tolerance of so many."""
_SMOOTH = -14.0
"""The logit of a rough share that no rows can show."""


class Search(NamedTuple):
    """A fit on the rows that were searched, and how the search ended."""

    fit: Fit
    blocks: Blocks
    outcome: Outcome
    evidence: float
    """Its log, with the prior."""


def search(fit: Fit, blocks: Blocks, most_evaluations: int) -> Search:
    evidence = fit.evidence(blocks)
    tolerance = TOLERANCE * max(len(fit.rows.y), _LEAST_ROWS)
    found = maximise(evidence, evidence.point(fit.point), fit.pseudo, most_evaluations, tolerance)
    return Search(fit.at(evidence, found.best), blocks, found.outcome, found.best.value)


def search_blocks(fit: Fit, places: Blocks, budget: Budget) -> Search:
    """On the rows at these places alone, one block's after another's."""
    ends = np.cumsum([len(own) for own in places])
    blocks = np.split(np.arange(ends[-1]), ends[:-1])
    return search(fit.select(np.concatenate(places)), blocks, budget.search_evaluations)


def search_from_smooth(first: Search, budget: Budget) -> Search:
    """The better of a search, and of another that starts without its rough parts.

    On the pilot's few rows a rough part can take over a smooth curve, and no slope leads back.
    """
    prior = first.fit.prior
    kernel = first.fit.kernel
    sites = kernel.hyperparameters
    usual = prior.kernel(prior.start).hyperparameters.lengthscale
    sites = sites._replace(
        lengthscale=np.minimum(sites.lengthscale, usual),
        roughness=np.minimum(sites.roughness, _SMOOTH),
    )
    start = first.fit._replace(
        point=prior.point(dataclasses.replace(kernel, hyperparameters=sites))
    )
    second = search(start, first.blocks, budget.search_evaluations)
    return second if second.evidence > first.evidence else first


def choose_blocks(fit: Fit, budget: Budget) -> Blocks:
    """As many rows as the budget pays for.

    Of many rows, most blocks are neighbours, which show the function's detail. The others are
    random rows, which show its broad shape.
    """
    count = len(fit.rows.y)
    rng = np.random.default_rng(0)
    wanted = min(count, budget.search_rows)
    near = []
    if count > 2 * budget.block_rows:
        leaves = list(members(fit.partition(budget.block_rows).blocks).values())
        for place in rng.permutation(len(leaves)):
            if sum(map(len, near)) + len(leaves[place]) / 2 <= _NEAR_SHARE * wanted:
                near.append(leaves[place])
    random = rng.permutation(count)[: wanted - sum(map(len, near))]
    return [*near, *np.array_split(random, math.ceil(len(random) / budget.block_rows))]
