"""Closed loops of `suggest`, from random first batches. docs/benchmarks.md has the method."""

import argparse
import json
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from functions import BATCH, CAMPAIGNS, FUNCTIONS, campaign, hartmann, problem
from scipy.stats import qmc

from tngp.inference._tables.explain.fits import interpolate_draws
from tngp.inference._tables.plan.space import Space
from tngp.inference._tables.suggest.campaign import Campaign
from tngp.inference._tables.suggest.outlook import SMALL
from tngp.inference._tables.suggest.search import maxima
from tngp.inference._tables.suggest.suggest import suggest, suggestion
from tngp.inference._tables.suggest.surrogate import Inputs, Surrogate
from tngp.inference.estimator import MPSRegressor

SCREENS = {"direct_arylation": (5, 10), "gb1": (96, 5)}
"""The size of a batch, and their number."""
PROBLEMS = [*FUNCTIONS, "blends"]
RUNS = dict.fromkeys(["direct_arylation", *CAMPAIGNS], 30) | dict.fromkeys(["gb1", *PROBLEMS], 10)


class Run(NamedTuple):
    rows: list
    seconds: float
    """Of the last round."""
    stops: tuple = ()
    """The numbers of runs at which it advised to stop."""


def on_table(x, y, order, signs, size, rounds, seed):
    goal = {name: "maximize" if s > 0 else "minimize" for name, s in zip(y, signs, strict=True)}
    done, stops = order[:size], []
    while len(done) < size * rounds:
        start = time.perf_counter()
        found = suggestion(Campaign.of(x.loc[done], y.loc[done], x, goal), size, seed, False)
        if found.outlook and found.outlook.is_done:
            stops.append(len(done))
        done += list(found.picks.index)
    return Run(done, time.perf_counter() - start, tuple(stops))


def on_function(problem, seed, aim="minimize"):
    x, stops = problem.first_rows(seed), []
    names = [f"x{k}" for k in range(problem.columns)]
    limits = {k: {"below": 0} for k in range(1, problem.results(x).shape[1])}
    plan = {
        "factors": {name: {"range": [0, 1]} for name in names},
        "goals": {f"y{k}": own for k, own in ({0: aim} | limits).items()},
        "rules": [{"sum": dict.fromkeys(names, 1)} | dict([problem.rule])] if problem.rule else [],
    }
    while len(x) < problem.total:
        start = time.perf_counter()
        y = pd.DataFrame(problem.results(x)).add_prefix("y")
        runs = pd.DataFrame(x, columns=names)
        found = suggestion(Campaign.of(runs, y, plan=plan), BATCH, seed, False)
        if found.outlook and found.outlook.is_done:
            stops.append(len(x))
        x = np.r_[x, found.picks[names]]
    return Run(x, time.perf_counter() - start, tuple(stops))


def hypervolume(points):
    """Above the origin, slab by slab."""
    if points.shape[1] == 1:
        return points.max()
    points = points[np.argsort(-points[:, 0])]
    depths = -np.diff(points[:, 0], append=0)
    if points.shape[1] == 2:
        return depths @ np.maximum.accumulate(points[:, 1])
    return sum(depth * hypervolume(points[: k + 1, 1:]) for k, depth in enumerate(depths))


