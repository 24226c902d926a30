"""MPSRegressor's defaults beside scikit-learn's exact GP and gradient boosting, on UCI data.

docs/benchmarks.md has the method, and says where the files come from.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

from tngp.inference.estimator import MPSRegressor

SPLITS = {
    "yacht": "A",
    "energy": "A",
    "concrete": "A",
    "airfoil": "A",
    "power": "B",
    "protein": "B",
}
MOST_GP_ROWS = 5000


def splits(kind, count):
    if kind == "A":
        orders = [np.random.RandomState(seed).permutation(count) for seed in range(10)]
        return [np.split(order, [int(0.9 * count)]) for order in orders]
    state = np.random.RandomState(1)
    return [np.split(state.permutation(count), [round(0.9 * count)]) for _ in range(3)]


def mps(x, y, x_test, y_test):
    model = MPSRegressor().fit(x, y)
    prediction = model.posterior_.predict(x_test)
    lower, upper = prediction.interval(0.9)
    return prediction.mean, {
        "NLL": -prediction.log_density(y_test).mean(),
        "90% cover": np.mean((lower <= y_test) & (y_test <= upper)),
        "bond": model.bond_dim_,
        "R-hat": model.diagnostics_.rhat,
        "converged": model.diagnostics_.converged,
    }


def exact_gp(x, y, x_test, y_test):
    # Without the bounds, the optimiser's first step can collapse a lengthscale for good.
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1]), (0.1, 1e3)) + WhiteKernel(0.01)
    model = make_pipeline(PowerTransformer(), GaussianProcessRegressor(kernel, normalize_y=True))
    mean, std = model.fit(x, y).predict(x_test, return_std=True)
    return mean, {
        "NLL": -scipy.stats.norm.logpdf(y_test, mean, std).mean(),
        "90% cover": np.mean(abs(y_test - mean) <= scipy.stats.norm.ppf(0.95) * std),
    }


def boosting(x, y, x_test, y_test):
    model = HistGradientBoostingRegressor(max_iter=1000, random_state=0)
    return model.fit(x, y).predict(x_test), {}


METHODS = {"tngp": mps, "exact GP": exact_gp, "boosting": boosting}


def run(path, names):
    table, summaries = pd.read_csv(path).to_numpy(float), []
    x, y = table[:, :-1], table[:, -1]
    for name in names:
        method = METHODS[name]
        if method is exact_gp and len(y) > MOST_GP_ROWS:
            continue
        rows = []
        for train, test in splits(SPLITS[path.stem], len(y)):
            start = time.perf_counter()
            mean, scores = method(x[train], y[train], x[test], y[test])
            rmse, seconds = np.sqrt(np.mean((mean - y[test]) ** 2)), time.perf_counter() - start
            rows.append({"RMSE": rmse, **scores, "seconds": seconds})
        rows = pd.DataFrame(rows)
        spread = {"RMSE's SE": rows["RMSE"].sem(), "slowest": rows["seconds"].max()}
        summaries.append({"data": path.stem, "method": name, **rows.mean(), **spread})
    return pd.DataFrame(summaries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Holds yacht.csv and the others, target last.")
    parser.add_argument("--only", action="append", choices=SPLITS)
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The table has a column for convergence.
    for chosen in arguments.only or SPLITS:
        summary = run(arguments.folder / f"{chosen}.csv", arguments.method or METHODS)
        print(summary.to_string(index=False, na_rep="-", float_format="{:.3f}".format), flush=True)
