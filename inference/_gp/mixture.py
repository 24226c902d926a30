"""The one GP posterior: a weighted set of kernels with normal observations, over a solver.

A *component* is one kernel with one set of observations. Components differ by a quadrature's nodes
over the noise, by draws of the function at the training rows, or by draws of the kernel.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import scipy.special

from ...models._likelihoods.base import Likelihood
from ...models._likelihoods.forms import Latent, Normals, Parameters, Rows
from .._runtime.tasks import serial_blas
from .ep import Observed


class Generators(NamedTuple):
    """The random numbers of joint draws. The first give the function at the training rows."""

    coordinates: np.random.Generator
    new_rows: np.random.Generator


class Solver(Protocol):
    """One kernel, given each of some sets of normal observations at its training rows.

    Its marginals broadcast to `(sets, functions, rows)`.
    """

    @property
    def num_sets(self) -> int: ...

    def predict(self, x: np.ndarray) -> Normals: ...

    def left_out(self) -> Normals:
        """At each training row, given the other rows."""
        ...

    def draw_sets(self, x: np.ndarray, sets: np.ndarray, generators: Generators) -> np.ndarray:
        """A joint draw for each of these sets, `(draws, functions, rows)`."""
        ...

    def traced_mean(self, x: Any, weights: np.ndarray) -> Any:
        """The weighted sum of the sets' means in JAX, `(functions, rows)`."""
        ...


class SideBySide(NamedTuple):
    """A `Solver` of one set, whose functions each have a solver of their own."""

    solvers: Sequence[Solver]
    num_sets: int = 1

    def predict(self, x: np.ndarray) -> Normals:
        return Normals(*np.concatenate([solver.predict(x) for solver in self.solvers], -2))

    def left_out(self) -> Normals:
        return Normals(*np.concatenate([solver.left_out() for solver in self.solvers], -2))

    def draw_sets(self, x: np.ndarray, sets: np.ndarray, generators: Generators) -> np.ndarray:
        return np.concatenate([own.draw_sets(x, sets, generators) for own in self.solvers], -2)

    def traced_mean(self, x: Any, weights: np.ndarray) -> Any:
        return jnp.concatenate([solver.traced_mean(x, weights) for solver in self.solvers])


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture:
    """The components are the solvers' sets, one solver's after another's.

    Attributes:
        weights: `(components,)`.
        parameters: The likelihood's, each `(components, ...)`.
    """

    solvers: Sequence[Solver]
    weights: np.ndarray
    likelihood: Likelihood
    parameters: Parameters

    def marginals(self, x: np.ndarray) -> Latent:
        means, variances = map(self._shaped, self._gather(lambda solver: solver.predict(x)))
        return Latent(means, variances, self.weights[:, None], self.parameters)

    def draw(self, x: np.ndarray, components: np.ndarray, generators: Generators) -> np.ndarray:
        """A joint draw from each of these components, `(..., *latent_shape, rows)`."""
        f = np.empty((*components.shape, *self.likelihood.latent_shape, len(x)))
        for solver, own in self._spans():
            if (chosen := (own.start <= components) & (components < own.stop)).any():
                sets = components[chosen] - own.start
                f[chosen] = self._shaped(solver.draw_sets(x, sets, generators))
        return f

    def traced_mean(self, x: Any) -> Any:
        """In JAX, `(*latent_shape, rows)`."""
        return self._shaped(sum(s.traced_mean(x, self.weights[own]) for s, own in self._spans()))

    def left_out_densities(self, rows: Rows) -> np.ndarray:
        """Each training row's log density given the others: a harmonic mean over components."""
        marginals = np.broadcast_arrays(*self._gather(lambda solver: solver.left_out()))
        logs = []
        for number, own in enumerate(zip(*marginals, strict=True)):
            parameters = {name: values[number] for name, values in self.parameters.items()}
            logs.append(Observed(rows, self.likelihood, parameters).log_normalisers(Normals(*own)))
        return -np.asarray(scipy.special.logsumexp(-np.array(logs), 0, b=self.weights[:, None]))

    def _spans(self) -> Iterator[tuple[Solver, slice]]:
        """Each solver, with the numbers of its components."""
        start = 0
        for solver in self.solvers:
            yield solver, slice(start, start + solver.num_sets)
            start += solver.num_sets

    def _gather(self, marginals: Callable[[Solver], Normals]) -> Normals:
        """`(components, functions, rows)`. A lone solver's arrays are left to broadcast."""
        with serial_blas():
            found = [[np.array(v, ndmin=3, copy=None) for v in marginals(s)] for s in self.solvers]
        if len(found) == 1:
            return Normals(*found[0])
        return Normals(*np.concatenate([np.broadcast_arrays(*own) for own in found], 1))

    def _shaped(self, values: Any) -> Any:
        """Without the axis of functions, if the likelihood reads one."""
        return values if self.likelihood.latent_shape else values[..., 0, :]
