"""Two test functions on the unit cube. Run as a script, it prints BoTorch's regrets on one."""

import json
import sys
import warnings

import numpy as np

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


FUNCTIONS = {"branin": (branin, 2, 30, 0.397887), "hartmann": (hartmann, 6, 60, -3.32237)}
"""Each with its columns, its experiments in all, and its minimum."""


def first_rows(name, seed):
    return np.random.default_rng(seed).random((2 * BATCH, FUNCTIONS[name][1]))


def botorch_regret(name, seed):
    """With the default GP and qLogNEI, and the settings of BoTorch's tutorials."""
    import torch
    from botorch.acquisition.logei import qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    (function, columns, total, least), x = FUNCTIONS[name], first_rows(name, seed)
    bounds = torch.tensor([[0.0] * columns, [1.0] * columns], dtype=torch.float64)
    while len(x) < total:
        model = SingleTaskGP(torch.tensor(x), -torch.tensor(function(x))[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        gain = qLogNoisyExpectedImprovement(model, torch.tensor(x))
        x = np.r_[x, optimize_acqf(gain, bounds, BATCH, 10, 512, {"maxiter": 200})[0].numpy()]
    return function(x).min() - least


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps([botorch_regret(sys.argv[1], seed) for seed in range(int(sys.argv[2]))]))
