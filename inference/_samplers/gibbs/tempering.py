"""Replica exchange, for narrow networks whose posterior has separate modes.

Each chain runs copies of itself at larger noise, and neighbouring copies swap their noise by
Metropolis' rule. Only the copy at the true noise is reported, so nothing is approximated. On small
problems the copies are nearly free, since they share one batch.
"""

import math

import numpy as np

from ..._runtime.streams import Streams

_MOST_ROWS = 128
_MOST_RUNGS = 12


def noise_ladder(noise_std: float, y: np.ndarray, largest_core: int) -> np.ndarray:
    """Each copy's noise, the true one first. It stands alone if one core can fit all the rows."""
    hottest = np.sqrt(np.mean(y**2)) / 2
    if not largest_core < len(y) <= _MOST_ROWS or hottest <= noise_std:
        return np.array([noise_std])
    spacing = 1.1 / math.sqrt(len(y))  # About half of the swaps succeed.
    rungs = min(_MOST_RUNGS, 1 + round(math.log(hottest / noise_std) / spacing))
    return noise_std * np.exp(spacing * np.arange(rungs))


def exchange(noise_std: np.ndarray, misfit: np.ndarray, parity: int, streams: Streams) -> None:
    """Swap the even or the odd pairs of rungs, in place, given each copy's squared error."""
    rungs = streams.copies
    order = noise_std.reshape(-1, rungs).argsort(1) + np.arange(0, len(noise_std), rungs)[:, None]
    cold, hot = order[:, parity:-1:2], order[:, parity + 1 :: 2]
    log_ratio = (misfit[cold] - misfit[hot]) * (noise_std[cold] ** -2 - noise_std[hot] ** -2) / 2
    swap = np.log(streams.uniform()[cold]) < log_ratio
    cold, hot = cold[swap], hot[swap]
    noise_std[cold], noise_std[hot] = noise_std[hot], noise_std[cold]
