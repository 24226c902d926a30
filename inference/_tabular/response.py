"""How a table's target follows from the function: what all kinds state, and a likelihood's kind."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.special

from ... import models
from ...models._arrays import Array
from ...models._likelihoods.base import Latent, Likelihood, Parameters, Predictive
from ...models._likelihoods.point_mixture import normal_scores
from .._posterior.schema import stored
from .boxed_gp import Marginals
from .evidence import Observations
from .softmax import tilted_moments

_POINTS = 128
"""For each row's moments under one function."""
_ROWS_AT_ONCE = 2048
_DAMPING = 0.7
"""All rows move at once, which overshoots at a full step."""
_LEAST_PRECISION = 1e-6
_SEARCH = np.exp(np.linspace(-1.5, 1.5, 7))
"""The factors by which a likelihood's parameter is tried larger and smaller."""


class _Link(NamedTuple):
    description: str
    scale_name: str
    inverse: Callable[[np.ndarray], np.ndarray]


_IDENTITY = _Link("normal noise of one size", "{}", np.asarray)
_LINKS = {
    models.Bernoulli: _Link("two classes (Bernoulli)", "log odds of {}", scipy.special.expit),
    models.Categorical: _Link(
        "classes (softmax)",
        "log odds of each class of {}, against the average class",
        functools.partial(scipy.special.softmax, axis=-2),
    ),
    models.NegativeBinomial: _Link("counts (negative binomial)", "log of the mean of {}", np.exp),
    models.Poisson: _Link("counts (Poisson)", "log of the mean of {}", np.exp),
}


