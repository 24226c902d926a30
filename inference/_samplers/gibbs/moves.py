"""The moves of a sweep. Each leaves the posterior invariant, whatever the others do."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....models._likelihoods.base import Likelihood
from ....models._likelihoods.forms import NormalForm, Parameters, RowTerms
from ....models._networks.base import Network
from ....models._tensor.layout import AMPLITUDE
from ..._runtime.linalg import ROUNDING
from ..._runtime.streams import Streams
from ..conditional import draw_block, log_fit
from ..linear_block import Approximation, BlockStep, one_function
from ..parameters import move_own_weights, slice_each, temper
from ..slice_sampling import elliptical_slice, slice_positive
from .cursor import Cursor
from .levels import core_sums, draw_given, has_levels


@dataclasses.dataclass
class SweepState:
    """What the moves work on. Every array leads with the chain, or with its tempered copies."""

    cursors: list[Cursor]
    """One for each function that the likelihood reads."""
    likelihood: Likelihood
    y: np.ndarray
    parameters: dict[str, np.ndarray]
    powers: np.ndarray
    """The power that each copy raises the likelihood to."""
    streams: Streams
    heat: float = 0.0
    """From 1, where the noise is as large as the targets, to 0, where it is the model's."""
    adapting: bool = False
    index: int = 0
    """Of the function that is being moved."""
    held: np.ndarray | None = None
    """If there are several functions, their values as of the start of this one's pass."""

    @property
    def cursor(self) -> Cursor:
        return self.cursors[self.index]

    def values(self) -> np.ndarray:
        """All the functions, `(chains, *latents, rows)`."""
        if self.likelihood.latent_shape:
            return np.stack([cursor.values() for cursor in self.cursors], 1)
        return self.cursor.values()

    def terms(self) -> RowTerms:
        """The likelihood as the current function sees it."""
        terms = self.likelihood.terms_along(self.y, self.held, self.parameters, self.index)  # pyright: ignore
        return temper(terms, self.powers)

    def normal_form(self) -> NormalForm:
        """The likelihood as the weights see it: tempered, and early in warm-up, heated."""
        form = self.likelihood.normal_form(self.y, self.parameters)
        form = one_function(
            form, self.index if self.likelihood.latent_shape else None, len(self.powers)
        )
        variance = form.variance / self.powers
        if self.heat > 0:
            hot = np.maximum(np.mean(form.target**2, -1), variance)
            variance = hot**self.heat * variance ** (1 - self.heat)
        return NormalForm(form.target, variance, form.weights)

    def core_form(self) -> NormalForm:
        """That form for the current core's part of the function."""
        target, *others = self.normal_form()
        return NormalForm(target - self.cursor.offset(), *others)

    def log_likelihood(self) -> Callable[[np.ndarray], np.ndarray]:
        """Of the current function's values, as the weights see it, up to a constant."""
        if self.likelihood.has_normal_form or self.heat > 0:
            form = self.normal_form()
            return lambda f: -(form.precision * (form.target - f) ** 2).sum(-1) / 2
        terms = self.terms()
        return lambda f: terms(f).value.sum(-1)


Move = Callable[[SweepState], object]


def draw_core(state: SweepState, relaxation: float = 0.0) -> None:
    """Redraw the current core from its normal conditional.

    Args:
        relaxation: The new core's correlation with the old, given the rest (Adler, 1981). Below 0
            it lands on the far side of the conditional's mean, which suppresses a random walk.
    """
    cursor = state.cursor
    form = state.core_form()
    spread = relaxed_spread(relaxation)
    if has_levels(cursor) or cursor.rows.prefers_weight_space(cursor.core[0].size):
        drawn = draw_given(cursor, core_sums(cursor, form), form.variance, state.streams, spread)
    else:
        drawn = draw_block(cursor.block(), form, state.streams, spread)
    relax(cursor.core, drawn, relaxation)


def relaxed_spread(relaxation: float) -> float:
    """`mean + a (old - mean) + sqrt(1 - a^2) noise` is `a old + (1 - a) (mean + spread noise)`."""
    return math.sqrt((1 + relaxation) / (1 - relaxation))


def relax(core: np.ndarray, drawn: np.ndarray, relaxation: float) -> None:
    """Move a core in place, given a draw with the `relaxed_spread`."""
    core *= relaxation
    core += (1 - relaxation) * drawn.reshape(core.shape)


def move_core(state: SweepState, steps: list[BlockStep]) -> None:
    """Update the current core by HMC. While it is hot, the rough normal form leads the way."""
    if state.heat > 0:
        return draw_core(state)
    cursor = state.cursor
    step = steps[state.index]
    form = step.form(state.normal_form())
    core = cursor.core
    if cursor.rows.prefers_weight_space(core[0].size):
        approximation = Approximation.from_products(cursor, form, cursor.sums(form)[0])
    else:
        approximation = Approximation.of(cursor.block(), form)
    flat = core.reshape(len(core), -1)
    approximation = approximation._replace(offset=cursor.offset())
    moved = step.move(flat, approximation, state.terms(), state.streams, state.adapting)
    core[...] = moved.reshape(core.shape)


def move_neurons(state: SweepState) -> None:
    """Update the current site's feature weights.

    An exact normal form lets its core be integrated out, which must then be drawn next.
    """
    cursor = state.cursor
    form = state.normal_form()
    units = cursor.weights[str(cursor.rows.structure.feature_weights)][:, cursor.site]

    def log_likelihood(candidate: np.ndarray) -> np.ndarray:
        (block,) = cursor.blocks_with(
            [cursor.rows.featurise(cursor.site, candidate, cursor.weights)]
        )
        if state.likelihood.has_normal_form:
            return log_fit(block, form)
        return state.terms()(block.apply(cursor.core.reshape(len(units), -1))).value.sum(-1)

    units[...] = elliptical_slice(units, log_likelihood, state.streams)
    cursor.refresh_site()


