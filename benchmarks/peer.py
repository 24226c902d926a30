"""BoTorch's side of suggest.py, with its default GP and its tutorials' settings.

Given a problem's name, the data's folder and a seed, it prints its runs and a round's seconds.
"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from functions import BATCH, CAMPAIGNS, campaign, problem
from gpytorch.mlls import ExactMarginalLogLikelihood


def fit(x, y):
    model = SingleTaskGP(x, y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def on_function(problem, seed):
    x = problem.first_rows(seed)
    bounds = torch.tensor([[0.0], [1.0]]).expand(2, problem.columns)
    rules = {}
    if problem.rule:
        kind, total = problem.rule
        key = "equality_constraints" if kind == "equals" else "inequality_constraints"
        rules[key] = [(torch.arange(problem.columns), -torch.ones(problem.columns), -total)]
    objective = GenericMCObjective(lambda y, X=None: -y[..., 0])
    while len(x) < problem.total:
        start = time.perf_counter()
        runs, y = torch.tensor(x), torch.tensor(problem.results(x))
        limits = [lambda y, k=k: y[..., k] for k in range(1, y.shape[1])] or None
        gain = qLogNoisyExpectedImprovement(fit(runs, y), runs, None, objective, constraints=limits)
        picks, _ = optimize_acqf(gain, bounds, BATCH, 10, 512, {"maxiter": 200}, **rules)
        x = np.r_[x, picks.numpy()]
    return x.tolist(), time.perf_counter() - start


def on_campaign(name, folder, seed):
    """Categories are one-hot. The reference point lies a tenth of the range below the worst run."""
    x, y, order = campaign(name, folder, seed)
    x = torch.tensor(pd.get_dummies(x).to_numpy(float))
    x = (x - x.amin(0)) / (x.amax(0) - x.amin(0))
    y = torch.tensor(y.to_numpy() * CAMPAIGNS[name])
    done = order[:BATCH]
    while len(done) < 10 * BATCH:
        start = time.perf_counter()
        reference = y[done].amin(0) - (y[done].amax(0) - y[done].amin(0)) / 10
        gain = qLogNoisyExpectedHypervolumeImprovement(
            fit(x[done], y[done]), reference, x[done], prune_baseline=True
        )
        left = x[np.setdiff1d(order, done)]
        picks, _ = optimize_acqf_discrete(gain, BATCH, left, max_batch_size=256)
        done += torch.cdist(picks, x).argmin(1).tolist()
    return list(map(int, done)), time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, folder, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    if name in CAMPAIGNS:
        print(json.dumps(on_campaign(name, folder, seed)))
    else:
        print(json.dumps(on_function(problem(name, folder), seed)))
