"""Gauge moves: exact updates of two neighbouring normal cores that leave the function unchanged.

The cores are matrices `A (P x D)` and `B (D x Q)`, and a move is `A G, G^-1 B`. Only the prior
changes, and only through `A'A` and `BB'`, so the moves work on those.
"""

import functools
import math

import numpy as np

from ..._runtime.streams import Streams
from .cursor import Cursor
from .moves import SweepState

_ROWS_PER_ROUND = 100
"""A round of shears costs about as much as drawing a core costs for this many rows."""
_NUM_PAIRINGS = 1024
"""Enough to meet every pair of indices, and few enough to keep."""


class Gauge:
    """The sweep's gauge moves, with a count of the visits to the bond right of each site."""

    def __init__(self, num_sites: int, entries_per_row: float) -> None:
        self.visits = [0] * num_sites
        self.entries_per_row = entries_per_row

    def next_bond(self, state: SweepState) -> None:
        """Move the bond that the cursor is about to cross."""
        cursor = state.cursor
        self._visit(cursor, min(cursor.site, cursor.site + cursor.direction), state.streams)

    def closing_bond(self, state: SweepState) -> bool:
        """Move the bond that closes a ring. If it did, every environment is out of date."""
        return self._visit(state.cursor, len(self.visits) - 1, state.streams)

    def at_start(self, state: SweepState) -> None:
        """Back at the first site, move the closing bond, which a turning cursor never crosses."""
        if state.cursor.site == 0 and self.closing_bond(state):
            state.cursor.contract()

    def _visit(self, cursor: Cursor, site: int, streams: Streams) -> bool:
        """Move the bond right of `site` if that is due, and say whether it was."""
        after = (site + 1) % len(self.visits)
        if cursor.layout.residual[site] or cursor.layout.residual[after]:
            return False  # The move would not leave the first slice the identity.
        left = cursor.cores[site]
        right = cursor.cores[after]
        num_rows = len(cursor.rows.x)
        self.visits[site] += 1
        period = gauge_period(left, right, self.entries_per_row, num_rows)
        turn, waiting = divmod(self.visits[site], period)
        if waiting:
            return False
        rounds = min(left.shape[-1] - 1, 1 + num_rows // _ROWS_PER_ROUND)
        move_gauge(left, right, streams, range(turn * rounds, (turn + 1) * rounds))
        return True


def gauge_period(left: np.ndarray, right: np.ndarray, entries_per_row: float, num_rows: int) -> int:
    """The visits to a bond for each move. The less the rows pin its cores, the fewer it needs."""
    entries = math.sqrt(left[0].size * right[0].size)
    return math.ceil(entries / entries_per_row / num_rows)


def balance_ends(state: SweepState) -> None:
    """At an open residual chain's first site, grow one end core and shrink the other."""
    first, *_, last = state.cursor.cores
    a, b = ((core**2).sum((1, 2, 3))[:, None] for core in (first, last))
    scale = _draw_scales(a, b, (first[0].size - last[0].size) / 2, state.streams)
    first *= scale[..., None, None]
    last /= scale[..., None, None]
    state.cursor.contract()


def move_gauge(left: np.ndarray, right: np.ndarray, streams: Streams, rounds: range) -> None:
    """Update the bond between two cores `(chains, features, bond, bond)`, in place.

    Each round shears disjoint pairs of the bond's indices; its number chooses the pairs.
    """
    bond = left.shape[-1]
    a = left.reshape(len(left), -1, bond)
    b = right.mT.reshape(len(right), -1, bond)  # B transposed, so that it transforms like A.
    grams = np.stack([a.mT @ a, b.mT @ b])
    norms = grams.diagonal(0, -2, -1)
    scale = _draw_scales(norms[0], norms[1], (a.shape[1] - b.shape[1]) / 2, streams)
    moves = np.stack([scale, 1 / scale])[..., None, :] * np.eye(bond)
    for number in rounds if bond > 1 else ():
        first, second = moves.mT @ grams @ moves
        i, j = _pairs(bond, number % _NUM_PAIRINGS)
        precision = first[:, i, i] + second[:, j, j]
        mean = (second[:, i, j] - first[:, i, j]) / precision
        shear = (mean + streams.normal(len(i)) / np.sqrt(precision))[:, None, :]
        moves[0][..., j] += shear * moves[0][..., i]
        moves[1][..., i] -= shear * moves[1][..., j]
    left[...] = (a @ moves[0]).reshape(left.shape)
    right[...] = (b @ moves[1]).reshape(right.mT.shape).mT


@functools.cache
def _pairs(bond: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(number).permutation(bond)
    return order[: bond // 2], order[bond // 2 : bond // 2 * 2]


def _draw_scales(a: np.ndarray, b: np.ndarray, power: float, streams: Streams) -> np.ndarray:
    """Return `sqrt(t)`, where `u = log t` has log density `power u - (a e^u + b e^-u) / 2`.

    This is a Metropolis step from `u = 0` with a logistic proposal fitted at the mode. The
    proposal moves with the state along the orbit, so it is an independence proposal.
    """
    curvature = np.sqrt(power**2 + a * b)
    mode = np.log((curvature + power) / a if power >= 0 else b / (curvature - power))
    spread = 0.6 / np.sqrt(curvature + 0.25)  # A logistic of scale 0.55 has unit variance.
    uniform = streams.uniform(2, a.shape[-1])
    proposal = mode + spread * np.log(uniform[:, 0] / (1 - uniform[:, 0] + 1e-17))

    def log_weight(u: np.ndarray | float) -> np.ndarray:
        distance = np.abs(u - mode) / spread
        log_proposal = -distance - 2 * np.log1p(np.exp(-distance))
        return power * u - (a * np.exp(u) + b * np.exp(-u)) / 2 - log_proposal

    accepted = np.log(uniform[:, 1]) < log_weight(proposal) - log_weight(0.0)
    return np.exp(np.where(accepted, proposal, 0) / 2)
