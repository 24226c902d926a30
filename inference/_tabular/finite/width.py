"""The choice of a width: finite chains beside the limit, on rows that neither has seen."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....models._likelihoods.base import Latent, Normals
from ..._gp.partition import Partition
from ..._gp.sparse import SparseGP
from ..._runtime.tasks import progress_bar, run_tasks
from ..._samplers.langevin import langevin_work
from ..._samplers.runner import Execution
from ..budget import Budget
from ..fit import Fit
from ..judge import gain, row_scores
from ..posterior import TriedWidth
from ..preparation.draft import Draft
from ..sharpening import sharpened
from ..stages import refitted
from .chain import Chain, sweep_work
from .folds import (
    MOST_FITTED,
    NUM_FOLDS,
    Fold,
    Stage,
    advanced,
    held_out,
    make_folds,
    with_marginals,
)

_WIDTHS = (3, 6, 12, 24)
_PASSING, _SCREENING, _JUDGING = (11, 1), (8, 16), (8, 32)
"""A fold's warm-up and draws: on the way to a wider chain, at first sight, and to decide."""
_BATCH_SCREENING, _BATCH_JUDGING = (8, 8), (20, 16)
"""The same on minibatches."""
_TIE = 0.04
"""A smaller gain, which is 2% of the errors, is not worth an exact result for a sampled one."""
_FARTHEST = 50.0
"""An error counts as at most so many of its row's spreads. A prediction that is cut off at 0 may
have none, and that one row would then make any difference a tie."""
_MOST_REFITTED = 600
"""With so few rows, a kernel and a noise that have seen the held rows would flatter the limit."""
_FOLD_SWEEPS, _FINAL_SWEEPS = 280, 120
"""About so many at its width, over all folds and over all chains, are the cost of a chain."""
_RATE, _BATCH_RATE = 8e9, 2e10
"""The multiplications that a width may cost for each second of the budget. Sweeps get a fifth of
two cores. Minibatches, which are the last resort of a chain that still gains, get half."""


class Choice(NamedTuple):
    tried: tuple[TriedWidth, ...] = ()
    chain: Chain | None = None
    """None if the limit predicts as well."""
    folds: Sequence[Fold] = ()
    limit: Latent | None = None
    """The limit's function at the folds' held rows, if the chain is averaged with it."""


class _Trial(NamedTuple):
    """A chain on some folds, and its gains: alone, and averaged if it is on the limit's scale."""

    chain: Chain
    folds: list[Fold]
    gains: list[TriedWidth]

    @property
    def best(self) -> TriedWidth:
        """A chain alone needs no training rows to predict, so it wins a tie."""
        alone, *others = self.gains
        return next((each for each in others if each.gain > alone.gain + _TIE), alone)

    @property
    def hope(self) -> float:
        """A gain that more rows could still show."""
        return max(each.gain + each.error for each in self.gains)

    @property
    def has_won(self) -> bool:
        return self.best.gain > max(_TIE, self.best.error)


class _Contest:
    """Judges chains against the limit, which cannot be judged at its `inducing` rows."""

    def __init__(self, drafted: Draft, fit: Fit, execution: Execution, inducing: Any = ()) -> None:
        self.drafted, self.fit, self.execution = drafted, fit, execution
        self.folds = make_folds(len(fit.rows.y), inducing)
        self._marginals = functools.cache(self._without)
        self._scores: dict[int, np.ndarray] = {}
        """The limit's, on the first so many folds."""

    def run(self, chain: Chain, folds: Sequence[Fold], stages: Sequence[Stage]) -> list[Fold]:
        with progress_bar(f"bond {stages[-1][0]}", len(folds), self.execution.progress) as advance:
            task = functools.partial(advanced, chain.problem, stages)
            return run_tasks(task, folds, self.execution.executor, lambda: advance(1))

    def screened(self, chains: Sequence[Chain], fold: Fold, width: int, in_batches: bool) -> _Trial:
        """The best of some chains, after a short run on one fold."""
        stages = [Stage(width, *(_BATCH_SCREENING if in_batches else _SCREENING), in_batches)]
        folds = run_tasks(lambda chain: advanced(chain.problem, stages, fold), chains)
        trials = (self.judged(chain, [own]) for chain, own in zip(chains, folds, strict=True))
        return max(trials, key=lambda trial: trial.best.gain)

    def judged(self, chain: Chain, folds: list[Fold]) -> _Trial:
        fit, limit = self.limit(folds)
        if len(folds) not in self._scores:
            self._scores[len(folds)] = row_scores(fit, limit, _FARTHEST)
        scores, gains = self._scores[len(folds)], []
        is_alike = chain.fit.observed.likelihood._scale_name == fit.observed.likelihood._scale_name
        for other in (None, limit)[: 1 + is_alike]:
            found = gain(scores, row_scores(*held_out(chain, folds, other), _FARTHEST))
            gains.append(TriedWidth(folds[0].width, *found, len(scores), other is not None))
        return _Trial(chain, folds, gains)

    def limit(self, folds: Sequence[Fold]) -> tuple[Fit, Latent]:
        """What `held_out` gives for a chain."""
        marginals = Normals(*np.concatenate([self._marginals(fold.number) for fold in folds], -1))
        held = np.concatenate([fold.held for fold in folds])
        fit = with_marginals(self.fit.select(held), marginals)
        return fit, fit.as_latent(marginals)

    def _without(self, number: int) -> Normals:
        """In blocks a fold would cost a whole fit, so there each row is left out alone."""
        fit, fold = self.fit, self.folds[number]
        if self.drafted.budget.num_inducing:
            return fit.left_out.select(fold.held)
        rest, whole = fit.select(fold.fitted), Partition(np.zeros((0, 4)), 0 * fold.fitted)
        gp = SparseGP.local(rest.kernel, rest.rows.x, *rest.sites, whole)
        if len(fit.rows.y) <= _MOST_REFITTED:
            rest = refitted(rest, whole)
            gp = sharpened(rest, SparseGP.local(rest.kernel, rest.rows.x, *rest.sites, whole))[1]
        return gp.predict(fit.rows.x[fold.held])


