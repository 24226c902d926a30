"""With few rows, one best kernel reads noise as signal. So a short walk averages over kernels.

The walk is preconditioned Crank-Nicolson (Cotter and others, 2013) about the Laplace approximation.
Its coordinates make the prior a standard normal, so its steps need not shrink as columns are added.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ....models._likelihoods.forms import Normals
from ..._gp.evidence import Evaluation, Evidence
from ..._posterior.diagnostics import STEADY, Diagnostics, rerun_error
from ..._posterior.findings import Failure
from ..._runtime.progress import progress_bar
from ..._runtime.tasks import run_tasks
from ..._samplers.runner import Execution
from ..calibration import LeftOut
from ..preparation.prepare import Settings
from .fit import Fit
from .steps import Limit

_WARMUP, _BATCH = 32, 64
"""A chain's steps before its draws, and between two looks at the predictions."""
_KEPT = 16
"""Of each chain's kernels. Predicting takes time in proportion."""
_ACCEPTANCE = 0.3
_PASSES = 3
"""A step takes about so many times as long if it needs EP."""
_PARAMETER_SPREAD = 1.5
"""About the prior's, on the log of a likelihood's parameter."""
_MOST_DIRECTIONS = 30
"""The curvature is measured in so many. Few rows leave the others to the prior."""
_STEP = 0.02
"""Of the differences that measure it."""


class Average(NamedTuple):
    fits: list[Fit]
    """The kept kernels, one chain's after another's."""
    errors: LeftOut
    diagnostics: Diagnostics


class _Chain(NamedTuple):
    rng: np.random.Generator
    white: np.ndarray
    """Its place, in coordinates in which the Laplace approximation is a standard normal."""
    at: Evaluation
    log_ratio: float
    """Of the posterior to that approximation."""
    step: float = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class _Target:
    """The posterior, in the prior's normal coordinates."""

    fit: Fit
    evidence: Evidence

    @functools.cached_property
    def centre(self) -> np.ndarray:
        logs = self.evidence.point(self.fit.point)[len(self.fit.point) :]
        return np.r_[self.fit.prior.to_normal(self.fit.point), logs / _PARAMETER_SPREAD]

    def point(self, normals: np.ndarray) -> np.ndarray:
        own, logs = np.split(normals, [len(self.fit.point)])
        return np.r_[self.fit.prior.from_normal(own), _PARAMETER_SPREAD * logs]

    def evaluate(self, white: np.ndarray, pseudo: Normals) -> tuple[Evaluation | None, float]:
        """With the log ratio of the posterior to the Laplace approximation."""
        normals = self.centre + self.root @ white
        count = len(self.fit.point)
        point = self.point(normals)
        try:
            with np.errstate(all="ignore"):
                at = self.evidence(point, pseudo, with_gradient=False)
        except ValueError:  # The kernel overflowed.
            return None, -np.inf
        log_likelihood = at.value - self.fit.prior.log_prior(point[:count])[0]
        return at, log_likelihood + float(white @ white - normals[:count] @ normals[:count]) / 2

    @functools.cached_property
    def root(self) -> np.ndarray:
        """Of the Laplace approximation's covariance, by Lanczos's method. The prior's bounds it."""
        size = len(self.centre)
        count = len(self.fit.point)
        origin = self.point(self.centre)
        nudged = [self.point(self.centre + 1e-6 * unit) for unit in np.eye(size)]
        jacobian = (np.array(nudged) - origin) / 1e-6

        def slopes(direction: np.ndarray) -> np.ndarray:
            """Without the kernel's prior."""
            point = origin + _STEP * direction @ jacobian
            gradient = self.evidence(point, self.fit.pseudo).gradient
            gradient[:count] -= self.fit.prior.log_prior(point[:count])[1]
            return jacobian @ gradient

        at_origin = slopes(np.zeros(size))
        directions = np.zeros((size, 0))
        products = []
        latest = np.random.default_rng(0).normal(size=size)
        for _ in range(min(size, _MOST_DIRECTIONS)):
            directions = np.linalg.qr(np.c_[directions, latest])[0]
            new = directions[:, -1]
            latest = (at_origin - slopes(new)) / _STEP
            products.append(latest)
        curvature = np.array(products) @ directions
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        axes = directions @ vectors
        return np.eye(size) + axes * ((1 + values.clip(0)) ** -0.5 - 1) @ axes.T


