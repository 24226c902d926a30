"""The records that a likelihood reads and gives."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, Self

import numpy as np

from .._arrays import Array, namespace
from .._tensor.blocks import LinearBlock
from .averages.normal_mixture import normal_log_density

Parameters = Mapping[str, Array]
"""A likelihood's parameters by site name. Each has the batch axes of `f`, without the rows."""


class Rows(NamedTuple):
    """The record of some training rows."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray | None = None
    """It multiplies the expected target."""
    censored: np.ndarray | None = None
    """1 where the truth is above `y`, -1 where it is below, and otherwise 0."""
    entry: np.ndarray | None = None
    """The row is in the table only because its truth exceeds this. Such rows have a `censored`."""

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(None if values is None else values[rows] for values in self))  # pyright: ignore

    @property
    def rates(self) -> np.ndarray:
        """The targets for each unit of exposure."""
        return self.y if self.exposure is None else self.y / self.exposure

    @property
    def precisions(self) -> np.ndarray:
        """The factors on the precision of each row's noise. With censoring, weights count cases."""
        return self.weights if self.censored is None else np.ones(len(self.y))

    @property
    def cases(self) -> np.ndarray:
        """Under a noise, the power of each row's likelihood."""
        return np.ones(len(self.y)) if self.censored is None else self.weights


class Normals(NamedTuple):
    """An independent normal for each function at each row, `(functions, rows)`."""

    means: np.ndarray
    variances: np.ndarray

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.means[:, rows], self.variances[:, rows])

    def terms_of(self, observed: "Normals") -> "Terms":
        """The log density of normal observations of these, as a function of the means."""
        residuals = observed.means - self.means
        total = self.variances + observed.variances
        return Terms(normal_log_density(residuals, total).sum(0), residuals / total, 1 / total)


class NormalForm(NamedTuple):
    """A likelihood that, as a function of `f`, goes as `N(target; f, variance / weight)`.

    Each row's precision is thus `weight / variance`. Without weights, all rows share one, and
    nothing else depends on the likelihood's parameters.
    """

    target: Array
    """`(..., rows)`."""
    variance: Array
    """`(...)`."""
    weights: Array | None = None
    """`(..., rows)`."""

    @property
    def precision(self) -> Array:
        """Each row's, `(..., rows)` or `(..., 1)`."""
        return (1.0 if self.weights is None else self.weights) / per_row(self.variance)

    def tempered(self, power: Array) -> "NormalForm":
        """The likelihood to this power, up to a constant."""
        return self._replace(variance=self.variance / power)

    def of_function(self, index: int) -> "NormalForm":
        """For one of several functions."""
        weights = self.weights
        if weights is not None and weights.ndim > 1:
            weights = weights[..., index, :]
        return NormalForm(self.target[..., index, :], self.variance, weights)

    def terms(self, f: np.ndarray) -> "Terms":
        gradient = self.precision * (self.target - f)
        return Terms(-gradient * (self.target - f) / 2, gradient, self.precision + 0 * f)

    def whiten(self, block: LinearBlock, rows: slice = slice(None)) -> tuple[LinearBlock, Array]:
        """The block of these rows and their target, scaled so that all have the one `variance`."""
        if self.weights is None:
            return block, self.target[..., rows]
        roots = self.weights[..., rows] ** 0.5
        return block.scaled(roots), self.target[..., rows] * roots


class Terms(NamedTuple):
    """Each row's log-likelihood as a function of one latent value, `(..., rows)`."""

    value: np.ndarray
    """Up to a constant."""
    gradient: np.ndarray
    curvature: np.ndarray
    """Minus the second derivative, or its expectation where that could be negative."""


RowTerms = Callable[[np.ndarray], Terms]


class Latent(NamedTuple):
    """The function at some rows, as a mixture of normals.

    Arrays broadcast to `(components, *latents, rows)`. A draw of the weights is a component without
    variance.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    """`(components, 1)`."""
    parameters: Parameters
    """The likelihood's, `(components,)`."""

    def pooled(self) -> tuple[np.ndarray, np.ndarray, Parameters]:
        """The mixture's mean and variance, and each parameter's root mean square."""
        weights = self.weights[:, 0]
        means = self.means
        mean = np.tensordot(weights, means, 1)
        variance = np.tensordot(weights, (means - mean) ** 2 + self.variances, 1)
        return mean, variance, {n: np.sqrt(weights @ v**2) for n, v in self.parameters.items()}


class Predictive(Protocol):
    """The distribution of a new observation at some rows."""

    def moments(self) -> np.ndarray:
        """The expected response's mean and variance, and an observation's variance.

        The shape is `(3, *latents, rows)`.
        """
        ...

    def log_density(self, y: np.ndarray) -> np.ndarray: ...

    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    def quantile(self, probability: float) -> np.ndarray: ...

    def function_quantile(self, probability: float) -> np.ndarray:
        """Of the expected response."""
        ...


def per_row(parameter: Array) -> Array:
    """A parameter with an axis to broadcast against the rows."""
    return namespace(parameter).asarray(parameter)[..., None]
