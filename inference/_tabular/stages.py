"""The stages of a table's fit: a start on a few rows, plain noise, and noise of any shape."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...models._kernels.prior import KernelPrior
from ...models._likelihoods.base import Normals, Rows
from .._gp.partition import Partition
from .._gp.search import WINDOW, Outcome
from .._gp.sites import Observed
from .._runtime.tasks import run_tasks
from .budget import Budget
from .fit import Fit
from .judge import choose, gain, row_scores

_PILOT_ROWS, _PILOT_PAIRS = (200, 400), 3e6
"""The first kernels are fitted to so many rows: fewer as their pairs times sites grow."""
_PILOT_EVALUATIONS, _ROUND_EVALUATIONS = 40, 15
"""Of the evidence, for each start, and between two estimates of the noise."""
_JUDGED_ROWS = 2000
"""These tell two transforms apart, and one block holds them cheaply."""
_NEIGHBOURS_GAIN = 0.03
"""In nats for each row: errors that are 3% smaller."""
_STAND_IN_LEAD = 0.1
"""In the score, which is 5% of the errors. A kernel that stands in for the noise is kept only if it
leads by so much more, as where the fitted noise has gone astray."""
TOLERANCE = 1e-3
"""In nats for each row, over a few steps. That moves a prediction by under 0.05 of its std."""


class Searched(NamedTuple):
    """A fit on the search's rows, and how its search stands."""

    fit: Fit
    partition: Partition
    outcome: Outcome
    evaluations_left: int


def choose_start(candidates: Sequence[Observed], prior: KernelPrior) -> Fit:
    """On a few rows, find the best start for the first candidate, and then the best candidate."""
    rows = candidates[0].rows
    count = _pilot_rows(rows)
    order = np.random.default_rng(0).permutation(len(rows.y))

    def begin(observed: Observed, point: np.ndarray, noise: float) -> tuple[Fit, float]:
        inferred = observed.likelihood._priors.keys() & {"noise_std"}
        parameters = {**observed.parameters, **dict.fromkeys(inferred, noise)}
        fit = Fit.start(
            observed.select(order[:count])._replace(parameters=parameters), prior, point
        )
        fit, found = fit.maximised(fit.partition(count), _PILOT_EVALUATIONS, _tolerance(fit))
        return fit, found.best.value

    first, *others = candidates
    starts = prior.starts()
    found = run_tasks(lambda start: begin(first, *start), starts)
    best = int(np.argmax([value for _, value in found]))
    if not others:
        return found[best][0]
    # Each begins afresh. A kernel that is fitted on one scale can be far off on another.
    fits = [found[best][0], *run_tasks(lambda other: begin(other, *starts[best])[0], others)]
    if len(rows.y) > count:
        fits = [fit.on(rows.select(order[:_JUDGED_ROWS])) for fit in fits]
        fits = run_tasks(lambda fit: fit.propagated(fit.partition(_JUDGED_ROWS)), fits)
    return fits[choose(fits)]


def _pilot_rows(rows: Rows) -> int:
    return int(np.clip(math.sqrt(_PILOT_PAIRS / rows.x.shape[1]), *_PILOT_ROWS))


def search_rows(fit: Fit, rows: Rows, budget: Budget) -> np.ndarray:
    """The places of as many as the budget allows.

    Half are whole blocks, which show detail. The rest are random, so that no region is missed.
    """
    if len(rows.y) <= budget.search_rows:
        return np.arange(len(rows.y))
    blocks = fit.on(rows).partition(budget.block_rows).blocks
    order = (rng := np.random.default_rng(0)).permutation(blocks.max() + 1)
    whole = np.isin(blocks, order[np.bincount(blocks)[order].cumsum() <= budget.search_rows / 2])
    return np.sort(np.argsort(rng.random(len(blocks)) - whole)[: budget.search_rows])