def replay(folder, name, peer, seed):
    """A run's figures, its last round's seconds, and whether each advice to stop was right.

    The advice is right if the best possible is within a tenth of the results' standard deviation.
    """
    if peer:
        command = [peer, Path(__file__).with_name("peer.py"), name, folder, str(seed)]
        run = Run(*json.loads(subprocess.check_output(command)))
    if name in PROBLEMS:
        own = problem(name, folder)
        run = run if peer else on_function(own, seed)
        x = np.array(run.rows)
        right = [own.regret(x[:n]) <= SMALL * own.results(x[:n])[:, 0].std() for n in run.stops]
        return [own.regret(x)], run.seconds, right
    if name in SCREENS:
        table = pd.read_csv(folder / f"screens/{name}.csv", keep_default_na=False)
        x, y = table.iloc[:, :-1], table.iloc[:, -1:]
        order = list(np.random.default_rng(seed).permutation(len(y)))
    else:
        x, y, order = campaign(name, folder, seed)
    signs = CAMPAIGNS.get(name, (1,))
    size, rounds = SCREENS.get(name, (BATCH, 10))
    run = run if peer else on_table(x, y, order, signs, size, rounds, seed)
    scores = y.to_numpy() * signs
    scores = (scores - scores.min(0)) / np.ptp(scores, axis=0)
    whole = hypervolume(scores)
    shares = [
        hypervolume(scores[rows[: size * count]]) / whole
        for rows in (run.rows, order)
        for count in (rounds * 3 // 5, rounds)
    ]
    spreads = {n: scores[run.rows[:n]].std(0).min() for n in run.stops}
    right = [hypervolume(scores[run.rows[:n]] + SMALL * s) >= whole for n, s in spreads.items()]
    return shares, run.seconds, right


def describe(name, found):
    figures, seconds, right = zip(*found, strict=True)
    if name in PROBLEMS:
        text = f"regret: median {np.median(figures):.4f}, mean {np.mean(figures):.4f}"
    else:
        early, late, *random = np.mean(figures, 0).round(3)
        error = np.std(figures, 0)[1] / len(found) ** 0.5
        text = f"{early} and {late} ± {error:.3f} of the best; random {random[0]} and {random[1]}"
    first = [own[0] for own in right if own]
    advice = (
        f"; the first advice to stop was right in {sum(first)} of {len(first)}" if first else ""
    )
    return f"{len(found)} runs, {text}; last round {np.mean(seconds):.1f} s{advice}"


def surrogates(name, seed):
    """The error of one model of the explored rows, and of a Latin hypercube of as many."""
    own = FUNCTIONS[name]
    test = np.random.default_rng(seed).random((2000, own.columns))
    spread = qmc.LatinHypercube(own.columns, rng=seed).random(own.total)
    model = MPSRegressor(np.inf, likelihood="normal", num_chains=2, num_samples=30)
    with warnings.catch_warnings(action="ignore"):
        errors = [
            model.fit(x, own.function(x)).predict(test) - own.function(test)
            for x in (on_function(own, seed, "explore").rows, spread)
        ]
    return np.sqrt(np.mean(np.square(errors), 1))


def search(seed):
    """The share of 50 draws whose maximum is found, in a random space that can be listed."""
    rng = np.random.default_rng(seed)
    columns, levels = [(4, 11), (5, 7), (6, 5), (9, 3), (14, 2)][seed % 5]
    codes = rng.integers(0, levels, (100, columns))
    y = rng.normal(0.5, 1, (3, columns, levels))[:, range(columns), codes].prod(-1).sum(0)
    runs = pd.DataFrame(codes).add_prefix("x").astype("category")
    space = Space.of(Campaign.of(runs, y).completed.plan, runs)
    known = space.read(runs)
    posterior = Surrogate.fit(Inputs.of(space, known, 0), known, y, 0).posterior
    anchors = np.r_[posterior.x, space.sample(250, rng)]
    draws = interpolate_draws(posterior.gps[0], anchors, 50, posterior.used_columns, np.eye(1), rng)
    listed, found = (
        draws.along(x)(0, x[:, 0])[:, 0] for x in (space.rows, maxima(draws, space.axes))
    )
    return np.isclose(found.diagonal(), listed.max(1)).mean()


def speed(folder):
    """Of a second round."""
    rng = np.random.default_rng(0)
    x, codes = rng.random((50, 6)), rng.integers(0, 20, (200, 20))
    effects = rng.normal(size=(20, 20))[np.arange(20), codes]
    three = pd.DataFrame({name: hartmann(np.roll(x, k, 1)) for k, name in enumerate("abc")})
    molecules, y, order = campaign("redoxmers", folder, 0)
    made, y = molecules.loc[order[:50]], y.loc[order[:50]]
    cases = {
        "50 rows of Hartmann-6": (x, three.a),
        "  with three goals": (x, three),
        "50 redoxmers": (made, y.iloc[:, 0], molecules),
        "  with all three goals": (made, y, molecules),
        "20 columns of 20 levels": (pd.DataFrame(codes).astype("category"), effects.sum(1)),
    }
    for name, arguments in cases.items():
        for _ in range(2):
            start = time.perf_counter()
            suggest(*arguments, goal="minimize")
        print(f"{name}: {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds screens/ and campaigns/.")
    parser.add_argument("--only", nargs="+", default=[*RUNS, "explore", "search", "speed"])
    parser.add_argument("--runs", type=int, help="In place of each benchmark's own number.")
    parser.add_argument("--peer", help="The path of a Python with BoTorch and pandas.")
    parser.add_argument("--peer-runs", type=int, default=10)
    arguments = parser.parse_args()
    if "speed" in arguments.only:
        speed(arguments.folder)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        if "search" in arguments.only:
            print(f"maxima found: {np.mean([*pool.map(search, range(10))]):.1%}", flush=True)
        for name in (name for name in RUNS if name in arguments.only):
            each = partial(replay, arguments.folder, name)
            ours = [*pool.map(partial(each, None), range(arguments.runs or RUNS[name]))]
            print(f"{name}: {describe(name, ours)}", flush=True)
            if arguments.peer and name not in SCREENS:
                theirs = [*pool.map(partial(each, arguments.peer), range(arguments.peer_runs))]
                print(f"  BoTorch: {describe(name, theirs)}")
                print(f"  ours from those rows: {describe(name, ours[: len(theirs)])}", flush=True)
        for name in ("branin", "hartmann") if "explore" in arguments.only else ():
            seeds = range(arguments.runs or 10)
            ours, theirs = np.median([*pool.map(partial(surrogates, name), seeds)], 0)
            print(f"{name}, explored: median RMSE {ours:.4g}, a Latin hypercube's {theirs:.4g}")
