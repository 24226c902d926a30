"""The evidence for a kernel and a likelihood's parameters, summed over blocks of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...models._likelihoods.base import Normals
from ...models._priors import constrain
from .._runtime.tasks import run_tasks
from .dense import DenseSolver
from .sites import Observed, propagate

_SITE_TOLERANCE, _MOST_PASSES = 0.01, 30
"""The evidence is stationary in the sites, so its error is about the square of their tolerance."""
_STEP = 1e-4
"""Of the central differences in the logs of the likelihood's parameters."""


class Family(Protocol):
    """Kernels that are indexed by a vector, with a prior on it."""

    @property
    def bounds(self) -> np.ndarray:
        """`(size, 2)`."""
        ...

    @property
    def steps(self) -> np.ndarray:
        """The sizes of a like change in each entry."""
        ...

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray]: ...

    def inputs(self, x: np.ndarray) -> Any:
        """What `covariance` needs of some rows, whatever the point."""

    def covariance(
        self, point: np.ndarray, inputs: Any, noise: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The kernel matrix, and the map from a gradient by it to a gradient by the point.

        The variances of the `noise` say how precise they must be.
        """
        ...


class Parameter(NamedTuple):
    """A positive parameter of the likelihood that is fitted with the kernel."""

    name: str
    bounds: tuple[float, float]
    prior: Any = None
    """A NumPyro distribution. Without one, all values of its log are alike."""


class Evaluation(NamedTuple):
    """The evidence at a point, with the sites and the left-out marginals that go with it."""

    point: np.ndarray
    value: float
    gradient: np.ndarray
    sites: Normals
    left_out: Normals


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """The marginal likelihood under expectation propagation, times the prior.

    Under normal noise it is exact. A point is the family's, and then the logs of the `free`
    parameters.
    """

    family: Family
    observed: Observed
    free: Sequence[Parameter]
    blocks: Sequence[np.ndarray]

    def point(self, of_family: np.ndarray) -> np.ndarray:
        return np.r_[of_family, [np.log(self.observed.parameters[p.name]) for p in self.free]]

    def split(self, point: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The family's point, and all the likelihood's parameters."""
        own, logs = np.split(point, [len(point) - len(self.free)])
        values = {p.name: np.exp(log) for p, log in zip(self.free, logs, strict=True)}
        return own, {**self.observed.parameters, **values}

    @property
    def bounds(self) -> np.ndarray:
        return np.r_[self.family.bounds, np.log([p.bounds for p in self.free]).reshape(-1, 2)]

    @property
    def steps(self) -> np.ndarray:
        return np.r_[self.family.steps, np.full(len(self.free), 0.3)]

    def __call__(self, point: np.ndarray, sites: Normals) -> Evaluation:
        """Run the `sites` to convergence, and evaluate."""
        own, parameters = self.split(point)
        value, gradient = self.family.log_prior(own)
        gradient = np.r_[gradient, np.zeros(len(self.free))]
        for place, (_, _, prior) in enumerate(self.free, len(own)):
            if prior is not None:
                logs = np.array(constrain(prior, point[place] + _STEP * np.arange(-1, 2))[1])
                value, gradient[place] = value + logs[1], (logs[2] - logs[0]) / (2 * _STEP)

        def on_block(number: int) -> tuple:
            observed, inputs = self._parts[number]
            observed, start = (
                observed._replace(parameters=parameters),
                sites.select(self.blocks[number]),
            )
            return block_evidence(self.family, own, inputs, observed, self.free, start)

        numbers, normals = range(len(self.blocks)), np.empty((4, *sites.means.shape))
        found = run_tasks(on_block, numbers) if numbers[1:] else map(on_block, numbers)
        for rows, (more, slopes, *both) in zip(self.blocks, found, strict=True):
            value, gradient, normals[..., rows] = (
                value + more,
                gradient + slopes,
                np.concatenate(both),
            )
        return Evaluation(point, value, gradient, Normals(*normals[:2]), Normals(*normals[2:]))

    @functools.cached_property
    def _parts(self) -> list[tuple[Observed, Any]]:
        parts = map(self.observed.select, self.blocks)
        return [(p._replace(bound=p.at_rows), self.family.inputs(p.rows.x)) for p in parts]


def block_evidence(
    family: Family,
    point: np.ndarray,
    inputs: Any,
    observed: Observed,
    free: Sequence[Parameter],
    sites: Normals,
) -> tuple[float, np.ndarray, Normals, Normals]:
    """One block's log evidence, its gradient, its sites and its left-out marginals.

    At converged sites, the gradient by the kernel is that of the sites' own marginal likelihood,
    and the gradient by a parameter is that of the rows' log normalisers (Seeger, 2005).
    """
    sites = observed.first_sites() if observed.is_exact else sites
    matrix, pull_back = family.covariance(point, inputs, sites.variances)
    solver = DenseSolver(matrix)
    sites, left_out, _, correction = propagate(
        observed, sites, solver, _SITE_TOLERANCE, _MOST_PASSES
    )
    value, cavities = solver.log_marginal_likelihood(), observed.cavities(sites, left_out)

    def nudged(name: str, step: float) -> float:
        parameters = {**observed.parameters, name: observed.parameters[name] * np.exp(step)}
        return observed._replace(parameters=parameters).log_normalisers(cavities).sum()

    slopes = [(nudged(p.name, _STEP) - nudged(p.name, -_STEP)) / (2 * _STEP) for p in free]
    return value + correction, np.r_[pull_back(solver.gradient()), slopes], sites, left_out
