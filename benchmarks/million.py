"""MPSRegressor's defaults on 100,000 and on 1,000,000 rows of Friedman's first function.

Each fit, and the prediction of a million rows, runs in a fresh process, whose peak memory is read.
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from processes import apart, peak_gigabytes
from sklearn.datasets import make_friedman1

from tngp.inference import load
from tngp.inference.estimator import MPSRegressor


def fit(num_rows, path):
    warnings.simplefilter("ignore")  # The verdict is printed.
    x, y = make_friedman1(num_rows, 8, noise=1.0, random_state=0)
    start = time.perf_counter()
    model = MPSRegressor().fit(x, y)
    seconds, verdict = time.perf_counter() - start, model.diagnostics_
    model.save(path)
    x_test, truth = make_friedman1(20_000, 8, random_state=1)
    rmse = np.sqrt(np.mean((model.predict(x_test) - truth) ** 2))
    print(
        f"{num_rows:,} rows: {seconds:.0f} s, {peak_gigabytes():.2f} GB, RMSE {rmse:.4f}, noise "
        f"{model.noise_std_:.4f}, converged: {verdict.converged}",
        flush=True,
    )
    return np.array([seconds, rmse])


def predict(path):
    x, y = make_friedman1(1_000_000, 8, noise=1.0, random_state=2)
    start = time.perf_counter()
    lower, upper = load(path).predict(x).interval(0.9)
    print(
        f"90% intervals for {len(x):,} rows: {time.perf_counter() - start:.0f} s (target 45), "
        f"{peak_gigabytes():.2f} GB (target 2), covering {np.mean((lower < y) & (y < upper)):.2%}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "model.nc"
        small, large = (apart(fit, count, saved) for count in (100_000, 1_000_000))
        slower, error = large / small
        print(f"ratios: time {slower:.1f} (target 12), RMSE {error:.2f} (target 0.5)", flush=True)
        apart(predict, saved)
