"""Short runs of the finite network: to start chains, refine kernels and choose the bond."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpyro.distributions as dist
import scipy.optimize

from ...data._scaling import hold_out
from ...models import Gaussian, PureMPS
from .._posterior.draws import evaluate
from .._runtime.streams import Streams
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .._samplers.conditional import log_fit_from_sums
from .._samplers.gibbs.binned import BinnedRows, Moments
from .._samplers.gibbs.sweeps import Sweeps
from .._samplers.runner import Problem, State
from .column_kernel import Hyperparameters
from .tuning import NOISE_RATE, ProductKernel

PILOT_ROWS = 50_000
"""With more rows than this, chains find their way on a subsample before they see them all."""
_WARM_START_SWEEPS = 60
"""On the subsample. They cost as much as three sweeps of a million rows."""
_REFINING_BOND = 4
"""Wide enough to hold the main interactions, and narrow enough to try 30 kernels at each site."""
_REFINING_PASSES = 4
"""Each column's kernel depends on the others', so each is visited several times."""
_FEATURE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64)
"""The counts that are tried, each about half as large again as the last."""
_NEGLIGIBLE_EVIDENCE = 5.0
"""In nats: about what the evidence moves by from one sweep to the next."""


def build_network(
    kernel: ProductKernel,
    counts: Sequence[int],
    bond_dim: int,
    noise_std: float | None,
    scale: float = 1,
) -> PureMPS:
    """The open chain whose limit is `kernel`, for a target with standard deviation `scale`."""
    prior = dist.InverseGamma(1.0, scale * NOISE_RATE, validate_args=False)
    return PureMPS(
        len(counts),
        bond_dim,
        amplitude=scale * kernel.amplitude,
        boundary="open",
        feature_map=kernel.features(counts),
        likelihood=Gaussian(prior if noise_std is None else noise_std),
    )


def start_sweeps(problem: Problem, streams: Streams) -> Sweeps:
    """Sweeps from an independent start for each chain."""
    start = _flat_start(problem, streams)
    if len(problem.y) > PILOT_ROWS:
        rows = np.random.default_rng(0).choice(len(problem.y), PILOT_ROWS, replace=False)
        fewer = Problem(problem.model, problem.x[rows], problem.y[rows])
        start = _advance(Sweeps(fewer, streams, start), _WARM_START_SWEEPS)
    return Sweeps(problem, streams, start)


def _flat_start(problem: Problem, streams: Streams) -> State:
    """Cores that vary little with their columns and pass every direction of the bond along.

    From the prior, a long chain starts as a wild function of low rank, and sweeps can stall there.
    """
    model: Any = problem.model
    num_columns = problem.x.shape[1]
    weights = {name: streams.normal(*w.shape) for name, w in model.weights(num_columns).items()}
    for core in model._layout(num_columns).cores(weights):
        core[:, 1:] *= 0.3
        if core.shape[-1] == core.shape[-2]:
            core[:, 0] = np.linalg.qr(core[:, 0])[0] * np.sqrt(core.shape[-1])
    likelihood = model.likelihood  # Its priors are `build_network`'s, with a median near 1.4 rates.
    start = likelihood._fixed | {name: 2 * prior.rate for name, prior in likelihood._priors.items()}
    parameters = {name: np.full(len(streams), value) for name, value in start.items()}
    return State(weights, parameters, np.zeros(()), {})


def _advance(sampler: Sweeps, num_sweeps: int) -> State:
    for _ in range(num_sweeps):
        raise_if_cancelled()
        sampler.step()
    return sampler.state()


def refine_kernel(
    kernel: ProductKernel, x: np.ndarray, y: np.ndarray, seed: np.random.SeedSequence
) -> tuple[ProductKernel, list[int]]:
    """Refit each column's kernel on all the rows, inside a narrow network, and count its features.

    At each site in turn, the kernel maximises the marginal likelihood with that site's core
    integrated out, and the core is then redrawn. Features count while they raise that likelihood.
    """
    count = len(kernel.columns)
    sizes = kernel.most_features
    model, needed = build_network(kernel, sizes, _REFINING_BOND, None), list(sizes)
    sampler = start_sweeps(Problem(model, x, y), Streams([seed]))
    _advance(sampler, 20 if len(y) <= PILOT_ROWS else 1)
    cursor, state = sampler.cursor, sampler.current
    rows, settings = cursor.rows, kernel.hyperparameters.copy()
    assert isinstance(rows, BinnedRows)

    def loss(site: int, moments: Moments, setting: np.ndarray, size: int | None = None) -> float:
        values = kernel.columns[site].features(Hyperparameters(*setting), size or sizes[site])[0]
        values *= rows.scales[site]
        evidence = log_fit_from_sums(*moments.sums(values), 0.0, state.normal_form().variance[0])
        return -evidence - kernel.log_prior(setting, site)

    for _ in range(_REFINING_PASSES * max(1, count - 1) + 1):
        site = cursor.site
        (moments,) = rows.moments(site, cursor.blocks(), state.normal_form())
        simplex = settings[site] + np.r_[np.zeros((1, 4)), np.diag([-0.4, 1.5, -0.7, 0.7])]
        settings[site] = scipy.optimize.minimize(
            functools.partial(loss, site, moments),
            settings[site],
            method="Nelder-Mead",
            bounds=kernel.bounds[site],
            options={"maxfev": 30, "initial_simplex": simplex, "fatol": 0.5, "xatol": np.inf},
        ).x
        values = kernel.columns[site].features(Hyperparameters(*settings[site]), sizes[site])[0]
        if not kernel.columns[site].categorical:
            counts = [size for size in _FEATURE_COUNTS if size <= sizes[site]]
            losses = np.array([loss(site, moments, settings[site], size) for size in counts])
            enough = int(np.argmax(losses < losses.min() + _NEGLIGIBLE_EVIDENCE))
            needed[site] = (*counts[1:], sizes[site])[enough]  # One step more, to be safe.
        rows.replace_features(site, values)
        cursor.refresh_site()
        sampler.step(num_cores=1)
    noise_std = float(np.sqrt(state.normal_form().variance[0]))
    return dataclasses.replace(kernel, hyperparameters=settings, noise_std=noise_std), needed


def choose_bond(
    model: PureMPS, x: np.ndarray, y: np.ndarray, bonds: Sequence[int], seed: int
) -> int:
    """The first of `bonds` that predicts held-out rows no better than the one before it."""
    train, test = hold_out(len(y), seed)
    train, test = train[:: 1 + len(train) // PILOT_ROWS], test[:: 1 + len(test) // PILOT_ROWS]

    def squared_errors(bond: int) -> np.ndarray:
        network = model.with_width(bond)
        problem = Problem(network, x[train], y[train])
        sampler = start_sweeps(problem, Streams([np.random.SeedSequence([seed, bond])]))
        _advance(sampler, 12)
        draws = [evaluate(network, _advance(sampler, 1).weights, x[test]) for _ in range(8)]
        return (np.mean(draws, axis=(0, 1)) - y[test]) ** 2

    errors: list[np.ndarray] = []
    for number, bond in enumerate(bonds[1:-1], 1):
        if number >= len(errors):
            errors += run_tasks(squared_errors, bonds[:-1][len(errors) : len(errors) + 2])
        gain = errors[number - 1] - errors[number]
        if gain.mean() < gain.std() / np.sqrt(len(gain)):
            return bond
    return bonds[-1]