def with_plain_noise(fit: Fit, budget: Budget, done: Callable[[int], None]) -> Searched:
    """The kernel under the likelihood as it starts. A rare regime is learned here as signal."""
    left, partition = budget.search_evaluations, fit.partition(budget.block_rows)
    noise = np.sqrt(np.median(fit.noise))
    if len(fit.rows.y) > _pilot_rows(fit.rows):  # The start may have missed a slight effect.
        fit = fit._replace(point=fit.prior.reopened(fit.point, noise))
    if len(partition.cuts):  # A first round shows which rows are neighbours, and if that matters.
        scattered = Partition(
            partition.cuts[:0], np.random.default_rng(0).permutation(partition.blocks)
        )
        fit, found = fit.maximised(scattered, _ROUND_EVALUATIONS, _tolerance(fit))
        left, partition = left - found.num_evaluations, fit.partition(budget.block_rows)
        done(found.num_evaluations)
        partition = partition if _neighbours_matter(fit, partition, found.best.value) else scattered
    fit, found = fit.maximised(partition, max(1, left // 2), _tolerance(fit))
    done(found.num_evaluations)
    return Searched(fit, partition, found.outcome, left - found.num_evaluations)


def _neighbours_matter(fit: Fit, partition: Partition, at_random: float) -> bool:
    """Whether their blocks' evidence differs much from that of blocks of random rows.

    Each block has a level and trends of its own. In a block of neighbours, these take in the
    function's broad shape, and the kernel that is left is too smooth for the whole table. So
    random blocks are better, unless the function has detail that only neighbours show.
    """
    evidence = fit.evidence(partition)
    more = evidence(evidence.point(fit.point), fit.sites).value - at_random
    return abs(more) > _NEIGHBOURS_GAIN * len(fit.rows.y)


def with_best_noise(plain: Searched, is_chosen: bool, done: Callable[[int], None]) -> Searched:
    """Fit the noise's size and shape too, and keep them unless the judge prefers plain noise.

    Args:
        is_chosen: Whether the user asked for this noise, which is then kept regardless.
    """
    # The noise gets the first claim on each left-out error, so a rough part must earn its place.
    means, variances = plain.fit.left_out
    fit = plain.fit.with_noise_refitted(Normals(means, 0 * variances + variances.min()))
    best = plain
    if fit is not plain.fit and not fit.observed.likelihood._is_plain_noise(1):
        smoother = _smoother(plain.fit, plain.partition)
        rival = None if is_chosen or smoother else plain.fit
        rich = _alternate(plain._replace(fit=smoother or fit), done, rival)
        if is_chosen or choose([rich.fit, plain.fit], _STAND_IN_LEAD if smoother else 0.0) == 0:
            return rich
        best = plain._replace(evaluations_left=rich.evaluations_left)
    return finished(best, done)


def _smoother(plain: Fit, partition: Partition) -> Fit | None:
    """A fit with a smoother kernel, if the plain one has stood in for a noise whose size varies.

    The product can turn into white noise that grows along a column. That predicts well, so the
    judge cannot tell, but it makes the function's band as wide as the noise. Once the noise has all
    of each error, a smoother kernel has more evidence, half the variance, and means as good.
    """

    def alone(left_out: Normals) -> Normals:
        return left_out._replace(variances=0 * left_out.variances)

    fit = plain.with_noise_refitted(alone(plain.left_out)).propagated(partition)
    evidence, points = fit.evidence(partition), fit.prior.smoother(fit.point)
    own, *others = (evidence(evidence.point(point), fit.sites) for point in (fit.point, *points))
    best = max(others, key=lambda other: other.value)
    share = np.median(best.left_out.variances / own.left_out.variances)
    if best.value < own.value or share > 1 / 2:
        return None
    start = fit._replace(point=evidence.split(best.point)[0])
    tuned = start.maximised(partition, _ROUND_EVALUATIONS, _tolerance(fit))[0]
    loss, error = gain(*(fit.observed.log_normalisers(alone(e.left_out)) for e in (own, tuned)))
    # Each hyperparameter that the rows have set flatters the plain kernel by about a nat.
    optimism = plain.prior.num_fitted(plain.point) / len(fit.rows.y)
    return tuned if loss <= optimism + 2 * error else None


def finished(best: Searched, done: Callable[[int], None]) -> Searched:
    """With the evaluations that are left, if the search was still gaining."""
    if best.outcome is not Outcome.UNFINISHED or best.evaluations_left <= 0:
        return best
    fit, found = best.fit.maximised(best.partition, best.evaluations_left, _tolerance(best.fit))
    done(found.num_evaluations)
    return Searched(fit, best.partition, found.outcome, 0)


def _alternate(start: Searched, done: Callable[[int], None], rival: Fit | None) -> Searched:
    """Rounds of the sites, the kernel and the noise, until the kernel no longer gains.

    They stop early if, after two, the `rival` still leads by two standard errors.
    """
    fit, partition, _, left = start
    tolerance, number = _tolerance(fit), 0
    fit = fit.propagated(partition)
    while True:
        fit, found = fit.maximised(partition, _ROUND_EVALUATIONS, tolerance)
        fit, left = fit.with_noise_refitted(fit.left_out), left - found.num_evaluations
        done(found.num_evaluations)
        outcome = found.outcome
        if outcome is not Outcome.STALLED:
            is_level = found.gain < tolerance * _ROUND_EVALUATIONS / WINDOW
            outcome = Outcome.SETTLED if is_level else Outcome.UNFINISHED
        fit, number = fit.propagated(partition), number + 1
        if outcome is not Outcome.UNFINISHED or left <= 0 or (number == 2 and _trails(fit, rival)):
            return Searched(fit, partition, outcome, left)


def _trails(fit: Fit, rival: Fit | None) -> bool:
    if rival is None:
        return False
    lead, error = gain(*run_tasks(row_scores, [fit, rival]))
    return lead > 2 * error


def refitted(fit: Fit, partition: Partition) -> Fit:
    """After one more round, which forgets the rows that were taken out of the fit."""
    fit = fit.propagated(partition)
    if not fit.observed.likelihood._is_plain_noise(1):
        fit = fit.with_noise_refitted(fit.left_out).propagated(partition)
    return fit.maximised(partition, _ROUND_EVALUATIONS, _tolerance(fit))[0].propagated(partition)


def _tolerance(fit: Fit) -> float:
    return TOLERANCE * max(len(fit.rows.y), _PILOT_ROWS[0])
