"""Fits a table's kernel and response together, in rounds, until its predictions settle."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from ...models._likelihoods.base import Latent, Predictive
from .._runtime.tasks import run_tasks
from .axes import Axes
from .boxed_gp import BoxedGP, Marginals
from .budget import Budget
from .evidence import Evidence, Observations, Prior
from .partition import Partition, members
from .product_kernel import ProductKernel
from .response import Response, Rows

_PILOT_ROWS, _PILOT_PAIRS = (200, 400), 3e6
"""The first kernels are fitted to so many rows: fewer as their pairs times sites grow."""
_HURRY = 3.0
"""Where the classes' amplitude keeps rising, a round takes this many of its steps at once."""
_REFITS, _LEAST_GAIN = 4, 0.5
"""Stand-ins follow a doubled amplitude in so many refits. Its prior costs about so many nats."""
_STEPS = 20
"""Of L-BFGS in a round."""
SETTLED = 0.05
"""A round that moves the predictions by less than this share of their std is the last."""
_MARGIN = 0.02
"""In nats a row: a later response must beat the first, plainest one by this much."""
_MAX_OPTIMISM = 0.15
"""With more hyperparameters for each row than this, most are set by their prior."""
_JUDGED_ROWS = 2000
"""These tell two fits apart to about 0.03 nats a row, and one box holds them cheaply."""
_ROUGH_SHARES, _NO_REASON = (1e-1, 1e-2, 1e-3), 2.0
"""Rough parts below such a share of the noise's variance go, if that costs under so many nats."""


