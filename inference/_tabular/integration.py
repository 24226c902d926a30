"""With few rows, one best kernel reads noise as signal. So chains of HMC average over kernels."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from .._posterior.diagnostics import Diagnostics, judge_chains
from .._runtime.tasks import progress_bar, run_tasks
from .._samplers.runner import Execution
from .evidence import Evidence
from .product_kernel import GROWTH, LENGTHSCALE
from .search import Fit

_SAMPLED = [LENGTHSCALE, GROWTH]
"""With the amplitude and the noise. The others have walls that stall HMC, and matter less."""
_PINNED = 25.0
"""A growth with this many times its prior's precision is held, since HMC would stall there."""
_WARMUP, _BATCH = 40, 60
"""A chain's steps before its draws, and between two looks at the verdict."""
_KEPT = 16
"""Of each chain's kernels. Predicting takes time in proportion."""
_MAX_LEAPS = 12
_ACCEPTANCE = 0.75
_JUDGED_ROWS = 12


class _Chain(NamedTuple):
    rng: np.random.Generator
    point: np.ndarray
    log_step: float = math.log(0.3)
    num_evaluations: int = 0


def integrate(
    fit: Fit, num_chains: int, lengths: tuple, most_evaluations: int, execution: Execution
) -> tuple[list[list[Fit]], Diagnostics]:
    """Each chain's kept fits, and the verdict.

    Args:
        lengths: The warm-up and the draws. Where the latter is None, the chains go on until they
            converge or have made `most_evaluations`.
    """
    whole = fit.partition(len(fit.rows.y))
    free = np.isin(np.arange(6), _SAMPLED) & (fit.prior.spreads > 0)
    fit = fit._replace(prior=fit.prior.only(free, fit.kernel)).maximised(whole, 3 * _WARMUP)
    pinned = np.zeros(free.shape, bool)
    pinned[free] = _curvature(fit.evidence(whole)).diagonal()[: free.sum()] > _PINNED
    free[:, GROWTH] &= ~pinned[:, GROWTH]
    fit = fit._replace(prior=fit.prior.only(free, fit.kernel))
    evidence = fit.evidence(whole)
    root, (warmup, samples) = _laplace_root(evidence), lengths
    chains = [_Chain(np.random.default_rng(s), evidence.point) for s in execution.seeds(num_chains)]
    warmup, points, judged = _WARMUP if warmup is None else warmup, [], []
    with progress_bar("kernels", most_evaluations, execution.progress) as advance:
        while True:
            task = functools.partial(_advance, fit, evidence, root, warmup, samples or _BATCH)
            # Small arrays hold Python's lock, so local threads would only take turns.
            done = (
                run_tasks(task, chains, execution.executor)
                if execution.executor
                else map(task, chains)
            )
            earlier, (chains, new_points, new_judged) = chains, zip(*done, strict=True)
            points, judged, warmup = [*points, new_points], [*judged, new_judged], 0
            spent = sum(chain.num_evaluations for chain in chains)
            advance(spent - sum(chain.num_evaluations for chain in earlier))
            diagnostics = judge_chains(np.concatenate(judged, 1), None)
            if samples or diagnostics.converged or spent >= most_evaluations:
                break
    points = np.concatenate(points, 1)
    thinning = max(1, points.shape[1] // _KEPT)
    kept = [[_at(fit, evidence, p) for p in chain[::-thinning][:_KEPT]] for chain in points]
    return kept, dataclasses.replace(diagnostics, thinning=thinning)


def _at(fit: Fit, evidence: Evidence, point: np.ndarray) -> Fit:
    kernel, noise_std = evidence.unpack(point)
    fit = fit._replace(kernel=kernel, observations=fit.observations._replace(noise_std=noise_std))
    return fit._replace(left_out=fit.solve(fit.partition(len(fit.rows.y))).left_out())


def _curvature(evidence: Evidence) -> np.ndarray:
    """Of the negative log density, in the prior's standard deviations."""
    point, spreads = evidence.point, evidence.spreads
    steps = np.diag(0.02 * spreads)
    slopes = np.array([evidence(point - step)[1] - evidence(point + step)[1] for step in steps])
    return (slopes * spreads + (slopes * spreads).T) / 0.08


def _laplace_root(evidence: Evidence) -> np.ndarray:
    """A root of the covariance that the curvature at the mode implies, and at most the prior's."""
    values, vectors = np.linalg.eigh(_curvature(evidence))
    return evidence.spreads[:, None] * vectors / np.sqrt(np.maximum(values, 0.7))


def _advance(
    fit: Fit, evidence: Evidence, root: np.ndarray, num_warmup: int, num_samples: int, chain: _Chain
) -> tuple[_Chain, np.ndarray, np.ndarray]:
    """The chain after more steps, its points, and what convergence is judged on."""
    (rng, point, log_step, count), (lower, upper) = chain, evidence.bounds.T
    (value, gradient), points, judged, summary = evidence(point), [], [], None
    for number in range(num_warmup + num_samples):
        step = math.exp(log_step) * np.exp(
            rng.uniform(-1, 0.5)
        )  # Short steps get out of narrow places.
        momentum = rng.normal(size=len(point))
        end, (end_value, slope), start = point, (value, gradient), momentum @ momentum / 2 - value
        for _ in range(min(_MAX_LEAPS, math.ceil(rng.uniform(1, 2) / step))):
            momentum = momentum + step / 2 * slope @ root
            end = end + step * root @ momentum
            if ((end < lower - 6) | (end > upper + 3)).any():  # The prior ends a little past them.
                end_value = -math.inf
                break
            (end_value, slope), count = evidence(end), count + 1
            momentum = momentum + step / 2 * slope @ root
        acceptance = math.exp(min(0, start - (momentum @ momentum / 2 - end_value)))
        if rng.uniform() < acceptance:
            point, value, gradient, summary = end, end_value, slope, None
        if number < num_warmup:
            log_step = min(0, log_step + 1.5 * (acceptance - _ACCEPTANCE) / (number + 3) ** 0.6)
            continue
        if summary is None:
            moved = _at(fit, evidence, point)
            means = moved.left_out.means.ravel()  # pyright: ignore
            summary = np.r_[means[:: -(-len(means) // _JUDGED_ROWS)], moved.observations.noise_std]
        points.append(point)
        judged.append(summary)
    return _Chain(rng, point, log_step, count), np.array(points), np.array(judged)
