"""A sweep: which moves are made at each site, and which around a pass."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from ....models._features.tabulated import TabulatedFeatures
from ....models._networks.base import Multilinear
from ..._runtime.streams import Streams
from ..runner import Problem, State
from . import moves
from .binned import BinnedRows
from .cursor import Cursor
from .gauge import Gauge
from .rows import Rows
from .tempering import Exchange

_MAX_ROWS_FOR_COLLAPSED_NOISE = 128
"""With few rows a draw can interpolate them and pin the noise, unless a core is integrated out."""
_WIDE = 48
"""With this many entries for each row, the data barely constrain a core."""
_CHECKED_ROWS = 8


class Sweeps:
    """A batch of chains of a network that is linear in every core.

    A step is one pass, or half of one if the cores are so wide that each renews the function.

    Args:
        start: Weights and parameters, for each row of `streams`.
        ladder: The likelihood's power in each of a chain's copies, which are consecutive rows.
        num_annealed: The first steps, in which the noise is raised.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        start: State,
        *,
        ladder: Sequence[float] = (1.0,),
        num_annealed: int = 0,
    ) -> None:
        model, x, y = problem
        structure = model._multilinear(x.shape[1])
        assert structure is not None
        self.cursor = Cursor(rows_for(structure, x)(model, structure, x), start.weights)
        _require_same_function(problem, self.cursor)
        powers = np.tile(ladder, len(streams) // len(ladder))
        self.current = moves.SweepState(
            self.cursor, model.likelihood, y, dict(start.parameters), powers, streams
        )
        self.num_rungs, self.stride = len(ladder), _stride(structure, len(y))

        inferred, gauge = bool(model.likelihood._priors), Gauge(structure.layout.num_sites)
        few_rows = len(y) <= _MAX_ROWS_FOR_COLLAPSED_NOISE
        collapsed = inferred and few_rows and model.likelihood._is_plain_noise(len(y))
        self.before_pass = _chosen((moves.Anneal(num_annealed), num_annealed > 0))
        self.at_site = _chosen(
            (moves.move_neurons, structure.feature_weights is not None),
            (moves.move_noise_without_core, collapsed),
            (moves.draw_core, True),
            (gauge.next_bond, structure.layout.num_sites > 1),
            (moves.advance, True),
            (gauge.closing_bond, structure.layout.is_ring and structure.layout.num_sites > 1),
        )
        self.after_pass = _chosen(
            (Exchange(len(ladder)), len(ladder) > 1),
            (moves.move_parameters, inferred and not collapsed),
        )

    def step(self, num_cores: int | None = None) -> None:
        for move in self.before_pass + self.at_site * (num_cores or self.stride) + self.after_pass:
            move(self.current)

    def state(self) -> State:
        """Of each chain's untempered copy."""
        state = State(self.cursor.weights, self.current.parameters, self.cursor.values(), {})
        if self.num_rungs == 1:
            return state
        cold = np.flatnonzero(self.current.powers == 1)
        return jax.tree.map(lambda values: values[cold], state)


def rows_for(structure: Multilinear, x: np.ndarray) -> type[Rows]:
    """The cheapest way to sum over the rows."""
    layout, tabulated = structure.layout, isinstance(structure.feature_map, TabulatedFeatures)
    binnable = tabulated and not layout.is_ring and layout.num_sites == x.shape[1]
    return BinnedRows if binnable else Rows


def _chosen(*candidates: tuple[moves.Move, bool]) -> list[moves.Move]:
    return [move for move, applies in candidates if applies]


def _stride(structure: Multilinear, num_rows: int) -> int:
    """The cores that one step redraws."""
    full = max(1, structure.layout.num_sites - 1)
    wide = structure.layout.largest_core >= _WIDE * num_rows and structure.feature_weights is None
    return math.ceil(full / 2) if wide else full


def _require_same_function(problem: Problem, cursor: Cursor) -> None:
    """Sweeps contract the chain themselves, so check that they compute what the model does."""
    model, x, _ = problem
    own = model._forward(cursor.weights, model._encode(x[:_CHECKED_ROWS]))
    swept = cursor.values()[:, :_CHECKED_ROWS]
    if not (abs(swept - own) <= 1e-6 * abs(own).max(-1, keepdims=True)).all():
        raise ValueError(
            f"The sweeps' function values differ from {type(model).__name__}'s own. Either part of "
            "the chain leaves the range of float64, or it is not the whole model. "
            'Use method="nuts".'
        )
