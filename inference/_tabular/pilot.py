"""Short runs of the finite network: to start chains, refine kernels and choose the bond."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import numpyro.distributions as dist
import scipy.optimize

from ...data._scaling import hold_out
from ...models import Gaussian, PureMPS
from .._posterior.base import evaluate
from .._runtime.streams import Streams
from .._runtime.tasks import raise_if_cancelled, run_tasks
from .._samplers.conditional import log_evidence_from_sums
from .._samplers.gibbs.binned import BinnedRows, Moments
from .._samplers.gibbs.sweeps import Sweeps
from .._samplers.runner import Problem, State
from .column_kernel import Shape
from .tuning import NOISE_RATE, Kernel

MOST_ROWS = 50_000
"""With more rows than this, chains find their way on a subsample before they see them all."""
_WARM_START_SWEEPS = 60
_REFINING_BOND = 4
_REFINING_PASSES = 4
_FEATURE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64)
_NEGLIGIBLE_EVIDENCE = 5.0


def build_network(
    kernel: Kernel, counts: Sequence[int], bond_dim: int, noise_std: float | None, scale: float = 1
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
    if len(problem.y) > MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(problem.y), MOST_ROWS, replace=False)
        fewer = dataclasses.replace(problem, x=problem.x[rows], y=problem.y[rows])
        start = _advance(Sweeps(fewer, streams, start, BinnedRows), _WARM_START_SWEEPS)
    return Sweeps(problem, streams, start, BinnedRows)


def _flat_start(problem: Problem, streams: Streams) -> State:
    """Cores that vary little with their columns and pass every direction of the bond along.

    From the prior, a long chain starts as a wild function of low rank, and sweeps can stall there.
    """
    model, num_columns = problem.model, problem.x.shape[1]
    weights = {name: streams.normal(*w.shape) for name, w in model._weights(num_columns).items()}
    for core in model._cores(weights, num_columns):
        core[:, 1:] *= 0.3
        if core.shape[-1] == core.shape[-2]:
            core[:, 0] = np.linalg.qr(core[:, 0])[0] * np.sqrt(core.shape[-1])
    noise = model.likelihood.std
    if model.likelihood._prior is not None:
        noise = 2 * noise.rate
    return State(weights, np.full(len(streams), noise), np.zeros(()), {})


def _advance(sampler: Sweeps, num_sweeps: int) -> State:
    for _ in range(num_sweeps):
        raise_if_cancelled()
        sampler.step()
    return sampler.state()


def refine_kernel(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, seed: np.random.SeedSequence
) -> tuple[Kernel, list[int]]:
    """Refit each column's kernel on all the rows, inside a narrow network, and count its features.

    At each site in turn, the kernel maximises the marginal likelihood with that site's core
    integrated out, and the core is then redrawn. Features count while they raise that likelihood.
    """
    count = len(kernel.grids)
    sizes = kernel.most_features
    model, needed = build_network(kernel, sizes, _REFINING_BOND, None), list(sizes)
    sampler = start_sweeps(Problem(model, x, y, 0, 0), Streams([seed]))
    _advance(sampler, 20 if len(y) <= MOST_ROWS else 1)
    rows, shapes = sampler.rows, kernel.shapes.copy()
    assert isinstance(rows, BinnedRows)

    def loss(site: int, moments: Moments, shape: np.ndarray, size: int | None = None) -> float:
        values = kernel.grids[site].features(Shape(*shape), size or sizes[site])[0]
        values *= rows.scales[site]
        evidence = log_evidence_from_sums(*moments.sums(values), sampler.noise_std[0] ** 2)
        return -evidence - kernel.log_prior(shape, site)

    for _ in range(_REFINING_PASSES * max(1, count - 1) + 1):
        site = sampler.site
        (moments,) = rows.moments(site, sampler.blocks(rows.features(site, {})), y)
        simplex = shapes[site] + np.r_[np.zeros((1, 4)), np.diag([-0.4, 1.5, -0.7, 0.7])]
        shapes[site] = scipy.optimize.minimize(
            functools.partial(loss, site, moments),
            shapes[site],
            method="Nelder-Mead",
            bounds=kernel.bounds[site],
            options={"maxfev": 30, "initial_simplex": simplex, "fatol": 0.5, "xatol": np.inf},
        ).x
        values = kernel.grids[site].features(Shape(*shapes[site]), sizes[site])[0]
        if not kernel.grids[site].categorical:
            counts = [size for size in _FEATURE_COUNTS if size <= sizes[site]]
            losses = np.array([loss(site, moments, shapes[site], size) for size in counts])
            enough = int(np.argmax(losses < losses.min() + _NEGLIGIBLE_EVIDENCE))
            needed[site] = (*counts[1:], sizes[site])[enough]  # One step more, to be safe.
        rows.replace_features(site, values)
        sampler.step(num_cores=1)
    return dataclasses.replace(kernel, shapes=shapes, noise_std=float(sampler.noise_std[0])), needed


def choose_bond(
    model: PureMPS, x: np.ndarray, y: np.ndarray, bonds: Sequence[int], seed: int
) -> int:
    """The first of `bonds` that predicts held-out rows no better than the one before it."""
    train, test = hold_out(len(y), seed)
    train, test = train[:: 1 + len(train) // MOST_ROWS], test[:: 1 + len(test) // MOST_ROWS]

    def squared_errors(bond: int) -> np.ndarray:
        network = model.with_width(bond)
        problem = Problem(network, x[train], y[train], 0, 0)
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
