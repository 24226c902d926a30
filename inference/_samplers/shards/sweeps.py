"""Sweeps whose rows lie in shards. For each core, the weights go out and the sums come back.

A worker keeps nothing between two passes but its rows, so one that dies costs only time. Under
normal noise a core's draw is exact. Otherwise it is from the normal expansion of its conditional
about the current core, which many rows make accurate. So are the likelihood's parameters.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ....models._likelihoods.base import Likelihood
from ....models._likelihoods.forms import NormalForm
from ....models._networks.base import Network
from ..._posterior.draws import Draws, evaluate, probe_rows
from ..._runtime.checkpoint import Checkpoint
from ..._runtime.progress import progress_bar
from ..._runtime.shards import Shards
from ..._runtime.streams import Streams
from ..gibbs import moves
from ..gibbs.cursor import Cursor
from ..gibbs.gauge import Gauge
from ..gibbs.levels import draw_given
from ..gibbs.rows import Rows
from ..gibbs.sweeps import OVER_RELAXED, Sweeps, each_function, leaving, scales_of
from ..linear_block import one_function
from ..method import count_functions
from ..runner import Execution, Problem, State
from .tabulated import TabulatedCore, count_knots, is_tabulated

BLOCK_CELLS = 2**19
"""A shard is summed in blocks of so many cells, which bounds a worker's memory."""
_LOCAL_ROWS = 8
"""The client's cursor walks on so many rows, which no draw depends on."""
_FIRST_REACH, _REACH = 1.0, 10.0
"""The most that one row may pull the function in a step: in warm-up, and afterwards."""
_STEP = 1e-3
"""Of the central differences in the logs of the likelihood's parameters."""


