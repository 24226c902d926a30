"""From chains that have warmed up on a sample to draws given all the shards."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._posterior.draws import Draws
from ..._runtime.checkpoint import Checkpoint
from ..._runtime.shards import Shards
from ..runner import Execution, Problem
from .survey import KEY, Part, blame
from .sweeps import Block, run_sweeps, some_draws


class ShardPlan(NamedTuple):
    """How the shards are read and swept."""

    sample: Problem
    """Some rows, and the model without any row's record."""
    read: Callable[[pd.DataFrame], Problem]
    """From keyed rows to what the model reads. It is sent to the workers."""
    warm_shares: Sequence[float]
    """Of the rows, in each sweep of the warm-up."""
    num_sweeps: int
    thinning: int
    """One state is kept for so many cores that are drawn."""
    highest_held: float = -1.0
    """Rows with a key up to this sit out the warm-up."""
    aside: Sequence[float] = ()
    """The keys of rows that are left out."""
    checkpoint: Checkpoint = Checkpoint()


def sweep_shards(parts: Shards, plan: ShardPlan, execution: Execution) -> tuple[Draws, Draws]:
    """The draws of the warm-up's whole sweeps, and those that follow, from `execution.start`."""
    sent = plan._replace(sample=None)
    blocks = parts.map(functools.partial(_read_blocks, sent, execution.seed)).kept()
    shares = [*plan.warm_shares, *[None] * plan.num_sweeps]
    draws, saw_all = run_sweeps(
        blocks, plan.sample, shares, plan.thinning, execution, plan.checkpoint
    )
    return some_draws(draws, ~saw_all), some_draws(draws, saw_all)


def _read_blocks(plan: ShardPlan, seed: int, number: int, part: Part) -> list[Block]:
    if not len(part.y):
        return []
    with blame(part.name):
        keyed = part.keyed(seed, number)
        keyed = keyed.loc[~keyed[KEY].isin(plan.aside)]
        if not len(keyed):
            return []
        problem = plan.read(keyed)
    return Block.all_of(problem, int(np.count_nonzero(keyed[KEY] <= plan.highest_held)))
