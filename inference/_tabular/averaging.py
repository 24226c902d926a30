"""With few rows, one best kernel reads noise as signal. So chains of HMC average over kernels."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpyro.infer.hmc_util import IntegratorState

from ...models._kernels.definition import Hyperparameters
from ...models._likelihoods.base import Normals
from .._gp.evidence import Evaluation, Evidence
from .._posterior.diagnostics import Diagnostics, judge_chains, rerun_error
from .._runtime.tasks import progress_bar, run_tasks
from .._samplers.hmc import HMC, stepwise
from .._samplers.runner import Execution
from .fit import Fit
from .preparation.draft import Settings

_HELD = Hyperparameters(False, True, True, False, True, False, False)
"""These stay at their best values. They have walls that stall HMC, and matter less."""
_PINNED = 25.0
"""A growth with this many times its prior's precision is held too, since HMC would stall there."""
_WARMUP, _BATCH = 40, 60
"""A chain's steps before its draws, and between two looks at the verdict."""
_KEPT = 16
"""Of each chain's kernels. Predicting takes time in proportion."""
_COST_OF_EP = 3
"""An evaluation that runs its sites to convergence takes about so many times as long."""
_JUDGED_ROWS = 12
_STEP = 0.05
"""Of the central differences, in the prior's standard deviations."""
_MODE_EVALUATIONS, _MODE_TOLERANCE = 100, 0.01


class _Chain(NamedTuple):
    rng: np.random.Generator
    hmc: HMC
    at: Evaluation
    num_evaluations: int = 0