def given_width(drafted: Draft, fit: Fit, execution: Execution) -> Choice:
    """The chain that the user asked for. Its folds are no longer than its chains.

    Each scale gets all the folds, since on a log only a few rows may show a chain's overshoot.
    """
    contest, chains = _Contest(drafted, fit, execution), Chain.candidates(drafted, fit)
    stages = _stages(chains[0].model.bond_dim, chains[0].model._has_label_leg)
    if most := drafted.settings.num_samples:
        stages = [
            s._replace(num_warmup=min(s.num_warmup, most), num_draws=min(s.num_draws, most))
            for s in stages
        ]
    runs = [(chain, contest.run(chain, contest.folds, stages)) for chain in chains]
    scores = [row_scores(*held_out(*run), _FARTHEST).mean() for run in runs] if runs[1:] else [0]
    return Choice((), *runs[int(np.argmin(scores))])


def choose_width(drafted: Draft, fit: Fit, execution: Execution, inducing: np.ndarray) -> Choice:
    """Widen a chain on one fold while that gains enough. More folds follow while it leads."""
    if fit.rows.x.shape[1] == 1 or drafted.budget.chain_evaluations:
        return Choice()
    chains = Chain.candidates(drafted, fit)
    if not (widths := _affordable(chains[0].model, len(fit.rows.y), drafted.budget)):
        return Choice()
    contest = _Contest(drafted, fit, execution, inducing)
    trials = _widening(contest, chains, widths)
    # A bond that is too wide costs little, and the final chain has more rows than a fold.
    alone = [each.gains[0] for each in trials]
    top = max(alone, key=lambda tried: tried.gain)
    place = max(i for i, each in enumerate(alone) if each.gain >= top.gain - top.error / 2)
    trial, folds = trials[place], []
    waiting = [*trial.folds, *contest.folds[1:]]
    while waiting and trial.hope > _TIE:
        folds += contest.run(trial.chain, waiting[:2], _stages(*widths[place]))
        trial = trials[place] = contest.judged(trial.chain, folds)
        waiting = waiting[2:]
    tried, best = tuple(tried for each in trials for tried in each.gains), trial.best
    if waiting or not trial.has_won:
        return Choice(tried)
    limit = contest.limit(folds)[1] if best.is_averaged else None
    return Choice(tried, trial.chain.with_width(best.width), folds, limit)


def finite_width(
    drafted: Draft, fit: Fit, execution: Execution, is_affordable: Callable[[Chain], bool]
) -> Choice:
    """For a sample of far more rows. Those can use more bond, so a tie goes to the wider chain."""
    contest, chains, trials = _Contest(drafted, fit, execution), Chain.candidates(drafted, fit), []
    fold, best = contest.folds[0], -np.inf
    for width in _WIDTHS if len(chains[0].order) > 1 else (1,):
        if trials and not is_affordable(chains[0].with_width(width)):
            break
        trials.append(trial := contest.screened(chains, fold, width, False))
        chains, fold, tried = [trial.chain], trial.folds[0], trial.gains[0]
        if tried.gain < best + _TIE:
            break
        best = tried.gain
    chosen = [each for each in trials if each.gains[0].gain > best - _TIE][-1]
    width, waiting = chosen.folds[0].width, [chosen.folds[0], contest.folds[1]]
    folds = contest.run(chosen.chain, waiting, _stages(width, False))
    return Choice(tuple(each.gains[0] for each in trials), chosen.chain.with_width(width), folds)


def _affordable(model: Any, num_rows: int, budget: Budget) -> list[tuple[int, bool]]:
    """The widths, each with whether it takes minibatches. Those serve many rows or many classes."""
    found, is_shared = [], model._has_label_leg
    for width in (w for w in _WIDTHS if w**2 <= num_rows):  # A wider chain is all but the limit.
        own = model.with_width(width)
        sweeps = _FOLD_SWEEPS * sweep_work(own, min(num_rows, MOST_FITTED))
        sweeps += _FINAL_SWEEPS * sweep_work(own, num_rows)
        batches = (NUM_FOLDS + 1) * langevin_work(own, own.num_sites, *_BATCH_JUDGING)
        if not is_shared and sweeps <= _RATE * budget.seconds:
            found.append((width, False))
        elif (is_shared or budget.num_inducing) and batches <= _BATCH_RATE * budget.seconds:
            found.append((width, True))
    return found


def _widening(
    contest: _Contest, chains: Sequence[Chain], widths: Sequence[tuple[int, bool]]
) -> list[_Trial]:
    """Until a wider chain only ties, or its last step, repeated, could not catch the limit up."""
    trials, fold = [], contest.folds[0]
    with progress_bar("widths", len(widths), contest.execution.progress) as advance:
        for width in widths:
            trials.append(last := contest.screened(chains, fold, *width))
            chains, fold = [last.chain], last.folds[0]
            advance(1)
            step = last.gains[0].gain - trials[-2].gains[0].gain if trials[1:] else np.inf
            remaining = len(widths) - len(trials)
            if not (step > _TIE and remaining and last.hope + remaining * step > _TIE):
                break
    return trials


def _stages(width: int, in_batches: bool) -> list[Stage]:
    if in_batches:
        return [Stage(width, *_BATCH_JUDGING, in_batches)]
    return [*(Stage(w, *_PASSING) for w in _WIDTHS if w < width), Stage(width, *_JUDGING)]
