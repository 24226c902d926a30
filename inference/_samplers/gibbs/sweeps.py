"""A sweep: which moves are made at each site, and which around a pass."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ....models._features.tabulated import TabulatedFeatures
from ....models._networks.base import Multilinear
from ....models._tensor.layout import AMPLITUDE, MPSLayout
from ..._runtime.streams import Streams
from ..linear_block import BlockStep
from ..runner import Problem, State
from . import moves
from .binned import BinnedRows
from .cursor import Cursor
from .gauge import Gauge, balance_ends
from .rows import Rows
from .tempering import Exchange

_MAX_ROWS_FOR_COLLAPSED_NOISE = 128
"""A core that can interpolate the rows pins the noise, unless it is integrated out. With more rows
than this, that costs more than it gains."""
_WIDE = 48
"""With this many entries for each row, the data barely constrain a core."""
_CHECKED_ROWS = 8
"""A wrong contraction shows at any row, so a few are enough."""


class Style(NamedTuple):
    """The settings of a sweep that trade one kind of mixing for another."""

    relaxation: float
    """That of `draw_core`."""
    one_way: bool
    """Return to the first site from the last, where the cursor would otherwise turn."""
    gauge_entries: float
    """A bond's gauge moves at every visit until its cores have this many entries for each row."""


PLAIN = Style(0.0, one_way=False, gauge_entries=0.5)
"""Wider cores are mostly redrawn from their prior, which moves the gauge anyway."""
OVER_RELAXED = Style(-0.8, one_way=True, gauge_entries=1 / 16)
"""A return pass would undo the over-relaxation, which also moves the gauge further. Nearer -1 the
function's mean mixes little better, and its variance and the noise mix worse."""


class Sweeps:
    """A batch of chains of a network that is linear in every core.

    Args:
        start: Weights and parameters, for each row of `streams`.
        ladder: The likelihood's power in each of a chain's copies, which are consecutive rows.
        num_annealed: The first steps, in which the noise is raised.
        num_warmup: The first steps, in which HMC adapts.
        style: How the chain is walked.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        start: State,
        *,
        ladder: Sequence[float] = (1.0,),
        num_annealed: int = 0,
        num_warmup: int = 0,
        style: Style = PLAIN,
    ) -> None:
        model, x, y = problem
        structure = model.multilinear(x.shape[1])
        likelihood = problem.likelihood
        assert structure is not None
        layout = structure.layout
        parameters = dict(start.parameters)
        rows = rows_for(structure, x.shape[1])(model, structure, x)
        cursors = [
            Cursor(rows, weights) for weights in each_function(start, likelihood.latent_shape)
        ]
        self.cursor = cursors[0]
        self.num_adapting = num_warmup
        _require_same_function(problem, self.cursor)
        powers = np.tile(ladder, len(streams) // len(ladder))
        self.current = moves.SweepState(cursors, likelihood, y, parameters, powers, streams)
        self.num_rungs = len(ladder)
        self.stride = _stride(structure, len(y), style)

        inferred = bool(likelihood.priors)
        steps = [BlockStep() for _ in cursors]
        pinned = len(y) <= min(layout.largest_core, _MAX_ROWS_FOR_COLLAPSED_NOISE)
        collapsed = inferred and pinned and likelihood.is_plain_noise(len(y))

        def at_site(site: int, gauge: Gauge) -> list[moves.Move]:
            without_core = _chosen(
                (moves.move_neurons, structure.feature_weights is not None),
                (moves.move_noise_without_core, collapsed and site == layout.num_sites // 2),
            )
            # A core that was integrated out has no old value to over-relax from.
            relaxation = 0.0 if without_core else style.relaxation
            draw = functools.partial(moves.draw_core, relaxation=relaxation)
            if not likelihood.has_normal_form:
                draw = functools.partial(moves.move_core, steps=steps)
            scales = [functools.partial(moves.move_scale, name=n) for n in scales_of(site, layout)]
            return [*without_core, draw, *scales, *leaving(site, layout, gauge, style.one_way)]

        self.before_pass = _chosen((moves.Anneal(num_annealed), num_annealed > 0))
        gauges = [Gauge(layout.num_sites, style.gauge_entries) for _ in cursors]
        self.at_site = [[at_site(site, g) for site in range(layout.num_sites)] for g in gauges]
        self.of_function: list[moves.Move] = [
            functools.partial(
                moves.move_shared_scale, model=model, inputs=model.encode(x), name=name
            )
            for name in model.inferred_scales
            if name not in layout.scale_priors
        ]
        move_own_function = functools.partial(moves.move_own_function, step=BlockStep())
        self.after_pass = _chosen(
            (Exchange(len(ladder)), len(ladder) > 1),
            (moves.move_parameters, inferred and not collapsed),
            (move_own_function, likelihood.num_own_weights > 0),
        )

    def step(self, num_cores: int | None = None) -> None:
        state = self.current
        state.adapting = self.num_adapting > 0
        self.num_adapting = self.num_adapting - 1
        self._make(self.before_pass)
        state.held = state.values() if state.likelihood.latent_shape else None
        for index, at_site in enumerate(self.at_site):
            state.index = index
            for _ in range(num_cores or self.stride):
                self._make(at_site[state.cursor.site])
            self._make(self.of_function)
            if state.held is not None:
                state.held[:, index] = state.cursor.values()
        self._make(self.after_pass)

    def full_pass(self) -> None:
        """A step that redraws every core."""
        self.step(self.cursor.layout.num_sites)

    def _make(self, chosen: list[moves.Move]) -> None:
        for move in chosen:
            move(self.current)

    def weights(self) -> dict[str, np.ndarray]:
        """Of every copy. The next step may overwrite them."""
        weights = self.cursor.weights
        cursors = self.current.cursors
        if not self.current.likelihood.latent_shape:
            return weights
        return {name: np.stack([cursor.weights[name] for cursor in cursors], 1) for name in weights}

    def state(self) -> State:
        """Of each chain's untempered copy."""
        return cold_copies(self.current, self.weights(), self.num_rungs)


