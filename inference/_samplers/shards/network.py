"""`fit` on Dask arrays: chains warm up on a sample of the rows, and then sweep them all."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import pandas as pd

from ....models._checks import as_inputs, as_targets
from ....models._likelihoods.recorded import Record
from ....models._networks.base import Network, require_network
from ..._posterior.sampled import SampledPosterior
from ..._runtime.tasks import serial_blas
from ..gibbs.method import Gibbs
from ..runner import Execution, Problem, Schedule, State
from .driver import ShardPlan, sweep_shards
from .survey import KEY, Part, Survey, blame, parts_of_collections, split
from .sweeps import count_cores, require_shardable

_SAMPLE_ROWS = 2000
_WARM_SHARE = 10
"""The chains get a whole warm-up on the sample, and one this many times shorter on the shards."""


def fit_sharded(
    model: Network, arrays: dict[str, Any], schedule: Schedule, execution: Execution
) -> tuple[SampledPosterior, Problem]:
    """The posterior, whose training rows are the sample's, and the problem of that sample."""
    require_network(model)
    if model.num_outputs > 1:
        raise ValueError("Rows in shards take one output.")
    parts = parts_of_collections(arrays, execution.executor).map(functools.partial(_check, model))
    keyed = Survey.of(parts, _SAMPLE_ROWS, execution.seed).rows.nsmallest(_SAMPLE_ROWS, KEY)
    record = Record(**split(keyed)[2])
    record.require_fitting(model.likelihood)
    sample = _read(model, keyed)
    require_shardable(model, sample.x.shape[1])
    schedule = Gibbs().budget(model, sample.x, schedule)
    plan = ShardPlan(
        sample=sample._replace(model=model),
        read=functools.partial(_read, model),
        warm_shares=[1.0] * (2 + schedule.num_warmup // _WARM_SHARE),
        num_sweeps=schedule.num_samples,
        thinning=count_cores(model, sample.x.shape[1]) * schedule.thinning,
    )
    here = dataclasses.replace(execution, executor=None)
    with jax.enable_x64(True), serial_blas():
        model.check_kernel(sample.x)
        start = _warm_up(sample, schedule, here)
        _, draws = sweep_shards(parts, plan, dataclasses.replace(here, start=start))
        posterior = Gibbs().posterior(sample, schedule, execution, draws)
    return dataclasses.replace(posterior, model=model, record=record), sample


def _check(model: Network, _: int, part: Part) -> Part:
    if not len(part.x) and not len(part.y):
        return part
    with blame(part.name):
        x = as_inputs(part.x)
        y = as_targets(part.y, len(x))
        model.likelihood.check_targets(y)
    return part._replace(x=pd.DataFrame(x).add_prefix("x"), y=y)


def _read(model: Network, keyed: pd.DataFrame) -> Problem:
    x, y, record = split(keyed)
    likelihood = Record(**record).on(model.likelihood)
    return Problem(dataclasses.replace(model, likelihood=likelihood), as_inputs(x), y)


def _warm_up(sample: Problem, schedule: Schedule, execution: Execution) -> State:
    one_draw = dataclasses.replace(schedule, num_samples=1, thinning=1)
    warm: Any = Gibbs().run(sample, one_draw, execution)
    last = jax.tree.map(lambda values: values[:, -1], warm.draws)
    return State(last.weights, last.parameters, np.zeros(0), {})