def best_kernel(limit: Limit) -> Average:
    """The average over the one likeliest kernel. Nothing is sampled, so a rerun gives the same."""
    return Average([limit.fit], limit.errors, Diagnostics(limit.findings, monte_carlo_error=0.0))


def average_kernels(fit: Fit, settings: Settings, most_steps: int, execution: Execution) -> Average:
    """Unless the settings give their length, the chains go on until the predictions are steady."""
    target = _Target(fit, fit.evidence(fit.one_block, with_size=False))
    if not target.evidence.observed.is_exact:
        most_steps //= _PASSES
    white = np.zeros(len(target.centre))
    at, log_ratio = target.evaluate(white, fit.pseudo)
    assert at is not None
    seeds = execution.seeds(settings.num_chains)
    chains = [_Chain(np.random.default_rng(seed), white, at, log_ratio) for seed in seeds]
    warmup = _WARMUP if settings.num_warmup is None else settings.num_warmup
    draws: list[list[Evaluation]] = [[] for _ in chains]
    with progress_bar("kernels", most_steps, execution.progress) as advance:
        while True:
            task = functools.partial(_walk, target, warmup, settings.num_samples or _BATCH)
            # Small arrays hold Python's lock, so local threads would only take turns.
            done = run_tasks(task, chains, execution.executor) if execution.executor else None
            chains, new = zip(*(done or map(task, chains)), strict=True)
            draws = [old + more for old, more in zip(draws, new, strict=True)]
            advance(sum(map(len, new)))
            average = _average(target, draws)
            is_spent = sum(map(len, draws)) >= most_steps
            if settings.num_samples or average.diagnostics.converged or is_spent:
                return average
            warmup = 0


def _walk(
    target: _Target, warmup: int, samples: int, chain: _Chain
) -> tuple[_Chain, list[Evaluation]]:
    """The chain after more steps, and its draws. The warm-up tunes the step."""
    draws = []
    for number in range(warmup + samples):
        fresh = chain.rng.normal(size=len(chain.white))
        white = np.sqrt(1 - chain.step**2) * chain.white + chain.step * fresh
        at, log_ratio = target.evaluate(white, chain.at.pseudo)
        is_accepted = log_ratio - chain.log_ratio > -chain.rng.exponential()
        if at and is_accepted:
            chain = chain._replace(white=white, at=at, log_ratio=log_ratio)
        if number < warmup:
            factor = np.exp((is_accepted - _ACCEPTANCE) / np.sqrt(number + 2))
            chain = chain._replace(step=min(1.0, chain.step * factor))
        else:
            draws.append(chain.at)
    return chain, draws


def _average(target: _Target, draws: list[list[Evaluation]]) -> Average:
    thinning = max(1, len(draws[0]) // _KEPT)
    kept = [own[::-thinning][:_KEPT] for own in draws]
    fits = [target.fit.at(target.evidence, draw) for own in kept for draw in own]
    each = [fit.errors for fit in fits]
    errors = _pooled(each)
    likelihood = errors.observed.at_rows
    means = np.array(
        [likelihood.expected_target(likelihood.predictive(own.latent)) for own in each]
    )
    variances = likelihood.predictive(errors.latent).moments()[2]
    error = rerun_error(means.reshape(len(kept), -1, *means.shape[1:]), variances)
    findings = () if error <= STEADY else (Failure.UNSTEADY_AVERAGE(),)
    errors = errors._replace(optimism=target.fit.errors.optimism)
    return Average(fits, errors, Diagnostics(findings, thinning=thinning, monte_carlo_error=error))


def _pooled(each: list[LeftOut]) -> LeftOut:
    """The kernels' mixture, with their parameters' root mean squares."""
    means, variances = np.swapaxes([own.marginals for own in each], 0, 1)
    mean = means.mean(0)
    variance = means.var(0) + variances.mean(0)
    parameters = {
        name: np.sqrt(np.mean([own.observed.parameters[name] ** 2 for own in each]))
        for name in each[0].observed.parameters
    }
    return LeftOut(each[0].observed._replace(parameters=parameters), Normals(mean, variance))