def average_kernels(
    fit: Fit, settings: Settings, most_evaluations: int, execution: Execution
) -> tuple[list[Fit], Fit, Diagnostics]:
    """The kept fits, one chain's after another's; the fit that sums them up; and the verdict.

    Unless the settings give their length, the chains go on until they converge or have made
    `most_evaluations` of the evidence.
    """
    moving, evidence, mode = _at_mode(fit)
    most_evaluations //= 1 if evidence.observed.is_exact else _COST_OF_EP
    root, (warmup, samples) = _laplace_root(evidence, mode), settings.lengths
    generators = map(np.random.default_rng, execution.seeds(settings.num_chains))
    chains = [_Chain(rng, HMC((1.0, 2.0), 12, acceptance=0.75), mode) for rng in generators]
    warmup, draws = _WARMUP if warmup is None else warmup, [[] for _ in chains]
    with progress_bar("kernels", most_evaluations, execution.progress) as advance:
        while True:
            task = functools.partial(
                _advance, evidence, mode.point, root, warmup, samples or _BATCH
            )
            # Small arrays hold Python's lock, so local threads would only take turns.
            done = (
                run_tasks(task, chains, execution.executor)
                if execution.executor
                else map(task, chains)
            )
            before, (chains, new) = sum(c.num_evaluations for c in chains), zip(*done, strict=True)
            draws, warmup = [old + more for old, more in zip(draws, new, strict=True)], 0
            spent = sum(chain.num_evaluations for chain in chains)
            advance(spent - before)
            judged = [[_judged(evidence, draw) for draw in own] for own in draws]
            diagnostics = judge_chains(np.array(judged), None)
            if samples or diagnostics.converged or spent >= most_evaluations:
                break
    thinning = max(1, len(draws[0]) // _KEPT)
    fits = [[moving.at(evidence, d.point, d.sites, d.left_out) for d in own] for own in draws]
    kept = [own[::-thinning][:_KEPT] for own in fits]
    fit = _summed_up(fit, [each for own in fits for each in own])
    error = _rerun_error(fit, kept)
    diagnostics = dataclasses.replace(diagnostics, thinning=thinning, monte_carlo_error=error)
    return [each for own in kept for each in own], fit, diagnostics


def _at_mode(fit: Fit) -> tuple[Fit, Evidence, Evaluation]:
    """The fit with only the sampled hyperparameters free, its evidence, and that at its mode."""
    whole, held, kernel = fit.partition(len(fit.rows.y)), _HELD, fit.kernel

    def holding(held: Hyperparameters) -> tuple[Fit, Evidence, Evaluation]:
        prior = fit.prior.holding(held, kernel)
        moving = fit._replace(prior=prior, point=prior.point(kernel))
        evidence = moving.evidence(whole)
        return moving, evidence, moving.maximised(whole, _MODE_EVALUATIONS, _MODE_TOLERANCE)[1].best

    moving, evidence, mode = holding(held)
    kernel, free = (
        moving.prior.kernel(evidence.split(mode.point)[0]),
        np.array(moving.prior.spreads) > 0,
    )
    pinned = np.zeros(free.shape, bool)
    pinned[free] = _posterior_curvature(evidence, mode).diagonal()[: free.sum()] > _PINNED
    growths = Hyperparameters(*pinned).growth
    return holding(held._replace(growth=growths)) if growths.any() else (moving, evidence, mode)


def _stds(evidence: Evidence) -> np.ndarray:
    """About the prior's standard deviations."""
    return np.r_[evidence.family.stds, np.full(len(evidence.free), 1.5)]  # pyright: ignore


def _curvature(slope: Callable, point: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Minus a gradient's Jacobian by the first entries of the point, in units of these stds."""
    changes = _STEP * stds[:, None] * np.eye(len(stds), len(point))
    slopes = np.array([slope(point - change) - slope(point + change) for change in changes])
    slopes *= stds / (2 * _STEP)
    return (slopes + slopes.T) / 2


def _posterior_curvature(evidence: Evidence, mode: Evaluation) -> np.ndarray:
    return _curvature(lambda p: evidence(p, mode.sites).gradient, mode.point, _stds(evidence))


def _laplace_root(evidence: Evidence, mode: Evaluation) -> np.ndarray:
    """A root of the covariance that the curvature at the mode implies, and at most the prior's."""
    values, vectors = np.linalg.eigh(_posterior_curvature(evidence, mode))
    return _stds(evidence)[:, None] * vectors / np.sqrt(np.maximum(values, 0.7))


def _advance(
    evidence: Evidence,
    centre: np.ndarray,
    root: np.ndarray,
    warmup: int,
    samples: int,
    chain: _Chain,
) -> tuple[_Chain, list[Evaluation]]:
    """The chain after more steps, and its draws."""
    (rng, hmc, at, count), (lower, upper), draws = chain, evidence.bounds.T, []
    latest, hmc = at, dataclasses.replace(hmc)

    def potential(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal latest, count
        point = centre + root @ z[0]
        if not ((point > lower - 6) & (point < upper + 3)).all():  # The prior ends a little past.
            return np.array([np.inf]), np.full(z.shape, np.nan)
        latest, count = evidence(point, latest.sites), count + 1
        return np.array([-latest.value]), -latest.gradient[None] @ root

    z = np.linalg.solve(root, at.point - centre)[None]
    state = IntegratorState(z, z, np.array([-at.value]), -at.gradient[None] @ root)
    for step in range(warmup + samples):
        start, latest = state._replace(r=rng.normal(size=z.shape)), at
        state = hmc.move(start, stepwise(potential), 1 - rng.random((1, 2)), step < warmup)
        at = at if np.array_equal(state.z, start.z) else latest
        draws += [at] * (step >= warmup)
    return _Chain(rng, hmc, at, count), draws


def _judged(evidence: Evidence, draw: Evaluation) -> np.ndarray:
    """The function at a few rows, and the likelihood's parameters."""
    means = evidence.observed.cavities(draw.sites, draw.left_out).means.ravel()
    return np.r_[means[:: -(-len(means) // _JUDGED_ROWS)], draw.point[len(evidence.family.steps) :]]


def _summed_up(fit: Fit, draws: list[Fit]) -> Fit:
    """The fit with its kernels' mixture as its marginals, and its parameters' root mean squares."""
    means, variances = np.swapaxes([each.left_out for each in draws], 0, 1)
    parameters = {
        name: np.sqrt(np.mean([f.observed.parameters[name] ** 2 for f in draws]))
        for name in fit.observed.parameters
    }
    return fit._replace(
        observed=fit.observed._replace(parameters=parameters),
        left_out=Normals(means.mean(0), means.var(0) + variances.mean(0)),
        num_fitted=_num_fitted(fit),
    )


def _num_fitted(fit: Fit) -> float:
    """The effective number of the kernel's hyperparameters, from the likelihood's curvature."""
    evidence, count = fit.evidence(fit.partition(len(fit.rows.y))), len(fit.point)
    mode, spreads = evidence(evidence.point(fit.point), fit.sites), np.array(fit.prior.spreads)
    stds = np.r_[spreads[spreads > 0], _stds(evidence)[np.count_nonzero(spreads) :]]

    def slope(point: np.ndarray) -> np.ndarray:
        return evidence(point, mode.sites).gradient[:count] - fit.prior.log_prior(point[:count])[1]

    values = np.linalg.eigvalsh(_curvature(slope, mode.point, stds[:count])).clip(0)
    return float(np.sum(values / (1 + values)))


def _rerun_error(fit: Fit, kept: list[list[Fit]]) -> float:
    likelihood = fit.observed.at_rows

    def moments(each: Fit) -> np.ndarray:
        return likelihood._predictive(each.latent()).moments()

    return rerun_error(np.array([[moments(f)[0] for f in own] for own in kept]), moments(fit)[2])
