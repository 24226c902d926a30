"""Step 4: one finite chain, stacked with the limit by a weight that is fitted on folds."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....models._likelihoods.forms import Normals
from ..._gp.partition import Partition
from ..._gp.sparse import SparseGP
from ..._runtime.progress import progress_bar
from ..._runtime.tasks import run_tasks
from ..._samplers.runner import Execution
from ..calibration import LeftOut
from ..limit.steps import Limit
from ..posterior import TriedWidth
from ..preparation.groups import group_sites
from ..preparation.prepare import Prepared
from ..score import gain, point_losses, row_scores
from .chain import Chain, crowded_column, sweep_work
from .folds import MOST_FITTED, NUM_FOLDS, Fold, Stage, fold_errors, make_folds, run_fold
from .langevin import langevin_work
from .stack import on_scale_of, stack

_BONDS = (3, 4, 6, 8, 12, 16, 24)
_ROWS_PER_ENTRY = 8
"""With fewer rows for each entry of a core's slice, a chain is all but its limit."""
_PASSING, _SWEEPS, _BATCHES = (6, 1), (6, 16), (20, 16)
"""A fold's warm-up and draws: on the way to a wider chain, by sweeps, and on minibatches."""
_FINAL_SWEEPS = 120
"""About so many, over all the final chains."""
_RATE, _BATCH_RATE = 4e9, 2e10
"""The multiplications that a chain may cost for each second of the budget."""
_BATCH_SECONDS = 240
_WEIGHTS = np.linspace(0, 1, 11)
"""The chain's. Held-out rows cannot tell finer steps apart."""
_LEAST_GAIN = 0.01
"""In the score, which is 0.5% of the errors. For less, the limit's exact result is kept."""
_DOUBT = 2
"""More folds are run while that gain is within so many standard errors."""


class ChainTrial(NamedTuple):
    """A chain after its folds, and its part in the prediction."""

    chain: Chain
    folds: Sequence[Fold]
    weight: float
    errors: LeftOut
    """Of the stack with that weight."""
    tried: tuple[TriedWidth, ...] = ()


def try_width(limit: Limit, execution: Execution) -> ChainTrial | None:
    """None if no chain is tried. The first fold ends the trial if it gives the chain no weight."""
    table = limit.table
    if table.rows.x.shape[1] == 1 or table.budget.averaging_steps or crowded_column(table):
        return None
    # A fold's rows are of known groups, so it cannot say which model serves a new one.
    if np.ptp(table.rows.y) == 0 or group_sites(table.columns).any():
        return None
    chain = Chain.of(table, limit.fit)
    if not (stages := _affordable_stages(chain, table)):
        return None
    chain = chain.with_width(stages[-1].width)
    waiting = make_folds(len(table.rows.y), limit.gp.inducing)
    folds = []
    without = functools.cache(lambda number: _limit_without(limit, waiting[number]))
    for group in (waiting[:1], waiting[1:2], waiting[2:]):
        folds += _run(chain, group, stages, execution)
        width = _stack(limit, chain, folds, [without(fold.number) for fold in folds])
        stacked = width.tried[-1]
        hope = _DOUBT * stacked.error if len(folds) < NUM_FOLDS else 0.0
        if not width.weight or stacked.gain + hope < _LEAST_GAIN:
            return width._replace(weight=0.0)
    return width  # pyright: ignore


def given_width(limit: Limit, execution: Execution) -> ChainTrial:
    """The chain that the user asked for, alone. Its folds are no longer than its chains."""
    chain = Chain.of(limit.table, limit.fit)
    most = limit.table.settings.num_samples
    stages = _stages(chain.model.bond_dim, chain.model.has_label_leg)
    if most:
        stages = [
            s._replace(num_warmup=min(s.num_warmup, most), num_draws=min(s.num_draws, most))
            for s in stages
        ]
    folds = _run(chain, make_folds(len(limit.fit.rows.y)), stages, execution)
    return ChainTrial(chain, folds, 1.0, fold_errors(chain, folds))


def widest_alone(limit: Limit, execution: Execution, is_affordable: Callable) -> ChainTrial:
    """For a sample of rows in shards, where no limit is served. Two folds warm the chain up."""
    chain = Chain.of(limit.table, limit.fit)
    bonds = [b for b in _bonds(limit.table.num_rows or 0) if is_affordable(chain.with_width(b))]
    bond = max(bonds, default=_BONDS[0]) if len(chain.order) > 1 else 1
    chain = chain.with_width(bond)
    waiting = make_folds(len(limit.fit.rows.y), limit.gp.inducing)[:2]
    folds = _run(chain, waiting, _stages(bond, False), execution)
    tried = _stack(limit, chain, folds, [_limit_without(limit, fold) for fold in folds]).tried
    return ChainTrial(chain, folds, 1.0, fold_errors(chain, folds), tried[:1])


