"""How far SVI's draws are from the posterior, which a settled ELBO does not say."""

import operator
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.infer.util import log_density

from ....models._networks.base import Network
from ..._posterior.draws import Draws, evaluate, pooled, probe_rows
from ..._runtime.streams import Streams
from ..gibbs.method import Gibbs, plain_sweeps, sweeps_for
from ..particles import HamiltonianParticles
from ..runner import Problem, State
from ..target import Target, WeightTarget
from .guide import flat_model

_NUM_RATIOS = 2000
"""These give the Pareto k to about 0.15."""
_DRIFTED_DRAWS, _DRIFTING_STEPS = 200, 10
"""These give the drift to about 0.1, for half the work of the default draws."""
_SIGNIFICANT = 6.63
"""Chance exceeds this multiple of its mean square once in 100 fits, if all rows move as one."""


def pareto_k(target: Target, guide: dist.Distribution, streams: Streams) -> float:
    from ..._posterior.arviz_export import smoothed_weights  # xarray is slow to import.

    ratios = np.array(_log_ratios(target, guide, streams.jax_keys()[0]))
    return float(smoothed_weights(np.nan_to_num(ratios, nan=-1e300)[None])[1][0])


@jax.jit
def _log_ratios(target: Target, guide: dist.Distribution, key: Any) -> Any:
    def one(key: Any) -> Any:
        z = guide.sample(key)
        return log_density(flat_model, (target,), {}, {"z": z})[0] - guide.log_prob(z)

    return jax.lax.map(one, jax.random.split(key, _NUM_RATIOS))


def measure_drift(problem: Problem, draws: Draws, streams: Streams, collapse: bool) -> float:
    """How far exact steps move the draws' mean, in standard deviations, beyond what chance does.

    The data pin the function at the training rows, so it is compared between pairs of them.
    """
    model, x, _ = problem
    rows = x[probe_rows(len(x))]
    between = (rows + np.roll(rows, 1, axis=0)) / 2
    weights = pooled(draws.weights)
    parameters = pooled(draws.parameters)
    count = min(_DRIFTED_DRAWS, draws.log_likelihood.size)
    length = WeightTarget.build(problem, False).batch_length
    before = []
    after = []
    for start in range(0, count, length):
        chosen = operator.itemgetter(slice(start, min(start + length, count)))
        state = State(
            jax.tree.map(chosen, weights), jax.tree.map(chosen, parameters), np.zeros(()), {}
        )
        before.append(evaluate(model, state.weights, between))
        moved = _take_exact_steps(problem, streams.repeated(len(before[-1])), state, collapse)
        after.append(evaluate(model, moved.weights, between))
    before, after = (model.likelihood.identified_part(np.concatenate(f)) for f in (before, after))
    change = (after - before) / np.where(after.std(0) > 0, after.std(0), 1)
    square = np.mean(change.mean(0) ** 2)
    by_chance = np.mean(change.var(0)) / count
    return float(np.sqrt(square - by_chance)) if square > _SIGNIFICANT * by_chance else 0.0


def can_sweep(model: Network, num_columns: int) -> bool:
    return Gibbs.applies(model, num_columns) and sweeps_for(model, num_columns) is not None


def _take_exact_steps(problem: Problem, streams: Streams, start: State, collapse: bool) -> State:
    """Sweeps where they apply, and otherwise HMC."""
    if can_sweep(problem.model, problem.x.shape[1]):
        sweeps = plain_sweeps(problem, streams, start)
        for _ in range(_DRIFTING_STEPS):
            sweeps.step()
        return sweeps.state()
    target = WeightTarget.build(problem, collapse)
    count = len(streams)
    particles = HamiltonianParticles(target, streams, start, np.ones(count), 1, count)
    for _ in range(_DRIFTING_STEPS):
        particles.step()
    return target.complete(particles.point.z, streams, {})
