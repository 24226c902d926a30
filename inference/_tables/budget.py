"""What a table's fit can afford. Work is estimated from sizes, so no clock enters the result."""

import math
from typing import NamedTuple, Self

import numpy as np

from .._gp.sparse import KEPT_FLOATS

_PAIR, _FLOP = 4e-9, 2e-11
"""Seconds of two cores: for one site's kernel at a pair of rows, and for one operation."""
_ROUND, _ROUND_COST = 20, 26
"""The search's evaluations of the evidence are budgeted in rounds of so many. With the noise's
estimation, a round takes as long as the second number of them."""
_SEARCH_BLOCKS = (1000, 700, 500, 350, 250)
_MOST_SEARCHED = 6000
"""More rows than this barely move a kernel."""
_FINAL_BLOCKS = (
    (4500, 1500),
    (3000, 1000),
    (2000, 800),
    (1000, 600),
    (500, 500),
    (250, 400),
    (160, 320),
)
"""The final GP's rows in a block, and its inducing rows. The first that is affordable is taken."""
_PASSES = 6
"""Over all the blocks, in one fit."""
FEW_ROWS = 120
"""With more rows, or more groups, the hyperparameters' uncertainty barely changes a prediction."""
_MOST_AVERAGED = 500
"""An average over kernels is too slow for more rows, however few their groups."""


def usual_minutes(num_rows: int, num_functions: int = 1) -> float:
    """Nobody wants to wait for a small table. Several classes need more, and so do many rows."""
    if num_rows < (2000 if num_functions == 1 else 1000):
        return 1 / 3 if num_rows < 500 and num_functions == 1 else 1.0
    return 4 * max(1, num_rows / 25_000) ** (1 / 3)


class Budget(NamedTuple):
    """The sizes of each stage."""

    block_rows: int
    search_rows: int
    search_evaluations: int
    """Of the evidence, at most."""
    final_rows: int
    num_inducing: int
    num_passes: int
    """Over all the rows, at most, for EP to converge."""
    averaging_steps: int
    """At most, over the chains that average over kernels. 0 means that the best kernel serves."""
    effort: float
    """The minutes, over the usual ones."""
    seconds: float

    @classmethod
    def of(
        cls,
        num_rows: int,
        num_sites: int,
        num_functions: int,
        minutes: float | None,
        num_groups: int | None = None,
    ) -> Self:
        usual = usual_minutes(num_rows, num_functions)
        seconds = 60 * (minutes or usual)

        def evaluation(block: int) -> float:
            """For each row. Halving leaves a block about three quarters full."""
            size = num_rows if num_rows <= block else 0.75 * block
            return size * ((num_sites + 3) * _PAIR + num_functions * (size * _FLOP + 2 * _PAIR))

        def one_pass(final: int, inducing: int) -> float:
            size, inducing = (num_rows, 0) if num_rows <= final else (0.75 * final, inducing)
            operations = num_functions * (size**2 + 4 * size * inducing + 3 * inducing**2)
            return num_rows * ((size + 2 * inducing) * (num_sites + 2) * _PAIR + operations * _FLOP)

        # The search gets a third of the time, for five rounds on all its rows if it can.
        each = seconds / 3 / (5 * _ROUND_COST)
        wanted = min(num_rows, _MOST_SEARCHED)
        block = next(
            (b for b in _SEARCH_BLOCKS if wanted * evaluation(b) <= each), _SEARCH_BLOCKS[-1]
        )
        search_rows = int(np.clip(each / evaluation(block), 2 * block, _MOST_SEARCHED))
        round_seconds = _ROUND_COST * min(num_rows, search_rows) * evaluation(block)
        num_rounds = int(np.clip(seconds / 2 / round_seconds, 2, 2 + 12 * seconds / (60 * usual)))
        # A block's factors are made again to predict, so many rows must keep them small.
        most = min(0.4 * max(seconds, 60) / _PASSES, 20 * seconds / (60 * usual))
        final, inducing = next(
            (b for b in _FINAL_BLOCKS if one_pass(*b) <= most), _FINAL_BLOCKS[-1]
        )
        step = 2.5e-3 + num_rows * evaluation(num_rows)
        are_few = (num_groups or num_rows) <= FEW_ROWS and num_rows <= _MOST_AVERAGED
        evaluations = math.floor(seconds / 2 / step) if are_few else 0
        inducing *= num_rows > final
        effort = seconds / 60 / usual
        passes = round(_PASSES * max(1, effort) if inducing else 4 * _PASSES)
        sizes = (block, search_rows, _ROUND * num_rounds, final, inducing, passes, evaluations)
        return cls(*sizes, effort, seconds)

    def for_detail(self) -> Self:
        """With final blocks no shorter than the search's.

        Inducing rows cannot hold fine detail, so they give way, and a pass costs about as much.
        """
        longer = max(self.final_rows, self.block_rows)
        inducing = self.num_inducing * self.final_rows // longer
        return self._replace(final_rows=longer, num_inducing=inducing)

    def floats(self, num_rows: int, num_sites: int, num_functions: int) -> int:
        """About how many numbers the fit holds at once."""
        final = min(num_rows, self.final_rows) + self.num_inducing
        kept = min(KEPT_FLOATS, num_rows * self.num_inducing * num_functions)
        per_row = 6 * num_sites + 30 * num_functions
        return num_rows * per_row + 2 * (4 + num_functions) * final**2 + kept
