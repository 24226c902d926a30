"""`fit` on Dask arrays: chains warm up on a sample of the rows, and then sweep them all."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from ...models._checks import as_inputs, as_targets
from ...models._likelihoods.recorded import Record
from ...models._networks.base import Network, require_network
from .._posterior.sampled import SampledPosterior
from .._runtime.checkpoint import Checkpoint
from .._runtime.shards import Shards
from .._runtime.tasks import serial_blas
from .gibbs.method import Gibbs
from .gibbs.sharded import Block, require_shardable, run_sweeps, some_draws
from .method import count_functions
from .runner import Execution, Problem, Schedule, State

_SAMPLE_ROWS = 2000
_WARM_SHARE = 10
"""The chains get a whole warm-up on the sample, and one this many times shorter on the shards."""


def fit_sharded(
    model: Network, arrays: dict[str, Any], schedule: Schedule, execution: Execution
) -> tuple[SampledPosterior, Problem]:
    """The posterior, whose training rows are the sample's, and the problem of that sample."""
    require_network(model)
    arrays = {name: values for name, values in arrays.items() if values is not None}
    rows = Shards.aligned(arrays, execution.executor).map(
        functools.partial(_checked, model, execution.seed)
    )
    if (found := rows.map(lambda _, part: _lowest([part])).reduce(_lowest)) is None:
        raise ValueError("x has no rows.")
    x, y, record = found["x"], found["y"], _record(found)
    require_shardable(model, x.shape[1])
    record.require_fitting(model.likelihood)
    sample = Problem(dataclasses.replace(model, likelihood=record.on(model.likelihood)), x, y)
    shards, schedule = (
        rows.map(functools.partial(_blocks, model)).kept(),
        Gibbs().budget(model, x, schedule),
    )
    with jax.enable_x64(True), serial_blas():
        model._check_kernel(x)
        here, short = (
            dataclasses.replace(execution, executor=None),
            dataclasses.replace(schedule, num_samples=1, thinning=1),
        )
        warm: Any = Gibbs().run(sample, short, here)
        weights, parameters = jax.tree.map(lambda values: values[:, -1], warm._draws[:2])
        start = State(weights, parameters, np.zeros(0), {})
        shares = [1.0] * (2 + schedule.num_warmup // _WARM_SHARE) + [None] * schedule.num_samples
        cores = len(model._layout(x.shape[1]).shapes) * count_functions(model)  # pyright: ignore
        known = (shards, sample._replace(model=model), shares, cores * schedule.thinning)
        draws = some_draws(
            *run_sweeps(*known, dataclasses.replace(here, start=start), Checkpoint())
        )
        posterior = Gibbs().posterior(sample, schedule, execution, draws)
    return dataclasses.replace(posterior, model=model, _record=record), sample


def _checked(model: Network, seed: int, number: int, part: dict) -> dict[str, np.ndarray] | None:
    """The shard's rows, with a random key for each."""
    if not len(part["x"]) and not len(part["y"]):
        return None
    try:
        x = as_inputs(part["x"])
        y = as_targets(part["y"], len(x))
        model.likelihood._check_targets(y)
        record = Record.checked(y, part.get("exposure"), part.get("censored"))
    except ValueError as error:
        raise ValueError(f"Partition {number}: {error}") from None
    found = {"x": x, "y": y, "key": np.random.default_rng([seed, number]).random(len(y))}
    for name, values in record._asdict().items():
        found |= {name: np.zeros(len(y)) if values is None else values} if name in part else {}
    return {name: values[record.informative(len(y))] for name, values in found.items()}


def _record(rows: dict[str, np.ndarray]) -> Record:
    return Record(*map(rows.get, Record._fields))


def _lowest(parts: list) -> dict[str, np.ndarray] | None:
    """The rows with the lowest keys."""
    if not (parts := [part for part in parts if part is not None]):
        return None
    rows = jax.tree.map(lambda *values: np.concatenate(values), *parts)
    return jax.tree.map(lambda values: values[rows["key"].argsort()[:_SAMPLE_ROWS]], rows)


def _blocks(model: Network, _: int, rows: dict[str, np.ndarray] | None) -> list[Block]:
    return (
        []
        if rows is None
        else Block.all_of(rows["x"], rows["y"], _record(rows).on(model.likelihood))
    )