def move_scale(state: SweepState, name: str, reads_rows: bool = True) -> None:
    """Update a scale of the current core: given the weights, and then given their products with it.

    The first mixes where the data say little, and the second where they pin the function (Yu and
    Meng, 2011). Only the first reads the rows.
    """
    cursor = state.cursor
    streams = state.streams
    core = state.cursor.core
    prior = cursor.layout.scale_priors[name].distribution
    scale = cursor.weights[name]
    first = 0 if name == AMPLITUDE or cursor.layout.residual[cursor.site] else 1
    scale = scale if name == AMPLITUDE else scale[:, cursor.site]
    scaled = core[:, first:]
    middle = scale.copy()
    if reads_rows:
        alone = core * (np.arange(core.shape[1]) >= first)[:, None, None]
        f = cursor.values()
        part = cursor.apply(alone.reshape(len(core), -1))
        given = state.log_likelihood()
        middle = slice_positive(
            scale, prior, lambda new: given(f + (new / scale - 1)[:, None] * part), streams
        )
    scale[...] = middle
    trade_scale(scale, scaled, prior, streams)
    cursor.refresh_site()


def trade_scale(scale: np.ndarray, weights: np.ndarray, prior: Any, streams: Streams) -> None:
    """Update a scale given its products with some normal weights. Both change in place."""
    squares = scale**2 * (weights**2).reshape(len(weights), -1).sum(1)
    count = weights[0].size
    moved = slice_positive(
        scale, prior, lambda new: -count * np.log(new) - squares / new**2 / 2, streams
    )
    weights *= np.expand_dims(scale / moved, tuple(range(1, weights.ndim)))
    scale[...] = moved


def move_shared_scale(state: SweepState, model: Network, inputs: np.ndarray, name: str) -> None:
    """Update a scale that every site's features depend on, in the two ways of `move_scale`.

    An exact normal form lets the linear block be integrated out, and drawn afterwards.
    """
    cursor = state.cursor
    weights = cursor.weights
    linear = weights[model.linear]
    prior = model.inferred_scales[name].distribution
    form = state.normal_form()
    is_exact = state.likelihood.has_normal_form

    def log_likelihood(value: np.ndarray) -> np.ndarray:
        block = model.encoded_block(weights | {name: value}, inputs)
        if is_exact:
            return log_fit(block, form)
        return state.log_likelihood()(block.apply(linear.reshape(len(linear), -1)))

    weights[name][...] = slice_positive(weights[name], prior, log_likelihood, state.streams)
    if is_exact:
        drawn = draw_block(model.encoded_block(weights, inputs), form, state.streams)
        linear[...] = drawn.reshape(linear.shape)
    array, stretch = model.scaled_weights[name]
    trade_scale(weights[name], weights[array][..., stretch], prior, state.streams)
    direction = cursor.direction
    cursor.contract(cursor.site)
    cursor.direction = direction


def move_parameters(state: SweepState) -> None:
    """Update the likelihood's parameters, given the function."""
    given = state.likelihood.log_likelihood_given(state.y, state.values())
    _slice_each(state, lambda parameters: state.powers * given(parameters))


def move_own_function(state: SweepState, step: BlockStep) -> None:
    """Update the likelihood's own function, given the network's."""
    if state.heat == 0:  # The residuals of a hot chain say nothing about the noise.
        f = state.values()
        state.parameters = move_own_weights(
            state.likelihood,
            state.y,
            f,
            state.parameters,
            step,
            state.streams,
            state.adapting,
            state.powers,
        )


def move_noise_without_core(state: SweepState) -> None:
    """Update plain noise with the core integrated out. Draw that next.

    One eigendecomposition serves every noise that the slice tries.
    """
    cursor = state.cursor
    likelihood = state.likelihood
    target = likelihood.normal_form(state.y, state.parameters).target
    values, vectors = np.linalg.eigh(cursor.block().gram())
    values = np.maximum(values, ROUNDING * values[..., -1:])
    squares = ((target - cursor.offset())[..., None, :] @ vectors)[..., 0, :] ** 2
    perfect_fit = likelihood.log_likelihood_given(state.y, target)

    def log_likelihood(parameters: Parameters) -> np.ndarray:
        variance = (likelihood.normal_form(state.y, parameters).variance / state.powers)[:, None]
        misfit = (squares / (values + variance) + np.log1p(values / variance)).sum(-1) / 2
        return state.powers * perfect_fit(parameters) - misfit

    _slice_each(state, log_likelihood)


def advance(state: SweepState) -> None:
    state.cursor.advance()


def rewind(state: SweepState) -> None:
    state.cursor.contract()


@dataclasses.dataclass
class Anneal:
    """Lowers the heat to 0 early in warm-up, so that chains settle in a good mode."""

    num_steps: int
    done: int = 0

    def __call__(self, state: SweepState) -> None:
        state.heat = max(0.0, 1 - self.done / self.num_steps)
        self.done += 1


def _slice_each(state: SweepState, log_likelihood: Callable[[Parameters], np.ndarray]) -> None:
    state.parameters = slice_each(state.likelihood, state.parameters, log_likelihood, state.streams)
