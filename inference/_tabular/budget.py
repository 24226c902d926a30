"""What a table's fit can afford. Work is estimated from sizes, so no clock enters the result."""

import math
from typing import NamedTuple, Self

import numpy as np

_PAIR, _FLOP = 4e-9, 2e-11
"""Seconds of two cores: for one site's kernel at a pair of rows, and for one operation."""
_ROUND = 26
"""About how many evaluations of the evidence a round costs."""
_BLOCKS = (1000, 700, 500, 350, 250)
_BOXES = ((4500, 1500), (3000, 1000), (2000, 800), (1000, 600), (500, 500), (250, 400), (160, 320))
"""The rows of a box, each with its anchors. The first that is affordable is taken."""
_PASSES = 6
"""Over all the boxes, in one fit."""
_FEW_ROWS = 120
"""With more, the hyperparameters' uncertainty barely changes a prediction."""


def usual_minutes(num_rows: int, num_functions: int = 1) -> float:
    """Nobody wants to wait for a small table. Several classes need more, and so do many rows."""
    if num_rows < (2000 if num_functions == 1 else 1000):
        return 1 / 3 if num_rows < 500 and num_functions == 1 else 1.0
    return 4 * max(1, num_rows / 25_000) ** (1 / 3)


class Budget(NamedTuple):
    """The sizes of each stage."""

    block_rows: int
    search_rows: int
    num_rounds: int
    box_rows: int
    num_anchors: int
    num_evaluations: int
    """Of the evidence, by the chains that integrate over the hyperparameters. 0 means no chains."""
    effort: float
    """The minutes, over the usual ones."""

    @classmethod
    def of(cls, num_rows: int, num_sites: int, num_functions: int, minutes: float | None) -> Self:
        usual = usual_minutes(num_rows, num_functions)
        seconds = 60 * (minutes or usual)

        def evaluation(block: int) -> float:
            """For each row. Halving leaves a block about three quarters full."""
            size = num_rows if num_rows <= block else 0.75 * block
            return size * ((num_sites + 3) * _PAIR + num_functions * (size * _FLOP + 2 * _PAIR))

        def one_pass(box: int, anchors: int) -> float:
            size, anchors = (num_rows, 0) if num_rows <= box else (0.75 * box, anchors)
            operations = num_functions * (size**2 + 4 * size * anchors + 3 * anchors**2)
            return num_rows * ((size + 2 * anchors) * (num_sites + 2) * _PAIR + operations * _FLOP)

        # The search gets a third of the time, for five rounds on up to 6,000 rows if it can.
        each = seconds / 3 / (5 * _ROUND)
        wanted = min(num_rows, 6000)
        block = next((b for b in _BLOCKS if wanted * evaluation(b) <= each), _BLOCKS[-1])
        search_rows = int(np.clip(each / evaluation(block), 2 * block, 40 * block))
        round_seconds = _ROUND * min(num_rows, search_rows) * evaluation(block)
        num_rounds = int(np.clip(seconds / 2 / round_seconds, 2, 2 + 12 * seconds / (60 * usual)))
        # A box's factors are made again to predict, so many rows must keep them small.
        most = min(0.4 * max(seconds, 60) / _PASSES, 20 * seconds / (60 * usual))
        box, anchors = next((b for b in _BOXES if one_pass(*b) <= most), _BOXES[-1])
        step = 1.5e-3 + 2 * num_rows * evaluation(num_rows)
        evaluations = math.floor(seconds / 2 / step) if num_rows <= _FEW_ROWS else 0
        anchors *= num_rows > box
        return cls(block, search_rows, num_rounds, box, anchors, evaluations, seconds / 60 / usual)

    def floats(self, num_rows: int, num_sites: int, num_functions: int) -> int:
        """About how many numbers the fit holds at once."""
        box = min(num_rows, self.box_rows) + self.num_anchors
        return num_rows * (6 * num_sites + 30 * num_functions) + 2 * (4 + num_functions) * box**2
