"""The choice of a width: finite chains beside the limit, on rows that neither has seen."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....models._likelihoods.base import Latent, Normals
from ..._gp.partition import Partition
from ..._gp.sparse import SparseGP
from ..._runtime.tasks import progress_bar, run_tasks
from ..._samplers.runner import Execution
from ..fit import Fit
from ..judge import gain, row_scores
from ..posterior import TriedWidth
from ..preparation.draft import Draft
from .chain import Chain, sweep_work
from .folds import MOST_FITTED, Fold, held_out, make_folds, swept, with_marginals

_WIDTHS = (3, 6, 12, 24)
_PASSING, _SCREENING, _JUDGING = (11, 1), (8, 16), (8, 32)
"""A fold's warm-up and draws: on the way to a wider chain, at first sight, and to decide."""
_TIE = 0.04
"""A smaller gain, which is 2% of the errors, is not worth an exact result for a sampled one."""
_FARTHEST = 50.0
"""An error counts as at most so many of its row's spreads. A prediction that is cut off at 0 may
have none, and that one row would then make any difference a tie."""
_FOLD_SWEEPS, _FINAL_SWEEPS = 280, 120
"""About so many at its width, over all folds and over all chains, are the cost of a chain."""
_RATE = 8e9
"""The multiplications that a width may cost for each second of the budget."""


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


class _Contest:
    """Judges chains against the limit."""

    def __init__(self, drafted: Draft, fit: Fit, execution: Execution) -> None:
        self.drafted, self.fit, self.execution = drafted, fit, execution
        self.folds = make_folds(len(fit.rows.y))
        self._marginals = functools.cache(self._without)
        self._scores: dict[int, np.ndarray] = {}
        """The limit's, on the first so many folds."""

    def run(self, chain: Chain, folds: Sequence[Fold], stages: Sequence[tuple]) -> list[Fold]:
        with progress_bar(f"bond {stages[-1][0]}", len(folds), self.execution.progress) as advance:
            task = functools.partial(swept, chain.problem, stages)
            return run_tasks(task, folds, self.execution.executor, lambda: advance(1))

    def screened(self, chains: Sequence[Chain], fold: Fold, width: int) -> _Trial:
        """The best of some chains, after a short run on one fold."""
        stages = [(width, *_SCREENING)]
        folds = run_tasks(lambda chain: swept(chain.problem, stages, fold), chains)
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
        gp = SparseGP.local(fit.kernel, rest.rows.x, *rest.sites, whole)
        return gp.predict(fit.rows.x[fold.held])


def given_width(drafted: Draft, fit: Fit, execution: Execution) -> Choice:
    """The chain that the user asked for. Its folds are no longer than its chains."""
    contest, (chain, *others) = _Contest(drafted, fit, execution), Chain.candidates(drafted, fit)
    stages, most = _stages(chain.model.bond_dim), drafted.settings.num_samples or np.inf
    if others:
        chain = contest.screened([chain, *others], contest.folds[0], stages[0][0]).chain
    stages = [(width, *(int(min(n, most)) for n in lengths)) for width, *lengths in stages]
    return Choice((), chain, contest.run(chain, contest.folds, stages))


def choose_width(drafted: Draft, fit: Fit, execution: Execution) -> Choice:
    """Widen a chain on one fold while that gains enough. More folds follow while it leads."""
    num_rows, num_sites = fit.rows.x.shape
    if num_sites == 1 or drafted.budget.chain_evaluations:
        return Choice()
    chains, most = Chain.candidates(drafted, fit), _RATE * drafted.budget.seconds
    if not (
        widths := [w for w in _WIDTHS if _cost(chains[0].model.with_width(w), num_rows) <= most]
    ):
        return Choice()
    contest = _Contest(drafted, fit, execution)
    trials = _widening(contest, chains, widths)
    # A bond that is too wide costs little, and the final chain has more rows than a fold.
    top = max((each.best for each in trials), key=lambda tried: tried.gain)
    place = max(i for i, each in enumerate(trials) if each.best.gain >= top.gain - top.error / 2)
    trial, folds = trials[place], []
    waiting = [*trial.folds, *contest.folds[1:]]
    while waiting and trial.best.gain > _TIE:
        folds += contest.run(trial.chain, waiting[:2], _stages(widths[place]))
        trial = trials[place] = contest.judged(trial.chain, folds)
        waiting = waiting[2:]
    tried, best = tuple(tried for each in trials for tried in each.gains), trial.best
    if waiting or best.gain <= max(_TIE, 2 * best.error):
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
        trials.append(trial := contest.screened(chains, fold, width))
        chains, fold, tried = [trial.chain], trial.folds[0], trial.gains[0]
        if tried.gain < best + _TIE:
            break
        best = tried.gain
    chosen = [each for each in trials if each.gains[0].gain > best - _TIE][-1]
    width, waiting = chosen.folds[0].width, [chosen.folds[0], contest.folds[1]]
    folds = contest.run(chosen.chain, waiting, _stages(width))
    return Choice(tuple(each.gains[0] for each in trials), chosen.chain.with_width(width), folds)


def _cost(model: Any, num_rows: int) -> float:
    on_folds = _FOLD_SWEEPS * sweep_work(model, min(num_rows, MOST_FITTED))
    return on_folds + _FINAL_SWEEPS * sweep_work(model, num_rows)


def _widening(contest: _Contest, chains: Sequence[Chain], widths: Sequence[int]) -> list[_Trial]:
    """Until the gain stops growing, or its last step, repeated, could not catch the limit up."""
    trials, fold = [], contest.folds[0]
    with progress_bar("widths", len(widths), contest.execution.progress) as advance:
        for width in widths:
            trials.append(last := contest.screened(chains, fold, width))
            chains, fold = [last.chain], last.folds[0]
            advance(1)
            step = last.gains[0].gain - trials[-2].gains[0].gain if trials[1:] else np.inf
            remaining = len(widths) - len(trials)
            if not (step > 0 and remaining and last.best.gain + remaining * step > _TIE):
                break
    return trials


def _stages(width: int) -> list[tuple[int, int, int]]:
    return [*((w, *_PASSING) for w in _WIDTHS if w < width), (width, *_JUDGING)]
