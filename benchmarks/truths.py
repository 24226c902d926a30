"""The default fit against tables whose mean is known, beside scikit-learn's plain ARD GP.

Each kind crosses a function, a noise and a number of rows. docs/benchmarks.md has the method.
"""

import argparse
import itertools
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats
import threadpoolctl
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from tngp.inference.estimator import MPSRegressor

BASELINE_ROWS, TEST_ROWS = 1000, 1000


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


def draw(function, noise, num_rows, rng):
    """The rows, their true means and their targets."""
    num_columns, mean = FUNCTIONS[function]
    x = rng.uniform(size=(num_rows, num_columns))
    if function == "regime":
        x[:, 3] = rng.permutation(num_rows) < 0.06 * num_rows
    if noise == "mostly-zero":  # The function sets both the chance of an amount and its size.
        chance, size = scipy.special.expit(mean(x) / 2 - 2), np.exp(mean(x) / 4)
        return (
            x,
            chance * size,
            (rng.random(num_rows) < chance) * size * rng.lognormal(-0.18, 0.6, num_rows),
        )
    return x, mean(x), mean(x) + NOISES[noise](x, rng)


def plain_gp(x, y):
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 0.5), (1e-2, 1e3)) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(
        x[:BASELINE_ROWS], y[:BASELINE_ROWS]
    )


def table(function, noise, num_rows, seed):
    rng = np.random.default_rng([seed, list(FUNCTIONS).index(function), KINDS.index(noise)])
    return draw(function, noise, num_rows, rng), draw(function, noise, TEST_ROWS, rng)


def measure(function, noise, num_rows, seed):
    (x, _, y), (fresh, truth, observed) = table(function, noise, num_rows, seed)
    with warnings.catch_warnings(action="ignore"), threadpoolctl.threadpool_limits(1):
        start, model = time.perf_counter(), MPSRegressor().fit(x, y)
        seconds, prediction = time.perf_counter() - start, model.posterior_.predict(fresh)
        baseline = plain_gp(x, y).predict(fresh)
    band, ranks = prediction.interval(0.9, noise_free=True), prediction.cdf(observed)
    ranks *= np.where(observed == 0, np.random.default_rng(0).random(TEST_ROWS), 1)  # Ties.
    return {
        "error": np.sqrt(np.mean((prediction.mean - truth) ** 2)),
        "baseline": np.sqrt(np.mean((baseline - truth) ** 2)),
        "band": np.mean((band[0] <= truth) & (truth <= band[1])),
        "interval": np.mean(abs(ranks - 0.5) <= 0.45),
        "converged": float(model.diagnostics_.converged),
        "finite": float(model.posterior_.method != "gp"),
        "seconds": seconds,
    }


def misses(kinds):
    """The kinds that miss a target, from their means over seeds."""
    holds = (
        (kinds["ratio"] <= 1.25) & (kinds["band"] >= 0.8) & kinds["interval"].between(0.85, 0.95)
    )
    return kinds[~holds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[60, 500, 5000])
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--noises", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    cases = list(
        itertools.product(arguments.functions, arguments.noises, arguments.rows, arguments.seeds)
    )
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        found = pd.DataFrame(
            pool.map(measure, *zip(*cases, strict=True)), pd.MultiIndex.from_tuples(cases)
        )
    kinds = (
        found.groupby(level=[2, 0, 1], sort=False).mean().sort_index(level=0, sort_remaining=False)
    )
    kinds["ratio"] = kinds["error"] / kinds["baseline"]
    print(kinds.round(3).to_string())
    print(kinds["ratio"].groupby(level=0).agg(scipy.stats.gmean).round(3).to_string())
    print(f"Geometric mean of the ratios: {scipy.stats.gmean(kinds['ratio']):.3f}")
    print(f"Missed a target:\n{misses(kinds).round(3).to_string()}")
