"""How often the 90% bands of Sobol indices and effects hold the truth, on simulated tables."""

import argparse
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from tngp.inference import explain
from tngp.inference.estimator import MPSRegressor

SHAPES = {
    "uniform": lambda rng, size: rng.uniform(size=size),
    "humped": lambda rng, size: rng.beta(2, 2, size),
    "skewed": lambda rng, size: rng.beta(1, 4, size),
    "normal": lambda rng, size: rng.normal(0.5, 0.2, size),
}
FUNCTIONS = {
    "additive": lambda a, b, c: np.sin(4 * a) + 2 * b + 2 * (c - 0.5) ** 2,
    "product": lambda a, b, c: 4 * a * b + c,
    "bump": lambda a, b, c: 2 * np.exp(-6 * (a - b) ** 2) - c,
}
ROWS, DRAWS = 200, 200_000


def measure(function, shape, seed):
    """The true indices are by the estimators of Saltelli and of Jansen."""
    rng, f = np.random.default_rng([seed, len(function), *shape.encode()]), FUNCTIONS[function]
    x, (first, second) = SHAPES[shape](rng, (3, ROWS)), SHAPES[shape](rng, (2, 3, DRAWS))
    with warnings.catch_warnings(action="ignore"):
        y = f(*x) + rng.normal(0, 0.2, ROWS)
        result = explain(MPSRegressor(np.inf, likelihood="normal").fit(x.T, y).posterior_)
    found, base, other = [], f(*first), f(*second)
    for k, is_own in enumerate(np.eye(3, dtype=bool)[..., None]):
        change, shares = f(*np.where(is_own, second, first)) - base, result.importance.loc[f"x{k}"]
        truths = {"first_order": (other - other.mean()) * change, "total": change**2 / 2}
        inside = {
            n: shares[f"{n}_lower"] <= v.mean() / base.var() <= shares[f"{n}_upper"]
            for n, v in truths.items()
        }
        effect = result.effects[f"x{k}"]
        curve = [f(*np.where(is_own, value, first[:, :20_000])).mean() for value in effect.values]
        found.append(
            inside | {"effect": np.mean((effect.lower <= curve) & (curve <= effect.upper))}
        )
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    cases = list(itertools.product(FUNCTIONS, SHAPES, range(parser.parse_args().seeds)))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        found = pd.DataFrame(
            pool.map(measure, *zip(*cases, strict=True)), pd.MultiIndex.from_tuples(cases)
        )
    print(found.groupby(level=1).mean().round(2), found.mean().round(3), sep="\n")
