"""Where chains start: near the prior, or where an earlier fit ended."""

from typing import Any

import jax
import numpy as np

from ...models._networks.parts.widening import require_wider, widen_weights
from ...models._priors import constrain, unconstrain
from .._posterior.sampled import SampledPosterior
from .._runtime.streams import Streams
from .runner import Execution, Problem, State, initial_parameters

SCALE_SPREAD = 0.3
"""Of an inferred scale's start about its prior's median, on the unconstrained scale."""


def prior_start(problem: Problem, streams: Streams) -> State:
    """Standard normal weights. A vague prior's draw of a scale would be too wild to start from."""
    parameters = initial_parameters(problem.likelihood, problem.y, streams)
    model = problem.model
    shapes = model.sample_sites(problem.x.shape[1])
    weights = {name: streams.normal(*weight.shape) for name, weight in shapes.items()}
    for name, prior in model.inferred_scales.items():
        free = unconstrain(prior.distribution, prior.median) + SCALE_SPREAD * weights[name]
        weights[name] = np.array(constrain(prior.distribution, free)[0])
    return State(weights, parameters, np.zeros(()), {})


def continuing(init: Any, problem: Problem, num_chains: int, execution: Execution) -> Execution:
    """With the last draws of an earlier fit as the chains' start, widened if need be."""
    model = problem.model
    num_columns = problem.x.shape[1]
    if type(init) is not SampledPosterior:
        raise ValueError(
            'init must be a posterior with weights, from fit with method "gibbs", "nuts" or "svi", '
            f"but got {getattr(init, 'method', type(init).__name__)!r}."
        )
    if init.x.shape[1] != num_columns:
        raise ValueError(f"init was fitted to {init.x.shape[1]} columns, but x has {num_columns}.")
    require_wider(model, init.model, num_columns)
    chains = np.arange(num_chains) % init.draws_shape[0]
    last = jax.tree.map(lambda values: values[chains, -1], init.draws)
    # With the earlier fit's own random numbers, a chain would end where that one ended.
    salt = tuple(np.frombuffer(last.log_likelihood[0].tobytes(), np.uint32).tolist())
    execution = Execution(execution.seed, execution.progress, execution.executor, salt=salt)
    with jax.enable_x64(True):
        fresh = prior_start(problem, Streams(execution.seeds(2 * num_chains + 1)[-num_chains:]))
        weights = widen_weights(model, init.model, last.weights, fresh.weights, num_columns)
        for name, weight in model.sample_sites(num_columns).items():
            usual = fresh.weights[name] if name in model.inferred_scales else 0.0
            weights[name] = _inside(weight.prior.distribution, weights[name], usual)
        parameters = fresh.parameters
        likelihood = problem.likelihood
        for name in likelihood.inferred_names:
            if np.shape(old := last.parameters.get(name)) == parameters[name].shape:
                prior = likelihood.priors.get(name)
                parameters[name] = old if prior is None else _inside(prior, old, parameters[name])
    start = State(weights, parameters, np.zeros(num_chains), {})
    return Execution(execution.seed, execution.progress, execution.executor, start, salt)


def _inside(prior: Any, values: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    return np.where(prior.support(values), values, otherwise)