class Rows(NamedTuple):
    """The training rows, as the sites read them."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in self))


class Response(abc.ABC):
    """The distribution of the target, given functions `f` of mean 0 and about unit size."""

    @property
    def latents(self) -> tuple[int, ...]:
        return ()

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """In words, such as "normal noise"."""

    @property
    @abc.abstractmethod
    def scale_name(self) -> str:
        """What `latent` gives, with `{}` for the target's name."""

    @abc.abstractmethod
    def latent(self, f: Array) -> Array:
        """`f` on the scale that `scale_name` names, which is linear in it."""

    def typical(self, f: np.ndarray) -> np.ndarray:
        """A typical target, or the classes' probabilities, for `f` as `(..., functions, rows)`."""
        return self.function(f)

    @abc.abstractmethod
    def first_observations(self, rows: Rows) -> Observations:
        """A rough normal stand-in for each row."""

    @abc.abstractmethod
    def refit(
        self, rows: Rows, left_out: Marginals, observations: Observations, searching: bool
    ) -> tuple[Self, Observations]:
        """Fit its parameters, and each row's stand-in, to what the other rows predict there.

        Args:
            searching: Whether the kernel is still being fitted. A large error may then be
                structure that it has yet to find, and must not be written off as noise.
        """

    def calibrated(
        self, rows: Rows, left_out: Marginals, noise_std: float, optimism: float
    ) -> Self:
        """The final response. New rows' errors are `exp(optimism)` times the left-out ones."""
        return self

    def widening(self, means: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The factor that calibration puts on the function's standard deviation at each row."""
        return np.ones(len(x))

    def surprises(self, rows: Rows, left_out: Marginals, noise_std: float) -> np.ndarray:
        """A mask of the rows that lie far from what the others predict."""
        return np.zeros(len(rows.y), bool)

    def outliers(self, rows: Rows, left_out: Marginals, noise_std: float) -> np.ndarray:
        """Those of the surprises that the fit all but ignores."""
        return self.surprises(rows, left_out, noise_std)

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027
        """Refuse a target that has no density."""

    @abc.abstractmethod
    def predictive(self, latent: Latent, x: np.ndarray) -> Predictive: ...

    @abc.abstractmethod
    def function(self, f: Array) -> Array:
        """`f` as users see it: in the target's units, or as log odds or a log rate."""

    @abc.abstractmethod
    def pointwise(
        self, rows: Rows, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each draw of `f`, the rows' log densities and new targets."""


@stored("LinkResponse")
@dataclasses.dataclass(frozen=True, eq=False)
class LinkResponse(Response):
    """A likelihood of `shift + f`. Its stand-ins are expectation propagation's (Minka, 2001).

    Attributes:
        likelihood: Its parameters are numbers, unless the posterior has draws of them.
        shift: One number, or one for each function `(functions, 1)`.
    """

    likelihood: Likelihood
    shift: Any = 0.0

    @property
    def latents(self) -> tuple[int, ...]:
        return self.likelihood._latents

    @property
    def description(self) -> str:
        return self._link.description

    @property
    def scale_name(self) -> str:
        return self._link.scale_name

    def typical(self, f: np.ndarray) -> np.ndarray:
        return self._link.inverse(self.shift + f)

    @property
    def _link(self) -> "_Link":
        return _LINKS.get(type(self.likelihood), _IDENTITY)

    def latent(self, f: Array) -> Array:
        return self.shift + f

    def first_observations(self, rows: Rows) -> Observations:
        form = self.likelihood._normal_form(rows.y, self.likelihood._fixed)
        targets = np.atleast_2d(form.target - self.shift)
        return Observations(
            targets, 1.0, 0 * targets, 0 * targets + 1 / (form.precision * rows.weights)
        )

    def refit(
        self, rows: Rows, left_out: Marginals, observations: Observations, searching: bool
    ) -> tuple[Self, Observations]:
        precisions = 1 / observations.variances
        weighted = precisions * observations.targets
        old = (*left_out, precisions, weighted)
        new = np.empty((2, *precisions.shape))
        for part in np.array_split(np.arange(len(rows.y)), -(-precisions.size // _ROWS_AT_ONCE)):
            new[..., part] = self._match_moments(rows.select(part), *(v[:, part] for v in old))
        precisions, weighted = _DAMPING * new + (1 - _DAMPING) * np.array([precisions, weighted])
        sample = slice(None, None, -(-len(rows.y) // _ROWS_AT_ONCE))
        response = self._refit_parameters(rows.select(sample), *(v[:, sample] for v in old))  # pyright: ignore
        return response, observations._replace(targets=weighted / precisions, fixed=1 / precisions)

    def _tilted(self, rows: Rows, *known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points from each row's marginal, and their log weights under its own likelihood."""
        means, variances, precisions, weighted = known
        total = 1 / variances + precisions
        scores = normal_scores(_POINTS, (len(means),))
        f = (means / variances + weighted) / total + scores / np.sqrt(total)
        shifted = (self.shift + f)[:, 0]
        logs = rows.weights * self.likelihood._log_density(rows.y, shifted, self.likelihood._fixed)
        return f, logs - ((weighted - precisions * f / 2) * f).sum(1)

    def _match_moments(self, rows: Rows, *known: np.ndarray) -> np.ndarray:
        means, variances, precisions, _ = known
        if self.latents:  # A weight counts as so many such stand-ins.
            (mean, variance), count = (
                tilted_moments(self.shift + means, variances, rows.y),
                rows.weights,
            )
            mean = mean - self.shift
        else:
            (f, logs), count = self._tilted(rows, *known), 1
            weights = scipy.special.softmax(logs, 0)[:, None]
            mean = (weights * f).sum(0)
            variance = (weights * (f - mean) ** 2).sum(0)
        # Where few points carry the weight, their variance is too small, so it shrinks in steps.
        variance = np.maximum(variance, 0.3 / (1 / variances + precisions))
        precisions = np.maximum(1 / variance - 1 / variances, _LEAST_PRECISION)
        weighted = mean * (precisions + 1 / variances) - means / variances
        return count * np.array([precisions, weighted])

    def _refit_parameters(self, rows: Rows, *known: np.ndarray) -> Self:
        """The counts' concentration maximises the rows' left-out density."""
        if (now := self.likelihood._fixed.get("concentration")) is None:
            return self
        values = np.clip(now * _SEARCH, 1e-2, 1e5)
        tried = [
            dataclasses.replace(
                self, likelihood=dataclasses.replace(self.likelihood, concentration=v)
            )
            for v in values
        ]
        densities = [np.logaddexp.reduce(r._tilted(rows, *known)[1]).sum() for r in tried]
        return tried[int(np.argmax(densities))]

    def check_targets(self, y: np.ndarray) -> None:
        self.likelihood._check_targets(y)

    def predictive(self, latent: Latent, x: np.ndarray) -> Predictive:
        parameters = self._with_fixed(latent.parameters, (len(latent.means),))
        shifted = latent._replace(means=self.shift + latent.means, parameters=parameters)
        return self.likelihood._predictive(shifted)

    def function(self, f: Array) -> Array:
        return self.shift + f

    def pointwise(
        self, rows: Rows, f: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        f, parameters = self.shift + f, self._with_fixed(parameters, f.shape[:2])
        likelihood = self.likelihood
        return likelihood._log_density(rows.y, f, parameters), likelihood._simulate(
            f, parameters, rng
        )

    def _with_fixed(self, parameters: Parameters, shape: tuple[int, ...]) -> Parameters:
        return {n: np.full(shape, v) for n, v in self.likelihood._fixed.items()} | dict(parameters)
