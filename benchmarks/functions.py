"""The problems that `suggest` and its peer are both given."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import NearestNDInterpolator

BATCH = 5
# The constants are those of Dixon and Szego (1978).
RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    return (
        (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
        + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)
        + 10
    )


def hartmann(x):
    return -np.exp(-(RATES * (x[:, None] - CENTRES) ** 2).sum(-1)) @ [1, 1.2, 3, 3.2]


def gramacy(x):
    """A sum to lower, and two results that must stay below 0 (Gramacy and others, 2016)."""
    a, b = x.T
    wave = 1.5 - a - 2 * b - np.sin(2 * np.pi * (a**2 - 2 * b)) / 2
    return np.c_[a + b, wave, a**2 + b**2 - 1.5]


class Problem(NamedTuple):
    """The first result is to be lowered on the unit cube, and any others must stay below 0."""

    function: Callable
    columns: int
    total: int
    """The experiments in all."""
    least: float
    rule: tuple[str, float] | None = None
    """On the sum of the columns: `equals` or `at_most`, and the number."""

    def results(self, x):
        return self.function(x).reshape(len(x), -1)

    def first_rows(self, seed):
        rng = np.random.default_rng(seed)
        if not self.rule:
            return rng.random((2 * BATCH, self.columns))
        kind, total = self.rule
        parts = rng.dirichlet(np.ones(self.columns + (kind == "at_most")), 200)
        rows = total * parts[:, : self.columns]
        return rows[rows.max(1) <= 1][: 2 * BATCH]

    def regret(self, x):
        y = self.results(x)
        return y[(y[:, 1:] <= 0).all(1), 0].min(initial=np.inf) - self.least


FUNCTIONS = {
    "branin": Problem(branin, 2, 30, 0.397887),
    "hartmann": Problem(hartmann, 6, 60, -3.32237),
    "hartmann-sum": Problem(hartmann, 6, 40, -3.123307, ("at_most", 1.8)),
    "gramacy": Problem(gramacy, 2, 30, 0.599788),
}


def problem(name, folder):
    """A blend gives the result of the nearest one that was measured."""
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    table = pd.read_csv(Path(folder, "campaigns/blends.csv"))
    means = table.groupby(list(table)[:4], as_index=False).mean().to_numpy()
    nearest = NearestNDInterpolator(means[:, :4], means[:, 4])
    return Problem(nearest, 4, 30, means[:, 4].min(), ("equals", 1.0))


CAMPAIGNS = {"arylation_cost": (1, -1), "redoxmers": (-1, -1, -1)}
"""For each of the last columns, whether it is to be raised or lowered."""


def campaign(name, folder, seed):
    """The inputs, the results, and the rows in a random order."""
    table = pd.read_csv(Path(folder, f"campaigns/{name}.csv"))
    count = len(CAMPAIGNS[name])
    order = np.random.default_rng(seed).permutation(len(table))
    return table.iloc[:, :-count], table.iloc[:, -count:], list(order)
