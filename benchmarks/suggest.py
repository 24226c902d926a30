"""Closed loops of `suggest`, from random first batches. docs/benchmarks.md has the method.

The functions' peer needs BoTorch: `--peer` names a Python that has it.
"""

import argparse
import json
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from functions import BATCH, FUNCTIONS, first_rows
from scipy.stats import qmc

from tngp.inference import suggest
from tngp.inference._tables.explain.fits import interpolate_draws
from tngp.inference._tables.suggest.search import maxima
from tngp.inference._tables.suggest.space import Space
from tngp.inference._tables.suggest.surrogate import Surrogate
from tngp.inference.estimator import MPSRegressor

SCREENS = {"direct_arylation": (5, 10, 30), "gb1": (96, 5, 10)}
"""The size of a batch, their number, and the runs."""


def screen(folder, name, seed):
    """The best result after each batch, that of random rows, and the last round's seconds."""
    table, (size, rounds, _) = (
        pd.read_csv(folder / f"{name}.csv", keep_default_na=False),
        SCREENS[name],
    )
    x, y = table.iloc[:, :-1], table.iloc[:, -1]
    order = np.random.default_rng(seed).permutation(len(y))
    done = list(order[:size])
    while len(done) < size * rounds:
        start = time.perf_counter()
        done += list(suggest(x.loc[done], y[done], x, size, seed=seed).index)
    best = [
        np.maximum.accumulate(y[rows].to_numpy())[size - 1 :: size]
        for rows in (done, order[: len(done)])
    ]
    return *np.divide(best, y.max() if name == "gb1" else 1), np.full(
        rounds, time.perf_counter() - start
    )


def loop(name, goal, seed):
    function, columns, total, _ = FUNCTIONS[name]
    x, ranges = first_rows(name, seed), dict.fromkeys(range(columns), (0.0, 1.0))
    while len(x) < total:
        picks = suggest(x, function(x), count=BATCH, goal=goal, seed=seed, ranges=ranges)
        x = np.r_[x, picks.iloc[:, :columns]]
    return x


def regret(name, seed):
    function, *_, least = FUNCTIONS[name]
    return function(loop(name, "minimize", seed)).min() - least


def surrogates(name, seed):
    """The error of one model of the explored rows, and of a Latin hypercube of as many."""
    function, columns, total, _ = FUNCTIONS[name]
    test = np.random.default_rng(seed).random((2000, columns))
    designs = loop(name, "explore", seed), qmc.LatinHypercube(columns, rng=seed).random(total)
    model = MPSRegressor(np.inf, likelihood="normal", num_chains=2, num_samples=30)
    with warnings.catch_warnings(action="ignore"):
        errors = [model.fit(x, function(x)).predict(test) - function(test) for x in designs]
    return np.sqrt(np.mean(np.square(errors), 1))


def search(seed):
    """The share of 50 draws whose maximum is found, in a random space that can be listed."""
    rng, (columns, levels) = (
        np.random.default_rng(seed),
        [(4, 11), (5, 7), (6, 5), (9, 3), (14, 2)][seed % 5],
    )
    codes, effects = (
        rng.integers(0, levels, (100, columns)),
        rng.normal(0.5, 1, (3, columns, levels)),
    )
    runs = pd.DataFrame(codes).add_prefix("x").astype("category")
    space, y = Space.of(runs, None, {}, {}), effects[:, range(columns), codes].prod(-1).sum(0)
    posterior = Surrogate.fit(runs, y, space, 1, 0).posterior
    anchors = np.r_[posterior.x, space.sample(250, rng)]
    draws = interpolate_draws(posterior.gps[0], anchors, 50, posterior.used_columns, np.eye(1), rng)
    listed, found = (
        draws.along(x)(0, x[:, 0])[:, 0] for x in (space.rows, maxima(draws, space.factors))
    )
    return np.isclose(found.diagonal(), listed.max(1)).mean()


def speed():
    """Of a second round, on 50 rows of Hartmann-6 and on 20 columns of 20 levels."""
    rng = np.random.default_rng(0)
    x, codes = rng.random((50, 6)), rng.integers(0, 20, (200, 20))
    effects = rng.normal(size=(20, 20))[np.arange(20), codes]
    cases = {
        "50 rows": (x, FUNCTIONS["hartmann"][0](x)),
        "20 columns of 20 levels": (pd.DataFrame(codes).astype("category"), effects.sum(1)),
    }
    for name, rows in cases.items():
        for _ in range(2):
            start = time.perf_counter()
            suggest(*rows)
        print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds the screens.")
    parser.add_argument(
        "--only", nargs="+", default=[*SCREENS, *FUNCTIONS, "explore", "search", "speed"]
    )
    parser.add_argument("--runs", type=int, help="In place of each benchmark's own number.")
    parser.add_argument("--peer", help="The path of a Python with BoTorch.")
    arguments = parser.parse_args()
    if "speed" in arguments.only:
        speed()
    seeds = range(arguments.runs or 10)
    if "search" in arguments.only:
        print(f"maxima found: {np.mean([*map(search, seeds)]):.1%}", flush=True)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for name in SCREENS.keys() & arguments.only:
            runs = range(arguments.runs or SCREENS[name][2])
            found = np.array([*pool.map(partial(screen, arguments.folder, name), runs)])
            ours, random, seconds = found.mean(0).round(3)
            error = found[:, 0, -1].std() / len(found) ** 0.5
            print(
                f"{name}: {ours} ± {error:.3f}; random {random}; last round {seconds[0]} s",
                flush=True,
            )
        for name in FUNCTIONS.keys() & arguments.only:
            ours = np.median([*pool.map(partial(regret, name), seeds)])
            print(f"{name}: median regret {ours:.4f}", flush=True)
            if arguments.peer:
                command = [
                    arguments.peer,
                    Path(__file__).with_name("functions.py"),
                    name,
                    str(len(seeds)),
                ]
                theirs = np.median(json.loads(subprocess.check_output(command)))
                print(f"  BoTorch {theirs:.4f}, ratio {ours / theirs:.2f}", flush=True)
        for name in FUNCTIONS if "explore" in arguments.only else ():
            ours, theirs = np.median([*pool.map(partial(surrogates, name), seeds)], 0)
            print(
                f"{name}, explored: median RMSE {ours:.4g}, a Latin hypercube's {theirs:.4g}",
                flush=True,
            )
