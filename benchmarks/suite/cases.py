"""The suite's tables: public ones at three sizes, and simulated ones whose mean is known."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

TEST_ROWS, LARGE_TEST_ROWS = 1000, 4000
SEEDS = {40: (0, 1), 300: (0, 1), 2000: (0,)}
"""For each number of training rows. Small tables are noisy and cheap, so they get more splits."""
FOLDERS = ("uci", "tables", "screens", "outcomes")
CLASSES = {
    *("penguins", "ionosphere", "vehicle", "titanic", "spambase", "banana", "phoneme", "magic"),
    *("letter", "pima", "sonar", "glass", "segment", "adult", "pendigits"),
}
ORDERED = {"wvs_ordinal": ["Too Little", "About Right", "Too Much"]}
EXPOSED = {"claims_aus", "claims_be"}
"""Their last two columns are the exposure and the count."""
CENSORED = {"gbsg", "flchain", "rotterdam"}
"""Their last two columns are the time and whether it ended in an event."""


def smooth(x):
    return np.sin(4 * x[:, 0]) + x[:, 1] + x[:, 1] * x[:, 2]


def peak(x):
    return x[:, 2] + 3 * np.exp(-((x[:, 0] - 0.4) ** 2 + (x[:, 1] - 0.6) ** 2) / (2 * 0.12**2))


FUNCTIONS = {
    "smooth": (4, smooth),
    "steps": (4, lambda x: 2.0 * (x[:, 0] > 0.45) + np.floor(3 * x[:, 1]) / 2 + x[:, 2]),
    "peak": (4, peak),
    "regime": (4, lambda x: smooth(x) + 6 * x[:, 3]),
    "idle": (12, smooth),
}
"""The columns, and the mean. The regime's last column is 1 in 6% of the rows, and otherwise 0."""
NOISES = {
    "normal": lambda x, rng: rng.normal(0, 0.3, len(x)),
    "varying": lambda x, rng: rng.normal(0, 0.02 + x[:, 2]),
    "skewed": lambda x, rng: 0.5 * (rng.exponential(size=len(x)) - 1),
    "two-humped": lambda x, rng: (
        rng.normal(0, 0.2, len(x)) + 2 * ((rng.random(len(x)) < 0.15) - 0.15)
    ),
    "heavy": lambda x, rng: 0.25 * rng.standard_t(3, len(x)),
}
"""Each has mean 0."""
KINDS = [*NOISES, "mostly-zero"]


class Case(NamedTuple):
    """One fit. The table is a file's path within the data's folder, or `FUNCTION+NOISE`."""

    table: str
    rows: int
    seed: int

    @property
    def name(self):
        return self.table.rpartition("/")[2].partition(".")[0]

    @property
    def is_simulated(self):
        return "+" in self.table


class Rows(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray
    record: dict
    """Any `exposure` or `censored`."""
    truth: np.ndarray | None = None

    def select(self, rows):
        record = {name: values[rows] for name, values in self.record.items()}
        return Rows(self.x.iloc[rows], self.y[rows], record)


def main_cases(folder):
    cases = []
    for path in _files(folder, FOLDERS):
        available = 0.8 * len(_read(folder / path))
        sizes = [rows for rows in SEEDS if available > rows / 3]
        cases += [Case(path, rows, seed) for rows in sizes for seed in SEEDS[rows]]
    return cases + simulated_cases()


def simulated_cases():
    """Every function under every noise. The largest size takes every other pair."""
    cases = []
    for (i, function), (j, noise) in itertools.product(enumerate(FUNCTIONS), enumerate(KINDS)):
        sizes = list(SEEDS) if (i + j) % 2 else list(SEEDS)[:-1]
        cases += [Case(f"{function}+{noise}", rows, 0) for rows in sizes]
    return cases


def large_cases(folder):
    return [Case(path, 10**9, 0) for path in _files(folder, ["large"])]


def check_cases(folder):
    """Tables on which nothing is tuned. The Default table's target is not its last column."""
    paths = [path for path in _files(folder, ["more"]) if "default_" not in path]
    return [Case(path, 2000, 0) for path in paths]


def split(case, folder):
    """The training rows and the test rows. At least a fifth of a public table is held out."""
    if case.is_simulated:
        function, noise = case.table.split("+")
        seeds = [case.seed, list(FUNCTIONS).index(function), KINDS.index(noise)]
        rng = np.random.default_rng(seeds)
        return [simulate(function, noise, count, rng) for count in (case.rows, TEST_ROWS)]
    table = _read(folder / case.table)
    order = np.random.RandomState(case.seed).permutation(len(table))
    train, test = np.split(order, [min(case.rows, int(0.8 * len(table)))])
    test = test[: TEST_ROWS if case.rows in SEEDS else LARGE_TEST_ROWS]
    return [_rows(case.name, table).select(part) for part in (train, test)]


def simulate(function, noise, num_rows, rng):
    num_columns, mean = FUNCTIONS[function]
    x = rng.uniform(size=(num_rows, num_columns))
    if function == "regime":
        x[:, 3] = rng.permutation(num_rows) < 0.06 * num_rows
    frame = pd.DataFrame(x).add_prefix("x")
    if noise == "mostly-zero":  # The function sets both the chance of an amount and its size.
        chance, size = scipy.special.expit(mean(x) / 2 - 2), np.exp(mean(x) / 4)
        y = (rng.random(num_rows) < chance) * size * rng.lognormal(-0.18, 0.6, num_rows)
        return Rows(frame, y, {}, chance * size)
    return Rows(frame, mean(x) + NOISES[noise](x, rng), {}, mean(x))


def _rows(name, table):
    before, last = (table.iloc[:, place].to_numpy() for place in (-2, -1))
    if name in EXPOSED:
        return Rows(table.iloc[:, :-2], last, {"exposure": before})
    if name in CENSORED:  # In units of the mean time, so that a log loss has no arbitrary level.
        times = before.clip(0.5) / before.mean()
        return Rows(table.iloc[:, :-2], times, {"censored": 1 - last})
    return Rows(table.iloc[:, :-1], last, {})


def _files(folder, parts):
    paths = (path for part in parts for path in sorted((folder / part).glob("*.csv*")))
    return [path.relative_to(folder).as_posix() for path in paths]


def _read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])
