"""Sobol indices: the shares of the function's variance, if the columns were independent."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.tasks import run_tasks
from .networks import Marginal, Network

_MAX_VALUES = 128
"""A column with more distinct values is stood for by this many quantiles."""
_PAIRED = 8
"""The pairs among so many columns are listed: those with the most variance in interactions."""
_NUM_RESAMPLES = 32
"""Of the columns' distributions. Each serves its share of the draws."""


def marginal(values: np.ndarray) -> Marginal:
    """The distribution of a column's values, in which being missing is one more."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _MAX_VALUES:
        return Marginal(distinct, counts / counts.sum())
    known = np.sort(values[~np.isnan(values)])
    levels = (np.arange(_MAX_VALUES) + 0.5) / _MAX_VALUES
    distinct, counts = np.unique(known[(levels * len(known)).astype(int)], return_counts=True)
    weights = np.r_[counts / _MAX_VALUES * len(known), len(values) - len(known)] / len(values)
    return Marginal(np.r_[distinct, np.nan][weights > 0], weights[weights > 0])


def _resampled(marginal: Marginal, num_rows: int, rng: np.random.Generator) -> Marginal:
    """By a Bayesian bootstrap."""
    return marginal._replace(weights=rng.dirichlet(num_rows * marginal.weights))


class Shares(NamedTuple):
    """Each is `(2, ...)`: the posterior mean, and the standard deviation."""

    first_order: np.ndarray
    total: np.ndarray
    interactions: np.ndarray
    pairs: list[tuple[int, int]]


def sobol(
    networks: Sequence[Network], marginals: Sequence[Marginal], num_rows: int | None
) -> Shares:
    """If the marginals come from `num_rows` rows, the bands hold their uncertainty too."""
    count = len(marginals)
    first = _shares(networks[0], marginals, [])
    first_order, total, _ = np.split(first.mean(1), [count, 2 * count])
    paired = sorted(np.argsort(first_order - total, stable=True)[:_PAIRED].tolist())
    pairs = list(itertools.combinations(paired, 2))
    tasks = [(network, marginals) for network in networks]
    rng = np.random.default_rng(0)
    each = min(max(1, _NUM_RESAMPLES // len(networks)), first.shape[1])
    for network, part in itertools.product(networks if num_rows else [], range(each)):
        resampled = [_resampled(own, num_rows or 1, rng) for own in marginals]
        tasks.append((network.select(slice(part, None, each)), resampled))
    found = run_tasks(lambda task: _shares(*task, pairs), tasks)
    exact = np.hstack(found[: len(networks)])
    varied = np.hstack(found[len(networks) :] or found)
    std = varied.std(1, ddof=min(1, varied.shape[1] - 1))
    return Shares(*np.split(np.array([exact.mean(1), std]), [count, 2 * count], 1), pairs)  # pyright: ignore


def _shares(
    network: Network, marginals: Sequence[Marginal], pairs: list[tuple[int, int]]
) -> np.ndarray:
    """The first-order, total and pairs' indices, one after another, `(indices, draws)`."""
    everything = frozenset(range(len(marginals)))
    singles = [frozenset([k]) for k in range(len(marginals))]
    subsets = [
        frozenset(),
        everything,
        *singles,
        *(everything - s for s in singles),
        *map(frozenset, pairs),
    ]
    moments = network.second_moments(marginals, subsets)
    variances = moments[1:] - moments[0]
    first, rest, both = np.split(
        variances[1:] / np.maximum(variances[0], 1e-300), [len(singles), 2 * len(singles)]
    )
    own = np.reshape([first[i] + first[j] for i, j in pairs], both.shape)
    return np.r_[first, 1 - rest, both - own].clip(0, 1)