class Block(NamedTuple):
    """Some of a shard's rows, in random order. The last `num_held` sit out the warm-up."""

    x: np.ndarray
    """For a tabulated chain, these are counted in knots."""
    y: np.ndarray
    likelihood: Likelihood
    """At these rows."""
    num_held: int = 0

    @classmethod
    def all_of(cls, problem: Problem, num_held: int = 0) -> list[Self]:
        """From a shard whose last `num_held` rows are held. Each block gets its share of both."""
        model, x, y = problem
        if is_tabulated(model, x.shape[1]):
            x = count_knots(model, x)
        count = -(-x.size // BLOCK_CELLS)
        blocks = []
        for start in range(count):
            own = np.arange(start, len(y), count)
            likelihood = problem.likelihood.select_rows(own)
            held = int(np.sum(own >= len(y) - num_held))
            blocks.append(cls(np.asfortranarray(x[own]), y[own], likelihood, held))
        return blocks

    def first(self, share: float | None) -> Self:
        """This share of the rows that are not held. None is all the rows."""
        if share is None:
            return self
        rows: Any = slice(int(np.ceil(share * (len(self.y) - self.num_held))))
        return type(self)(self.x[rows], self.y[rows], self.likelihood.select_rows(rows))


class Sums(NamedTuple):
    """What one pass over the rows gives for one core of each chain."""

    products: np.ndarray
    projection: np.ndarray
    log_likelihood: np.ndarray


class Request(NamedTuple):
    """What a pass sends to the workers."""

    model: Network
    state: State
    share: float | None
    function: int = 0
    """Its number, if the likelihood reads several."""
    site: int = 0

    def values(self, x: np.ndarray) -> np.ndarray:
        """Every function at a block's inputs, `(chains, *latents, rows)`."""
        latents = self.model.likelihood.latent_shape
        each = [self.core(x, function).values for function in range(math.prod(latents))]
        return np.stack(each, 1) if latents else each[0]

    def core(self, x: np.ndarray, function: int) -> "TabulatedCore | FeaturedCore":
        structure = self.model.multilinear(x.shape[1])
        assert structure is not None
        weights = each_function(self.state, self.model.likelihood.latent_shape)[function]
        if is_tabulated(self.model, x.shape[1]):
            return TabulatedCore(structure, weights, x, self.site)
        return FeaturedCore(Cursor(Rows(self.model, structure, x), weights, self.site))


class FeaturedCore:
    """What `TabulatedCore` is, for any other chain."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.values = cursor.values()
        self.offset = cursor.offset()

    def sums(self, target: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._cursor.sums(NormalForm(target, np.ones(len(target)), precision))


def block_sums(request: Request, block: Block) -> Sums:
    x, y, likelihood, _ = block
    parameters = request.state.parameters
    core = request.core(x, request.function)
    own = core.values
    f = request.values(x) if likelihood.latent_shape else own
    if likelihood.has_normal_form:
        form = one_function(likelihood.normal_form(y, parameters), None, len(f))
        target = form.target
        precision = form.precision
    else:
        _, slope, curvature = likelihood.terms_along(y, f, parameters, request.function)(own)
        reach = _REACH if request.share is None else _FIRST_REACH
        precision = np.maximum(curvature, abs(slope) / reach) + 1e-12
        target = own + slope / precision
    target, precision, _ = np.broadcast_arrays(target - core.offset, precision, own)
    sums = core.sums(target, precision)
    return Sums(*sums, likelihood.log_likelihood_given(y, f)(parameters))


def block_slopes(request: Request, block: Block) -> np.ndarray:
    """The log-likelihood with each parameter lowered, kept and raised, `(names, 3, chains)`."""
    given = block.likelihood.log_likelihood_given(block.y, request.values(block.x))
    parameters = request.state.parameters
    return np.array(
        [
            [
                given(parameters | {name: parameters[name] * np.exp(step)})
                for step in (-_STEP, 0, _STEP)
            ]
            for name in block.likelihood.priors
        ]
    )


def total(shards: Shards, function: Callable[[Request, Block], Any], request: Request) -> Any:
    """The function's sum over all the blocks of all the shards."""
    return shards.map(functools.partial(_of_shard, function, request)).reduce(_added)


def _of_shard(function: Callable, request: Request, _: int, blocks: list[Block]) -> Any:
    found = None
    for block in (block.first(request.share) for block in blocks):
        found = _added([found, function(request, block)]) if len(block.y) else found
    return found


def _added(parts: list) -> Any:
    parts = [part for part in parts if part is not None]
    return jax.tree.map(lambda *values: sum(values), *parts) if parts else None


def require_shardable(model: Network, num_columns: int) -> None:
    structure = None if model.has_label_leg else model.multilinear(num_columns)
    is_swept = structure and structure.feature_map is not None and structure.layout.is_normal
    if not is_swept or model.likelihood.at_rows(np.zeros((1, num_columns))).num_own_weights:
        raise ValueError(
            "Rows in shards need a PureMPS with normal cores, without share_cores, and a "
            "noise that does not depend on the inputs."
        )


def sweep(
    shards: Shards, sample: Problem, start: State, streams: Streams, share: float | None
) -> Iterator[tuple[State, np.ndarray]]:
    """Draw each core in turn, and then the parameters.

    Yields:
        Before each core's draw, the state and its log-likelihood. Last, the state that is left.
    """
    model = sample.model
    local = Sweeps(sample.select(np.arange(min(_LOCAL_ROWS, len(sample.y)))), streams, start)
    state = local.current
    layout = local.cursor.layout
    # Successive draws then err to opposite sides, so that few sweeps give a steady mean.
    is_exact = share is None and state.likelihood.has_normal_form
    relaxation = OVER_RELAXED.relaxation if is_exact else 0.0
    spread = moves.relaxed_spread(relaxation)

    def request(index: int = 0, site: int = 0) -> Request:
        now = State(jax.tree.map(np.copy, local.weights()), dict(state.parameters), np.zeros(0), {})
        return Request(model, now, share, index, site)

    for index, cursor in enumerate(state.cursors):
        state.index = index
        gauge = Gauge(layout.num_sites, 1e12)  # Its moves cost nothing beside a pass.
        for site in range(layout.num_sites):
            sums: Sums = total(shards, block_sums, asked := request(state.index, site))
            yield asked.state, sums.log_likelihood
            own = jax.tree.map(np.array, sums[:2])
            drawn = draw_given(cursor, own, np.ones(len(streams)), streams, spread)
            moves.relax(cursor.core, drawn, relaxation)
            for name in scales_of(site, layout):
                moves.move_scale(state, name, reads_rows=False)
            for move in leaving(site, layout, gauge, one_way=True):
                move(state)
    if priors := state.likelihood.priors:
        found = total(shards, block_slopes, request())
        for (name, prior), logs in zip(priors.items(), found, strict=True):
            state.parameters[name] = _drawn(state.parameters[name], prior, logs, streams)
    yield request().state, np.zeros(0)


def _drawn(values: np.ndarray, prior: Any, logs: np.ndarray, streams: Streams) -> np.ndarray:
    """From the normal expansion in the parameter's log. A step is at most a factor of e."""
    points = values * np.exp(_STEP * np.arange(-1, 2))[:, None]
    below, at, above = logs + np.array(_log_prior(prior, points)) + np.log(points)
    precision = np.maximum((2 * at - below - above) / _STEP**2, 1.0)
    step = (above - below) / (2 * _STEP) / precision + streams.normal() / np.sqrt(precision)
    moved = values * np.exp(step.clip(-1, 1))
    return np.where(np.isfinite(step) & np.array(prior.support(moved)), moved, values)


_log_prior = jax.jit(lambda prior, values: prior.log_prob(values))


def run_sweeps(
    shards: Shards,
    sample: Problem,
    shares: Sequence[float | None],
    thinning: int,
    execution: Execution,
    checkpoint: Checkpoint,
) -> tuple[Draws, np.ndarray]:
    """The draws, with `f` at the sample's probes, and the mask of those that saw all the rows.

    Args:
        shares: For each sweep, what `Block.first` takes. Only a share of 1 or None keeps draws.
        thinning: One state is kept for so many cores that are drawn.
        execution: It has the chains' start.
    """
    assert execution.start is not None
    state = execution.start._replace(f=np.zeros(0), stats={})
    model = sample.model
    x = sample.x[probe_rows(len(sample.y), model.likelihood.latent_shape)]
    count = len(next(iter(state.weights.values())))
    cores = count_cores(model, x.shape[1])

    def as_draw(state: State, log_likelihood: np.ndarray, is_whole: bool) -> Draws:
        f = model.likelihood.identified_part(evaluate(model, state.weights, x)).reshape(count, -1)
        found = Draws(*state[:2], f, log_likelihood, {"is_whole": np.full(count, is_whole)})
        return jax.tree.map(lambda values: np.asarray(values)[:, None], found)

    def joined(parts: list[Draws]) -> Draws:
        return jax.tree.map(lambda *values: np.concatenate(values, 1), *parts)

    kept = [jax.tree.map(lambda values: values[:, :0], as_draw(state, np.zeros(count), False))]
    done = 0
    structure = jax.tree.structure((0, state, kept[0]))
    if saved := checkpoint.load():
        done, state, kept[0] = jax.tree.unflatten(structure, list(saved.values()))
    costs = [round(100 * (1 if share is None else share)) for share in shares]
    with progress_bar("all rows", (cores + 1) * sum(costs[done:]), execution.progress) as advance:
        for number, share in list(enumerate(shares))[done:]:
            streams = Streams(dataclasses.replace(execution, salt=(number,)).seeds(count))
            states = sweep(shards, sample, state, streams, share)
            for step, (state, log_likelihood) in enumerate(states, 1 + number * cores):
                if share in (1, None) and len(log_likelihood) and step % thinning == 0:
                    kept.append(as_draw(state, log_likelihood, share is None))
                advance(costs[number])
            if checkpoint.path:
                kept = [joined(kept)]
                leaves = jax.tree.leaves((number + 1, state, kept[0]))
                checkpoint.save({str(place): leaf for place, leaf in enumerate(leaves)})
    draws = joined(kept)
    return draws._replace(stats={}), draws.stats["is_whole"][0]


def some_draws(draws: Draws, mask: np.ndarray) -> Draws:
    return jax.tree.map(lambda values: values[:, mask], draws)


def count_cores(model: Network, num_columns: int) -> int:
    """Those that one sweep draws."""
    return model.layout(num_columns).num_sites * count_functions(model)  # pyright: ignore