def cold_copies(current: moves.SweepState, weights: dict[str, np.ndarray], num_rungs: int) -> State:
    state = State(weights, current.parameters, current.values(), {})
    if num_rungs == 1:
        return state
    cold = np.flatnonzero(current.powers == 1)
    return jax.tree.map(lambda values: values[cold], state)


def rows_for(structure: Multilinear, num_columns: int) -> type[Rows]:
    """The cheapest way to sum over the rows."""
    layout = structure.layout
    tabulated = isinstance(structure.feature_map, TabulatedFeatures)
    binnable = tabulated and not layout.is_ring and layout.num_sites == num_columns
    return BinnedRows if binnable else Rows


def each_function(state: State, latents: tuple[int, ...]) -> list[dict[str, np.ndarray]]:
    places = [(slice(None), *index) for index in np.ndindex(latents)]
    return [{name: values[place] for name, values in state.weights.items()} for place in places]


def _chosen(*candidates: tuple[moves.Move, bool]) -> list[moves.Move]:
    return [move for move, applies in candidates if applies]


def scales_of(site: int, layout: MPSLayout) -> list[str]:
    """The inferred scales that are moved at this site."""
    return [name for name in layout.scale_priors if name != AMPLITUDE or site == layout.centre]


def leaving(site: int, layout: MPSLayout, gauge: Gauge, one_way: bool) -> list[moves.Move]:
    """The moves from a site to the next."""
    last = layout.num_sites - 1
    if last == 0:
        return []
    if one_way and site == last:
        return _chosen((gauge.closing_bond, layout.is_ring), (moves.rewind, True))
    turns_on_ring = layout.is_ring and not one_way
    return _chosen(
        (balance_ends, site == 0 and any(layout.residual) and not layout.is_ring),
        *[(gauge.next_bond, True), (moves.advance, True), (gauge.at_start, turns_on_ring)],
    )


def _stride(structure: Multilinear, num_rows: int, style: Style) -> int:
    """The cores that one step redraws: a pass, or as much of one as renews the function."""
    num_sites = structure.layout.num_sites
    if style.relaxation:  # Each draw reflects the function, so an even number would bring it back.
        return (2 * num_sites // 3) | 1
    full = max(1, num_sites - 1)
    return math.ceil(full / 2) if is_wide(structure, num_rows) else full


def is_wide(structure: Multilinear, num_rows: int) -> bool:
    """Whether the data barely constrain a core, so that drawing one renews the function."""
    return structure.layout.largest_core >= _WIDE * num_rows and structure.feature_weights is None


def _require_same_function(problem: Problem, cursor: Cursor) -> None:
    """Sweeps contract the chain themselves, so check that they compute what the model does."""
    model, x, _ = problem
    own = model.forward(cursor.weights, model.encode(x[:_CHECKED_ROWS]))
    swept = cursor.values()[:, :_CHECKED_ROWS]
    if not (abs(swept - own) <= 1e-6 * abs(own).max(-1, keepdims=True)).all():
        raise ValueError(
            f"The sweeps' function values differ from {type(model).__name__}'s own. Either part of "
            "the chain leaves the range of float64, or it is not the whole model. "
            'Use method="nuts".'
        )
