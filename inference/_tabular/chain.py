"""A table's finite chain: its network, and the sweeps that fit it."""

import dataclasses
import math
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ... import models
from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.weighted import Weighted
from .._runtime.streams import Streams
from .._runtime.tasks import raise_if_cancelled
from .._samplers.fit import Plan
from .._samplers.gibbs.method import Gibbs
from .._samplers.gibbs.sweeps import Sweeps
from .._samplers.runner import Problem, Schedule, State, initial_parameters
from .features import SiteFeatures, on_knots
from .noisy_response import NORMAL, NoisyResponse
from .response import LinkResponse, Response
from .search import Fit

_PILOT_ROWS = 50_000
"""With more rows than this, chains find their way on a subsample before they see them all."""
_WARM_START_SWEEPS = 60
"""On the subsample. They cost as much as three sweeps of a million rows."""
_NOISE_RATE = 0.2
"""The noise, over the target's spread, has the prior InverseGamma(1, this)."""
_WORK = 2e11
"""The multiplications, or their like in time, that one chain gets: some 10 s of one core."""
_MIN_SWEEPS, _MAX_SWEEPS = 100, 1000
"""Fewer could not reach the verdict's ESS, and more would only keep a small table waiting."""
_MAX_KEPT = 250
"""Of each chain's draws. Predicting takes time in proportion."""


def output_scale(response: Response) -> float:
    """The network's output over `f`, so that an untransformed target keeps its units there."""
    return response.transform.scale if isinstance(response, NoisyResponse) else 1.0


def build_network(
    fit: Fit, features: SiteFeatures, bond_dim: int, noise_std: float | None
) -> models.PureMPS:
    """The open chain whose limit is the fit's kernel, less its constant."""
    response: Any = fit.response
    scale = output_scale(response)
    if isinstance(response, NoisyResponse):
        noise = noise_std or dist.InverseGamma(1.0, scale * _NOISE_RATE, validate_args=False)
        likelihood: Likelihood = models.Gaussian(noise)
        if response.df < NORMAL and not response.varies:
            likelihood = models.StudentT(response.df, noise)
    elif "base_rate" in response.likelihood._parameters():
        likelihood = models.NegativeBinomial(base_rate=math.exp(response.shift))
    else:
        likelihood = response.likelihood
    count = len(features.lost)
    return models.PureMPS(
        count,
        bond_dim if count > 1 else 1,
        amplitude=scale * fit.kernel.amplitude,
        boundary="open",
        feature_map=features.feature_map,
        likelihood=likelihood,
    )


def chain_problem(fit: Fit, model: Any, y: np.ndarray | None = None) -> Problem:
    """The rows as the network reads them. `y` replaces the targets."""
    y = fit.rows.y if y is None else y
    if isinstance(fit.response, NoisyResponse):
        y = fit.response.transform.apply(y) * fit.response.transform.scale
    return Problem(model, on_knots(model.feature_map, fit.rows.x), y)


def weighted_problem(fit: Fit, model: Any) -> Problem:
    """`chain_problem` with the rows' weights. Normal noise also keeps the fit's sizes and tails."""
    weights, observations = fit.rows.weights, fit.observations
    if model.likelihood._has_normal_form:
        weights = observations.noise_std**2 / observations.variances[0]
    if not np.allclose(weights, 1):
        model = dataclasses.replace(model, likelihood=Weighted(model.likelihood, weights))
    return chain_problem(fit, model)


def chain_response(response: Response, model: models.PureMPS) -> Response:
    """The response of the network's own output. Only counts keep a shift, as the base rate."""
    if not isinstance(response, LinkResponse) or "base_rate" in response.likelihood._parameters():
        return response
    return LinkResponse(model.likelihood)


def start_sweeps(problem: Problem, streams: Streams, num_warmup: int = 0) -> Sweeps:
    """Sweeps from an independent start for each chain."""
    model, x, y = problem
    start, hot = _flat_start(problem, streams), 0 if model.likelihood._has_normal_form else 3
    if len(y) > _PILOT_ROWS:
        rows = np.random.default_rng(0).choice(len(y), _PILOT_ROWS, replace=False)
        likelihood = model.likelihood
        likelihood = likelihood.select(rows) if isinstance(likelihood, Weighted) else likelihood
        fewer = Problem(dataclasses.replace(model, likelihood=likelihood), x[rows], y[rows])
        sweeps = Sweeps(fewer, streams, start, num_annealed=hot, num_warmup=_WARM_START_SWEEPS)
        for _ in range(_WARM_START_SWEEPS):
            raise_if_cancelled()
            sweeps.step()
        start, hot = sweeps.state(), 0
    return Sweeps(problem, streams, start, num_annealed=min(hot, num_warmup), num_warmup=num_warmup)


def _flat_start(problem: Problem, streams: Streams) -> State:
    """Cores that vary little with their columns and pass every direction of the bond along.

    From the prior, a long chain starts as a wild function of low rank, and sweeps can stall there.
    """
    model: Any = problem.model
    num_columns = problem.x.shape[1]
    weights = {name: streams.normal(*w.shape) for name, w in model._sites(num_columns).items()}
    for core in model._layout(num_columns).cores(weights):
        core[..., 1:, :, :] *= 0.3
        if core.shape[-1] == core.shape[-2]:
            core[..., 0, :, :] = np.linalg.qr(core[..., 0, :, :])[0] * np.sqrt(core.shape[-1])
    return State(
        weights, initial_parameters(problem.likelihood, problem.y, streams), np.zeros(()), {}
    )


def plan_sweeps(model: Any, x: np.ndarray, num_chains: int, lengths: tuple, effort: float) -> Plan:
    """As many sweeps as a fixed amount of work pays for, unless `lengths` gives them."""
    sweeps = effort * np.clip(_WORK / _sweep_work(model, len(x)), _MIN_SWEEPS, _MAX_SWEEPS)
    usual = round(sweeps / 10 if len(x) > _PILOT_ROWS else max(sweeps / 4, 20))
    warmup, samples = (
        usual if lengths[0] is None else lengths[0],
        lengths[1] or math.ceil(0.75 * sweeps),
    )
    schedule = Schedule(num_chains, warmup, samples, math.ceil(samples / _MAX_KEPT))
    method = Gibbs(start_sweeps)
    return Plan(method, method.budget(model, x, schedule))


def _sweep_work(model: Any, num_rows: int) -> float:
    """A sweep's time, in multiplications. Memory traffic and Python count at their like in time."""
    features, left, right = np.array(model._layout(model.num_sites).shapes, float).T
    sizes = features * left * right
    side = np.minimum(sizes, num_rows)
    overhead, factorising, filling = 3e7, side**3 / 3, 80 * side**2
    pairs = left * (left + 1) * right * (right + 1) / 4
    summing = num_rows * (sizes <= num_rows) * (2500 + 5 * pairs)
    return float((overhead + factorising + filling + summing).sum()) * math.prod(
        model.likelihood._latents
    )
