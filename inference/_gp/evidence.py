"""The evidence for a kernel and a likelihood's parameters, summed over blocks of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...models._likelihoods.forms import Normals
from ...models._priors import constrain
from .._runtime.tasks import run_tasks
from .dense import DenseSolver
from .ep import Observed, propagate

_EP_TOLERANCE, _MOST_PASSES = 0.01, 30
"""The evidence is stationary where EP converges, so its error is about this tolerance's square."""
_STEP = 1e-4
"""Of the central differences in the logs of the likelihood's parameters."""
_SIZE_BOUNDS, _SIZE_STEP = (-8.0, 8.0), 0.2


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


class Size(Protocol):
    """The log of a factor on each row's noise, which is linear in some weights."""

    @property
    def weights(self) -> np.ndarray: ...

    def basis(self, x: np.ndarray) -> np.ndarray:
        """`(weights, rows)`."""
        ...

    def log_prior(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...


class Parts(NamedTuple):
    """What a point stands for."""

    of_family: np.ndarray
    parameters: dict[str, Any]
    """All the likelihood's."""
    size_weights: np.ndarray


class Evaluation(NamedTuple):
    """The evidence at a point, with its pseudo-observations and left-out marginals."""

    point: np.ndarray
    value: float
    gradient: np.ndarray
    pseudo: Normals
    left_out: Normals


class _Block(NamedTuple):
    """What no point changes."""

    rows: np.ndarray
    observed: Observed
    inputs: Any
    basis: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """The marginal likelihood under expectation propagation, times the prior.

    Under normal noise it is exact. A point is the family's, then the logs of the `free`
    parameters, and then the weights of the noise's `size`.
    """

    family: Family
    observed: Observed
    free: Sequence[Parameter]
    blocks: Sequence[np.ndarray]
    size: Size | None = None

    def point(self, of_family: np.ndarray) -> np.ndarray:
        logs = [np.log(self.observed.parameters[p.name]) for p in self.free]
        return np.r_[of_family, logs, self._size_weights]

    def split(self, point: np.ndarray) -> Parts:
        end = len(point) - len(self._size_weights)
        own, logs, weights = np.split(point, [end - len(self.free), end])
        values = {p.name: np.exp(log) for p, log in zip(self.free, logs, strict=True)}
        return Parts(own, {**self.observed.parameters, **values}, weights)

    @property
    def bounds(self) -> np.ndarray:
        logs = np.log([p.bounds for p in self.free]).reshape(-1, 2)
        return np.r_[self.family.bounds, logs, np.tile(_SIZE_BOUNDS, (len(self._size_weights), 1))]

    @property
    def steps(self) -> np.ndarray:
        of_size = np.full(len(self._size_weights), _SIZE_STEP)
        return np.r_[self.family.steps, np.full(len(self.free), 0.3), of_size]

    def __call__(
        self, point: np.ndarray, pseudo: Normals, with_gradient: bool = True
    ) -> Evaluation:
        """Run the pseudo-observations to convergence, and evaluate."""
        parts = self.split(point)
        value, gradient = self._log_prior(parts)

        def on_block(block: _Block) -> Evaluation:
            return self._on_block(block, parts, pseudo.select(block.rows), with_gradient)

        blocks = self._blocks
        normals = np.empty((4, *pseudo.means.shape))
        found = run_tasks(on_block, blocks) if blocks[1:] else map(on_block, blocks)
        for block, own in zip(blocks, found, strict=True):
            value += own.value
            gradient += own.gradient
            normals[..., block.rows] = (*own.pseudo, *own.left_out)
        return Evaluation(point, value, gradient, Normals(*normals[:2]), Normals(*normals[2:]))

    @property
    def _size_weights(self) -> np.ndarray:
        return self.size.weights if self.size else np.zeros(0)

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        found = []
        for rows in self.blocks:
            observed = self.observed.select(rows)
            x = observed.rows.x
            basis = self.size.basis(x) if self.size else np.zeros((0, len(x)))
            bound = observed._replace(bound=observed.at_rows)
            found.append(_Block(rows, bound, self.family.inputs(x), basis))
        return found

    def _log_prior(self, parts: Parts) -> tuple[float, np.ndarray]:
        value, by_family = self.family.log_prior(parts.of_family)
        by_logs = np.zeros(len(self.free))
        for place, (name, _, prior) in enumerate(self.free):
            if prior is not None:
                around = np.log(parts.parameters[name]) + _STEP * np.arange(-1, 2)
                below, middle, above = np.array(constrain(prior, around)[1])
                value += middle
                by_logs[place] = (above - below) / (2 * _STEP)
        of_size, by_size = self.size.log_prior(parts.size_weights) if self.size else (0.0, [])
        return value + of_size, np.r_[by_family, by_logs, by_size]

    def _on_block(
        self, block: _Block, parts: Parts, pseudo: Normals, with_gradient: bool
    ) -> Evaluation:
        """Once EP has converged, the gradient by the kernel is that of the pseudo-observations'
        own evidence, and any other is that of the rows' log normalisers (Seeger, 2005).
        """
        observed = block.observed._replace(parameters=parts.parameters)
        observed = _with_noise_scaled(observed, parts.size_weights @ block.basis)
        pseudo = observed.first_pseudo_observations() if observed.is_exact else pseudo
        matrix, pull_back = self.family.covariance(parts.of_family, block.inputs, pseudo.variances)
        solver = DenseSolver(matrix)
        found = propagate(observed, pseudo, solver, _EP_TOLERANCE, _MOST_PASSES)
        value = solver.log_marginal_likelihood() + found.correction
        gradient = np.zeros(())
        if with_gradient:
            cavities = observed.cavities(found.pseudo, found.left_out)
            by_logs = [
                _slopes(functools.partial(_with_parameter_scaled, observed, p.name), cavities).sum()
                for p in self.free
            ]
            by_size = []
            if self.size:
                by_rows = _slopes(functools.partial(_with_noise_scaled, observed), cavities)
                by_size = block.basis @ by_rows
            gradient = np.r_[pull_back(solver.gradient()), by_logs, by_size]
        return Evaluation(parts.of_family, value, gradient, found.pseudo, found.left_out)


def _with_noise_scaled(observed: Observed, logs: np.ndarray | float) -> Observed:
    if not np.any(logs):
        return observed
    return observed._replace(bound=observed.at_rows.with_weights(np.exp(-2 * logs)))


def _with_parameter_scaled(observed: Observed, name: str, log: float) -> Observed:
    value = observed.parameters[name] * np.exp(log)
    return observed._replace(parameters={**observed.parameters, name: value})


def _slopes(moved: Callable[[float], Observed], cavities: Normals) -> np.ndarray:
    """Of each row's log normaliser, by central differences."""
    below, above = (moved(step).log_normalisers(cavities) for step in (-_STEP, _STEP))
    return (above - below) / (2 * _STEP)