def _run(
    chain: Chain, folds: Sequence[Fold], stages: Sequence[Stage], execution: Execution
) -> list[Fold]:
    with progress_bar(f"bond {stages[-1].width}", len(folds), execution.progress) as advance:
        task = functools.partial(run_fold, chain.problem, stages)
        return run_tasks(task, folds, execution.executor, lambda: advance(1))


def _limit_without(limit: Limit, fold: Fold) -> Normals:
    """At the fold's held rows. In blocks a fold would cost a whole fit, and holds a small share of
    the rows, so there each row is left out alone.
    """
    if len(limit.gp.inducing):
        return limit.fit.left_out.select(fold.held)
    rest = limit.fit.select(fold.fitted)
    whole = Partition(np.zeros((0, 4)), np.zeros(len(fold.fitted), int))
    gp = SparseGP.local(rest.kernel, rest.rows.x, *rest.pseudo, whole)
    return gp.predict(limit.fit.rows.x[fold.held])


def _stack(
    limit: Limit, chain: Chain, folds: Sequence[Fold], parts: Sequence[Normals]
) -> ChainTrial:
    """With the weight of least squared error in the target's units, or else of least log loss."""
    held = np.concatenate([fold.held for fold in folds])
    of_limit = LeftOut(limit.fit.observed.select(held), Normals(*np.concatenate(parts, -1)))
    of_chain = fold_errors(chain, folds)
    own = of_chain.observed
    calibrated = limit.calibrated.apply(of_limit)
    means, variances, parameters = calibrated.latent.pooled()
    f = Normals(means, variances)
    f = on_scale_of(own.likelihood, calibrated.observed.likelihood, parameters, f, own.rows.x)
    other = Normals(np.atleast_2d(f.means) - own.offset, np.atleast_2d(f.variances))
    stacks = [LeftOut(own, stack(of_chain.marginals, other, weight)) for weight in _WEIGHTS]
    best = int(np.argmin([point_losses(each).mean() for each in stacks]))
    weight = float(_WEIGHTS[best].round(1))
    bond = folds[0].width
    scores = row_scores(of_limit)
    tried = [TriedWidth(bond, *gain(scores, row_scores(of_chain)), len(held))]
    if 0 < weight < 1:
        found = gain(scores, row_scores(stacks[best]))
        tried.append(TriedWidth(bond, *found, len(held), is_averaged=True, weight=weight))
    return ChainTrial(chain, folds, weight, stacks[best], tuple(tried))


def _bonds(num_rows: int) -> list[int]:
    return [bond for bond in _BONDS if _ROWS_PER_ENTRY * bond**2 <= num_rows]


def _affordable_stages(chain: Chain, table: Prepared) -> list[Stage]:
    """For the widest bond that the budget pays for. Minibatches serve many rows or many classes."""
    num_rows = len(table.rows.y)
    budget = table.budget
    # A fold takes no more rows as the table grows, so it gets no more of the budget.
    batch_seconds = min(budget.seconds, budget.effort * _BATCH_SECONDS)
    has_label_leg = chain.model.has_label_leg
    swept = []
    batched = []
    for bond in _bonds(num_rows):
        model = chain.model.with_width(bond)
        sweeps = NUM_FOLDS * sum(_SWEEPS) * sweep_work(model, min(num_rows, MOST_FITTED))
        sweeps += _FINAL_SWEEPS * sweep_work(model, num_rows)
        if sweeps <= _RATE * budget.seconds and not has_label_leg:
            swept.append(bond)
        batches = (NUM_FOLDS + 1) * langevin_work(model, model.num_sites, *_BATCHES)
        if batches <= _BATCH_RATE * batch_seconds and (has_label_leg or budget.num_inducing):
            batched.append(bond)
    if batched and max(swept, default=0) < batched[-1]:
        return _stages(batched[-1], in_batches=True)
    return _stages(swept[-1], in_batches=False) if swept else []


def _stages(bond: int, in_batches: bool) -> list[Stage]:
    """Sweeps widen a chain by doubling, which finds a better mode than a wide start."""
    if in_batches:
        return [Stage(bond, *_BATCHES, in_batches)]
    return [*(Stage(b, *_PASSING) for b in (3, 6, 12, 24) if b < bond), Stage(bond, *_SWEEPS)]
