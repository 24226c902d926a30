"""Sweeps that each leave some rows out. They judge a chain, calibrate it, and warm it up."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ....models._likelihoods.base import Latent, Normals
from ....models._likelihoods.noise.likelihood import Noise
from ....models._networks.widening import widened
from ..._gp.sites import Observed
from ..._posterior.draws import evaluate, pooled
from ..._runtime.streams import Streams
from ..._runtime.tasks import raise_if_cancelled
from ..._samplers.runner import Execution, Problem, Schedule, State
from ..fit import Fit
from .chain import Chain, chain_offset, flat_start, plan, start_sweeps
from .posterior import FENCE, averaged, fenced, smoothed

NUM_FOLDS = 4
_MOST_HELD, MOST_FITTED = 600, 50_000
"""The rows that one fold leaves out, and those that it fits."""


class Fold(NamedTuple):
    number: int
    held: np.ndarray
    fitted: np.ndarray
    width: int = 0
    state: State | None = None
    """Where its sweeps stand, at that width."""
    f: np.ndarray | None = None
    """Draws of the network's output at the held rows, `(draws, *latents, rows)`."""


def make_folds(num_rows: int) -> list[Fold]:
    order = np.random.default_rng(0).permutation(num_rows)
    parts = np.array_split(order[: NUM_FOLDS * _MOST_HELD], min(NUM_FOLDS, num_rows))
    return [
        Fold(number, held, order[~np.isin(order, held)][:MOST_FITTED])
        for number, held in enumerate(parts)
    ]


def swept(problem: Problem, stages: Sequence[tuple[int, int, int]], fold: Fold) -> Fold:
    """After each stage's warm-up and draws at its width. A wider chain starts as the narrower."""
    own = problem.select(fold.fitted)
    for width, num_warmup, num_draws in (stage for stage in stages if stage[0] >= fold.width):
        own, start = own._replace(model=own.model.with_width(width)), fold.state
        streams = Streams([np.random.SeedSequence([fold.number, width, num_draws])])
        if start and width > fold.width:
            narrow, fresh = own.model.with_width(fold.width), flat_start(own, streams).weights
            weights = widened(own.model, narrow, start.weights, fresh, own.x.shape[1])
            start = start._replace(weights=weights)
        run = _guided if own.model._has_label_leg else _sweeps
        weights, state = run(own, streams, start, num_warmup, num_draws)
        f = own.model.likelihood._identified(evaluate(own.model, weights, problem.x[fold.held]))
        fold = fold._replace(width=width, state=state._replace(f=np.zeros(1)), f=fenced(f, FENCE))
    return fold


def _sweeps(
    problem: Problem, streams: Streams, start: State | None, num_warmup: int, num_draws: int
) -> tuple[dict[str, np.ndarray], State]:
    sweeps, draws = start_sweeps(problem, streams, num_warmup, start), []
    for step in range(num_warmup + num_draws):
        raise_if_cancelled()
        sweeps.step()
        if step >= num_warmup:
            draws.append(jax.tree.map(np.copy, sweeps.weights()))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *draws), sweeps.state()


def _guided(
    problem: Problem, streams: Streams, start: State | None, num_warmup: int, num_draws: int
) -> tuple[dict[str, np.ndarray], State]:
    """The state is the mean of the guide's draws, where the next guide starts."""
    execution = Execution(int(2**31 * streams.uniform()[0]), start=start)
    fitted: Any = plan(*problem[:2], Schedule(1, num_warmup, num_draws)).run(problem, execution)
    weights, parameters = jax.tree.map(lambda values: values.mean(1), fitted._draws[:2])
    return pooled(fitted._draws.weights), State(weights, parameters, np.zeros(1), {})


def held_out(
    chain: Chain, folds: Sequence[Fold], limit: Latent | None = None
) -> tuple[Fit, Latent]:
    """The fit at the folds' held rows, with the noise that they show, and the function there.

    Args:
        limit: The limit's function at those rows, if the chain is averaged with it.
    """
    fit, held = chain.fit, np.concatenate([fold.held for fold in folds])
    unit, parameters = fit.observed.likelihood._unit, dict(fit.observed.parameters)
    for name in fit.observed.likelihood._priors:
        values = [fold.state.parameters[name] for fold in folds if fold.state]
        parameters[name] = float(np.mean(values)) / unit
    f = np.concatenate([fold.f for fold in folds], -1) / unit + chain_offset(fit)  # pyright: ignore
    latent = smoothed(f, chain.lost[held] + 1e-12, {})
    latent = averaged(latent, limit) if limit else latent
    means, variances = np.atleast_2d(*latent.pooled()[:2])
    marginals = Normals(means - fit.observed.offset, variances)
    observed = fit.observed.select(held)._replace(parameters=parameters)
    if isinstance(observed.likelihood, Noise) and observed.likelihood.is_calibrated:
        observed = _with_own_noise(observed, marginals)
    drawn = {name: np.full(len(latent.means), value) for name, value in parameters.items()}
    fit = with_marginals(fit.select(held)._replace(observed=observed), marginals)
    return fit, latent._replace(parameters=drawn)


def _with_own_noise(observed: Observed, marginals: Normals) -> Observed:
    """With a fitted size and shape. The size is relative to the noise that the sweeps draw."""
    noise, refitted = observed.likelihood._refitted(observed.rows, marginals, observed.parameters)  # pyright: ignore
    if noise.size is not None:
        level = np.log(observed.parameters["noise_std"] / refitted["noise_std"])
        noise = dataclasses.replace(noise, size=noise.size.lowered(level))
    return observed._replace(likelihood=noise, fitted=marginals.means[0])


def with_marginals(fit: Fit, marginals: Normals) -> Fit:
    """Nothing that gave them was fitted to these rows, so they need no allowance for that."""
    return fit._replace(left_out=marginals, num_fitted=1.0)


def joined_start(folds: Sequence[Fold], num_chains: int) -> State:
    states = [folds[chain % len(folds)].state for chain in range(num_chains)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *states)
