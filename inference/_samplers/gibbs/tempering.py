"""Replica exchange, for narrow networks whose posterior has separate modes.

Each chain runs copies of itself with the likelihood raised to a power below 1, and neighbouring
copies swap their powers by Metropolis' rule. Only the copy at power 1 is reported, so nothing is
approximated. On small problems the copies are nearly free, since they share one batch.
"""

import dataclasses
import math

import numpy as np

from ..runner import Problem
from .moves import SweepState

_MAX_ROWS = 128
"""With more, rungs must lie so close that a ladder of affordable length reaches nowhere."""
_MAX_RUNGS = 12
"""A mode takes about the square of this in steps to travel the ladder."""
_HOTTEST_ROWS = 4
"""An inferred noise is tempered until the data count as only this many rows."""


def ladder(problem: Problem) -> list[float]:
    """Each copy's power, 1 first. That stands alone if one core can fit all the rows, and for any
    likelihood but plain normal noise.
    """
    model, x, y = problem
    is_linear = getattr(model, "num_sites", 1) == 1
    likelihood = model.likelihood
    if is_linear or not model.largest_core(x.shape[1]) < len(y) <= _MAX_ROWS:
        return [1.0]
    if not likelihood.is_plain_noise(len(y)):
        return [1.0]
    if likelihood.priors:
        lowest = _HOTTEST_ROWS / len(y)
    else:  # Until the noise is half the targets' size.
        lowest = likelihood.normal_form(y, likelihood.fixed_parameters).variance / (
            np.mean(y**2) / 4 or 1
        )
    spacing = 2.2 / math.sqrt(len(y))  # About half of the swaps succeed.
    rungs = np.clip(1 + round(-math.log(lowest) / spacing), 1, _MAX_RUNGS)
    return np.exp(-spacing * np.arange(rungs)).tolist()


@dataclasses.dataclass
class Exchange:
    """Offers swaps to the even pairs of rungs, and next time to the odd ones."""

    num_rungs: int
    parity: int = 0

    def __call__(self, state: SweepState) -> None:
        powers = state.powers
        fit = state.likelihood.log_likelihood_given(state.y, state.values())(state.parameters)
        firsts = np.arange(0, len(powers), self.num_rungs)[:, None]
        order = firsts + (-powers).reshape(-1, self.num_rungs).argsort(1)
        cold = order[:, self.parity : -1 : 2]
        hot = order[:, self.parity + 1 :: 2]
        log_ratio = (powers[cold] - powers[hot]) * (fit[hot] - fit[cold])
        swap = np.log(state.streams.uniform()[cold]) < log_ratio
        cold = cold[swap]
        hot = hot[swap]
        powers[cold], powers[hot] = powers[hot], powers[cold]
        self.parity = 1 - self.parity
