"""One exact step for a linear block under any likelihood.

The likelihood is a normal form times a remainder. HMC then takes the form's precision as its mass
matrix, rotates exactly under the form, and kicks with the remainder (Shahbaba and others, 2014).
The form is each row's expansion, averaged during warm-up and then frozen, so one factorisation
serves a whole trajectory, and Metropolis' rule keeps the step exact whatever the form is.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpyro.infer.hmc_util import IntegratorState
from scipy.linalg.lapack import dpotrs  # pyright: ignore

from ...models._likelihoods.forms import NormalForm, RowTerms
from ...models._tensor.blocks import LinearBlock
from .._runtime.cholesky import factor_in_place
from .._runtime.linalg import add_noise
from .._runtime.streams import Streams
from .conditional import design_sums, prefers_weight_space, upper_gram
from .hmc import HMC, stepwise

_LENGTHS = (1.3, 2.3)
"""A trajectory's range of angles. More than a quarter turn over-relaxes."""
_MAX_KICKS = 16
"""More would cost more than a fresh factorisation."""
_LEAST_WEIGHT = 1e-8
"""Keeps a row's pseudo-target finite where its likelihood is flat."""


class Design(Protocol):
    """A linear map from weights `(chains, size)` to values `(chains, rows)`, and its adjoint."""

    def apply(self, weights: np.ndarray, /) -> np.ndarray: ...

    def adjoint(self, values: np.ndarray, /) -> np.ndarray: ...


class Approximation(NamedTuple):
    """A block's normal conditional under a form, factorised for each chain."""

    design: Design
    form: NormalForm
    solve: Callable[[np.ndarray], np.ndarray]
    """From forces on the rows to `(I + X W X')^-1 X forces`."""
    offset: np.ndarray | float = 0.0
    """The part of the function that does not depend on the block."""

    @classmethod
    def from_products(
        cls, design: Design, form: NormalForm, products: np.ndarray
    ) -> "Approximation":
        """In weight space, from the weighted `design @ design.T`, which is overwritten."""
        matrices, variance = add_noise(products, form.variance)
        solve = _solver(matrices)
        return cls(design, form, lambda forces: variance[:, None] * solve(design.adjoint(forces)))

    @classmethod
    def of(cls, block: LinearBlock, form: NormalForm) -> "Approximation":
        """In the cheaper space."""
        whitened, target = form.whiten(block)
        if prefers_weight_space(block.size, target.shape[-1]):
            return cls.from_products(block, form, design_sums(whitened, target)[0])
        matrices, variance = add_noise(upper_gram(whitened), form.variance)
        solve = _solver(matrices)
        roots = 1.0 if form.weights is None else np.sqrt(form.weights)
        scale = variance[:, None] / roots
        return cls(block, form, lambda forces: whitened.adjoint(solve(scale * forces)))


def _solver(matrices: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    factors = [factor_in_place(matrix) for matrix in matrices]

    def solve(vectors: np.ndarray) -> np.ndarray:
        pairs = zip(factors, vectors, strict=True)
        return np.array([dpotrs(factor, vector, lower=True)[0] for factor, vector in pairs])

    return solve


@dataclasses.dataclass
class BlockStep:
    """The step for one function in a batch of chains, with what warm-up has learnt for it."""

    hmc: HMC = dataclasses.field(default_factory=lambda: HMC(_LENGTHS, _MAX_KICKS))
    weights: np.ndarray | float = 0.0
    """Each row's average curvature, times the form's variance."""
    weighted_target: np.ndarray | float = 0.0

    def form(self, rough: NormalForm) -> NormalForm:
        """The averaged form, or the `rough` one before there is any. Both share one variance."""
        if self.hmc.num_adapted == 0:
            return rough
        weights = np.maximum(self.weights, _LEAST_WEIGHT)
        return NormalForm(self.weighted_target / weights, rough.variance, weights)

    def move(
        self,
        weights: np.ndarray,
        approximation: Approximation,
        terms: RowTerms,
        streams: Streams,
        adapting: bool,
    ) -> np.ndarray:
        """The next weights, `(chains, size)`."""
        design, form, solve, offset = approximation
        precision = form.precision
        target = form.target
        uniform = streams.uniform(2)

        def potential(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            f = offset + design.apply(point := centre + z)
            value, gradient, _ = terms(f)
            remainder = solve(gradient - precision * (target - f))
            return np.vecdot(point, point) / 2 - value.sum(-1), z - remainder

        def kinetic(velocity: np.ndarray) -> np.ndarray:
            speed = design.apply(velocity)
            return (np.vecdot(velocity, velocity) + np.vecdot(precision * speed, speed)) / 2

        # Matheron's rule draws the velocity, whose covariance is the inverse mass.
        prior = streams.normal(weights.shape[-1])
        noise = streams.normal(target.shape[-1])
        velocity = prior + solve(np.sqrt(precision) * noise - precision * design.apply(prior))
        centre = solve(precision * (target - offset) + 0 * noise)
        with np.errstate(over="ignore", invalid="ignore"):
            start = IntegratorState(weights - centre, velocity, *potential(weights - centre))
        weights = centre + self.hmc.move(start, stepwise(potential), uniform, adapting, kinetic).z
        if adapting:
            self._average(form.variance[:, None], offset + design.apply(weights), terms)
        return weights

    def _average(self, variance: np.ndarray, f: np.ndarray, terms: RowTerms) -> None:
        rate = self.hmc.rate
        _, gradient, curvature = terms(f)
        self.weights = self.weights + rate * (variance * curvature - self.weights)
        latest = variance * (curvature * f + gradient)
        self.weighted_target = self.weighted_target + rate * (latest - self.weighted_target)


def one_function(form: NormalForm, index: int | None, num_chains: int) -> NormalForm:
    """A likelihood's form for the function `index` of several, with a variance for each chain."""
    form = form if index is None else form.of_function(index)
    return form._replace(variance=np.broadcast_to(form.variance, num_chains))
