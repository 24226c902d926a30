"""How far SVI's draws are from the posterior, which a settled ELBO does not say."""

import operator
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.infer.util import log_density

from ..._posterior.draws import Draws, evaluate, pooled, probe_rows
from ..._runtime.streams import Streams
from ..gibbs.sweeps import Sweeps
from ..runner import Problem, State
from ..target import Target, WeightTarget
from .guide import flat_model

_NUM_RATIOS = 2000
"""These give the Pareto k to about 0.15."""
_DRIFTED_DRAWS, _DRIFTING_STEPS = 200, 10
"""These give the drift to about 0.1, for half the work of the default draws."""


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


def measure_drift(problem: Problem, draws: Draws, streams: Streams) -> float:
    """How far more sweeps move the draws' mean, in standard deviations, beyond what chance does.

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
        sweeps = Sweeps(problem, streams.repeated(len(before[-1])), state)
        for _ in range(_DRIFTING_STEPS):
            sweeps.step()
        after.append(evaluate(model, sweeps.state().weights, between))
    before, after = (model.likelihood.identified_part(np.concatenate(f)) for f in (before, after))
    change = (after - before) / np.where(after.std(0) > 0, after.std(0), 1)
    return float(np.sqrt(max(0, np.mean(change.mean(0) ** 2 - change.var(0) / count))))
