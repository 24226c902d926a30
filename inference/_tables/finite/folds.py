"""Runs that each leave some rows out. They weigh a chain, calibrate it, and warm it up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ....models._likelihoods.forms import Normals
from ....models._networks.parts.widening import widen_weights
from ..._posterior.draws import evaluate, probe_rows
from ..._runtime.streams import Streams
from ..._runtime.tasks import raise_if_cancelled
from ..._samplers.gibbs.sweeps import Sweeps
from ..._samplers.runner import Problem, State
from ..calibration import LeftOut
from .chain import Chain, chain_offset, descent_start, flat_start, start_sweeps, sweep_work
from .langevin import LangevinChain

NUM_FOLDS = 4
_MOST_HELD, MOST_FITTED = 600, 50_000
"""The rows that one fold leaves out, and those that it fits."""
_MOST_CHAINS, _CHEAP_SWEEP = 4, 5e8
"""A fold runs as many chains as this work pays for in a sweep. On few rows, the mean of one short
chain errs by enough to hide its gain, and a batch of chains costs little more than one."""


class Stage(NamedTuple):
    """A stretch of a fold's run, by sweeps or on minibatches."""

    width: int
    num_warmup: int
    num_draws: int
    in_batches: bool = False


class Fold(NamedTuple):
    number: int
    held: np.ndarray
    fitted: np.ndarray
    width: int = 0
    state: State | None = None
    """Where its sweeps stand, at that width."""
    f: np.ndarray | None = None
    """Draws of the network's output at the held rows, `(draws, *latents, rows)`."""
    in_batches: bool = False


def make_folds(num_rows: int, never_held: Any = ()) -> list[Fold]:
    order = np.random.default_rng(0).permutation(num_rows)
    judged = order[~np.isin(order, never_held)][: NUM_FOLDS * _MOST_HELD]
    parts = np.array_split(judged, min(NUM_FOLDS, num_rows))
    return [
        Fold(number, held, order[~np.isin(order, held)][:MOST_FITTED])
        for number, held in enumerate(parts)
    ]


def run_fold(problem: Problem, stages: Sequence[Stage], fold: Fold) -> Fold:
    """After each stage that is no narrower than the fold's chain."""
    own = problem.select(fold.fitted)
    for stage in (stage for stage in stages if stage.width >= fold.width):
        own = own._replace(model=own.model.with_width(stage.width))
        seed = np.random.SeedSequence([fold.number, stage.width, stage.num_draws])
        sampler = (_in_batches if stage.in_batches else _sweeps)(own, fold, stage, seed)
        draws = []
        for step in range(stage.num_warmup + stage.num_draws):
            raise_if_cancelled()
            sampler.step()
            if step >= stage.num_warmup:
                draws.append(jax.tree.map(np.copy, sampler.weights()))
        weights = jax.tree.map(lambda *parts: np.concatenate(parts), *draws)
        state = sampler.state()
        f = own.model.likelihood.identified_part(evaluate(own.model, weights, problem.x[fold.held]))
        fold = fold._replace(
            width=stage.width,
            in_batches=stage.in_batches,
            state=state._replace(f=np.zeros(len(state.f))),
            f=f,
        )
    return fold


def _sweeps(problem: Problem, fold: Fold, stage: Stage, seed: np.random.SeedSequence) -> Sweeps:
    """A wider chain starts as the narrower."""
    model, x, _ = problem
    count = int(np.clip(_CHEAP_SWEEP // sweep_work(model, len(x)), 1, _MOST_CHAINS))
    streams = Streams(seed.spawn(count))
    start = fold.state and _chains(fold.state, np.arange(count))
    if start and stage.width > fold.width:
        narrow = model.with_width(fold.width)
        fresh = flat_start(problem, streams).weights
        start = start._replace(
            weights=widen_weights(model, narrow, start.weights, fresh, x.shape[1])
        )
    return start_sweeps(problem, streams, stage.num_warmup, start)


def _in_batches(
    problem: Problem, fold: Fold, stage: Stage, seed: np.random.SeedSequence
) -> LangevinChain:
    """A wider chain starts afresh, since its first steps are long enough to forget any start."""
    streams = Streams([seed])
    start = (stage.width == fold.width and fold.state) or descent_start(problem, streams)
    shown = problem.select(probe_rows(len(problem.y), problem.model.likelihood.latent_shape))
    return LangevinChain(shown, streams, start, problem, stage.num_warmup)


def fold_errors(chain: Chain, folds: Sequence[Fold]) -> LeftOut:
    """At the folds' held rows, under the likelihood's parameters as the folds have drawn them."""
    fit = chain.fit
    held = np.concatenate([fold.held for fold in folds])
    unit = fit.observed.likelihood.target_unit
    parameters = dict(fit.observed.parameters)
    for name in fit.observed.likelihood.priors:
        values = np.concatenate([np.ravel(f.state.parameters[name]) for f in folds if f.state])
        parameters[name] = float(values.mean()) / unit
    f = np.concatenate([fold.f for fold in folds], -1) / unit  # pyright: ignore
    marginals = Normals(*np.atleast_2d(f.mean(0), f.var(0) + chain.lost[held] + 1e-12))
    observed = fit.observed.select(held)._replace(parameters=parameters, offset=chain_offset(fit))
    return LeftOut(observed, marginals)


def joined_start(folds: Sequence[Fold], num_chains: int) -> State:
    places = (divmod(chain, len(folds)) for chain in range(num_chains))
    states = [_chains(folds[fold].state, np.array([turn])) for turn, fold in places]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *states)


def _chains(state: Any, places: np.ndarray) -> State:
    return jax.tree.map(lambda values: values[places % len(values)], state)