class Fit(NamedTuple):
    """A kernel and a response on some rows."""

    rows: Rows
    response: Response
    prior: Prior
    kernel: ProductKernel
    observations: Observations
    left_out: Marginals | None = None
    log_density: float = -math.inf

    def on(self, rows: Rows) -> Self:
        """A fresh start on other rows, from this kernel."""
        observations = self.response.first_observations(rows)
        observations = observations._replace(noise_std=self.observations.noise_std)
        return self._replace(rows=rows, observations=observations, left_out=None)

    def partition(self, most_rows: int) -> Partition:
        return Partition.of(
            self.kernel, self.rows.x, self.observations.variances.mean(0), most_rows
        )

    def solve(self, partition: Partition, num_anchors: int = 0) -> BoxedGP:
        observed = self.observations.targets, self.observations.variances
        return BoxedGP.solve(self.kernel, self.rows.x, *observed, partition, num_anchors)

    def refitted(self, partition: Partition, num_anchors: int = 0, searching: bool = True) -> Self:
        """With the response fitted to the GP's leave-one-out predictions."""
        left_out = self.solve(partition, num_anchors).left_out()
        response, observations = self.response.refit(
            self.rows, left_out, self.observations, searching
        )
        return self._replace(response=response, observations=observations, left_out=left_out)

    def evidence(self, partition: Partition) -> Evidence:
        blocks = list(members(partition.boxes).values())
        return Evidence(self.kernel, self.rows.x, self.observations, blocks, self.prior)

    def maximised(self, partition: Partition, num_steps: int = _STEPS) -> Self:
        """With a better kernel and noise."""
        kernel, noise_std, log_density = self.evidence(partition).maximise(num_steps)
        observations = self.observations._replace(noise_std=noise_std)
        return self._replace(kernel=kernel, observations=observations, log_density=log_density)

    def smoothest(self, partition: Partition) -> Self:
        """Without the rough parts that the rows give no reason for. Smooth sites are far faster."""

        def log_likelihood(fit: Self) -> float:
            held = fit.prior.only(np.zeros(fit.prior.spreads.shape, bool), fit.kernel)
            evidence = fit._replace(prior=held).evidence(partition)
            return evidence(evidence.point)[0]

        least, noise = log_likelihood(self) - _NO_REASON, np.median(self.observations.variances)
        tried = (self._replace(kernel=self.kernel.smoothed(noise * s)) for s in _ROUGH_SHARES)
        return next((fit for fit in tried if log_likelihood(fit) > least), self)

    def with_amplitude(self, amplitude: float) -> Self:
        return self._replace(kernel=dataclasses.replace(self.kernel, amplitude=amplitude))

    def sharpened(self, partition: Partition) -> Self:
        """With the amplitude doubled, if the left-out rows gain by it.

        The evidence of stand-ins stops short, which leaves well separated classes too unsure.
        Further doublings gain little, and lagging stand-ins would let them run away.
        """
        rows = slice(None, None, -(-len(self.rows.y) // _JUDGED_ROWS))

        def log_density(fit: Self) -> float:
            return fit.predictive(rows).log_density(fit.rows.y[rows]).sum()

        doubled = self.with_amplitude(2 * self.kernel.amplitude)
        for _ in range(_REFITS):
            doubled = doubled.refitted(partition)
        return doubled if log_density(doubled) > log_density(self) + _LEAST_GAIN else self

    def calibrated(self) -> Self:
        """The kernel has seen the left-out rows, which flatters them by a nat a hyperparameter."""
        optimism = min(np.count_nonzero(self.prior.spreads) / len(self.rows.y), _MAX_OPTIMISM)
        return self._replace(response=self.response.calibrated(*self._errors, optimism))

    def surprises(self) -> np.ndarray:
        return self.response.surprises(*self._errors)

    def outliers(self) -> np.ndarray:
        return self.response.outliers(*self._errors)

    @property
    def _errors(self) -> tuple[Rows, Marginals, float]:
        assert self.left_out is not None
        return self.rows, self.left_out, self.observations.noise_std

    def predictive(self, rows: np.ndarray | slice = slice(None)) -> Predictive:
        """Of each row, given the others."""
        assert self.left_out is not None
        means, variances = (
            v[:, rows].reshape(1, *self.response.latents, -1) for v in self.left_out
        )
        parameters = {"noise_std": np.array([self.observations.noise_std])}
        latent = Latent(means, variances, np.ones((1, 1)), parameters)
        return self.response.predictive(latent, self.rows.x[rows])

    def moved_since(self, earlier: Self) -> float:
        """How far the left-out predictions moved, over their std, as a root mean square."""
        if earlier.left_out is None:
            return math.inf
        rows = slice(None, None, -(-len(self.rows.y) // _JUDGED_ROWS))
        (mean, _, variance), before = (fit.predictive(rows).moments() for fit in (self, earlier))
        return float(
            np.sqrt(np.mean((mean - before[0]) ** 2 / (variance + before[2] + 1e-300) * 2))
        )


def choose_start(
    rows: Rows, responses: Sequence[Response], axes: Axes, prior: Prior, noise_std: float | None
) -> Fit:
    """On a few rows, find the better start for the first response, and then the best response."""
    count = int(np.clip(math.sqrt(_PILOT_PAIRS / rows.x.shape[1]), *_PILOT_ROWS))
    order = np.random.default_rng(0).permutation(len(rows.y))
    rows, judged = rows.select(order[:count]), rows.select(order[:_JUDGED_ROWS])

    def begin(response: Response, kernel: ProductKernel, noise: float) -> Fit:
        observations = response.first_observations(rows)._replace(noise_std=noise_std or noise)
        has_noise = bool(observations.relative.any())
        own = prior._replace(infers_noise=has_noise and noise_std is None)
        fit = Fit(rows, response, own, kernel, observations)
        whole = fit.partition(len(rows.y))
        fit = fit if has_noise else fit.refitted(whole).refitted(whole)
        return fit.maximised(whole, 2 * _STEPS).refitted(whole)

    (first, *others), starts = responses, prior.starts(axes)
    if not first.first_observations(rows).relative.any():  # Stand-ins' evidence cannot rank starts.
        starts = starts[:1]
    fits = run_tasks(lambda start: begin(first, *start), starts)
    best, start = max(zip(fits, starts, strict=True), key=lambda pair: pair[0].log_density)
    if not others:
        return best
    # Each begins afresh. A kernel that is fitted on one scale can be far off on another.
    fits = [best, *run_tasks(lambda response: begin(response, *start), others)]
    if len(judged.y) > count:
        fits = _judged_on(judged, fits)
    # A rare category's surprise is trusted, and would bend a kernel that was fitted without it.
    news = np.any([fit.surprises() & ~fit.outliers() for fit in fits], 0)
    return _best(_judged_on(judged.select(np.flatnonzero(~news)), fits) if news.any() else fits)


def _judged_on(rows: Rows, fits: Sequence[Fit]) -> list[Fit]:
    whole = fits[0].on(rows).partition(_JUDGED_ROWS)
    return run_tasks(lambda fit: fit.on(rows).refitted(whole).refitted(whole), fits)


def _best(fits: Sequence[Fit]) -> Fit:
    """By the left-out log density and the log error together: a transform can trade them off."""
    y, usual = fits[0].rows.y, ~np.any([fit.outliers() for fit in fits], 0)
    losses = []
    for fit in fits:
        predictive = fit.calibrated().predictive()
        error = np.mean((predictive.moments()[0] - y)[usual] ** 2)
        losses.append(np.log(error + 1e-300) / 2 - predictive.log_density(y)[usual].mean())
    losses[0] -= _MARGIN
    return fits[int(np.argmin(losses))]


def settle(fit: Fit, rows: Rows, budget: Budget, done: Callable[[int], None]) -> tuple[Fit, float]:
    """Make rounds on blocks of neighbours. Also returns how far the last one moved the fit."""
    fit, size = fit.on(rows), budget.block_rows
    if (
        len(rows.y) > budget.search_rows
    ):  # Whole blocks keep the fine structure that a sample hides.
        boxes = fit.partition(size).boxes
        order = np.random.default_rng(0).permutation(boxes.max() + 1)
        kept = order[np.bincount(boxes)[order].cumsum() <= budget.search_rows]
        fit = fit.on(rows.select(np.flatnonzero(np.isin(boxes, kept))))
    partition, moved, rise = fit.partition(size), math.inf, 1e-9
    fit = fit.refitted(partition).refitted(partition)
    for number in range(budget.num_rounds):
        if number == 1 and len(partition.cuts):  # The first round shows who is a neighbour.
            partition = fit.partition(size)
            fit = fit.refitted(partition)
        fit, earlier = fit.maximised(partition), fit
        rise, last_rise = math.log(fit.kernel.amplitude / earlier.kernel.amplitude), rise
        if not fit.observations.relative.any() and rise > 0.3 * last_rise > 0:
            # Stand-ins hold the amplitude back, and so it creeps up where classes are well apart.
            amplitude = earlier.kernel.amplitude * math.exp(min(_HURRY * rise, rise + 1))
            fit = fit.with_amplitude(amplitude).refitted(partition)
        fit = fit.refitted(partition).refitted(partition)
        moved = fit.moved_since(earlier)
        done(1)
        if moved < SETTLED:
            break
    if not fit.observations.relative.any():
        fit = fit.sharpened(partition)
    return (fit.smoothest(partition) if budget.num_anchors else fit), moved
