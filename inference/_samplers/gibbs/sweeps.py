"""Gibbs sweeps for networks that are linear in every core."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ....models._tensor.blocks import LinearBlock
from ..._runtime.streams import Streams
from ..conditional import draw_block, draw_from_sums, log_evidence
from ..runner import Problem, State
from ..target import initial_noise
from .gauge import move_gauge
from .rows import Rows
from .slice_sampling import elliptical_slice, update_noise
from .tempering import exchange, noise_ladder

_MOST_ROWS_FOR_COLLAPSED_NOISE = 128
"""With few rows a draw can interpolate them and pin the noise, unless a core is integrated out."""
_WIDE = 48
"""With this many entries for each row, the data barely constrain a core."""


class Sweeps:
    """Walks back and forth along the chain, redrawing each core from its normal conditional.

    Every environment but the one just passed stays valid, so a core costs one contraction step.
    A step is one pass, or half of one if the cores are so wide that each renews the function. A
    neural kernel's units are updated by elliptical slice sampling just before their site's core,
    with that core integrated out.

    Args:
        start: Weights and noise to start from, for one chain or for each. By default, the prior.
        rows: The class that sums over the rows.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        start: State | None = None,
        rows: type[Rows] = Rows,
    ) -> None:
        model, num_columns = problem.model, problem.x.shape[1]
        structure = model._multilinear(num_columns)
        assert structure is not None
        self.structure, self.chain, self.streams = structure, structure.chain, streams
        self.y, self.noise_prior = problem.y, model.likelihood._prior
        few_rows = len(self.y) <= _MOST_ROWS_FOR_COLLAPSED_NOISE
        self.collapses_noise = few_rows and self.noise_prior is not None
        self.rows = rows(model, structure, problem.x)
        self.count, self.rungs = 0, 1
        self.num_annealed = problem.num_warmup // 2 if start is None else 0
        largest = max(map(math.prod, self.chain.shapes))
        self.stride = max(1, self.chain.num_sites - 1)
        if largest >= _WIDE * len(self.y) and structure.feature_weights is None:
            self.stride = math.ceil(self.stride / 2)
        if start is None:
            if self.noise_prior is None:
                ladder = noise_ladder(model.likelihood.std, self.y, largest)
                self.noise_std = np.tile(ladder, len(streams))
                self.rungs = streams.copies = len(ladder)
            else:
                self.noise_std = initial_noise(model, self.y, streams)
            shapes = model._weights(num_columns)
            weights = {name: streams.normal(*weight.shape) for name, weight in shapes.items()}
            start = State(weights, self.noise_std, np.zeros(()), {})
        repeats = len(self.streams) // len(start.noise_std)
        self.weights = {name: np.repeat(w, repeats, 0) for name, w in start.weights.items()}
        self.noise_std = np.repeat(start.noise_std, repeats)
        self.cores = [self.chain.core(self.weights, k) for k in range(self.chain.num_sites)]
        self.site, self.direction = 0, 1
        self.visits = [0] * self.chain.num_sites
        self.f = np.zeros((len(self.streams), len(self.y)))
        self._contract_from_the_right()

    def step(self, num_cores: int | None = None) -> None:
        for remaining in reversed(range(num_cores or self.stride)):
            blocks, features = self._redraw()
            if remaining == 0:
                core = self.cores[self.site].reshape(len(self.streams), -1)
                self.f = np.concatenate([block.apply(core) for block in blocks], axis=-1)
            self.move_on(features)
        misfit = ((self.y - self.f) ** 2).sum(-1)
        if self.rungs > 1:
            exchange(self.noise_std, misfit, self.count % 2, self.streams)
        if self.noise_prior is not None and not self.collapses_noise:
            self._update_noise(lambda v: -(misfit / v + len(self.y) * np.log(v)) / 2)
        self.count += 1

    def state(self) -> State:
        state = State(self.weights, self.noise_std, self.f, {})
        if self.rungs == 1:
            return state
        cold = self.noise_std.reshape(-1, self.rungs).argmin(1)
        cold += np.arange(0, len(self.f), self.rungs)
        return jax.tree.map(lambda values: values[cold], state)

    def blocks(self, features: list[np.ndarray]) -> list[LinearBlock]:
        """The current core's linear block, for each block of rows."""
        parts = zip(self.lefts[-1], features, self.rights[-1], strict=True)
        return [self.chain.block(*part) for part in parts]

    def move_on(self, features: list[np.ndarray]) -> None:
        """Cross the next bond, moving its gauge, and turn at the chain's ends."""
        site, last = self.site, self.chain.num_sites - 1
        if last == 0:
            return
        geometry, core = self.chain.geometry, self.cores[site]
        self._move_gauge(min(site, site + self.direction))
        behind, ahead, extend = self.lefts, self.rights, geometry.extend_left
        if self.direction < 0:
            behind, ahead, extend = self.rights, self.lefts, geometry.extend_right
        ahead.pop()
        behind.append([extend(e, core, phi) for e, phi in zip(behind[-1], features, strict=True)])
        self.site += self.direction
        if self.site in (0, last):
            self.direction = -self.direction
        if self.site == 0 and self.chain.is_ring and self._move_gauge(last):
            self._contract_from_the_right()

    def _contract_from_the_right(self) -> None:
        """Set up the stacks of environments, whose tops are the current site's."""
        empty: list[Any] = [None] * len(self.rows.slices)
        self.lefts, self.rights = [empty], [empty]
        for site in range(self.chain.num_sites - 1, 0, -1):
            pairs = zip(self.rights[-1], self.rows.features(site, self.weights), strict=True)
            extend = self.chain.geometry.extend_right
            self.rights.append([extend(right, self.cores[site], phi) for right, phi in pairs])

    def _redraw(self) -> tuple[list[LinearBlock], list[np.ndarray]]:
        if self.structure.feature_weights is not None:
            self._update_units(self.weights[self.structure.feature_weights])
        features = self.rows.features(self.site, self.weights)
        blocks, core = self.blocks(features), self.cores[self.site]
        if self.collapses_noise and self.site == self.chain.centre:
            self._update_noise_without_core(_joined(blocks))
        if self.rows.prefers_weight_space(blocks[0].size):
            sums = self.rows.sums(self.site, blocks, self.y)
            core[...] = draw_from_sums(*sums, self._variance(), self.streams).reshape(core.shape)
        else:
            drawn = draw_block(_joined(blocks), self.y, self._variance(), self.streams)
            core[...] = drawn.reshape(core.shape)
        return blocks, features

    def _variance(self) -> np.ndarray:
        """The noise variance. Early in warm-up it is raised, so chains settle in a good mode."""
        remaining = 1 - self.count / self.num_annealed if self.num_annealed else 0
        if remaining <= 0:
            return self.noise_std**2
        hot = np.maximum(np.mean(self.y**2), self.noise_std**2)
        return hot**remaining * self.noise_std ** (2 - 2 * remaining)

    def _update_units(self, units: np.ndarray) -> None:
        variance = self._variance()

        def log_likelihood(candidate: np.ndarray) -> np.ndarray:
            (block,) = self.blocks([self.rows.featurise(self.site, candidate)])
            return log_evidence(block, self.y, variance)

        units[:, self.site] = elliptical_slice(units[:, self.site], log_likelihood, self.streams)

    def _update_noise_without_core(self, block: LinearBlock) -> None:
        values, vectors = np.linalg.eigh(block.gram())
        values, squares = np.maximum(values, 1e-14 * values[..., -1:]), (self.y @ vectors) ** 2

        def log_likelihood(variance: np.ndarray) -> np.ndarray:
            total = values + variance[:, None]
            return -(squares / total + np.log(total)).sum(-1) / 2

        self._update_noise(log_likelihood)

    def _update_noise(self, log_likelihood: Callable[[np.ndarray], np.ndarray]) -> None:
        prior = self.noise_prior
        self.noise_std = update_noise(self.noise_std, prior, log_likelihood, self.streams)

    def _move_gauge(self, site: int) -> bool:
        """Move the bond right of `site`. The wider its cores are, the less often that pays."""
        left, right = self.cores[site], self.cores[(site + 1) % self.chain.num_sites]
        period = math.ceil(math.sqrt(left[0].size * right[0].size) / (0.5 * len(self.y)))
        self.visits[site] += 1
        if self.visits[site] % period:
            return False
        rounds = min(left.shape[-1] - 1, 1 + len(self.y) // 100)
        first = self.visits[site] // period * rounds
        move_gauge(left, right, self.streams, range(first, first + rounds))
        return True


def _joined(blocks: list[LinearBlock]) -> LinearBlock:
    """One block over all the rows."""
    if len(blocks) == 1:
        return blocks[0]
    factors = zip(*(block.factors for block in blocks), strict=True)
    return LinearBlock(tuple(np.concatenate(parts, axis=-1) for parts in factors))
