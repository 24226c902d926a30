"""The moves of a sweep. Each leaves the posterior invariant, whatever the others do."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from ....models._likelihoods.base import Likelihood, NormalForm, Parameters
from ..._runtime.linalg import ROUNDING
from ..._runtime.streams import Streams
from ..conditional import draw_block, draw_from_sums, log_fit
from .cursor import Cursor
from .slice_sampling import elliptical_slice, slice_positive


@dataclasses.dataclass
class SweepState:
    """What the moves work on. Every array leads with the chain, or with its tempered copies."""

    cursor: Cursor
    likelihood: Likelihood
    y: np.ndarray
    parameters: dict[str, np.ndarray]
    powers: np.ndarray
    """The power that each copy raises the likelihood to."""
    streams: Streams
    heat: float = 0.0
    """From 1, where the noise is as large as the targets, to 0, where it is the model's."""

    def normal_form(self) -> NormalForm:
        """The likelihood as the weights see it: tempered, and early in warm-up, heated."""
        form = self.likelihood._normal_form(self.y, self.parameters)
        variance = form.variance / self.powers
        if self.heat > 0:
            hot = np.maximum(np.mean(form.target**2, -1), variance)
            variance = hot**self.heat * variance ** (1 - self.heat)
        return NormalForm(form.target, variance, form.weights)


Move = Callable[[SweepState], object]


def draw_core(state: SweepState, relaxation: float = 0.0) -> None:
    """Redraw the current core from its normal conditional.

    Args:
        relaxation: The new core's correlation with the old, given the rest (Adler, 1981). Below 0
            it lands on the far side of the conditional's mean, which suppresses a random walk.
    """
    cursor, form = state.cursor, state.normal_form()
    # mean + a (old - mean) + sqrt(1 - a^2) noise is a old + (1 - a) (mean + spread noise).
    spread = math.sqrt((1 + relaxation) / (1 - relaxation))
    if cursor.rows.prefers_weight_space(cursor.core[0].size):
        sums = cursor.rows.sums(cursor.site, cursor.blocks(), form)
        drawn = draw_from_sums(*sums, form.variance, state.streams, spread)
    else:
        drawn = draw_block(cursor.block(), form, state.streams, spread)
    core = cursor.core
    core *= relaxation
    core += (1 - relaxation) * drawn.reshape(core.shape)


def move_neurons(state: SweepState) -> None:
    """Update the current site's feature weights with its core integrated out. Draw that next."""
    cursor, form = state.cursor, state.normal_form()
    units = cursor.weights[str(cursor.rows.structure.feature_weights)][:, cursor.site]

    def log_likelihood(candidate: np.ndarray) -> np.ndarray:
        (block,) = cursor.blocks_with([cursor.rows.featurise(cursor.site, candidate)])
        return log_fit(block, form)

    units[...] = elliptical_slice(units, log_likelihood, state.streams)
    cursor.refresh_site()


def move_parameters(state: SweepState) -> None:
    """Update the likelihood's parameters, given the function."""
    given = state.likelihood._given(state.y, state.cursor.values())
    _slice_each(state, lambda parameters: state.powers * given(parameters))


def move_noise_without_core(state: SweepState) -> None:
    """Update plain noise with the core integrated out. Draw that next.

    One eigendecomposition serves every noise that the slice tries.
    """
    cursor, likelihood = state.cursor, state.likelihood
    target = likelihood._normal_form(state.y, state.parameters).target
    values, vectors = np.linalg.eigh(cursor.block().gram())
    values, squares = np.maximum(values, ROUNDING * values[..., -1:]), (target @ vectors) ** 2
    perfect_fit = likelihood._given(state.y, target)

    def log_likelihood(parameters: Parameters) -> np.ndarray:
        variance = (likelihood._normal_form(state.y, parameters).variance / state.powers)[:, None]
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
    for name, prior in state.likelihood._priors.items():
        others = state.parameters
        moved = slice_positive(
            others[name],
            prior,
            lambda value, name=name, others=others: log_likelihood(others | {name: value}),
            state.streams,
        )
        state.parameters = others | {name: moved}
