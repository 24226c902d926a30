"""Column scaling, and the split into training and held-out rows."""

from typing import NamedTuple, Self

import numpy as np


class Scaling(NamedTuple):
    """The map `(values - shift) / scale`, for each column."""

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def standardising(cls, values: np.ndarray) -> Self:
        """To mean 0 and variance 1. A constant column is only shifted."""
        constant = values.min(0) == values.max(0)
        shift = np.where(constant, values[0], values.mean(0))
        scale = np.where(constant, 1, values.std(0))
        return cls(shift=shift, scale=scale)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.shift) / self.scale

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.shift


def hold_out(num_rows: int, seed: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the training rows, and of a fifth that is held out: from 1 to `most`."""
    if num_rows < 2:
        raise ValueError(f"Holding out rows needs at least 2 of them, but got {num_rows}.")
    order = np.random.default_rng(seed).permutation(num_rows)
    count = min(most, max(1, round(num_rows / 5)))
    return np.sort(order[count:]), np.sort(order[:count])
